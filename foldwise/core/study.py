"""An experiment bound to a table: the Plan that is stored, and the Study that serves its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core import capacity
from foldwise.core.columns import Role, assign_roles, resolve_columns
from foldwise.core.design import Design
from foldwise.core.encoding import MOST_LEVELS, Basis, Encoding, count_terms, learn
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.features import Features, Rows, Transform
from foldwise.core.folds import Cells, Folds
from foldwise.core.grid import Grid
from foldwise.core.models import find_model
from foldwise.core.models.spec import Fit, ModelSpec, Settings
from foldwise.core.records import Array
from foldwise.core.summaries import Method, Summary, summarize, width
from foldwise.core.survey import Survey, choose_folds, survey
from foldwise.core.table import Note, Profile, Table
from foldwise.core.validation import choose_model, validate

SAMPLE_ROWS = 20_000
SAMPLE_CELLS = 4_000_000
RUN_LENGTH = 50  # Along time the sample is runs of neighbours, so that serial correlation shows in it.
MOST_BYTES_KEPT = 128 * 2**20
# Up to this many operations QR costs nothing that anyone would notice.
CHEAP_QR = 5e7


@dataclass(frozen=True)
class Plan:
    experiment: Experiment  # With its model chosen, and its columns spelt as in the table.
    roles: dict[str, Role]
    features: Features
    folds: Folds
    rows_used: int
    sample: Array  # The positions of the rows that the Evidence keeps, ascending.
    method: Method
    summaries: dict[int, Summary]
    notes: tuple[Note, ...]

    @property
    def n_folds(self) -> int:
        return len(self.folds)


class Study:
    def __init__(self, table: Table, plan: Plan) -> None:
        self.table, self.plan, self.seed = table, plan, plan.experiment.seed
        self.spec: ModelSpec = find_model(str(plan.experiment.model))
        self.grid = Grid.parse(self.spec, plan.experiment.params)
        self._designs: dict[tuple[Cells, Basis], Design] = {}
        self._fits: dict[tuple[Cells, str], list[Fit]] = {}

    def design(self, cells: Cells, basis: Basis) -> Design:
        """These cells as a training set: encoded with what they alone teach."""
        if design := self._designs.get((cells, basis)):
            return design
        encoding = learn(self.plan.features, basis, self.summaries(cells), lambda: self.blocks(cells))
        design = Design(self, cells, encoding)
        # Inner folds of different folds share training sets. Callers release the rows, not the moments.
        if 32 * design.p**2 * (len(self._designs) + 1) < MOST_BYTES_KEPT:
            self._designs[cells, basis] = design
        return design

    def fit(self, design: Design, candidates: Sequence[Settings], start: Fit | None = None) -> list[Fit]:
        """Fits from the moments are remembered, since most training sets come up twice in nested tuning.

        Others are not: they depend on `start`, if only in the last digits, and so on the order of the folds.
        """
        if not self.spec.streams or (design.cells, design.encoding.basis) not in self._designs:
            return self.spec.fit(design, candidates, start)
        key = design.cells, str([vars(settings) for settings in candidates])
        if key not in self._fits:
            self._fits[key] = self.spec.fit(design, candidates, None)
        return self._fits[key]

    def fold_encoding(self, k: int) -> Encoding:
        """What fold k's training rows teach, before any powers."""
        return self.design(self.plan.folds.fold(k).train, replace(self.grid.first.basis, degree=1)).encoding

    def summaries(self, cells: Cells, *, exact: bool = False) -> list[Summary]:
        summaries = self._exact_summaries if exact else self.plan.summaries
        return [summaries[cell] for cell in cells]

    @property
    def has_exact_summaries(self) -> bool:
        return self.plan.method == "qr"

    @cached_property
    def _exact_summaries(self) -> dict[int, Summary]:
        return summarize(self.cell_blocks(self.plan.folds.everything), self.plan.features, "qr")

    def blocks(self, cells: Cells) -> Iterator[Rows]:
        return (rows for _, rows in self.cell_blocks(cells))

    def cell_blocks(self, cells: Cells) -> Iterator[tuple[int, Rows]]:
        """The rows of these cells, in blocks that each lie within one cell."""
        if 8 * self.plan.rows_used * (len(self.plan.features.columns) + 2) > MOST_BYTES_KEPT:
            return self._read_blocks(cells)
        wanted = set(cells)
        return (block for block in self._kept_blocks if block[0] in wanted)

    @cached_property
    def _kept_blocks(self) -> list[tuple[int, Rows]]:
        return list(self._read_blocks(self.plan.folds.everything))

    def _read_blocks(self, cells: Cells) -> Iterator[tuple[int, Rows]]:
        for rows in self._read(cells, by_cell=True):
            found, starts = np.unique(self.plan.folds.cells[rows.index], return_index=True)
            for cell, start, end in zip(found.tolist(), starts, [*starts[1:], len(rows)], strict=False):
                yield cell, rows[start:end]

    def rows(self, cells: Cells) -> Rows:
        """The rows of these cells in memory, in the table's order."""
        rows = self._all_rows
        if cells == self.plan.folds.everything:
            return rows
        take = np.flatnonzero(np.isin(self.plan.folds.cells[rows.index], cells))
        return Rows(rows.index[take], rows.numbers.T.take(take, axis=1).T, rows.codes[take], rows.y[take])

    def frame(self, columns: Sequence[str], positions: np.ndarray) -> pd.DataFrame:
        """These columns of the rows at these ascending positions, which become the index."""
        parts, start = [], 0
        for batch in self.table.batches(columns):
            low, high = np.searchsorted(positions, [start, start + len(batch)])
            parts.append(batch.take(positions[low:high] - start))
            start += len(batch)
        frame = pd.concat(parts).set_axis(positions)
        # Whether text came as a pandas category depends on the source, and must not show in what is stored.
        return frame.astype({name: "str" for name, dtype in frame.dtypes.items() if dtype.kind == "O"})

    @cached_property
    def _all_rows(self) -> Rows:
        return Rows.join(list(self._read(self.plan.folds.everything, by_cell=False)))

    def _read(self, cells: Cells, *, by_cell: bool) -> Iterator[Rows]:
        features, start = self.plan.features, 0
        for frame in self.table.batches([*features.columns, *filter(None, [features.target])]):
            own = self.plan.folds.cells[start : start + len(frame)]
            take = np.flatnonzero(np.isin(own, cells))
            if by_cell:
                take = take[np.argsort(own[take], kind="stable")]
            yield features.rows(frame, start + take, take)
            start += len(frame)


