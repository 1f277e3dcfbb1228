"""The total exposure of each level of each category."""

from collections.abc import Iterable

import numpy as np

from foldwise.core.data.features import Features, Rows


def level_exposures(features: Features, blocks: Iterable[Rows]) -> dict[str, tuple[float, ...]]:
    """Return each level's total exposure, by column. Without an exposure, sum the weights or count rows."""
    totals = [np.zeros(len(levels)) for levels in features.levels.values()]
    for rows in blocks:
        amounts = rows.weight if rows.offset is None else np.exp(rows.offset)
        for total, codes in zip(totals, rows.codes.T, strict=True):
            total += np.bincount(codes, amounts, len(total))
    return {name: tuple(total.tolist()) for name, total in zip(features.levels, totals, strict=True)}
