"""A Plan with its table: it builds each training set's design, and caches designs and fits for reuse."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from foldwise.core.data.folds import CellSet
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.models.catalogue import spec_of
from foldwise.core.models.spec import Fit, Settings
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding, count_terms, learn
from foldwise.core.preprocessing.row_source import MOST_BYTES_KEPT, CaseSource, RowSource
from foldwise.core.preprocessing.steps.step import Basis, TrainingSet
from foldwise.core.preprocessing.sufficient_statistics import Totals, width
from foldwise.core.table import Table
from foldwise.core.threads import threads_for
from foldwise.core.training.framing import framing_of
from foldwise.core.training.grid import ParameterGrid
from foldwise.core.training.plan import Plan

P = ParamSpec("P")
R = TypeVar("R")


class Study:
    """An experiment's Plan and table, with caches of the designs and fits of its training sets."""

    def __init__(self, table: Table, plan: Plan) -> None:
        self.framing = framing_of(plan.experiment)
        table = self.framing.table_to_fit(table, plan.experiment)
        self.spec = spec_of(plan.experiment).for_target(bool(plan.features.classes))
        self.grid = ParameterGrid.parse(self.spec, self.framing.params(plan.experiment))
        features = plan.features.of(self.grid.first.make_family(len(plan.features.classes)))
        self.table = table
        self.plan = replace(plan, features=features)
        source = RowSource if plan.folds.cases is None else CaseSource
        self.row_source = source(table, features, plan.folds, plan.method, plan.summaries, self.spec.iterates)
        self._remembers = self.spec.streams
        self._designs: dict[tuple[CellSet, Basis], Design] = {}
        self._fits: dict[tuple[CellSet, str], list[Fit]] = {}

    @cached_property
    def candidates(self) -> dict[str, "Study"]:
        """A study of each model that this one picks among, on the same rows. Empty if it does not pick."""
        if not self.spec.candidates:
            return {}
        plan = self.plan
        studies = {}
        for name, params in self.spec.candidates(self.grid.first, plan.features, plan.rows_used).items():
            experiment = plan.experiment.changed(model=name, params=params)
            study = Study(self.table, replace(plan, experiment=experiment))
            study.row_source = self.row_source
            study._remembers = True
            studies[name] = study
        return studies

    def share_fits(self, shared: dict[str, Any]) -> None:
        """Keep the costly fits in `shared`, where another study of the same rows finds them.

        So `auto` does not fit the additive model again on a training set on which it was already fitted.
        """
        for study in self.candidates.values() or [self]:
            if study.spec.any_column:
                study._remembers = True
                study._fits = shared.setdefault(repr(study.plan.experiment.changed(params={})), {})

    def keeping(self, kept: Collection[str]) -> "Study":
        """Return the study of a model that keeps only these of the selectable features."""
        return Study(self.table, self.plan.keeping(kept, self.spec))

    def design(self, cells: CellSet, basis: Basis) -> Design:
        """Return the design of these cells as a training set, with preprocessing fitted on them alone."""
        design = self._designs.get((cells, basis))
        if design:
            return design
        row_source = self.row_source
        totals = Totals(row_source.features, row_source.summaries(cells))
        encoding = learn(TrainingSet(row_source.features, basis, totals, lambda: row_source.blocks(cells)))
        design = Design(row_source, cells, encoding, self.plan.experiment.seed)
        # Inner folds of different folds share training sets. Callers release the rows, not the moments.
        if 32 * design.p**2 * (len(self._designs) + 1) < MOST_BYTES_KEPT:
            self._designs[cells, basis] = design
        return design

    def fit(self, design: Design, candidates: Sequence[Settings], start: Fit | None = None) -> list[Fit]:
        """Return a fit for each of the candidate settings, with `start` as a warm start.

        Fits from the moments are cached, since most training sets come up twice in nested tuning. So are the
        fits of the studies in `self.candidates`. A cached fit ignores `start`. Other fits depend on it, if
        only in the last digits, and so on the order of the folds.
        """
        if not self._remembers or (design.cells, design.encoding.basis) not in self._designs:
            return self.spec.fit(design, candidates, start)
        key = design.cells, str([vars(settings) for settings in candidates])
        if key not in self._fits:
            self._fits[key] = self.spec.fit(design, candidates, None)
        return self._fits[key]

    def fold_encoding(self, k: int) -> Encoding:
        """Return the preprocessing fitted on fold k's training rows, before any powers."""
        return self.design(self.plan.folds.fold(k).train, replace(self.grid.first.basis, degree=1)).encoding


def on_fitting_threads(work: Callable[Concatenate[Study, P], R]) -> Callable[Concatenate[Study, P], R]:
    """Decorate a function of a Study so that it runs on a number of threads that suits the model.

    A model that streams or iterates works on small matrices however many rows there are, so its number of
    terms sets the limit.
    """

    @wraps(work)
    def limited(study: Study, /, *arguments: P.args, **options: P.kwargs) -> R:
        terms = count_terms(study.plan.features, study.grid.first.basis)
        with threads_for(terms if study.spec.streams or study.spec.iterates else math.inf):
            return work(study, *arguments, **options)

    return limited


def prepare(table: Table, experiment: Experiment, *, is_trial: bool = False) -> Study:
    """Give the columns their roles and the rows their folds, and summarize each fold's rows.

    A model that could not be stored is refused here, unless it is only a trial within a check.
    """
    framing = framing_of(experiment)
    table = framing.table_to_fit(table, experiment)
    study = Study(table, framing.plan(table, experiment))
    with threads_for(width(study.plan.features)):
        summaries = study.row_source.summaries(study.plan.folds.everything)
    study.plan = replace(study.plan, summaries=study.row_source.known)
    varies = len({each.origin[-1] for each in summaries}) > 1 or any(each.squares[-1] for each in summaries)
    target = study.plan.features.target
    if target and not varies:
        raise InputError(f"The target {target!r} has a single value, so there is nothing to predict.")
    if study.spec.rehearse and not is_trial:
        design = study.design(study.plan.folds.fold(study.plan.n_folds).train, study.grid.first.basis)
        study.spec.rehearse(design, study.grid.first)
        design.release()
    return study
