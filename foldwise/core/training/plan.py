"""All that is decided about an experiment and its table before any model is fitted."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import numpy as np

from foldwise.core.data import column_uses
from foldwise.core.data.classes import FOR_A_NUMBER, positive_notes, with_rarer_as_positive
from foldwise.core.data.column_uses import MOST_LEVELS
from foldwise.core.data.features import Features, Transform, spelling
from foldwise.core.data.folds import Folds
from foldwise.core.data.frequency_tables import find_frequency_table
from foldwise.core.data.missing_codes import may_hold_codes
from foldwise.core.data.roles import NOT_KEPT, Role, assign_roles, matching_names, name_key, resolve_columns
from foldwise.core.data.usable_rows import UsableRows, find_usable_rows
from foldwise.core.data.weights import with_kind_of_weights
from foldwise.core.data.words import FEWEST_ROWS
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.models.spec import ModelSpec
from foldwise.core.preprocessing.encoding import count_terms
from foldwise.core.preprocessing.steps.step import Basis
from foldwise.core.preprocessing.sufficient_statistics import Method, Summary, width
from foldwise.core.serialization import Array
from foldwise.core.table import SMALLEST_RANGE, Note, Profile, Table
from foldwise.core.tasks.metric_names import require_measurable
from foldwise.core.training import limits
from foldwise.core.training.fold_choice import choose_folds
from foldwise.core.training.grid import ParameterGrid
from foldwise.core.training.model_choice import choose_model, validate_model
from foldwise.core.wording import listing

SAMPLE_ROWS = 20_000
SAMPLE_CELLS = 4_000_000
RUN_LENGTH = 50  # Along time the sample is runs of neighbours, so that serial correlation shows in it.
# Up to this many operations, a QR factorisation costs nothing that anyone would notice.
CHEAP_QR = 5e7
FEW_CLASSES = 4  # A number with no more values than this is as likely a code for classes.
MOST_COLUMNS_OF_A_CHEAP_FACTOR = 300  # Factors of this many columns are cheap enough to keep for any model.
MOST_EVENT_FEATURES = 12  # A model keeps at most this many of the features from keyed tables.


@dataclass(frozen=True)
class Plan:
    """The column roles, features, folds and sample of an experiment, as fixed before any fit."""

    experiment: Experiment  # With its model chosen, and its columns spelt as in the table.
    roles: dict[str, Role]
    features: Features
    folds: Folds
    rows_used: int
    blanks: dict[str, int]  # The number of blanks in the used rows, for each feature that has any.
    sample: Array  # The positions of the rows that the Evidence keeps, ascending.
    notes: tuple[Note, ...]
    method: Method
    summaries: dict[int, Summary] = field(default_factory=dict)
    selectable: tuple[str, ...] = ()  # The features among which each training set chooses a few.

    @property
    def n_folds(self) -> int:
        return len(self.folds)

    def keeping(self, kept: Collection[str], spec: ModelSpec) -> "Plan":
        """Return the plan of a model that keeps only these of the selectable features."""
        others = set(self.selectable).difference(kept)
        features = self.features.without(others)
        return replace(
            self,
            roles=self.roles | dict.fromkeys(others, NOT_KEPT),
            features=features,
            blanks={name: count for name, count in self.blanks.items() if name not in others},
            method=_summary_method(features, self.rows_used, count_terms(features, Basis()), spec),
            summaries={},
            selectable=(),
        )


def make_plan(table: Table, experiment: Experiment) -> Plan:
    """Return the experiment's Plan, as yet without its summaries.

    What cannot be fitted raises InputError here, before the summaries are computed.
    """
    validate_model(experiment)
    profile = table.profile
    experiment, spec = choose_model(resolve_columns(experiment, profile), profile)
    grid = ParameterGrid.parse(spec, experiment.params)
    roles = assign_roles(experiment, profile, any_column=spec.takes_dates_and_text)
    chosen = dict.fromkeys([*experiment.features, *roles])
    names = [name for name in chosen if roles[name].name == "feature"]
    if spec.any_column and learns_from_time(experiment, profile, names):
        names.append(str(experiment.time))
    if not names:
        _refuse_text_alone(experiment, profile, spec)
        is_series = experiment.time and not spec.task.has_classes and experiment.target
        raise InputError(
            f"{profile.origin} has no column to learn from. Name some with --feature"
            + (", or forecast the target from its own past with --horizon." if is_series else ".")
        )
    categories, texts = _categories_and_texts(names, experiment, profile, spec)
    coded = _columns_to_search_for_codes(names, experiment, profile, spec)
    usable = find_usable_rows(table, experiment, names, spec.task.has_classes, categories, texts, coded)
    wordless = [name for name in texts if name not in usable.words and name not in categories]
    roles |= dict.fromkeys(wordless, Role("ignored", "free text in which no word recurs"))
    features = _features(
        [name for name in names if name not in wordless], usable, experiment, profile, grid, spec
    )
    features = with_kind_of_weights(
        table, features, usable.used, as_prior_weights=grid.first.has_prior_weights
    )
    frequencies = find_frequency_table(table, experiment, features, usable)
    counts = frequencies.counts if frequencies else None
    if frequencies:
        features = replace(features, is_frequency_table=True, has_dealt_cases=frequencies.is_dealt)
    if counts is not None and usable.labels is not None:
        classes, labels = with_rarer_as_positive(usable.classes, usable.labels, counts, experiment)
        usable = replace(usable, classes=classes, labels=labels)
        features = replace(features, classes=classes)
    n = int(usable.used.sum())

    require_measurable(experiment, features)
    selectable = selectable_features(experiment, spec, profile, features.columns)
    largest_feature_set = features.without(selectable[MOST_EVENT_FEATURES:])
    terms = count_terms(largest_feature_set, grid.widest_basis(largest_feature_set, n)) + len(features.words)
    if wordless and not features.columns:
        raise InputError(
            f"{profile.origin} has no column to learn from: no word of {wordless[0]!r} is in "
            f"{FEWEST_ROWS} rows or more. Add rows, or other columns."
        )
    if not terms:
        raise InputError(f"The features ({', '.join(names)}) never vary in the usable rows. Choose others.")
    limits.require_few_terms(terms)
    if not spec.iterates:
        limits.require_memory(spec.name, n, terms, spec.streams)
    for settings in grid.candidates(largest_feature_set, n):
        settings.require_support(n, terms)
    folds, fold_notes = choose_folds(usable, experiment, frequencies)
    return Plan(
        experiment=experiment,
        roles=roles,
        features=features,
        folds=folds,
        rows_used=n,
        blanks={name: count for name, count in usable.blanks.items() if name in features.columns},
        sample=_sample_positions(usable, len(profile.columns), experiment.seed),
        notes=(
            *usable.notes,
            *positive_notes(usable.classes, usable.labels, counts, experiment),
            *([frequencies.note] if frequencies else []),
            *_target_notes(features, profile, spec),
            *_weight_notes(features, spec),
            *fold_notes,
            *_placeholder_notes(features, usable),
            *_encoding_notes(features.without(selectable), profile, spec),
        ),
        method="totals" if selectable else _summary_method(features, n, terms, spec),
        selectable=selectable,
    )


def selectable_features(
    experiment: Experiment, spec: ModelSpec, profile: Profile, names: Iterable[str]
) -> tuple[str, ...]:
    """Return the features among which forward selection chooses.

    They are those of `names` that come from keyed tables, except any that the experiment names itself.
    """
    if not spec.task.has_target or spec.typed_columns:  # A user's Pipeline may ask for any column by name.
        return ()
    events = profile.event_features
    by_column = [value for value in experiment.params.values() if isinstance(value, dict)]
    given = [*experiment.features, *experiment.reference, *(name for each in by_column for name in each)]
    asked_for = {found for name in given for found in matching_names(str(name), events)}
    return tuple(name for name in names if name in events and name not in asked_for)


def _refuse_text_alone(experiment: Experiment, profile: Profile, spec: ModelSpec) -> None:
    """Point to `auto` if the model has no feature, and the table has text or dates that it sets aside."""
    if not spec.task.has_target:
        return
    roles = assign_roles(experiment, profile, any_column=True)
    unread = [repr(name) for name, role in roles.items() if role.name == "feature"]
    if unread:
        raise InputError(
            f"{profile.origin} has no column to learn from with {spec.name}, which sets aside text and dates "
            f"such as {listing(unread)}. Use --model auto, which learns from them."
        )


def learns_from_time(experiment: Experiment, profile: Profile, features: list[str]) -> bool:
    """Return whether the `time` column gives a trend and cycles, though it is not among the features."""
    time = experiment.time
    named = (*features, *experiment.exclude, *experiment.protected, *experiment.id)
    if time is None or time in named or experiment.features:
        return False
    if profile.events and profile.events.cutoffs:
        return _can_show_a_cycle(profile.events.cutoffs)
    return profile.by_name[time].kind in ("numeric", "date")


def _can_show_a_cycle(cutoffs: Sequence[datetime]) -> bool:
    """Return whether the cutoffs span two years, or lie close enough to show a weekly or a daily cycle.

    Otherwise a curve along them would only learn the luck of each, and carry that of the last one forward.
    """
    span = cutoffs[-1] - cutoffs[0]
    return span >= timedelta(days=730) or span < (len(cutoffs) - 1) * timedelta(days=6)


def _categories_and_texts(
    names: list[str], experiment: Experiment, profile: Profile, spec: ModelSpec
) -> tuple[list[str], list[str]]:
    """Return the features whose values are levels, and those whose words count. A column can be both."""
    columns = [profile.by_name[name] for name in names]
    if not spec.takes_dates_and_text:
        return [column.name for column in columns if column.kind in ("category", "text")], []
    # A number stays one if the user has said so in any way.
    kept_as_numbers = [experiment.time, *experiment.kinds, *experiment.params.get("monotone", ())]
    codes = {column.name for column in columns if spec.any_column and column_uses.is_numeric_code(column)}
    codes -= {name for given in filter(None, kept_as_numbers) for name in matching_names(given, codes)}
    categories = [
        column.name
        for column in columns
        if column.name in codes or column_uses.is_category(column, profile.n_rows)
    ]
    return categories, [column.name for column in columns if column_uses.is_text(column)]


def _columns_to_search_for_codes(
    names: list[str], experiment: Experiment, profile: Profile, spec: ModelSpec
) -> list[str]:
    """Return the features in which a value such as -999 may be a missing-value code that the model needs."""
    if spec.isolates_values or spec.any_column or spec.typed_columns:
        return []
    columns = profile.by_name
    declared = {name for given in experiment.kinds for name in matching_names(given, columns)}
    return [name for name in names if name not in declared and may_hold_codes(columns[name])]


def _features(
    names: list[str],
    found: UsableRows,
    experiment: Experiment,
    profile: Profile,
    grid: ParameterGrid,
    spec: ModelSpec,
) -> Features:
    """Return the description of the named features: how each is typed, transformed and encoded."""
    columns = profile.by_name
    numbers = tuple(name for name in names if name not in found.levels and name not in found.words)
    # A user's Pipeline is given the dates as they were written.
    date_ranges = {} if spec.typed_columns else found.date_ranges
    with_placeholders = [name for name in found.placeholders if name in date_ranges]
    with_blanks = {*found.blanks, *found.missing_codes, *with_placeholders}
    n_amounts = [columns[name].distinct - len(found.missing_codes.get(name, ())) for name in numbers]
    special = [columns[name] for name in numbers if spec.any_column]
    _validate_monotone(
        {} if spec.is_estimator else getattr(grid.first, "monotone", {}), numbers, {*columns} - {*names}
    )
    for name in (*numbers, experiment.target):
        if name and 0 < (columns[name].high or 0) - (columns[name].low or 0) < SMALLEST_RANGE:
            raise InputError(
                f"Column {name!r} holds numbers too small to square (they span under {SMALLEST_RANGE:g}). "
                "Rescale it with `query`."
            )
    return Features(
        numbers,
        found.levels,
        _transforms({} if spec.is_estimator else getattr(grid.first, "transform", {}), numbers),
        with_blanks=tuple(j for j, name in enumerate(numbers) if name in with_blanks),
        two_valued=tuple(j for j, count in enumerate(n_amounts) if count <= 2),
        only_rounding=tuple(j for j, name in enumerate(numbers) if columns[name].only_rounding),
        target=experiment.target,
        classes=found.classes,
        weight=experiment.weight,
        exposure=experiment.exposure,
        references=dict(_reference_levels(experiment.reference, found.levels, {*columns} - {*names})),
        dates=tuple(column.name for column in special if column.kind == "date"),
        zones={column.name: column.zone for column in special if column.zone},
        time=next((column.name for column in special if column.name == experiment.time), None),
        words=found.words,
        places=tuple(column_uses.places(special)),
        typed={name: columns[name].kind for name in names if spec.typed_columns},
        date_ranges=date_ranges,
        missing_codes=found.missing_codes,
    ).of(grid.first.make_family(len(found.classes)))


def _transforms(asked: dict[str, Transform], numbers: tuple[str, ...]) -> dict[str, Transform]:
    """Return the transforms, keyed by the features' own spelling. An unknown name raises InputError."""
    transforms = {}
    for name, transform in asked.items():
        alike = [number for number in numbers if number.strip().casefold() == name.strip().casefold()]
        if name not in numbers and len(alike) != 1:
            raise InputError(
                f"`transform` names {name!r}, which is not a numeric feature. {suggestion(name, numbers)}"
            )
        transforms[name if name in numbers else alike[0]] = transform
    return transforms


