"""A generated table of the kind that people have: 17 numbers, 8 categories, 2 dates, and targets.

python -m benchmarks.mixed FILE.parquet ROWS
"""

import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

NUMBERS = [f"x{j}" for j in range(17)]
CATEGORIES = {f"c{size}": size for size in (2, 3, 5, 7, 10, 12, 20, 40)}
FEATURES = [*NUMBERS, *CATEGORIES]
ROWS_AT_A_TIME = 250_000


def mixed_table(rows: int, seed: int = 0) -> pd.DataFrame:
    """The numbers are correlated and some are skewed; levels are uneven. The seed changes only the rows."""
    truth, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    Z = random.normal(size=(rows, 17)) + random.normal(size=(rows, 3)) @ truth.normal(0, 0.5, (3, 17))
    Z[:, :4] = np.exp(Z[:, :4] / 3)
    signal = Z @ truth.normal(0, 0.12, 17)
    frame = pd.DataFrame(Z * truth.uniform(1, 100, 17), columns=NUMBERS)
    for name, size in CATEGORIES.items():
        shares = 1 / np.arange(2, size + 2)
        codes = random.choice(size, rows, p=shares / shares.sum())
        frame[name] = pd.Categorical.from_codes(codes, [f"level {k:02}" for k in range(size)])
        signal += truth.normal(0, 0.2, size)[codes]
    for name in ("opened", "renewed"):
        frame[name] = np.datetime64("2020-01-01", "s") + random.integers(0, 2_000, rows) * 86_400
    years = random.uniform(0.1, 1, rows)
    return frame.assign(
        years=years,
        claims=random.poisson(years * np.exp(signal - 1)),
        lapsed=(2 * signal > 1 + random.logistic(size=rows)).astype(int),
        spend=signal + random.normal(0, 0.4, rows),
    )


def write(path: str, rows: int) -> None:
    parts = (
        pa.Table.from_pandas(mixed_table(min(ROWS_AT_A_TIME, rows - start), start))
        for start in range(0, rows, ROWS_AT_A_TIME)
    )
    first = next(parts)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]))
