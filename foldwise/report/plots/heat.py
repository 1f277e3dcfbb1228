"""Effects that are drawn in colour: a fine pair as a heat map, and a place as a map."""

import numpy as np

from foldwise.core.interpretation.maps import PlaceMap
from foldwise.core.models.effects import Effect, TermAxis, interpolate
from foldwise.core.models.model import Model
from foldwise.core.preprocessing.expressions import DAYS_BEFORE_MONTH
from foldwise.report.effect_labels import MONTHS, knot_names, leading_score, scale_of_score, value_in_words
from foldwise.report.formats import percent
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import (
    BLUE,
    EDGE,
    GRID,
    INNER,
    LINE,
    MUTED,
    ORANGE,
    Canvas,
    blend,
    shortened,
    text_width,
)
from foldwise.report.plots.charts import RIGHT, AxisFrame, Plane

SHADES = 8  # On each side of 0. The cells of one shade are drawn as one path, which keeps the page small.
MOST_LEVELS = 14
MOST_KNOTS = 48
WIDEST_LABEL = 110
HEIGHT = 200
TALLEST_MAP = 300
LOWEST_MAP = 110
SATURATED = 0.02  # The share of a map's rows that lie beyond its strongest colours.


def pair_caption(model: Model, score: int, down: TermAxis, across: TermAxis) -> str:
    """Return the caption's sentences on what a pair's grid shows, and which column lies along each side."""
    return (
        f"{scale_of_score(model, score)}, on top of the two columns' own effects. "
        f"The grid has {down.name} down the side, and {across.name} across."
    )


def heat_map(effect: Effect, shares: np.ndarray, model: Model, title: str) -> Canvas:
    """Draw a pair's grid in colour, leaving white the cells whose `shares` of the rows are 0.

    Levels run down, since their names need the room.
    """
    score = leading_score(effect)
    values = np.stack([effect.values[score], shares])
    down, across = effect.axes
    if (across.shape == "levels", -across.size) > (down.shape == "levels", -down.size):
        values = values.transpose(0, 2, 1)
        down, across = across, down
    rows, labels = _positions(down, np.abs(values[0]).max(axis=1), model)
    columns, headings = _positions(across, np.abs(values[0]).max(axis=0), model)
    at = down.place(rows.repeat(len(columns))), across.place(np.tile(columns, len(rows)))
    cells, shares = interpolate(values, *at)
    has_rows = shares > 0
    cells = cells[has_rows]

    caption = pair_caption(model, score, down, across)
    if any(axis.shape == "levels" and len(axis.knots) > MOST_LEVELS for axis in effect.axes):
        caption += f" The {MOST_LEVELS} levels that matter most are shown."
    caption += " White cells have no rows." if not has_rows.all() else ""
    canvas = Canvas(title, caption)
    reach = float(np.abs(cells).max(initial=0)) or 1.0
    _colour_key(canvas, reach, model)

    left = EDGE + 8 + min(max(map(text_width, labels)), WIDEST_LABEL)
    ticks = [(k, shortened(heading, 70)) for k, heading in enumerate(headings) if heading]
    pitch = LINE + 4 if down.shape == "levels" else min(HEIGHT / len(rows), 30)
    frame = AxisFrame(
        canvas, scales.Scale(across.name, -0.5, len(columns) - 0.5, ticks), left, pitch * len(rows)
    )
    tops = frame.top + pitch * np.arange(len(rows))
    lefts = frame.x(np.arange(len(columns)) - 0.5)
    width = (RIGHT - left) / len(columns)
    _fill(
        canvas,
        np.tile(lefts, len(rows))[has_rows],
        tops.repeat(len(columns))[has_rows],
        width,
        pitch,
        cells / reach,
    )
    last_label = -np.inf
    for label, top in zip(labels, tops, strict=True):
        if label and top - last_label >= LINE:
            canvas.text(left - 6, top + pitch / 2, label, "end", MUTED, room=WIDEST_LABEL)
            last_label = top
    return canvas