def _validate_monotone(monotone: Iterable[str], numbers: tuple[str, ...], unused: set[str]) -> None:
    """Raise InputError unless each name in `monotone` matches one numeric feature or one unused column."""
    for given in monotone:
        if len(matching_names(given, numbers) or matching_names(given, unused)) != 1:
            raise InputError(
                f"`monotone` names {given!r}, which is not a numeric feature. "
                f"{suggestion(given, numbers) if numbers else 'There are none.'}"
            )


def _reference_levels(
    asked: dict[str, str], categories: dict[str, tuple[str, ...]], unused: set[str]
) -> Iterator[tuple[str, int | None]]:
    """Yield each category in `reference` with the index of its reference level, or None for the commonest."""
    for given, level in asked.items():
        names = matching_names(given, categories)
        if not names and matching_names(given, unused):  # The column is excluded, which is no error.
            continue
        if len(names) != 1:
            raise InputError(
                f"`reference` names {given!r}, which is not a category among the features. "
                f"{suggestion(given, categories) if categories else 'There are none.'} "
                "A column of numbers becomes one with --kind COLUMN=category."
            )
        labels = [each or "blank" for each in categories[names[0]]]
        matching = matching_names(level, labels)
        if len(matching) == 1:
            yield names[0], labels.index(matching[0])
        elif name_key(level) == "commonest":
            yield names[0], None
        else:
            raise InputError(f"`reference`: {names[0]!r} has no level {level!r}. {suggestion(level, labels)}")


