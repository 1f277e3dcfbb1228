"""A trained model as one record: everything that scoring a typed table needs."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.data.features import BLANK, Features, Rows, factorize
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.families import Family
from foldwise.core.models.catalogue import find_model
from foldwise.core.models.error_scales import columns_of
from foldwise.core.models.estimators.specs import stored_spec
from foldwise.core.models.intervals import Conformal, Uncertainty
from foldwise.core.models.predictors import Components, OwnEstimator, StoredPredictor
from foldwise.core.models.spec import ModelSpec, Settings
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.terms import Term
from foldwise.core.table import Column
from foldwise.core.tasks import REGRESSION
from foldwise.core.tasks.task import Context, Task

CELLS_PER_STEP = 2_000_000


@dataclass(frozen=True)
class Selection:
    """Which model `auto` picked, and why."""

    chosen: str
    reason: str  # It is a clause, to be placed in a sentence.
    skills: dict[str, float]  # The inner-fold skill of each candidate that could be fitted, simplest first.


@dataclass(frozen=True)
class Model:
    """A trained model: its settings, the encoding of its columns, its predictor and its intervals."""

    experiment: Experiment
    params: dict[str, Any]  # Every setting, after tuning.
    inputs: tuple[Column, ...]
    ids: tuple[Column, ...]
    encoding: Encoding
    predictor: StoredPredictor
    cutoff: float = 0.5
    uncertainty: Uncertainty | None = None
    conformal: Conformal | None = None  # For a regression without `uncertainty`.
    selection: Selection | None = None
    # Whether its saved pipeline takes the source's columns. If not, it takes them as the query makes them.
    runs_query: bool = True

    def __post_init__(self) -> None:
        family = self.settings.make_family(len(self.features.classes))
        if self.family != family:  # It was read from disk.
            object.__setattr__(self, "encoding", replace(self.encoding, features=self.features.of(family)))

    @property
    def spec(self) -> ModelSpec:
        """The catalogue entry of the fitted model. Under `auto`, that is the model that was picked."""
        if isinstance(self.predictor, OwnEstimator):
            has_classes = bool(self.features.classes)
            return stored_spec(
                self.predictor.name, has_classes=has_classes, is_pipeline=bool(self.features.typed)
            )
        name = self.selection.chosen if self.selection else str(self.experiment.model)
        return find_model(name).for_target(bool(self.features.classes))

    @property
    def task(self) -> Task:
        return self.spec.task

    @property
    def settings(self) -> Settings:
        return self.spec.settings.parse(self.params)

    @property
    def features(self) -> Features:
        return self.encoding.features

    @property
    def family(self) -> Family:
        return self.features.family

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms that the predictor reads."""
        return self.predictor.reads(self.encoding)

    @property
    def own_estimator(self) -> OwnEstimator | None:
        """The predictor if it is the user's own estimator, and otherwise None."""
        return self.predictor if isinstance(self.predictor, OwnEstimator) else None

    @property
    def components(self) -> Components:
        """The predictor of a model whose task is decomposition."""
        assert isinstance(self.predictor, Components)
        return self.predictor

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """The levels of each category, as the training table spelt them."""
        return {name: tuple(filter(None, levels)) for name, levels in self.features.levels.items()}

    @property
    def context(self) -> Context:
        return Context(self.features, self.experiment.seed, self.cutoff, self.experiment.costs)

    @property
    def rows_per_step(self) -> int:
        """How many rows to encode at once, so that their design stays small."""
        return max(CELLS_PER_STEP // (len(self.encoding.terms) + 1), 1)

    def rows(self, frame: pd.DataFrame) -> Rows:
        """Return a typed frame as Rows, without the target. Errors number rows by its index, from 0."""
        index = frame.index.to_numpy() if frame.index.dtype.kind == "i" else np.arange(len(frame))
        names = [*self.features.to_score, *self.features.offsets_among(frame.columns)]
        return self.features.rows(frame[names], index)

    def design(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the design matrix of these typed rows, with shape (n_rows, n_terms)."""
        return self.encoding.apply(self.rows(frame))

    def output(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the predictor's output for these typed rows, with their exposure."""
        rows = self.rows(frame)
        return rows.shifted(self.predictor.output(self.predictor.inputs(self.encoding, rows)))

    def score(
        self, frame: pd.DataFrame, *, interval: float | None = None, explain: bool = False
    ) -> pd.DataFrame:
        """Return the predictions for these typed rows, in a frame with the same index.

        `interval` is the level of a prediction interval to add, such as 0.95. `explain` adds the reasons for
        each prediction.
        """
        if interval is not None and not (self.uncertainty or self.conformal):
            if self.task is not REGRESSION:
                raise InputError(
                    "Prediction intervals are only for regression, and this model's task is "
                    f"{self.task.name}. Leave the interval out."
                )
            raise InputError(
                "This version has too few held-out rows to estimate a prediction interval. Train it "
                "again on 20 rows or more."
            )
        if interval is not None and not 0 < interval < 1:
            raise InputError(
                f"An interval's level must be between 0 and 1, such as 0.95, but {interval:g} was given."
            )
        # Reasons hold a contribution for every class, so fewer rows fit in one step.
        step = (
            max(self.rows_per_step // (len(self.features.classes) + 1), 1) if explain else self.rows_per_step
        )
        parts = [
            self._score(frame[start : start + step], interval, explain)
            for start in range(0, len(frame) or 1, step)
        ]
        return pd.concat(parts)

    def _score(self, frame: pd.DataFrame, interval: float | None, explain: bool) -> pd.DataFrame:
        rows = self.rows(frame)
        X = self.predictor.inputs(self.encoding, rows)
        output = rows.shifted(self.predictor.output(X))
        columns = self.task.predictions(self.context, output)
        if interval is not None:
            columns["prediction_low"], columns["prediction_high"] = self._bounds(rows, X, output, interval)
        if explain:
            columns |= self.predictor.reasons(self.encoding, X)
            if "base" in columns:
                columns["base"] = rows.shifted(columns["base"])
        return pd.DataFrame(columns, index=frame.index)

    def _bounds(
        self, rows: Rows, X: np.ndarray, output: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds of each row's prediction interval, in the target's units."""
        if self.conformal:
            return self.conformal.bounds(self.family.mean(output), level, columns_of(self.features, rows))
        assert self.uncertainty
        half_width = self.uncertainty.reach(X, level)
        return self.family.mean(output - half_width), self.family.mean(output + half_width)

    def unfamiliar(self, frame: pd.DataFrame) -> Counter[tuple[str, str]]:
        """Return how many of these rows hold each (column, level) that the training table did not have."""
        counts: Counter[tuple[str, str]] = Counter()
        for name, levels in self.features.levels.items():
            codes, found = factorize(frame[name])
            sizes = np.bincount(codes)
            for code in np.flatnonzero(~pd.Index(found, dtype=object).isin(levels)):
                counts[name, "blank" if found[code] == BLANK else found[code]] += int(sizes[code])
        return counts
