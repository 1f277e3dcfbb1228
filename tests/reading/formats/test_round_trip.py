"""Random tables, written in random dialects by Python's own csv module, read back as they were."""

import csv
import datetime
import gzip
import io
import random

import pytest

from foldwise.reading.formats import delimited

WORDS = ["Köln", "a, b", "semi;colon", "x|y", 'say "hi"', "two\nlines", "€uro", "tab\there", "None", "O'Neil"]
NAMES = ["size (m²)", "Price, net", "a;b", "größe", "x", "the day", "n", "Total", "y|z"]


def written_table(rng):
    """A file's bytes, and the columns that it holds."""
    n_rows, decimal_comma = rng.choice([4, 10, 40, 250]), rng.random() < 0.5
    blank = rng.choice(["", " ", "NA", "#N/A", "?"])
    date_form = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])

    def numbers():
        form = rng.choice(["{:.2f}", "{:,.2f}", "{!r}", "€{:,.2f}", "{:.9e}"])
        values = [rng.randint(-(10**7), 10**7) / 100 for _ in range(n_rows)]
        swap = str.maketrans(".,", ",.") if decimal_comma else {}
        return values, [form.format(value).translate(swap) for value in values]

    def words():
        values = rng.choices(rng.sample(WORDS, 3), k=n_rows)
        values[0] = "plain"
        return values, values

    def codes():
        values = [f"{rng.randrange(1000):05}" for _ in range(n_rows)]
        return values, values

    def dates():
        days = [0, *rng.choices(range(900), k=n_rows - 1)]
        values = [datetime.datetime(2024, 1, 31) + datetime.timedelta(day) for day in days]
        return values, [value.strftime(date_form) for value in values]

    names = rng.sample(NAMES, rng.randint(2, 6))
    makers = [numbers, *rng.choices([numbers, words, codes, dates], k=len(names) - 1)]
    rng.shuffle(makers)
    columns, texts = zip(*(make() for make in makers), strict=True)
    holed = makers.index(numbers)
    row = rng.randrange(n_rows)
    columns[holed][row], texts[holed][row] = None, blank

    spare = [""] * rng.choice([0, 0, 1, 2])
    rows = [[*row, *spare] for row in (names, *zip(*texts, strict=True))]
    for _ in range(rng.choice([0, 0, 2])):
        rows.insert(rng.randint(1, len(rows)), rng.choice([[], [""] * len(rows[0])]))
    if rng.random() < 0.3:
        rows[:0] = [["Report for May, 2024"] + [""] * rng.choice([0, len(rows[0]) - 1]), []]
    if rng.random() < 0.2:
        rows += [[], ["Source: our own survey"]]
    text = io.StringIO()
    dialect = {"delimiter": rng.choice(",;\t|"), "quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])}
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    content = text.getvalue().replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    content = content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return gzip.compress(content) if rng.random() < 0.1 else content, dict(zip(names, columns, strict=True))


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 150))]
)
def test_a_random_table_in_a_random_dialect_reads_back(read, monkeypatch, seed):
    rng = random.Random(seed)
    content, columns = written_table(rng)
    monkeypatch.setattr(delimited, "BLOCK", rng.choice([3000, 2**23]))

    table = read(content)

    assert {name: table[name] for name in table.frame} == columns