def _target_notes(features: Features, profile: Profile, spec: ModelSpec) -> Iterator[Note]:
    count = len(features.classes)
    if count > 2 and profile.by_name[str(features.target)].kind == "numeric" and not spec.any_target:
        yield Note(
            f"{spec.name} treats each of the {count} values of {features.target!r} as a separate "
            f"class, and ignores their order. For a count or an amount use {FOR_A_NUMBER}.",
            features.target,
            warning=count > FEW_CLASSES,
        )


def _weight_notes(features: Features, spec: ModelSpec) -> Iterator[Note]:
    if features.has_sampling_weights and not spec.is_estimator:
        effect = (
            "each row is one observation for standard errors. Since they are whole numbers, the fit is that "
            "of repeated rows. If a penalty should count each row once, divide them by their sum in `query`"
            if features.has_whole_sampling_weights
            else "each row is one observation, and only their relative sizes count"
        )
        yield Note(
            f"The weights in {features.weight!r} do not look like numbers of cases. They are taken for "
            f"sampling weights, so {effect}.",
            features.weight,
        )


def _placeholder_notes(features: Features, usable: UsableRows) -> Iterator[Note]:
    for name, dates in usable.placeholders.items():
        if name in features.date_ranges:
            yield Note(
                f"Column {name!r} holds {listing(dates)}, far from all its other dates. Such a date is "
                "usually a placeholder, so the model treats it as a blank.",
                name,
            )
    for name, codes in features.missing_codes.items():
        yield Note(
            f"In {name!r}, the model takes {listing([spelling(code) for code in codes])} to stand for a "
            "missing value. Such a cell is filled with the training mean, and each code gets an indicator "
            "term. To keep it as an amount, give the column the kind numeric.",
            name,
            warning=True,
        )