def _positions(axis: TermAxis, sizes: np.ndarray, model: Model) -> tuple[np.ndarray, list[str]]:
    """Return the values along an axis that get a cell each, and their labels, of which some may be empty."""
    if axis.term.cycle == "time of day":
        return np.arange(24.0), [(f"{hour:02}:00" if hour % 3 == 0 else "") for hour in range(24)]
    if axis.term.cycle == "time of year":
        return np.add(DAYS_BEFORE_MONTH, 15.0), list(MONTHS)
    if axis.shape == "levels":
        shown = np.sort(np.argsort(-sizes[:-1], kind="stable")[:MOST_LEVELS])
    else:
        shown = np.unique(np.linspace(0, len(axis.knots) - 1, MOST_KNOTS).round().astype(int))
    names = knot_names(axis, model)
    return axis.knots[shown], [names[k] for k in shown]


def place_map(found: PlaceMap, model: Model, title: str) -> Canvas:
    """Draw a map of the cells that hold training rows, with north at the top and distances to scale."""
    score = leading_score(found)
    values = found.values[score]
    order = np.argsort(np.abs(values))
    cumulative_share = np.cumsum(found.shares[order]) / found.shares.sum()
    reach = float(abs(values[order[np.searchsorted(cumulative_share, 1 - SATURATED)]])) or 1.0

    caption = f"{scale_of_score(model, score)}, relative to the average row. Only cells with rows are drawn."
    missing = 1 - found.shares.sum()
    if missing > 1e-9:
        caption += f" The map leaves out {percent(missing)} of the rows, whose location is remote or blank."
    canvas = Canvas(title, caption)
    _colour_key(canvas, reach, model, is_saturated=True)

    latitude, longitude = found.columns
    cells_along = np.ptp(found.centres, axis=0) / found.cell_size + 1
    usable_width = INNER - 70
    side = min(TALLEST_MAP / cells_along[0], usable_width / cells_along[1])
    height = max(side * cells_along[0], LOWEST_MAP)
    middle = (found.centres.min(axis=0) + found.centres.max(axis=0)) / 2
    half = np.array([height, usable_width]) / side * found.cell_size / 2
    up = scales.linear(latitude, middle[0] - half[0], middle[0] + half[0])
    across = scales.linear(longitude, middle[1] - half[1], middle[1] + half[1])
    plane = Plane(canvas, across, up, height)

    norths = plane.y(found.centres[:, 0] + found.cell_size[0] / 2)
    wests = plane.x(found.centres[:, 1] - found.cell_size[1] / 2)
    cell_height = float(plane.y(0) - plane.y(found.cell_size[0]))
    cell_width = float(plane.x(found.cell_size[1]) - plane.x(0))
    _fill(canvas, wests, norths, cell_width, cell_height, values / reach)
    return canvas


def _fill(
    canvas: Canvas, lefts: np.ndarray, tops: np.ndarray, width: float, height: float, tones: np.ndarray
) -> None:
    """Draw cells that are shaded from orange at -1, through grey, to blue at 1."""
    shades = np.rint(np.nan_to_num(tones).clip(-1, 1) * SHADES)
    for shade in np.unique(shades):
        strength = 0.1 + 0.9 * abs(shade) / SHADES
        colour = blend(BLUE if shade > 0 else ORANGE, strength) if shade else GRID
        # The overlap hides the seams that smoothing would leave between cells.
        canvas.boxes(lefts[shades == shade], tops[shades == shade], width + 0.4, height + 0.4, colour)


def _colour_key(canvas: Canvas, reach: float, model: Model, *, is_saturated: bool = False) -> None:
    """Draw the colour legend from -`reach` to `reach`. `is_saturated` says that values exceed its ends."""
    low = value_in_words(-reach, model) + (" or less" if is_saturated else "")
    high = value_in_words(reach, model) + (" or more" if is_saturated else "")
    tones = np.linspace(-1, 1, 2 * SHADES + 1)
    step = 7
    start = EDGE + text_width(low) + 6
    middle = canvas.bottom + LINE / 2
    canvas.text(EDGE, middle, low, colour=MUTED)
    _fill(canvas, start + step * np.arange(len(tones)), np.full(len(tones), middle - 5), step, 10, tones)
    canvas.text(start + step * len(tones) + 6, middle, high, colour=MUTED)
    canvas.bottom += LINE + 2
