"""The additive model: a sum of curves and tables."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.core.models.effects import Effect, WordEffect
from foldwise.core.models.predictors.predictor import Predictor, Sum, Summand, from_scores
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.terms import Term, values_in
from foldwise.core.serialization import Array


@dataclass(frozen=True)
class Additive(Predictor):
    """A predictor whose scores are an intercept plus the effects of columns, pairs of columns and words."""

    terms: tuple[Term, ...]  # All that the effects read.
    intercept: Array  # One value for each score.
    effects: tuple[Effect, ...]  # The effects of single terms come first, and then those of pairs.
    has_classes: bool
    words: tuple[WordEffect, ...] = ()
    kind: Literal["additive"] = "additive"

    def reads(self, encoding: Encoding) -> tuple[Term, ...]:
        return self.terms

    def output(self, X: np.ndarray) -> np.ndarray:
        values = values_in(X, self.terms)
        scores = np.repeat(self.intercept[:, None], len(X), axis=1)
        for effect in self._all_effects:
            scores += effect.of(values)
        return from_scores(scores, self.has_classes)

    def as_sum(self, encoding: Encoding) -> Sum:
        return Sum(self.intercept, [Summand(effect.columns, effect.of) for effect in self._all_effects])

    @property
    def _all_effects(self) -> list[Effect | WordEffect]:
        return [*self.effects, *self.words]

    @property
    def word_effects(self) -> tuple[WordEffect, ...]:
        return self.words

    @property
    def fitted_effects(self) -> tuple[Effect, ...]:
        return tuple(sorted(self.effects, key=lambda effect: -effect.spread))
