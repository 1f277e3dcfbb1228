"""Cells that a plain reading would get wrong, each beside sound cells that look much like them."""

import string

import numpy as np
import pandas as pd
import pytest

from foldwise.core.data.periods import misordered_periods
from foldwise.core.data.usable_rows import find_usable_rows
from foldwise.core.errors import InputError
from foldwise.reading.sources import open_table

ROWS = np.arange(120)


def levels_with_effects(spellings):
    place = ROWS % len(spellings)
    return pd.DataFrame({"x": np.array(spellings)[place], "y": 10 * place + np.sin(ROWS)})


def usable_rows(read, frame, **keys):
    experiment = read(frame, **keys).experiment
    with open_table(experiment, frame) as table:
        return find_usable_rows(table, experiment, [], False, [])


@pytest.mark.parametrize(
    ("spellings", "n_levels"),
    [(["AA", "Aa", "aa"], 3), (["AaBb", "AAbb"], 2), (["North", "north", "NORTH"], 1), (["Y", "y"], 1)],
)
def test_symbols_whose_targets_differ_keep_their_case(read, spellings, n_levels):
    assert read(levels_with_effects(spellings), target="y").column("x").distinct == n_levels


def test_case_is_merged_if_the_targets_are_alike_or_one_spelling_follows_the_other(read):
    frame = levels_with_effects(["NY", "ny"])

    assert read(frame.assign(y=np.sin(ROWS)), target="y").column("x").distinct == 1
    assert read(frame.sort_values("x").assign(t=ROWS), target="y", time="t").column("x").distinct == 1


def test_a_query_keeps_apart_the_ids_that_differ_in_case(read):
    ids = [f"001Gv7q{letter}" for letter in string.ascii_letters]
    query = "SELECT trim(account) AS who, sum(n) AS n FROM source GROUP BY account"

    table = read(pd.DataFrame({"account": ids * 2, "n": 1}), query=query)

    assert sorted(table["who"]) == sorted(ids)


def day_first_cells(days, form_of_early_days):
    return [day.strftime(form_of_early_days if day.day <= 12 else "%d/%m/%Y") for day in days]


@pytest.mark.parametrize(("end", "form"), [("2023-12-31", "%Y-%d-%m"), ("2023-04-30", "%m/%d/%Y")])
def test_dates_that_a_spreadsheet_has_half_swapped_are_refused(read_cells, end, form):
    cells = day_first_cells(pd.date_range("2023-01-01", end, freq="3D"), form)

    assert "day and the month swapped" in read_cells(cells).column("x").error_if_used


def test_dates_in_two_forms_are_read_if_nothing_shows_a_swap(read_cells):
    firsts = pd.date_range("2023-01-01", periods=12, freq="MS")
    days = firsts.append(firsts + pd.Timedelta(days=24))

    table = read_cells(day_first_cells(days, "%Y-%m-%d"))

    assert table["x"] == list(days)
    assert table.column("x").error_if_used is None


PEOPLE = pd.DataFrame({"town": np.repeat(list("ABCDEF"), 2), "sex": ["M", "F"] * 6, "y": ROWS[3:15] ** 2})
TOTALS = PEOPLE.groupby("town", as_index=False)["y"].sum().assign(sex="All")
WITH_TOTALS = pd.concat([PEOPLE, TOTALS], ignore_index=True)


@pytest.mark.parametrize(
    ("frame", "keys", "n_used"),
    [
        (WITH_TOTALS, {}, 12),
        (WITH_TOTALS.sort_values("town", kind="stable").drop(columns="town"), {}, 12),
        (WITH_TOTALS.assign(y=WITH_TOTALS["y"] + 1), {}, 18),
        (WITH_TOTALS, {"kinds": {"sex": "category"}}, 18),
        (WITH_TOTALS, {"query": "FROM source WHERE sex = 'All'"}, 6),
    ],
)
def test_rows_that_sum_their_group_are_not_trained_on(read, frame, keys, n_used):
    assert usable_rows(read, frame, target="y", **keys).used.sum() == n_used


def test_a_query_may_not_add_totals_to_the_rows_that_they_sum(read):
    with pytest.raises(InputError, match="'All' in 'sex' sum other rows"):
        read(WITH_TOTALS, query="SELECT town, sum(y) AS y FROM source GROUP BY town")


@pytest.mark.parametrize(
    ("odd", "keys", "error"),
    [
        (["<100"] * 9, {"target": "x"}, "a bound"),
        (["<100"] * 2, {"target": "x"}, None),
        (["<100"] * 9, {"target": "x", "kinds": {"x": "numeric"}}, None),
        (["<100"] * 9, {}, None),
        (["2.5k"], {}, "Write them in full"),
        (["12K", "4A", "7C"], {}, None),
    ],
)
def test_bounds_in_a_target_and_abbreviated_numbers_are_not_blanked(read_cells, odd, keys, error):
    found = read_cells([*range(100, 150), *odd], **keys).column("x").error_if_used

    assert error in found if error else found is None


@pytest.mark.parametrize(
    ("cells", "is_misordered"),
    [
        ("2022.9 2022.1 2022.11 2023.1", True),
        ("112022 122022 12023", True),
        ("122022 012023", True),
        ("20229 202210 20231", True),
        ("31012022 1022022", True),
        ("11.2019 12.2019 1.202", True),
        ("2022.09 2022.1 2022.11 2023.01", False),
        ("2022.25 2022.5 2023.25", False),
        ("201911 201912 202001", False),
        ("20191130 20191201 20200101", False),
        ("20192020 20202021", False),
        ("92022 102022", False),
    ],
)
def test_periods_whose_digits_sort_wrongly_are_told_from_numbers(cells, is_misordered):
    assert bool(misordered_periods("t", cells.split())) == is_misordered


def test_a_time_whose_periods_sort_wrongly_is_refused(read, read_cells):
    with pytest.raises(InputError, match="12023 comes after 122022"):
        usable_rows(read, pd.DataFrame({"t": [112022, 122022, 12023]}), time="t")
    lost_zero = read_cells(["2022.1", "2022.9", "2022.10"], time="x")
    assert "2022.10 comes after 2022.9" in lost_zero.column("x").error_if_used
