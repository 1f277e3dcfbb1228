"""The three layouts that plots are made of: a plane, labelled rows, and a grid of cells."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from foldwise.core.evidence.evidence import Evidence
from foldwise.report.plots import scales
from foldwise.report.plots.canvas import (
    BLUE,
    EDGE,
    GREY,
    GUIDE,
    INK,
    INNER,
    LINE,
    MAIN,
    MUTED,
    ORANGE,
    RULE,
    WHITE,
    WIDTH,
    Canvas,
    Pen,
    blend,
    text_width,
    wrapped,
)
from foldwise.report.plots.scales import Scale

RIGHT = WIDTH - EDGE - 8
AXIS = Pen(GREY, width=1)
WIDEST_MARGIN = 175
MOST_POINTS = 2_000
TALLEST = 320


def thinned(count: int, seed: int, most: int = MOST_POINTS) -> np.ndarray:
    """Return the ascending positions of at most `most` rows, picked at random from `count`."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:most])


def sampling_note(evidence: Evidence, most: int = MOST_POINTS, *, notable: bool = False) -> str:
    """Return the sentence that a caption needs when only a sample of the rows is drawn, or else ""."""
    if evidence.data.rows_used <= most:
        return ""
    return f" The plot shows a random sample of {most:,} rows{', plus the most extreme rows' * notable}."