def _encoding_notes(features: Features, profile: Profile, spec: ModelSpec) -> Iterator[Note]:
    if spec.typed_columns:
        yield Note("The Pipeline is given the features as a DataFrame, and fills and encodes them itself.")
        return
    for name, levels in features.levels.items():
        if profile.by_name[name].kind == "numeric":
            yield Note(
                f"The numbers in {name!r} are treated as categories, because the column's name suggests "
                "a code. If they are amounts, give the column the kind numeric.",
                name,
            )
        if len(levels) > MOST_LEVELS and spec.any_column:
            yield Note(
                f"Each of the {len(levels):,} levels of {name!r} gets its own effect, shrunk towards the "
                "average.",
                name,
            )
        elif len(levels) > MOST_LEVELS:
            message = (
                f"{name!r} has {len(levels):,} levels. All but the {MOST_LEVELS - 1} commonest in the "
                f"training rows are pooled as {name}[other]."
            )
            yield Note(message, name, warning=True)
    for name, words in features.words.items():
        yield Note(f"The text {name!r} is read as {len(words):,} words and pairs of words.", name)
    for latitude, longitude in features.places:
        yield Note(f"{latitude!r} and {longitude!r} are modelled together as a location.", latitude)
    filled = {features.numbers[j] for j in features.with_blanks}
    for column in profile.columns:
        if column.name in filled and (column.missing or column.name not in features.missing_codes):
            yield Note(
                f"Blanks in {column.name!r} are filled with the training mean, and get an indicator term.",
                column.name,
            )
        elif column.name in features.dates:
            yield Note(
                f"The date {column.name!r} is modelled as elapsed time, plus any daily, weekly and "
                "yearly cycles.",
                column.name,
            )
        elif column.kind == "date" and column.name in features.numbers:
            yield Note(f"The date {column.name!r} is used as a number: the days since 1970.", column.name)


