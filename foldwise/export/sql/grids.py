"""A large table over two terms, such as latitude and longitude, as a join on the row's grid cell."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from foldwise.core.models.effects import Effect
from foldwise.export.sql.joins import Stage, constant_table, left_join
from foldwise.export.sql.writer import Writer, indented, number, select, total

NODES = ("node_1", "node_2")


class Grids:
    """The grids of a model. Those that share an axis share the CASE that finds a row's position on it."""

    def __init__(self, sql: Writer) -> None:
        self.sql = sql
        self._positions: dict[str, str] = {}  # The name of each CASE.
        self._joins: list[Stage] = []

    def add(self, effect: Effect, positions: list[str]) -> list[str]:
        """Return the name of the column that will hold the effect, for each score.

        `positions` has the SQL of a row's node along each axis, plus its fraction of the way to the next.
        """
        sql = self.sql
        for axis, position in zip(effect.axes, positions, strict=True):
            self._positions.setdefault(position, sql.alias(f"position{len(self._positions) + 1}", axis.name))
        position_columns = [f"t.{self._positions[position]}" for position in positions]
        subject = " by ".join(effect.names)
        names = [sql.alias(f"grid{len(self._joins) + 1}_{k + 1}", subject) for k in range(len(effect.values))]

        # Each corner of a cell is an offset of 0 or 1 nodes along each axis. Only lines are interpolated.
        corners = list(product(*((0, 1) if axis.shape == "lines" else (0,) for axis in effect.axes)))
        columns = []
        for score, name in enumerate(names):
            summands = []
            for corner in corners:
                weights = [
                    _weight(position, step)
                    for axis, position, step in zip(effect.axes, position_columns, corner, strict=True)
                    if axis.shape == "lines"
                ]
                summands.append(" * ".join([f"listed.{_corner_name(score, corner)}", *weights]))
            columns.append((name, total(summands)))
        join_keys = {
            node: f"FLOOR({position})" for node, position in zip(NODES, position_columns, strict=True)
        }
        join = left_join(sql, self._cells(effect, corners), join_keys)
        self._joins.append(Stage(f"grid{len(self._joins) + 1}", columns, join))
        return names

    def _cells(self, effect: Effect, corners: list[tuple[int, ...]]) -> str:
        """Return a SELECT of the value at each corner of each cell, from a list that has each value once."""
        shape = effect.values.shape[1:]
        nodes = np.indices(shape).reshape(len(NODES), -1).tolist()
        listed = {name: map(str, own) for name, own in zip(NODES, nodes, strict=True)}
        columns = [(name, name) for name in NODES]
        for score, values in enumerate(effect.values):
            listed[f"value_{score + 1}"] = map(number, values.ravel().tolist())
            value = self.sql.cast(f"value_{score + 1}", "double")
            for corner in corners:
                # A corner that is off the grid has a weight of 0, so any value will do for it.
                ahead = (
                    f"LEAD({value}, {corner[0] * shape[1] + corner[1]}) OVER (ORDER BY {', '.join(NODES)})"
                )
                columns.append(
                    (_corner_name(score, corner), f"COALESCE({ahead}, 0)" if any(corner) else value)
                )
        return select(columns, f"(\n{indented(constant_table(self.sql, listed))}\n) AS nodes")

    def stages(self) -> Iterator[Stage]:
        """Yield the stage that finds each row's positions, and then one join for each grid."""
        if self._joins:
            yield Stage("positions", [(name, position) for position, name in self._positions.items()])
        yield from self._joins


def _weight(position: str, step: int) -> str:
    """Return the weight of the node before a position, or with a step of 1 that of the node after it."""
    fraction = f"({position} - FLOOR({position}))"
    return fraction if step else f"(1 - {fraction})"


def _corner_name(score: int, corner: tuple[int, ...]) -> str:
    return f"corner_{score + 1}_{corner[0]}{corner[1]}"
