"""A standalone SVG that grows downwards.

A plotting library takes longer to import than all that a run may spend on its plots, so they are
written directly. Text stays text, and nothing has an id or a style sheet, so any number fit in one page.
"""

import unicodedata
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from foldwise.report.formats import in_reading_order, printable

# This is about a phone's width, so that text is hardly scaled there.
WIDTH = 380
EDGE = 8
INNER = WIDTH - 2 * EDGE
FONT = 12.5
LINE = 16
INK = "#1c2430"
MUTED = "#515c6b"
GREY = "#8b95a3"
GRID = "#e4e8ed"
WHITE = "#fff"
# Okabe and Ito's colours, less their yellow, and then five of Tol's. Shapes and dashes repeat what they say.
BLUE = "#0072b2"
ORANGE = "#d55e00"
COLOURS = (
    *(BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", ORANGE, "#333333"),
    *("#882255", "#999933", "#332288", "#44aa99", "#aa4499"),
)
MOST_SERIES = 7  # More lines than this in one plot cannot be followed.
DASHES = ("", "7 3", "1 4", "9 4 1 4")
# A dot is the cap of a stroke that has next to no length.
SHAPES = {"circle": ("round", "h0"), "square": ("square", "h.01"), "diamond": ("square", "l.01.01")}
LAYERS = 6
# Each character's width in ems, rounded up, in Arial and the fonts that share its metrics.
EMS = {
    **dict.fromkeys(map(chr, range(32, 127)), 0.59),
    **dict.fromkeys("abdeghnopqu0123456789_$#?", 0.56),
    **dict.fromkeys("cksvxyz", 0.51),
    **dict.fromkeys("ABCDEFGHKNOPQRSTUVXYZ&w", 0.78),
    **dict.fromkeys("fijlt I.,:;!|'/\\[]", 0.28),
    **dict.fromkeys("r()-", 0.34),
    **dict.fromkeys("mMW%@…→", 1.02),
}

Anchor = Literal["start", "middle", "end"]


@dataclass(frozen=True)
class Pen:
    """The style of a line or a dot: its colour, dash pattern, shape and stroke width."""

    colour: str = BLUE
    dash: str = ""
    shape: str = "circle"
    width: float = 2

    @staticmethod
    def nth(n: int) -> "Pen":
        """Return the pen of the n-th series. When a colour comes round again, its dash and shape differ."""
        rounds, colour = divmod(n, len(COLOURS))
        style = n + rounds
        return Pen(COLOURS[colour], DASHES[style % len(DASHES)], list(SHAPES)[style % len(SHAPES)])

    @staticmethod
    def of_class(label: str, classes: Sequence[str]) -> "Pen":
        """Return a class's pen in every plot. Of two classes, the positive one has the main pen."""
        place = classes.index(label)
        return Pen.nth(1 - place if len(classes) == 2 else place)


MAIN = Pen()
ACCENT = Pen(ORANGE, shape="diamond")
GUIDE = Pen(MUTED, "4 4", width=1)
RULE = Pen(GRID, width=1)
Key = tuple[str, Pen, Literal["line", "dot"]]


def text_width(text: str) -> float:
    """Return the estimated width of the text, in pixels."""
    return FONT * sum(EMS.get(letter) or _em(letter) for letter in printable(text))


def _em(letter: str) -> float:
    """Return the estimated width, in ems, of a character that EMS does not list."""
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.3  # An emoji, or the box that Firefox draws for a letter that no font has.
    return 0.9 if letter.isupper() else 0.72


def shortened(text: str, room: float) -> str:
    """Return the text cut to fit `room` pixels, with an ellipsis in the middle.

    The middle is removed because long names tend to differ at one end or the other.
    """
    kept = min(len(text), int(room / 3))
    short = text
    while kept and text_width(short) > room:
        kept -= 1
        short = f"{text[: (kept + 1) // 2]}…{text[len(text) - kept // 2 :]}"
    return short


def wrapped(text: str, room: float) -> list[str]:
    """Return the text as one line if it fits `room` pixels, or else as two.

    A second line that is still too long is shortened when it is drawn.
    """
    if text_width(text) <= room:
        return [text]
    fits = bisect(range(len(text)), room, key=lambda end: text_width(text[: end + 1]))
    gap = max(text.rfind(sign, fits // 2, fits) for sign in " _-[*") + 1
    return [text[: gap or fits], text[gap or fits :]]


def blend(colour: str, strength: float) -> str:
    """Return a tint of the colour, from white at a `strength` of 0 to the colour itself at 1."""
    return "#" + "".join(f"{round(255 + (part - 255) * strength):02x}" for part in bytes.fromhex(colour[1:]))


class Canvas:
    """An SVG drawing in pixel coordinates, with a title. `bottom` is the y at which the next block starts."""

    def __init__(self, title: str, caption: str = "") -> None:
        self.title = printable(title)
        self.caption = caption
        self.bottom = 28.0
        heading = escape(in_reading_order(self.title))
        self._parts = [f'<text x="{EDGE}" y="19" font-size="14" font-weight="bold">{heading}</text>']

    def svg(self) -> str:
        height = round(self.bottom + EDGE)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{escape(self.title)}" '
            # Where there is no such font, the one that stands in is scaled to Arial's width.
            f'style="font-size-adjust: ch-width 0.556" '
            f'font-family="Arial, Helvetica, Liberation Sans, sans-serif" font-size="{FONT}" fill="{INK}">'
            f'<rect width="{WIDTH}" height="{height}" fill="{WHITE}"/>{"".join(self._parts)}</svg>'
        )

    def text(
        self,
        x: float,
        y: float,
        text: str,
        anchor: Anchor = "start",
        colour: str = INK,
        *,
        room: float = INNER,
        upright: bool = False,
        halo: bool = False,
    ) -> None:
        """Draw one line of text, whose middle is at the height `y`.

        Text wider than `room` is shortened, and shown whole on hover. `upright` turns it to read upwards, and
        `halo` gives it a white outline.
        """
        whole = printable(text)
        shown = shortened(whole, room)
        extras = f' transform="rotate(-90 {x:.1f} {y:.1f})"' if upright else ""
        if halo:
            extras += f' stroke="{WHITE}" stroke-width="3" stroke-linejoin="round" paint-order="stroke"'
        hover = f"<title>{escape(whole)}</title>" if shown != whole else ""
        self._parts.append(
            f'<text x="{x:.1f}" y="{y + 0.35 * FONT:.1f}" text-anchor="{anchor}" fill="{colour}"{extras}>'
            f"{escape(in_reading_order(shown))}{hover}</text>"
        )

    def line(self, xs: ArrayLike, ys: ArrayLike, pen: Pen = MAIN) -> None:
        points = _points(xs, ys)
        if points:
            dash = f' stroke-dasharray="{pen.dash}"' if pen.dash else ""
            self._parts.append(
                f'<path d="M{"L".join(points)}" fill="none" stroke="{pen.colour}" stroke-width="{pen.width}" '
                f'stroke-linecap="round" stroke-linejoin="round"{dash}/>'
            )

    def area(self, xs: ArrayLike, ys: ArrayLike, colour: str) -> None:
        points = _points(xs, ys)
        if points:
            self._parts.append(f'<path d="M{"L".join(points)}z" fill="{colour}"/>')

    def box(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        self._parts.append(
            f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'
        )

    def boxes(self, xs: ArrayLike, ys: ArrayLike, width: float, height: float, colour: str) -> None:
        """Draw boxes of one size, with their top left corners at these points."""
        path = "".join(f"M{point}h{width:.1f}v{height:.1f}h-{width:.1f}z" for point in _points(xs, ys))
        self._parts.append(f'<path d="{path}" fill="{colour}"/>')

    def dots(
        self, xs: ArrayLike, ys: ArrayLike, pen: Pen = MAIN, size: float = 8, opacity: float = 1
    ) -> None:
        points = _points(xs, ys)
        cap, stroke = SHAPES[pen.shape]
        # One path never darkens where it overlaps itself, so translucent dots are split among several.
        layers = LAYERS if opacity < 1 else 1
        width = size if cap == "round" else 0.85 * size
        for layer in range(min(layers, len(points))):
            path = "".join(f"M{point}{stroke}" for point in points[layer::layers])
            self._parts.append(
                f'<path d="{path}" stroke="{pen.colour}" stroke-width="{width:.1f}" '
                f'stroke-linecap="{cap}" stroke-opacity="{opacity:.2g}"/>'
            )

    def legend(self, keys: Sequence[Key]) -> None:
        """Draw the legend under all that is drawn, in as many lines as it takes."""
        x = float(EDGE)
        for label, pen, mark in keys:
            indent = 27 if mark == "line" else 15
            width = min(indent + text_width(label), INNER)
            if x > EDGE and x + width > WIDTH - EDGE:
                x = EDGE
                self.bottom = self.bottom + LINE + 1
            y = self.bottom + LINE / 2
            if mark == "line":
                self.line([x + 1, x + 21], [y, y], pen)
            else:
                self.dots([x + 5], [y], pen)
            self.text(x + indent, y, label, colour=MUTED, room=INNER - indent)
            x += width + 14
        self.bottom += (LINE + 2) * bool(keys)

    def footer(self, text: str, centre: float = WIDTH / 2) -> None:
        """Draw an axis label under all that is drawn, as near to `centre` as it fits."""
        half = min(text_width(text), INNER) / 2
        self.text(min(max(centre, EDGE + half), WIDTH - EDGE - half), self.bottom + LINE / 2, text, "middle")
        self.bottom += LINE


def _points(xs: ArrayLike, ys: ArrayLike) -> list[str]:
    """Return the points as "x y" for an SVG path, without any that are not finite."""
    pairs = np.column_stack(np.broadcast_arrays(np.atleast_1d(xs), ys))
    return [f"{x:.1f} {y:.1f}" for x, y in pairs[np.isfinite(pairs).all(axis=1)].tolist()]
