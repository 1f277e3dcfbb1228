"""Adds up the blocks that share their columns, so that each column, pair or place has one table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.models.effects import Axis, interpolate


@dataclass(frozen=True)
class EffectTable:
    """An effect's values at the nodes of one column, or of a pair of columns."""

    axes: tuple[Axis, ...]
    values: np.ndarray  # For each score, a value at each node or pair of nodes.
    errors: np.ndarray | None = None  # Of one column: the posterior deviation of each value.

    @property
    def columns(self) -> frozenset[tuple[bool, int]]:
        """The `Axis.key` of each of its columns."""
        return frozenset(axis.key for axis in self.axes)

    def on(self, axes: Sequence[Axis]) -> "EffectTable":
        """Return the same function on axes that have all its knots, and perhaps a column that it ignores."""
        keys = [axis.key for axis in self.axes]
        values = self.values
        errors = self.errors
        for dimension, own in enumerate(self.axes, 1):
            finer = next(axis for axis in axes if axis.key == own.key)
            values = _interpolate_along(values, dimension, own, finer)
            errors = None if errors is None else _interpolate_along(errors, dimension, own, finer)
        for axis in axes:
            if axis.key not in keys:
                values = np.repeat(values[..., None], axis.size, axis=-1)
                keys.append(axis.key)
        order = [keys.index(axis.key) + 1 for axis in axes]
        return EffectTable(tuple(axes), values.transpose(0, *order), errors)


def _interpolate_along(values: np.ndarray, dimension: int, own: Axis, finer: Axis) -> np.ndarray:
    """Return `values` with one dimension interpolated from the nodes of `own` to those of `finer`."""
    if len(own.knots) == len(finer.knots):
        return values
    weights = interpolate(np.eye(own.size), own.place(np.append(finer.knots, np.nan)))
    return np.moveaxis(np.moveaxis(values, dimension, -1) @ weights, -1, dimension)


def added_up(tables: Sequence[EffectTable]) -> EffectTable:
    """Return the sum of the tables, on all the knots that any of them has."""
    if len(tables) == 1:
        return tables[0]
    axes: dict[tuple[bool, int], Axis] = {}
    for axis in (axis for table in tables for axis in table.axes):
        known = axes.setdefault(axis.key, axis)
        axes[axis.key] = replace(known, knots=np.union1d(known.knots, axis.knots))
    aligned = [table.on(list(axes.values())) for table in tables]
    variances = [np.square(table.errors) for table in aligned if table.errors is not None]
    errors = np.sqrt(np.sum(variances, axis=0)) if len(axes) == 1 else None
    return EffectTable(aligned[0].axes, np.sum([table.values for table in aligned], axis=0), errors)


def by_columns(tables: Sequence[EffectTable], places: Sequence[tuple[int, int]]) -> list[EffectTable]:
    """Return one table for each column, and then for each pair.

    The table of a place also absorbs the curves of its latitude and its longitude.
    """
    groups: dict[frozenset[tuple[bool, int]], list[EffectTable]] = {}
    for table in tables:
        groups.setdefault(table.columns, []).append(table)
    for place in places:
        keys = [(False, column) for column in place]
        if frozenset(keys) in groups:
            curves = [table for key in keys for table in groups.pop(frozenset([key]), [])]
            groups[frozenset(keys)] = [*curves, *groups[frozenset(keys)]]
    return sorted(map(added_up, groups.values()), key=lambda table: len(table.axes))
