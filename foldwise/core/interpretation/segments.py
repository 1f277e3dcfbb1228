"""What sets each segment apart, and how the columns that were kept out of the fit fall in it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.bands import bands
from foldwise.core.tasks import CLUSTERING
from foldwise.core.wording import listing, told_apart

MOST_TRAITS = 3
MOST_PROFILED = 20
MOST_CANDIDATES = 60
LEAST_TRAIT = 0.25  # In standard deviations from the mean of all rows.
REDUNDANT_CORRELATION = 0.95  # Two traits that correlate this well say the same thing.
NO_TRAITS = "nothing: it lies near the mean of all rows"

Profile = dict[str, float | dict[str, float]]  # A number's mean, or the share of each level.


@dataclass(frozen=True)
class Segment:
    """A cluster's description in words, and its means in the columns that were kept out of the fit."""

    description: str
    profile: Profile


class SegmentTrait(NamedTuple):
    """How one number, or one level of a category, differs between the segments."""

    column: str
    level: str | None
    means: np.ndarray  # In each segment.
    distances: np.ndarray  # Those means less the mean of all rows, in standard deviations.

    def in_words(self, segment: int) -> str:
        is_high = self.distances[segment] > 0
        if self.level is None:
            return f"{'high' if is_high else 'low'} {self.column} ({told_apart(self.means)[segment]})"
        share = self.means[segment] if is_high else 1 - self.means[segment]
        return f"{self.column} is {'' if is_high else 'not '}{self.level} ({share:.0%})"


def describe(evidence: Evidence) -> list[Segment]:
    """Return a description of each segment, or nothing unless the model is a clustering."""
    if evidence.task is not CLUSTERING:
        return []
    count = evidence.model.params["n_clusters"]
    found = segment_traits(evidence)
    traits = [_strongest_traits(found, segment) for segment in range(count)]

    def signature(k: int) -> frozenset[tuple[object, ...]]:
        return frozenset((*trait[:2], trait.distances[k] > 0) for trait in traits[k])

    descriptions = []
    for k in range(count):
        own = list(traits[k])
        # Segments with the same traits also say what most sets them apart from each other.
        twins = [other for other in range(count) if other != k and signature(other) == signature(k)]
        for other in twins if found else ():
            most_different = max(found, key=lambda trait: abs(trait.distances[k] - trait.distances[other]))
            if all(most_different is not trait for trait in own):
                own.append(most_different)
        descriptions.append(listing([trait.in_words(k) for trait in own], len(own)) or NO_TRAITS)
    profiled = [
        [trait for trait, _ in _traits_of_column(evidence, name)] for name in profiled_columns(evidence)
    ]
    return [Segment(text, _profile(profiled, k)) for k, text in enumerate(descriptions)]


def profiled_columns(evidence: Evidence) -> list[str]:
    """Return the experiment's `slices` or, without any, the numbers and categories that were set aside."""
    return [*evidence.experiment.slices] or [
        column.name
        for column in evidence.data.profile.columns
        if evidence.data.roles[column.name].name == "ignored"
        and column.kind in ("numeric", "category")
        and column.distinct > 1
    ][:MOST_PROFILED]


def segment_traits(evidence: Evidence) -> list[SegmentTrait]:
    """Return the features' facts, those that differ most between the segments first.

    A fact that is almost perfectly correlated with an earlier one is left out.
    """
    sizes = np.bincount(_segment_of_each_row(evidence), minlength=evidence.model.params["n_clusters"])

    def strength(trait: SegmentTrait) -> float:
        # Of two levels that say the same, the rarer is the one to name.
        rarity = 0 if trait.level is None else 1e-9 * (sizes @ trait.means) / sizes.sum()
        return float(round(sizes @ np.square(trait.distances) / sizes.sum(), 8) - rarity)

    kept: list[tuple[SegmentTrait, np.ndarray]] = []
    every = [
        trait for name in evidence.model.features.columns for trait, _ in _traits_of_column(evidence, name)
    ]
    for trait in sorted(every, key=strength, reverse=True):
        values = next(
            each
            for one, each in _traits_of_column(evidence, trait.column, trait.level)
            if one.level == trait.level
        )
        if values.any() and all(
            abs(values @ other) < REDUNDANT_CORRELATION * len(values) for _, other in kept
        ):
            kept.append((trait, values))
        if len(kept) == MOST_CANDIDATES:
            break
    return [trait for trait, _ in kept]


def _segment_of_each_row(evidence: Evidence) -> np.ndarray:
    return evidence.sample.outcomes.fitted[:, 1].astype(np.intp)


def _traits_of_column(
    evidence: Evidence, name: str, only: str | None = None
) -> Iterator[tuple[SegmentTrait, np.ndarray]]:
    """Yield each of the column's facts, or that of the level `only`, with its standardized sampled values."""
    column = evidence.sample.frame[name]
    segments = _segment_of_each_row(evidence)
    series: Iterable[tuple[str | None, np.ndarray]]
    if column.dtype.kind == "f":
        series = [(None, evidence.model.features.numbers_of(evidence.sample.frame, name))]
    else:
        parts = bands(name, column)
        series = (
            (label, 1.0 * (parts.codes == k)) for k, label in enumerate(parts.labels) if only in (None, label)
        )
    for level, values in series:
        known = ~np.isnan(values)
        if not known.any():
            continue
        totals, sizes = (
            np.bincount(segments[known], each, evidence.model.params["n_clusters"])
            for each in (values[known], None)
        )
        mean = values[known].mean()
        deviation = values[known].std() or np.inf
        means = np.where(sizes > 0, totals / np.maximum(sizes, 1), np.nan if level is None else 0)
        distances = np.where(sizes > 0, (means - mean) / deviation, 0)
        yield SegmentTrait(name, level, means, distances), np.nan_to_num((values - mean) / deviation)


def _strongest_traits(found: Sequence[SegmentTrait], segment: int) -> list[SegmentTrait]:
    """Return the segment's most marked facts, at most one for each column.

    A level that the segment lacks counts for less than one that it has.
    """
    by_column: dict[str, SegmentTrait] = {}

    def prominence(trait: SegmentTrait) -> float:
        distance = trait.distances[segment]
        return float(-distance / 1.5 if trait.level is not None and distance < 0 else abs(distance))

    for trait in sorted(found, key=prominence, reverse=True):
        by_column.setdefault(trait.column, trait)
    marked = sum(abs(trait.distances[segment]) >= LEAST_TRAIT for trait in by_column.values())
    return list(by_column.values())[: min(marked, MOST_TRAITS)]


def _profile(columns: Sequence[Sequence[SegmentTrait]], segment: int) -> Profile:
    profile: Profile = {}
    for own in filter(None, columns):
        shares = {str(trait.level): float(trait.means[segment]) for trait in own}
        profile[own[0].column] = float(own[0].means[segment]) if own[0].level is None else shares
    return profile