def _summary_method(features: Features, n: int, terms: int, spec: ModelSpec) -> Method:
    """Return how the rows are summarised: by column totals alone, by QR factors or by cross-products."""
    columns = width(features)
    # Pooling, or a model that wants no p x p matrix, would make the factors far wider than is of use.
    if columns > max(MOST_COLUMNS_OF_A_CHEAP_FACTOR, 2 * terms) or (
        columns > MOST_COLUMNS_OF_A_CHEAP_FACTOR and not spec.streams
    ):
        return "totals"
    return "qr" if n * columns**2 < CHEAP_QR or n < 20 * columns else "products"


def sample_size(n_columns: int) -> int:
    """Return the most rows that the Evidence keeps of a table with this many columns."""
    return min(SAMPLE_ROWS, max(SAMPLE_CELLS // n_columns, 1_000))


def _sample_positions(found: UsableRows, n_columns: int, seed: int) -> np.ndarray:
    """Return the ascending table positions of a seeded sample of the used rows."""
    n = int(found.used.sum())
    size = sample_size(n_columns)
    random = np.random.default_rng(seed)
    if n <= size:
        chosen = np.arange(n)
    elif found.times is None:
        chosen = np.sort(random.choice(n, size, replace=False, shuffle=False))
    else:
        runs = random.choice(n // RUN_LENGTH, size // RUN_LENGTH, replace=False)
        places = (runs[:, None] * RUN_LENGTH + np.arange(RUN_LENGTH)).ravel()
        chosen = np.sort(np.argsort(found.times, kind="stable")[places])
    return chosen if n == len(found.used) else np.flatnonzero(found.used)[chosen]
