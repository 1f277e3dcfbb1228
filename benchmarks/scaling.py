"""How the time of `auto` grows with ten times the columns, rows, levels or words; and its memory on text.

python -m benchmarks.scaling [--model MODEL] [CASE ...]
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.memory import measure
from benchmarks.timing import load_foldwise, row, timed_evaluation

ROWS_FOR_MEMORY = 1_000_000


def wide_table(n_columns: int) -> pd.DataFrame:
    """Return 1,000 rows of correlated numbers. Ten of them matter: two by a bend, and two also as a pair."""
    random = np.random.default_rng(0)
    X = random.normal(size=(1_000, n_columns)) + random.normal(0, 0.5, (1_000, 1))
    signal = X[:, :8].sum(axis=1) / 2 + np.sin(2 * X[:, 8]) + np.abs(X[:, 9]) + X[:, 0] * X[:, 1] / 2
    return pd.DataFrame(X).add_prefix("x").assign(y=signal + random.normal(size=len(X)))


def shop_table(n_rows: int, n_levels: int = 0, n_words: int = 0) -> pd.DataFrame:
    """Return five numbers, a code of so many levels, and a text of so many words, all of which matter.

    The words follow Zipf's law, over a vocabulary of 1,000 for each word of a text.
    """
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 5))
    table = pd.DataFrame(X).add_prefix("x")
    signal = X[:, :4].sum(axis=1) / 2 + np.sin(2 * X[:, 4])
    if n_levels:
        codes = random.integers(n_levels, size=n_rows)
        table["product"] = np.array([f"p{k}" for k in range(n_levels)])[codes]
        signal += random.normal(size=n_levels)[codes]
    if n_words:
        shares = 1 / np.arange(1, 1_000 * n_words + 1)
        words = random.choice(len(shares), (n_rows, n_words), p=shares / shares.sum())
        spelt = np.array([f"w{k}" for k in range(len(shares))], dtype=object)
        table["review"] = [" ".join(text) for text in spelt[words]]
        signal += random.normal(size=len(shares))[words].sum(axis=1) / np.sqrt(n_words)
    return table.assign(y=signal + random.normal(size=n_rows))


# The smaller size of each, and what makes a table of that size.
CASES: dict[str, tuple[int, Callable[[int], pd.DataFrame]]] = {
    "columns": (50, wide_table),
    "rows": (10_000, lambda size: shop_table(size, n_levels=500, n_words=10)),
    "levels": (5_000, lambda size: shop_table(200_000, n_levels=size)),
    "words": (5, lambda size: shop_table(10_000, n_words=size)),
}


def time_tenfold(cases: list[str], model: str) -> None:
    load_foldwise()
    row("Ten times the", "From", "CPU seconds", "Tenfold", "Ratio (goal 12)", "Ratio of seconds")
    row("---", *["---:"] * 5)
    for case in cases:
        size, table_of = CASES[case]
        small, large = (timed_evaluation(table_of(n), target="y", model=model) for n in (size, 10 * size))
        figures = small.cpu, large.cpu, large.cpu / small.cpu, large.seconds / small.seconds
        row(case, f"{size:,}", *(f"{figure:.1f}" for figure in figures))


def write_text_table(path: Path) -> None:
    shop_table(ROWS_FOR_MEMORY, n_levels=5_000, n_words=20).to_parquet(path)


def peak_memory(model: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reviews.parquet")
        # Written by another process: a child's peak starts from its parent's size.
        writer = multiprocessing.Process(target=write_text_table, args=(path,))
        writer.start()
        writer.join()
        command = ["-m", "foldwise", "check", str(path), "--target", "y", "--model", model]
        seconds, cpu, peak = measure(command, folder)
    print(
        f"`check` on {ROWS_FOR_MEMORY:,} rows with text peaks at {peak:,.0f} MB (goal 2,000), "
        f"in {seconds:.0f} s ({cpu:.0f} CPU).\n",
        flush=True,
    )


def main() -> None:
    names = ["memory", *CASES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=names, help=f"any of {', '.join(names)}")
    parser.add_argument("--model", default="auto")
    options = parser.parse_args()
    if "memory" in options.cases:
        peak_memory(options.model)
    timed = [case for case in options.cases if case != "memory"]
    if timed:
        time_tenfold(timed, options.model)


if __name__ == "__main__":
    main()
