"""Describes the effects that differ between two versions."""

import numpy as np

from foldwise.core.data.features import as_dates
from foldwise.core.evidence.version_diff import Curve, EffectChange, VersionDiff
from foldwise.core.interpretation.dependence import LEAST_PROBABILITY
from foldwise.core.wording import excerpt, listing, told_apart
from foldwise.report.effect_labels import LONGEST_LEVEL, cycle_name
from foldwise.report.formats import factor, number
from foldwise.report.text_table import TextTable
from foldwise.report.version_names import VersionNames


def table(diff: VersionDiff, versions: VersionNames) -> TextTable:
    """Return a table of each effect's size under each version, between the same two values of its column."""
    names_classes = len({change.classes for change in diff.effects}) > 1
    rows = []
    for change in diff.effects:
        start, end = _compared_values(change)
        values = f"from {start} to {end}"
        if names_classes:
            values += f", on the {scale_in_words(change, versions)}"
        name = change.name + (" (reversed)" if change.is_reversed else "")
        rows.append((name, values, _effect_size(change, change.before), _effect_size(change, change.after)))
    what = "the odds" if names_classes else f"the {scale_in_words(diff.effects[0], versions)}"
    note = (
        f"Each figure is the change in {what} when the column goes from the first value to the second, "
        "averaged over the other columns. The values shown are the common ones at which the versions differ "
        "most. Words and locations are not compared."
    )
    paired = [change.name for change in diff.effects if any(c.is_in_a_pair for c in _curves(change))]
    if paired:
        note += f" The figures for {listing(paired)} leave out their interactions with other columns."
    if any(curve.has_floor for change in diff.effects for curve in _curves(change)):
        note += f" Probabilities under {LEAST_PROBABILITY:.1%} are raised to that, so that their odds exist."
    return TextTable(["Column", "Values", *versions.headings], rows, (0, 1), note)


def _curves(change: EffectChange) -> list[Curve]:
    return [curve for curve in (change.before, change.after) if curve]


def scale_in_words(change: EffectChange, versions: VersionNames) -> str:
    """Return what the effect acts on: the odds of one class against another, or the predicted target."""
    if change.classes:
        return f"odds of {versions.target} = {change.classes[1]} rather than {change.classes[0]}"
    return f"predicted {versions.target}"


def _compared_values(change: EffectChange) -> list[str]:
    """Return the labels of the two values between which the versions' effects are compared."""
    if change.levels:
        return [excerpt(change.levels[place], LONGEST_LEVEL) for place in change.contrast]
    points = np.array(change.points)[list(change.contrast)]
    if change.along == "date":
        return as_dates(np.floor(points) if np.ptp(points) > 1 else points)
    if change.along in ("time of day", "time of year"):
        return [cycle_name(point, change.along) for point in points.tolist()]
    if (points % 1 == 0).all() and (np.abs(points) < 1e4).all():  # Such as years.
        return [f"{point:.0f}" for point in points]
    return told_apart(points.tolist(), 4)


def _effect_size(change: EffectChange, curve: Curve | None) -> str:
    """Return one version's effect between the two compared values, as a factor or a signed difference."""
    if curve is None:
        return "not used"
    start, end = change.contrast
    rise = curve.values[end] - curve.values[start]
    if curve.multiplies:
        return factor(rise, is_odds_ratio=bool(change.classes))
    return number(rise, 3, signed=True)