def prepare(table: Table, experiment: Experiment) -> Study:
    """Give the columns their roles and the rows their folds, and summarize each fold's rows."""
    validate(experiment)
    profile = table.profile
    experiment = choose_model(resolve_columns(experiment, profile), profile)
    spec = find_model(str(experiment.model))
    grid = Grid.parse(spec, experiment.params)
    roles = assign_roles(experiment, profile)
    names = [name for name, role in roles.items() if role.name == "feature"]
    if not names:
        raise InputError(f"{profile.origin} has no column to learn from. Name some with --feature.")
    if experiment.features:
        names.sort(key=lambda name: (*experiment.features, name).index(name))
    found = survey(table, experiment, names, spec.task.has_classes)
    features = _features(names, found, experiment, profile, grid)
    folds, fold_notes = choose_folds(found, experiment)

    n = int(found.used.sum())
    terms = count_terms(features, grid.widest_basis(features, n))
    capacity.require_few_terms(terms)
    capacity.require_memory(spec.name, n, terms, spec.streams)
    if not terms:
        raise InputError(f"The features ({', '.join(names)}) never vary in the usable rows. Choose others.")
    for settings in grid.candidates(features, n):
        settings.require_support(n, terms)
    notes = (*found.notes, *fold_notes, *_encoding_notes(features, profile))
    sample = _sample(found, len(profile.columns), experiment.seed)
    plan = Plan(experiment, roles, features, folds, n, sample, _method(features, n, terms, spec), {}, notes)
    study = Study(table, plan)
    summaries = summarize(study.cell_blocks(folds.everything), features, plan.method)
    study.plan = replace(plan, summaries=summaries)
    if features.target and not np.ptp([s.origin[-1] for s in summaries.values()]) + sum(
        summary.squares[-1] for summary in summaries.values()
    ):
        raise InputError(
            f"The target {features.target!r} has a single value, so there is nothing to predict."
        )
    return study