def in_bins(
    xs: np.ndarray, ys: np.ndarray, count: int, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the weighted means of `xs` and `ys`, and Kish's effective size, in quantile bins of `xs`.

    The inputs have shape (n_rows,), and the three results have shape (n_bins,). Ties stay in one bin, so
    there may be fewer bins than `count`.
    """
    weight = np.ones(len(xs)) if weight is None else weight
    edges = np.quantile(xs, np.arange(1, count) / count)
    bins = np.unique(np.searchsorted(edges, xs), return_inverse=True)[1]
    totals, x_sums, y_sums, squared_weights = (
        np.bincount(bins, weight * each) for each in (1, xs, ys, weight)
    )
    return x_sums / totals, y_sums / totals, np.square(totals) / squared_weights


class AxisFrame:
    """A horizontal axis, under a block of the given height."""

    def __init__(self, canvas: Canvas, scale: Scale, left: float, height: float) -> None:
        self.canvas = canvas
        self.across = scale
        self.left = left
        self.top = canvas.bottom + 6
        self.base = canvas.bottom + 6 + height
        canvas.line([left, RIGHT], self.base, AXIS)
        for x, label in self._ticks_that_fit():
            canvas.line(x, [self.base, self.base + 4], AXIS)
            canvas.text(x, self.base + 14, label, "middle", MUTED, room=120)
        canvas.bottom = self.base + 24
        canvas.footer(scale.label, (left + RIGHT) / 2)

    def x(self, values: ArrayLike) -> np.ndarray:
        """Return the horizontal pixel position of each value."""
        return self.left + self.across.share(values) * (RIGHT - self.left)

    def upright(self, value: float, pen: Pen = GUIDE) -> None:
        """Draw a vertical line at this value."""
        self.canvas.line(self.x(value), [self.top, self.base], pen)

    def _ticks_that_fit(self) -> list[tuple[float, str]]:
        """Return the position and label of every n-th tick, with n so large that no labels overlap."""
        ticks = [
            (float(self.x(at)), label, min(text_width(label), 120) / 2) for at, label in self.across.ticks
        ]
        ticks = [(x, label, half) for x, label, half in ticks if half < x < WIDTH - half]
        stride = 1
        while any(b[0] - b[2] < a[0] + a[2] + 8 for a, b in pairwise(ticks[::stride])):
            stride += 1
        zero = next((k for k, tick in enumerate(ticks) if tick[1] == "0"), 0)
        return [(x, label) for x, label, _ in ticks[zero % stride :: stride]]


class Plane(AxisFrame):
    """A chart with two axes. Its methods take values in the axes' units, and not in pixels."""

    def __init__(self, canvas: Canvas, across: Scale, up: Scale, height: float = 220) -> None:
        left = EDGE + LINE + 10 + max((text_width(label) for _, label in up.ticks), default=0)
        super().__init__(canvas, across, left, height)
        self.up = up
        self._taken: list[tuple[float, float, float]] = []
        for value, label in up.ticks:
            y = float(self.y(value))
            canvas.line([left, RIGHT], y, RULE)
            canvas.text(left - 5, y, label, "end", MUTED)
        canvas.text(EDGE + 6, self.top + height / 2, up.label, "middle", room=height + 8, upright=True)

    def y(self, values: ArrayLike) -> np.ndarray:
        """Return the vertical pixel position of each value."""
        return self.base - self.up.share(values) * (self.base - self.top)

    def line(self, xs: ArrayLike, ys: ArrayLike, pen: Pen = MAIN) -> None:
        self.canvas.line(self.x(xs), self.y(ys), pen)

    def level(self, value: float, pen: Pen = GUIDE) -> None:
        """Draw a horizontal line at this value."""
        self.canvas.line([self.left, RIGHT], self.y(value), pen)

    def area(self, xs: ArrayLike, ys: ArrayLike, colour: str) -> None:
        self.canvas.area(self.x(xs), self.y(ys), colour)

    def column(self, at: int, height: float, colour: str) -> None:
        """Draw a vertical bar from 0 to `height`."""
        self.area(at + np.array([-0.4, -0.4, 0.4, 0.4]), [0, height, height, 0], colour)

    def dots(self, xs: ArrayLike, ys: ArrayLike, pen: Pen = MAIN, size: float = 8) -> None:
        self.canvas.dots(self.x(xs), self.y(ys), pen, size)

    def cloud(self, xs: np.ndarray, ys: np.ndarray, pen: Pen = MAIN, among: int | None = None) -> None:
        """Draw a scatter whose dots are smaller and fainter the more there are.

        `among` is the number of dots to allow for, where several scatters share the plane.
        """
        crowd = np.log10(max(among or len(xs), 1))
        size = np.interp(crowd, [1.3, 3.3], [7, 3.6])
        opacity = np.interp(crowd, [1.3, 3.3], [0.85, 0.35])
        self.canvas.dots(self.x(xs), self.y(ys), pen, float(size), float(opacity))

    def keep_clear(self, xs: ArrayLike, ys: ArrayLike) -> None:
        """Reserve these points, so that no later label covers them."""
        self._taken += [(x - 3, x + 3, y) for x, y in zip(self.x(xs), self.y(ys), strict=True)]

    def label(self, at: float, height: float, text: str) -> None:
        """Write the text beside a point, unless that would cover another label."""
        x = float(self.x(at))
        y = float(self.y(height))
        width = text_width(text)
        for start in (x + 8, x - 8 - width):
            if self._claim(start, start + width, y):
                self.canvas.text(start, y, text, halo=True)
                return

    def token(self, at: float, height: float, text: str, pen: Pen) -> None:
        """Write a short label in a ring on a point, unless that would cover another label."""
        x = float(self.x(at))
        y = float(self.y(height))
        size = text_width(text) + 12
        if self._claim(x - size / 2, x + size / 2, y):
            self.canvas.dots(x, y, Pen(pen.colour), size + 3)
            self.canvas.dots(x, y, Pen(WHITE), size)
            self.canvas.text(x, y, text, "middle")

    def _claim(self, start: float, end: float, y: float) -> bool:
        """Reserve the room for a label if it is free and inside the plane, and return whether it was."""
        free = all(abs(y - row) > LINE or start > b or end < a for a, b, row in self._taken)
        claimed = free and self.left < start and end < RIGHT and self.top < y < self.base - 2
        if claimed:
            self._taken.append((start - 3, end + 3, y))
        return claimed


class RowChart(AxisFrame):
    """A chart with a row for each label, and one axis. Long labels go above their rows, not beside them."""

    def __init__(self, canvas: Canvas, scale: Scale, labels: Sequence[str], origin: float = 0) -> None:
        left, above = _margin(labels)
        pitch = 20 + above
        super().__init__(canvas, scale, left, pitch * len(labels))
        self.ys = self.top + above + 10 + pitch * np.arange(len(labels)) - 2 * bool(above)
        self._origin = origin
        self._stacked = bool(above)
        for label, y in zip(labels, self.ys, strict=True):
            canvas.line([left, RIGHT], y, RULE)
            _label_row(canvas, label, left, y, above)
        self.mark(origin, AXIS)

    def mark(self, value: float, pen: Pen) -> None:
        """Draw a vertical line at this value, with gaps for any labels between the rows."""
        if not self._stacked:
            self.upright(value, pen)
            return
        for y in self.ys:
            self.canvas.line(self.x(value), [y - 6, y + 6], pen)

    def bars(self, values: ArrayLike, colours: Sequence[str] | None = None) -> None:
        zero = float(self.x(self._origin))
        for k, x in enumerate(self.x(values).tolist()):
            self.canvas.box(min(x, zero), self.ys[k] - 6, abs(x - zero), 12, colours[k] if colours else BLUE)


def rows_that_fit(labels: Sequence[str], most: int) -> int:
    """Return how many of the labels' rows to draw, up to `most`.

    Long labels make rows tall, and a tall plot leaves a printed page half empty.
    """
    return min(most, int(TALLEST // (20 + _margin(labels[:most])[1])))


def bar_chart(canvas: Canvas, label: str, values: dict[str, float], *, whole: bool = False) -> Canvas:
    lengths = list(values.values())
    RowChart(canvas, scales.linear(label, 0, lengths, whole=whole), list(values)).bars(lengths)
    return canvas


def grid(
    canvas: Canvas,
    labels: Sequence[str],
    headings: Sequence[str],
    cells: Sequence[Sequence[str]],
    tones: np.ndarray,
) -> None:
    """Draw a grid of text cells, shaded by `tones` from orange at -1 to blue at 1.

    `cells` and `tones` have shape (n_labels, n_headings). Columns that do not fit go to a further block.
    """
    needed = max(text_width(text) for row in (headings, *cells) for text in row) + 8
    left, above = _margin(labels, max(INNER - needed * len(headings), 90))
    blocks = int(np.ceil(len(headings) / max((RIGHT - left) // needed, 1)))
    per_block = int(np.ceil(len(headings) / blocks))
    width = (RIGHT - left) / per_block
    height = 22 if above or len(labels) > 4 else 44
    for start in range(0, len(headings), per_block):
        columns = range(start, min(start + per_block, len(headings)))
        for j in columns:
            canvas.text(left + (j - start + 0.5) * width, canvas.bottom + 10, headings[j], "middle", MUTED)
        canvas.bottom += 20
        for label, row, shades in zip(labels, cells, np.nan_to_num(tones).clip(-1, 1), strict=True):
            top = canvas.bottom + above
            _label_row(canvas, label, left, top + (6 if above else height / 2 - 1), above)
            for j in columns:
                x = left + (j - start) * width
                strength = abs(shades[j])
                # Between these strengths neither ink nor white would stand out.
                dark = shades[j] > 0.75
                shade = blend(
                    BLUE if shades[j] >= 0 else ORANGE, 1 if dark else 0.04 + min(0.8 * strength, 0.65)
                )
                canvas.box(x + 1, top, width - 2, height - 2, shade)
                canvas.text(x + width / 2, top + height / 2 - 1, row[j], "middle", WHITE if dark else INK)
            canvas.bottom = top + height + 3 * bool(above)
        canvas.bottom += 4


def _margin(labels: Sequence[str], widest: float = WIDEST_MARGIN) -> tuple[float, float]:
    """Return the x at which rows start, and the room above each for a label that does not fit beside it."""
    width = max(map(text_width, labels))
    left = EDGE + 4
    if width <= min(widest, WIDEST_MARGIN):
        return EDGE + width + 8, 0
    return left, LINE * (1 if width <= RIGHT - left else 2)


def _label_row(canvas: Canvas, label: str, left: float, y: float, above: float) -> None:
    if not above:
        canvas.text(left - 8, y, label, "end")
        return
    lines = wrapped(label, RIGHT - left)
    for k, line in enumerate(lines):
        canvas.text(left, y - (LINE - 1) * (len(lines) - k), line, room=RIGHT - left)
