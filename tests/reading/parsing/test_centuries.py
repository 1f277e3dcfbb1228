import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.core.errors import InputError
from foldwise.reading.parsing import centuries
from foldwise.reading.parsing.centuries import first_year_around, likeliest_first_year


def births(n_rows=300, first=1940, last=1994):
    rng = np.random.default_rng(0)
    days = pd.date_range(f"{first}-01-01", f"{last}-12-31")
    born = pd.DatetimeIndex(rng.choice(days, n_rows))
    return pd.DataFrame({"birth": born, "premium": 8 * born.year + rng.normal(0, 40, n_rows)})


def with_short_years(frame, spelling="%d-%b-%y"):
    return frame.assign(birth=frame.birth.dt.strftime(spelling))


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("x", range(1940, 1995)),
        ("x", range(1935, 1966)),
        ("x", range(1910, 2001)),
        ("x", range(1955, 2027)),
        ("x", range(2019, 2027)),
        ("x", range(2025, 2056)),
        ("x", [1970, 2020, 2021, 2022]),
        ("x", [1936, 1944, 1952, 1961, 1975, 1984, 1993, 2001, 2010, 2018, 2025]),
        ("dateOfBirth", range(1925, 1946)),
        ("DOB", range(2020, 2027)),
        ("maturity_date", range(2035, 2066)),
    ],
)
def test_the_window_holds_the_years_that_were_meant(name, years):
    first_year = likeliest_first_year(name, [year % 100 for year in years], [], present=2026)

    assert first_year <= min(years) <= max(years) < first_year + 100


def test_years_written_in_full_show_the_century_of_the_others(read_cells):
    table = read_cells(["16 Mar 1852", "17 Mar 1861", "18-Mar-55", "31 Dec 9999"])

    assert table["x"][2] == pd.Timestamp("1855-03-18")


@pytest.mark.parametrize("stand_in", [1900, 9999])
def test_a_stand_in_for_no_date_does_not_move_the_window(stand_in):
    assert first_year_around({stand_in, 2022, 2023}) == first_year_around({2022, 2023})


@pytest.mark.parametrize("spelling", ["%d-%b-%y", "%m/%d/%y", "%d.%m.%y 00:00", "%b %d, %y"])
def test_short_years_give_the_table_that_full_years_give(read, spelling):
    full = births()

    table = read(with_short_years(full, spelling))

    assert table["birth"] == list(full.birth)
    assert "read as 1940 to 1994" in table.warnings[0].message


def test_recent_years_need_no_warning(read_cells):
    assert not read_cells(["16-Mar-99", "17-Mar-24"]).warnings


def test_years_from_all_round_the_century_are_refused_until_the_first_is_given(read):
    full = births(2000, 1921, 2020)
    short = with_short_years(full)

    with pytest.raises(InputError, match="first_year=birth=YEAR"):
        _ = read(short, features=["birth"]).roles

    assert read(short, read={"first_year": [1800, "Birth=1921"]})["birth"] == list(full.birth)
    with pytest.raises(InputError, match="no column 'brith'"):
        read(short, read={"first_year": "brith=1921"})
    with pytest.raises(InputError, match="four digits"):
        read(short, read={"first_year": "birth=21"})


@pytest.mark.parametrize("trained_on_short_years", [True, False])
@pytest.mark.parametrize(
    "keys",
    [
        {"features": ["birth"]},
        pytest.param(
            {"features": ["birth"], "query": "SELECT * FROM source WHERE premium > 0"}, marks=pytest.mark.slow
        ),
        {"query": "SELECT premium, 2000 - year(birth) AS age FROM source"},
    ],
)
def test_scoring_uses_the_trained_century_and_no_clock(monkeypatch, trained_on_short_years, keys):
    full = births()
    training = with_short_years(full) if trained_on_short_years else full
    result = foldwise.evaluate(training, target="premium", model="ols", rules="classic", **keys)
    new = pd.DataFrame({"birth": pd.to_datetime(["1925-03-16", "1952-03-16", "2005-03-16"])})
    monkeypatch.delattr(centuries, "datetime")

    predicted = result.predict(with_short_years(new)).prediction

    np.testing.assert_array_equal(predicted, result.predict(new).prediction)
    np.testing.assert_allclose(predicted, 8 * new.birth.dt.year, atol=20)