def _features(
    names: list[str], found: Survey, experiment: Experiment, profile: Profile, grid: Grid
) -> Features:
    columns = {column.name: column for column in profile.columns}
    numbers = tuple(name for name in names if name not in found.levels)
    filled = experiment.missing == "fill"
    return Features(
        numbers,
        found.levels,
        _transforms(getattr(grid.first, "transform", {}), numbers),
        with_blanks=tuple(j for j, name in enumerate(numbers) if filled and columns[name].missing),
        two_valued=tuple(j for j, name in enumerate(numbers) if columns[name].distinct <= 2),
        target=experiment.target,
        classes=found.classes,
        log_target=getattr(grid.first, "target_transform", None) == "log",
    )


def _transforms(asked: dict[str, Transform], numbers: tuple[str, ...]) -> dict[str, Transform]:
    transforms = {}
    for name, transform in asked.items():
        alike = [number for number in numbers if number.strip().casefold() == name.strip().casefold()]
        if name not in numbers and len(alike) != 1:
            raise InputError(
                f"`transform` names {name!r}, which is not a numeric feature. {suggestion(name, numbers)}"
            )
        transforms[name if name in numbers else alike[0]] = transform
    return transforms


def _encoding_notes(features: Features, profile: Profile) -> Iterator[Note]:
    for name, levels in features.levels.items():
        if len(levels) > MOST_LEVELS:
            message = (
                f"{name!r} has {len(levels):,} levels. All but the {MOST_LEVELS - 1} commonest in the "
                f"training rows are pooled as {name}[other]."
            )
            yield Note(message, name, warning=True)
    filled = {features.numbers[j] for j in features.with_blanks}
    for column in profile.columns:
        if column.name in filled:
            yield Note(
                f"Blanks in {column.name!r} take the training rows' mean, and a term that flags them.",
                column.name,
            )
        elif column.kind == "date" and column.name in features.numbers:
            yield Note(f"The date {column.name!r} is counted in days.", column.name)


def _method(features: Features, n: int, terms: int, spec: ModelSpec) -> Method:
    columns = width(features)
    # Pooling, or a model that wants no p x p matrix, would make the factors far wider than is of use.
    if columns > max(300, 2 * terms) or (columns > 300 and not spec.streams):
        return "totals"
    return "qr" if n * columns**2 < CHEAP_QR or n < 20 * columns else "products"


def _sample(found: Survey, n_columns: int, seed: int) -> np.ndarray:
    n = int(found.used.sum())
    size = min(SAMPLE_ROWS, max(SAMPLE_CELLS // n_columns, 1_000))
    random = np.random.default_rng(seed)
    if n <= size:
        chosen = np.arange(n)
    elif found.moments is None:
        chosen = np.sort(random.choice(n, size, replace=False, shuffle=False))
    else:
        runs = random.choice(n // RUN_LENGTH, size // RUN_LENGTH, replace=False)
        places = (runs[:, None] * RUN_LENGTH + np.arange(RUN_LENGTH)).ravel()
        chosen = np.sort(np.argsort(found.moments, kind="stable")[places])
    return chosen if n == len(found.used) else np.flatnonzero(found.used)[chosen]
