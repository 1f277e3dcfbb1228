"""What a reader asks of a model: what drives it, where it is weak, and where to set the cutoff.

Only `fairness` bears on the verdict. Each part is worked out from the Evidence when it is first asked for, so
that training does not wait for it, and versions that are already stored have it too. Only the parts that
would run a user's estimator are stored with it.
"""

from functools import cached_property

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.explanation import ComparedClasses, Contrast, Importance
from foldwise.core.interpretation import (
    blind_spots,
    dependence,
    importance,
    ranking,
    segments,
    slices,
    weak_slice,
)
from foldwise.core.interpretation.contrasts import contrast_of
from foldwise.core.interpretation.fairness import GroupOutcomes, compare_groups
from foldwise.core.interpretation.feature_groups import FeatureGroup, feature_groups
from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.interpretation.maps import PlaceMap, place_maps
from foldwise.core.interpretation.proxies import Proxy, proxies_of
from foldwise.core.interpretation.words import StrongestWords, strongest_words
from foldwise.core.models.effects import Effect
from foldwise.core.models.predictors.estimator import EstimatorError


class Interpretation:
    """The explanations of one version, each computed from its Evidence when it is first asked for."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence.by_case
        self._contrasts = dict(evidence.explanation.contrasts) if evidence.explanation else {}

    @cached_property
    def _held_out(self) -> HeldOut | None:
        return HeldOut.of(self._evidence)

    @cached_property
    def feature_groups(self) -> list[FeatureGroup]:
        """The kept features of keyed tables, each with those like it. Empty if the model chose none."""
        return feature_groups(self._evidence)

    @cached_property
    def importance(self) -> list[Importance]:
        """The importance of each feature, the largest first."""
        stored = self._evidence.explanation
        if stored:
            return list(stored.importance)
        if not self._held_out:
            return importance.of_structure(self._evidence)
        try:
            return importance.by_permutation(self._held_out, self.feature_groups)
        except EstimatorError:  # A user's estimator may refuse a row that is put together from two.
            return []

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """The curves and level tables, by the name of a column, a date's part or a span between dates.

        Those of the most important column come first.
        """
        stored = self._evidence.explanation
        if stored:
            return stored.effects
        if not self._held_out:
            return {}
        return dependence.effects(self._evidence, [each.column for each in self.importance])

    @cached_property
    def words(self) -> dict[str, StrongestWords]:
        """The strongest words of each text column, by the column's name."""
        return strongest_words(self._evidence)

    @cached_property
    def maps(self) -> list[PlaceMap]:
        return place_maps(self._evidence)

    def effects_of(self, column: str) -> list[Effect]:
        """Return the curves and level tables that read this column, the strongest first."""
        own = [effect for effect in self.effects.values() if column in effect.columns]
        return sorted(own, key=lambda effect: -effect.spread)

    def contrast(self, name: str) -> Contrast:
        """Return the two values of one of the `effects` that a sentence sets against each other."""
        if name not in self._contrasts:
            used = [each.column for each in self.importance if each.is_used]
            self._contrasts[name] = contrast_of(self._evidence, self.effects[name], used)
        return self._contrasts[name]

    def separates(self, classes: ComparedClasses) -> bool:
        """Return whether the model tells these two classes apart almost perfectly on held-out rows."""
        first, second = (1, 0) if classes.rival is None else (classes.score, classes.rival)
        return self._held_out is not None and self._held_out.separates(first, second)

    def map_of(self, column: str) -> PlaceMap | None:
        """Return the map of which this column is the latitude or the longitude, or None."""
        return next((each for each in self.maps if column in each.columns), None)

    @cached_property
    def weak_slice_search(self) -> weak_slice.WeakSliceSearch | None:
        """The result of the search for a weak slice, or None without held-out predictions."""
        if not self._held_out:
            return None
        return weak_slice.search(self._held_out, [each.column for each in self.importance])

    @cached_property
    def blind_spot_search(self) -> blind_spots.BlindSpots | None:
        """The result of the search for blind spots, or None unless the model is a classifier."""
        if not (self._held_out and self._evidence.task.has_classes):
            return None
        return blind_spots.search(self._held_out, [each.column for each in self.importance])

    @cached_property
    def slices(self) -> dict[str, list[slices.Slice]]:
        """The held-out scores within each part of some columns, by the column's name.

        The columns are the experiment's `slices` or, without any, those that the searches found.
        """
        held_out = self._held_out
        if not held_out:
            return {}
        weak = self.weak_slice_search and self.weak_slice_search.weak
        spots = self.blind_spot_search.found if self.blind_spot_search else ()
        found = [*(spots[0].columns if spots else ()), *(weak.columns if weak else ())]
        names = self._evidence.experiment.slices or dict.fromkeys(found)
        return {name: slices.by_column(held_out, name) for name in names}

    @cached_property
    def fairness(self) -> dict[str, GroupOutcomes]:
        """The outcomes of each protected column's groups. Empty without held-out predictions."""
        outcomes = {}
        for name in self._evidence.experiment.protected:
            held_out = HeldOut.of(self._evidence.with_small_groups(name))
            if held_out:
                outcomes[name] = compare_groups(held_out, name)
        return outcomes

    @cached_property
    def proxies(self) -> dict[str, list[Proxy]]:
        """The features that stand in for each protected column."""
        return {name: proxies_of(self._evidence, name) for name in self._evidence.experiment.protected}

    def extremes(self, name: str) -> dict[str, float]:
        """Return the rule and mean target of the column's highest large part, and then of its lowest."""
        return slices.extremes(self._held_out, name) if self._held_out else {}

    @cached_property
    def ranking(self) -> ranking.Ranking | None:
        return ranking.measure(self._held_out) if self._held_out else None

    @cached_property
    def segments(self) -> list[segments.Segment]:
        return segments.describe(self._evidence)
