import pandas as pd
import pytest


@pytest.fixture
def beside_numbers(read):
    """Reads 40 rows of each level beside a column of numbers with `word` in three cells."""

    def beside_numbers(levels, word, name="label", **keys):
        numbers = [word] * 3 + [str(row * 7 % 50) for row in range(3, 40 * len(levels))]
        frame = pd.DataFrame({"x": numbers, name: levels * 40})
        return read(frame.to_csv(index=False), **keys)

    return beside_numbers


@pytest.mark.parametrize(
    "levels",
    [
        ["None", "Mild", "Severe"],
        ["missing", "found", "returned"],
        ["NA", "EU", "APAC"],
        ["NA", "EMEA", "LATAM"],
        ["NA", "Europe", "Asia"],
        ["NA", "DE", "FR", "ZA"],
        ["Na", "K", "Ca"],
    ],
    ids=str,
)
def test_a_blank_among_numbers_is_still_a_level_elsewhere_and_that_is_pointed_out(beside_numbers, levels):
    table = beside_numbers(levels, levels[0])

    assert (table["label"], table.column("x").missing) == (levels * 40, 3)
    assert f"--read blanks=label={levels[0]}" in table.warnings[0].message
    assert beside_numbers(levels, "1")["label"] == levels * 40


@pytest.mark.parametrize("word", ["NA", "1"])
@pytest.mark.parametrize(
    "levels", [["MALE", "FEMALE"], ["YES", "NO"], ["North America", "Asia"], ["01", "02"]]
)
def test_na_among_ordinary_levels_is_a_blank(beside_numbers, levels, word):
    table = beside_numbers(["NA", *levels], word)

    assert (table["label"], table.warnings) == ([None, *levels] * 40, [])


def test_a_target_that_loses_rows_to_a_word_says_how_to_keep_them(beside_numbers):
    for levels, word in ((["NA", "good", "bad"], "1"), (["None", "yes", "no"], "None")):
        table = beside_numbers(levels, word, target="label")
        assert (table.column("label").missing, "--kind label=category" in table.warnings[0].message) == (
            40,
            True,
        )
        settled = beside_numbers(levels, word, target="label", kinds={"label": "category"})
        assert (settled["label"], settled.warnings) == (levels * 40, [])


def test_blanks_can_name_one_column(read):
    table = read("age,score,plan\n99,99,None\n40,3,A\n51,4,B\n", read={"blanks": ["Score=99", "plan=None"]})

    assert (table["age"][0], table["score"][0], table["plan"][0]) == (99, None, None)
