"""A sample of a training table's latest values, which shows whether a later export has revised them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.forecasting.panel import Panel, keys_as_text
from foldwise.core.serialization import Array

MOST_SERIES = 20
MOST_PERIODS = 60
N_BLOCKS = 3
PERIODS_IN_A_BLOCK = 4
NEARLY_WHOLE = 0.95  # A period with more than this share of its total is as good as finished.


@dataclass(frozen=True)
class LatestValues:
    """The target and the other numeric columns of some series, up to the table's last period."""

    keys: tuple[tuple[str, ...], ...]  # Each series' keys, as text.
    columns: dict[str, Array]  # Each has shape (n_series, n_periods).

    @classmethod
    def of(cls, panel: Panel) -> "LatestValues":
        """Return the values of an evenly spaced sample of the series that reach the last period."""
        end = int(panel.ends.max()) + 1
        series = np.flatnonzero(panel.ends == end - 1)
        series = series[:: (len(series) - 1) // MOST_SERIES + 1]
        cells = series, slice(max(end - MOST_PERIODS, 0), end)
        return cls(_keys(panel, series), {name: values[cells] for name, values in _numbers(panel).items()})

    def beside(self, panel: Panel, last: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return, by column, these values and the panel's own, both in shape (n_series, n_periods).

        `last` is the position in the panel of the sample's last period. A cell that either lacks is NaN in
        both.
        """
        places = {key: place for place, key in enumerate(_keys(panel, np.arange(len(panel.keys))))}
        series = np.array([places.get(key, -1) for key in self.keys])[:, None]
        pairs = {}
        for name, values in _numbers(panel).items():
            if name in self.columns:
                before = self.columns[name]
                periods = np.arange(last + 1 - before.shape[1], last + 1)
                is_held = (series >= 0) & (periods >= 0) & (periods <= panel.ends.max())
                now = values[series, periods.clip(0, values.shape[1] - 1)]
                is_held &= ~np.isnan(before + now)
                pairs[name] = np.where(is_held, before, np.nan), np.where(is_held, now, np.nan)
        return pairs

    def unfinished_share(self, panel: Panel, last: int) -> float | None:
        """Return the share of its total that the sample's last period had, if the panel has added to it.

        It is None unless the periods before have stayed nearly as they were. `last` is as in `beside`.
        """
        pair = self.beside(panel, last).get(str(panel.experiment.target))
        if pair is None:
            return None
        before, now = (np.nansum(values, axis=0) for values in pair)
        if not 0 < before[-1] < NEARLY_WHOLE * now[-1]:
            return None
        share = float(before[-1] / now[-1])
        is_rest_settled = np.abs(now - before)[:-1].sum() < (now - before)[-1]
        return share if is_rest_settled else None


@dataclass(frozen=True)
class SeriesTotals:
    """Every series' absolute totals in a few blocks of periods, which end before the table's last period."""

    hashes: Array  # Of each series' keys.
    totals: Array  # Shape (n_series, N_BLOCKS).

    @classmethod
    def of(cls, panel: Panel, last: int) -> "SeriesTotals":
        """Return the totals before the position `last`. That period is left out, since it may yet grow."""
        periods = np.arange(last - N_BLOCKS * PERIODS_IN_A_BLOCK, last)
        is_held = (periods >= 0) & (periods < panel.y.shape[1])
        sizes = np.abs(panel.y[:, periods.clip(0, panel.y.shape[1] - 1)]) * is_held
        totals = np.nansum(sizes.reshape(len(sizes), N_BLOCKS, PERIODS_IN_A_BLOCK), axis=2)
        names = np.array(["\x1f".join(key) for key in _keys(panel, np.arange(len(sizes)))], dtype=object)
        return cls(pd.util.hash_array(names), totals)

    def beside(self, panel: Panel, last: int) -> tuple[np.ndarray, np.ndarray]:
        """Return these totals and the panel's own, with a row for each of its series. A new one had 0."""
        now = SeriesTotals.of(panel, last)
        before = pd.DataFrame(self.totals).groupby(self.hashes).sum().reindex(now.hashes, fill_value=0)
        return before.to_numpy(), now.totals


def _keys(panel: Panel, series: np.ndarray) -> tuple[tuple[str, ...], ...]:
    return tuple(map(tuple, keys_as_text(panel.keys.iloc[series]).to_numpy().tolist()))


def _numbers(panel: Panel) -> dict[str, np.ndarray]:
    """Return the target and the numeric columns by name, each in shape (n_series, n_periods)."""
    others = {name: values for name, values in panel.columns.items() if panel.inputs.known.get(name) is None}
    return {str(panel.experiment.target): panel.y} | others
