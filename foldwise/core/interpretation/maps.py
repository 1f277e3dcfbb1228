"""What each place adds to the prediction, in the square cells of a map that hold training rows."""

from dataclasses import dataclass

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.dependence import averaged, background_rows
from foldwise.core.interpretation.swapping import outputs, with_column
from foldwise.core.preprocessing.expressions import Cells
from foldwise.core.preprocessing.terms import values_of

CELLS_ACROSS = 40  # Along the map's longer side.
OUTER_SHARE = 0.005
MARGIN = 0.25  # As a share of the span of the other rows. One that lies further out would shrink the map.
BACKGROUND_ROWS = 12


@dataclass(frozen=True)
class PlaceMap:
    """The effect of a latitude and longitude, in each cell of a map that holds training rows."""

    columns: tuple[str, str]  # The latitude and the longitude.
    cell_size: np.ndarray  # In degrees of each.
    centres: np.ndarray  # With shape (n_cells, 2).
    values: np.ndarray  # Against the average row, on the scale of the link: (n_scores, n_cells).
    shares: np.ndarray  # Each cell's share of the rows. The remaining rows are blank, or lie off the map.


def place_maps(evidence: Evidence) -> list[PlaceMap]:
    """Return a map of each place, but for one that the additive model has fitted as two curves."""
    found = (_map(evidence, columns) for columns in evidence.model.features.places)
    return [each for each in found if each]


def _map(evidence: Evidence, columns: tuple[str, str]) -> PlaceMap | None:
    model = evidence.model
    cells = Cells(model.features, evidence.sampled_rows)
    fitted = [each for each in model.predictor.fitted_effects if {*each.columns} <= {*columns}]
    if model.predictor.fitted_effects and not any(len(each.axes) == 2 for each in fitted):
        return None
    points = np.column_stack([cells.numbers(name) for name in columns])
    is_shown = _is_on_the_map(points)
    points = points[is_shown]
    if not len(points) or not np.ptp(points, axis=0).any():
        return None

    # A degree of longitude is shorter away from the equator.
    lengths = np.array([1.0, max(np.cos(np.radians(points[:, 0].mean())), 0.1)])
    size = (np.ptp(points, axis=0) * lengths).max() / (CELLS_ACROSS - 1) / lengths
    corner = points.min(axis=0)
    steps, cell = np.unique(np.rint((points - corner) / size), axis=0, return_inverse=True)
    counts = np.bincount(cell)

    def cell_means(values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(cell, each) for each in values]) / counts

    if fitted:
        values = cell_means(np.sum([each.of(values_of(cells)) for each in fitted], axis=0)[:, is_shown])
    else:
        values = _partial_dependence(evidence, columns, cell_means(points.T))
        values -= np.average(values, axis=1, weights=counts)[:, None]
    return PlaceMap(columns, size, corner + steps * size, values, counts / len(cells))


def _is_on_the_map(points: np.ndarray) -> np.ndarray:
    """Return a mask of the points, with shape (n_rows, 2), that are neither blank nor far from the rest."""
    is_filled = ~np.isnan(points).any(axis=1)
    if not is_filled.any():
        return is_filled
    # Exports often write a place that is not known as 0, 0.
    is_placed = is_filled & points.any(axis=1)
    usual = points[is_placed if is_placed.any() else is_filled]
    low, high = np.quantile(usual, [OUTER_SHARE, 1 - OUTER_SHARE], axis=0)
    margin = MARGIN * (high - low)
    return np.asarray(((points >= low - margin) & (points <= high + margin)).all(axis=1))


def _partial_dependence(evidence: Evidence, columns: tuple[str, str], points: np.ndarray) -> np.ndarray:
    """Return the mean scores of background rows moved to each point, with shape (n_scores, n_points).

    `points` has shape (2, n_points).
    """
    model = evidence.model
    background = background_rows(evidence, BACKGROUND_ROWS)
    rows = background[np.tile(np.arange(len(background)), points.shape[1])]
    for name, coordinates in zip(columns, points, strict=True):
        rows = with_column(rows, model.features.number_positions[name], coordinates.repeat(len(background)))
    return averaged(model, outputs(model, rows), points.shape[1])
