import numpy as np
import pytest

from foldwise.core.errors import InputError

AMOUNTS = np.random.default_rng(0).uniform(10, 30, 60).round(1).tolist()


def written(*forms):
    return [forms[row % len(forms)].format(amount) for row, amount in enumerate(AMOUNTS)]


@pytest.mark.parametrize(
    "forms",
    [["{} kmpl"], ["{} CC", "{}cc"], ["{}kg"], ["{} °C"], ["{} m²", "{} m2"], ["{} sq. ft", "{} sq ft"],
     ["{} years", "{} year"], ["${}/hr"], ["{} km/h"], ["{} b"], ["{} l/100km"], ["{} €/m²"]],
    ids=str,
)  # fmt: skip
@pytest.mark.parametrize("kinds", [{}, pytest.param({"x": "numeric"}, marks=pytest.mark.slow)])
def test_one_unit_reads_as_numbers_with_a_note(read_cells, forms, kinds):
    table = read_cells(written(*forms), kinds=kinds)

    assert (table["x"], table.warnings) == (AMOUNTS, [])
    assert "is read as numbers in" in table.notes


def test_a_unit_goes_with_any_way_to_write_numbers(read_cells):
    assert read_cells(["1.234,5 kg", "-2,5 kg", "7 kg", "NA", "0"])["x"] == [1234.5, -2.5, 7, None, 0]


@pytest.mark.parametrize(
    "forms", [["{}", "{} b"], ["{}", "{} e", "{} bp", "{} d"], ["{}", "{}*"], ["{} (p)", "{}"]]
)
def test_flags_are_left_out_and_named(read_cells, forms):
    table = read_cells(written(*forms))

    assert (table["x"], "has footnote flags" in table.warnings[0].message) == (AMOUNTS, True)


@pytest.mark.parametrize(
    "forms",
    [["{} kmpl", "{} km/kg"], ["{} kg", "{} lb"], ["{} mW", "{} MW"], ["{} s", "{} ms"], ["{}k", "{}k", "{}"],
     ["{}", "{}", "{} lb"]],
    ids=str,
)  # fmt: skip
def test_mixed_units_are_named_and_never_merged(read_cells, forms):
    table = read_cells(written(*forms))

    assert table["x"] == written(*forms)
    assert all(form[2:].strip() in table.warnings[0].message for form in forms)


def test_mixed_units_cannot_be_declared_numbers(read_cells):
    with pytest.raises(InputError, match=r"mixes units.*'kg' in 30 cells, 'lb' in 30 cells"):
        read_cells(written("{} kg", "{} lb"), kinds={"x": "numeric"})


def test_a_few_cells_in_another_unit_are_blanked_by_line(read_cells):
    table = read_cells([*written("{} kmpl"), "17.3 km/kg"])

    assert table["x"] == [*AMOUNTS, None]
    assert (table.warnings[-1].lines, "km/kg" in table.warnings[-1].message) == ((62,), True)


@pytest.mark.parametrize(
    "cells",
    [["36 months", "60 months"], ["1A", "2A", "3A"], ["4th", "5th", "6th"], ["1 pm", "2 pm", "12 pm"],
     ["1 Jan", "2 Jan", "3 Jan"], ["1", "2", "3 or more"], ["6 months", "1 year", "2 years"],
     ["08:00", "12:00", "16:00"], ["001 AB", "002 AB", "003 AB"]],
    ids=str,
)  # fmt: skip
def test_labels_with_a_number_in_them_stay_labels(read_cells, cells):
    assert read_cells(cells * 20)["x"] == cells * 20


def test_a_target_with_few_values_keeps_its_classes(read_cells):
    stars = ["1 star", "2 stars", "3 stars"] * 20

    assert (read_cells(stars, target="x")["x"], read_cells(stars)["x"]) == (stars, [1, 2, 3] * 20)


def test_times_on_a_clock_are_seconds(read_cells):
    cells = [f"2:{minute:02}:30" for minute in range(20)] + ["1 day, 6:00:00", "0:00:01.25"]

    assert read_cells(cells)["x"] == [*range(7230, 8400, 60), 108_000, 1.25]


def test_a_query_may_use_the_numbers_or_take_the_cells_apart_itself(read_cells):
    for amount in ("x * 1", "replace(x, ' kg', '')::DOUBLE"):
        assert read_cells(written("{} kg"), query=f"SELECT {amount} AS kg FROM source")["kg"] == AMOUNTS
    codes = ["007.1", "250.0", "250.00"]
    assert read_cells(codes, query="SELECT x + 1 AS next FROM source")["next"] == [8.1, 251, 251]
