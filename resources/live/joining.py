"""Reads a table of outcomes, adds them to the prediction log, and reviews each batch by what is known."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.experiment import Experiment, Monitoring
from foldwise.core.families.family import Targets
from foldwise.core.models.model import Model
from foldwise.core.monitoring.live.incomplete_outcomes import LiveOutcomes
from foldwise.core.monitoring.live.known_outcomes import KnownOutcomes, Origin
from foldwise.core.monitoring.live.outcome_matching import LoggedRows, OutcomeMatcher, OutcomeTable
from foldwise.core.monitoring.live.outcomes import Labels, RowKey, hashes
from foldwise.core.monitoring.live.review import Batch, ForecastPeriods, Review, review
from foldwise.core.monitoring.live.rounds import IdHistories, Rounds, as_moment
from foldwise.core.monitoring.reference import ReferencePerformance
from foldwise.core.redaction import public_address
from foldwise.core.result import Result
from foldwise.core.wording import counted, listing
from foldwise.reading.addresses import is_absent
from foldwise.resources.live.labelling import Labeller
from foldwise.resources.live.logged_rows import NO_ID, training_labels
from foldwise.resources.live.outcome_sources import read_outcomes
from foldwise.resources.live.prediction_log import PredictionLog
from foldwise.resources.table_snapshots import table_sources
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.versions import Version

NO_IDS = pd.Index([], dtype=np.uint64)
# The keys are the reasons by which an `OutcomeMatcher`, a `Labeller` or the `OutcomeJoin` counts rows.
NOTES = {
    "trained": "{count:,} of the predictions are not judged: the version that made them may have been "
    "trained on their labels. Give their later outcomes in a separate table, with --outcomes or "
    "`outcomes.source`. If an id gets a new label in each period, name the period's column with `time`.",
    "repeated": "{count:,} of the predictions are not judged: their id was scored more than once, and its "
    "outcome belongs to another of those predictions. To judge each, give the scored rows and the outcomes "
    "the experiment's `time` column.",
    "ambiguous": "{count:,} of the predictions are not judged: other rows of their batch have the same id, "
    "so it is not known which outcome is whose. Set `id` to columns that identify each row.",
    "impossible": "{count:,} of the outcomes are left out: each is a class or a value that the model cannot "
    "have.",
    "coded": "{count:,} of the outcomes are left out: each is a code for a missing value, such as -999, far "
    "from the target's other values. If they are amounts, give the target the kind numeric and train again.",
    "conflicting": "{count:,} of the ids have rows with different outcomes. Without `time`, an id's last row "
    "counts as the correction of its others.",
    "corrected": "{count:,} of the outcomes that were given earlier are replaced by those just read.",
    "overruled": "{count:,} of the labels just read differ from outcomes that were given earlier, which are "
    "kept. To replace those, give the new ones with --outcomes.",
    "unchanged": "{count:,} of the outcomes equal the labels that the version was trained on. If they are "
    "copies of those labels rather than later outcomes, the score is too optimistic.",
    "overlapping": "{count:,} of the predictions are not judged: their label windows overlap those that "
    "the version was trained on. To judge a past date, score it with a version trained with --as-of.",
    "interrupted": "{count:,} of the predictions are not judged: during their label windows, the label's "
    "table has an unusual gap without rows, or far more blanks than usual. Check that it is complete.",
    "uncovered": "{count:,} of the predictions are not judged: the label's table now starts after their "
    "label windows do. Restore its older rows.",
    "incomplete": "{count:,} of the supplied totals are not judged: the log covers their period only in "
    "part, or has far more blank amounts there than usual. Supply those periods again, whole.",
    "unweighted": "{count:,} of the outcomes are scored without weights, since some of them have none. "
    "Add the weight column to the table of outcomes.",
}


class OutcomeJoin:
    """One pass that joins an experiment's outcomes to its logged predictions.

    The caller must hold the lock of the prediction log.
    """

    def __init__(
        self,
        registry: Registry,
        experiment: Experiment,
        origin: Origin,
        batches: Sequence[Batch],
        labeller: Labeller,
    ) -> None:
        self._labeller = labeller
        self._registry = registry
        self._experiment = experiment
        self._monitoring = experiment.outcomes or Monitoring()
        self._origin = origin
        self._log = PredictionLog(registry.home, experiment.name)
        self._batches = batches
        self._rounds = Rounds.of(batches)
        self._histories = IdHistories(self._rounds, self._logged_ids())
        self._tables: dict[object, OutcomeTable | InputError] = {}
        self._counts: Counter[str] = Counter()
        self._notes: list[str] = []
        self._is_in_doubt = False  # The supplied table cannot be matched to batches without periods.
        # These two apply to the version that scored last. An older one may ask for other columns.
        self.unusable: str | None = None  # Why the table of outcomes cannot be used.
        self.waiting: str | None = None  # Why a usable table gave no outcome.

    @property
    def notes(self) -> list[str]:
        counts = self._counts + self._labeller.counts
        counted_notes = [text.format(count=counts[name]) for name, text in NOTES.items() if counts[name]]
        return list(dict.fromkeys([*self._notes, *counted_notes]))

    def reviews(self, version: Version, result: Result) -> Iterator[Review]:
        """Yield the review of each of this version's batches, oldest first."""
        evidence = result.evidence
        batches = [batch for batch in self._batches if batch.version == version.number]
        if not evidence.task.has_target:
            yield from map(Review, batches)
            return

        is_newest = self._batches[-1].version == version.number
        labels_itself = bool(evidence.experiment.label) and self._origin is Origin.TRAINING_SOURCE
        reference = ReferencePerformance.of(evidence)
        unweighted = replace(reference, targets=reference.targets._replace(weight=None))
        matcher = None if labels_itself else self._matcher(version, evidence, unweighted, is_newest)
        calibration = result.findings.get("calibration")
        can_estimate = evidence.task.has_classes and not (calibration and calibration.fired)

        seen_ids = NO_IDS
        for batch in batches:
            predictions = self._log.predictions(batch)
            rows = self._logged_rows(batch, predictions, evidence.model, seen_ids)
            seen_ids = seen_ids.append(pd.Index(rows.keys[:, 0])).unique()
            known = self._log.outcomes(batch)
            if matcher and not self._refuses(matcher, batch, rows, known):
                known = self._keep(batch, known, matcher.join(rows, known))
            if labels_itself:
                known = self._labelled(version, evidence, batch, predictions, known)

            outcomes = _live_outcomes(known, rows, predictions, reference)
            if labels_itself:
                # All of a window's labels come at once, so one that is blank is not on its way.
                outcomes = replace(outcomes, awaited_output=rows.output[:0])
            lacks_weights = bool(evidence.model.features.weight) and outcomes.targets.weight is None
            self._counts["unweighted"] += len(outcomes.output) * lacks_weights
            reviewed = review(
                batch,
                unweighted if lacks_weights else reference,
                outcomes,
                tolerance=self._monitoring.tolerance,
                estimated=reference.estimate(rows.output) if can_estimate else None,
            )
            yield replace(reviewed, span=_covered_periods(predictions.filter(known.is_known), evidence))

        if matcher:
            self._counts += matcher.counts
        if matcher and is_newest:
            self._explain(matcher)

    def _refuses(self, matcher: OutcomeMatcher, batch: Batch, rows: LoggedRows, known: KnownOutcomes) -> bool:
        """Return whether the table's outcomes may not be this batch's, after noting why."""
        labels = matcher.table.labels
        if self._origin is Origin.TRAINING_SOURCE or (labels.has_periods and rows.has_periods):
            return False
        if self._is_in_doubt:
            return True

        def read_others() -> Iterator[tuple[Batch, LoggedRows]]:
            for other in self._batches:
                if other.version == batch.version and other is not batch:
                    yield other, self._logged_rows(other, self._log.predictions(other), matcher.model, NO_IDS)

        doubt = matcher.doubt(batch, rows, known, read_others, self._monitoring.tolerance)
        if doubt:
            self._is_in_doubt = True
            self._log.forget_read(labels.fingerprint)
            self._notes.append(f"The outcomes are not joined. {doubt}")
            # Batches from before `time` was set must not stop those that have it from being judged.
            newest = self._batches[-1]
            if newest.version == batch.version or not _has_periods(self._log.predictions(newest)):
                self.unusable = doubt
        return self._is_in_doubt

    def _labelled(
        self, version: Version, evidence: Evidence, batch: Batch, predictions: pa.Table, known: KnownOutcomes
    ) -> KnownOutcomes:
        """Return the batch's outcomes, updated by the version's `label`. If that fails, note why."""
        is_newest = self._batches[-1].version == version.number
        sources = table_sources(self._registry, version, evidence, self._experiment, latest=True)
        try:
            known = self._keep(batch, known, self._labeller.label(evidence, sources, predictions, known))
        except InputError as error:
            self._note_no_outcomes(str(error), is_newest, is_fault=True)
        self.waiting = self._labeller.waiting
        return known

    def _logged_ids(self) -> Iterator[tuple[Batch, np.ndarray, KnownOutcomes]]:
        """Yield each batch with the hashes of its ids and its known outcomes, in order of rounds."""
        for batch in sorted(self._batches, key=lambda batch: self._rounds.of_batch[batch.key]):
            yield batch, _key_hashes(self._log.predictions(batch))[:, 0], self._log.outcomes(batch)

    def _logged_rows(
        self, batch: Batch, predictions: pa.Table, model: Model, seen_ids: pd.Index
    ) -> LoggedRows:
        keys = _key_hashes(predictions)
        return LoggedRows(
            keys=keys,
            output=_logged_output(predictions, model),
            has_id=predictions["id"].is_valid().to_numpy(),
            has_periods=_has_periods(predictions),
            trained_on_id=predictions["trained_on_id"].to_numpy(),
            trained_on_period=predictions["trained_on_period"].to_numpy(),
            round=self._rounds.of_batch[batch.key],
            is_scored_again=self._rounds.is_scored_again(batch),
            is_first_of_version=seen_ids.get_indexer(keys[:, 0]) < 0,
            history=self._histories.of(keys[:, 0]),
        )

    def _keep(self, batch: Batch, before: KnownOutcomes, now: KnownOutcomes) -> KnownOutcomes:
        """Return the outcomes `now`, after storing them if they differ from those `before`."""
        if not now.as_frame().equals(before.as_frame()):
            self._log.keep_outcomes(batch, now)
        return now

    def _matcher(
        self, version: Version, evidence: Evidence, reference: ReferencePerformance, is_newest: bool
    ) -> OutcomeMatcher | None:
        """Return a matcher of outcomes to this version's batches, or None after noting why there is none."""
        key = RowKey.of(evidence)
        source = self._monitoring.source
        if not key.columns:
            # Many models are scored without ids. That is a fault only if a source of outcomes was named.
            self._note_no_outcomes(NO_ID.format(version.number), is_newest, is_fault=source is not None)
            return None
        if source and self._origin is Origin.OUTCOMES_KEY and is_absent(source):
            self._note_no_outcomes(f"There is no {public_address(source)} yet.", is_newest, is_fault=False)
            return None

        # The table is read once for all the versions that need the same columns and classes from it.
        features = evidence.model.features
        cache_key = (key, features.target, features.classes, features.weight)
        if cache_key not in self._tables:
            self._tables[cache_key] = self._read(version, evidence)
        table = self._tables[cache_key]
        if isinstance(table, InputError):
            self._note_no_outcomes(str(table), is_newest, is_fault=True)
            return None

        def read_training_labels() -> Labels:
            every_label = training_labels(self._registry.home, version, evidence, key)
            return every_label or Labels.of([evidence.sample.frame], key, evidence.model)

        return OutcomeMatcher(table, reference, read_training_labels)

    def _read(self, version: Version, evidence: Evidence) -> OutcomeTable | InputError:
        """Return the table of outcomes with when it arrived, or the error that reading it raised."""
        sources = table_sources(self._registry, version, evidence, self._experiment, latest=True)
        try:
            labels = read_outcomes(self._registry, self._experiment, evidence, sources)
        except InputError as error:
            return error
        self._counts["incomplete"] += labels.n_incomplete
        now = datetime.now(UTC)
        is_supplied = self._origin is not Origin.TRAINING_SOURCE
        first_read = self._log.first_read(labels.fingerprint, now) if is_supplied else now
        arrived = int(self._rounds.at(np.asarray(as_moment(first_read))))
        return OutcomeTable(labels, self._origin, as_moment(now), arrived)

    def _note_no_outcomes(self, why: str, is_newest: bool, *, is_fault: bool) -> None:
        self._notes.append(f"No outcomes were read. {why}")
        if is_newest and is_fault:
            self.unusable = why
        elif is_newest:
            self.waiting = why

    def _explain(self, matcher: OutcomeMatcher) -> None:
        """Say why a table that could be read gave the newest version no outcome, if it gave none."""
        counts = matcher.counts
        labels = matcher.table.labels
        features = matcher.model.features
        is_supplied = self._origin is not Origin.TRAINING_SOURCE
        if is_supplied and counts["found"] and counts["impossible"] == counts["found"]:
            values = listing([repr(value) for value in labels.target.drop_duplicates()[:3].tolist()])
            wanted = f"one of {listing(features.classes)}" if features.classes else "a value that it can have"
            self.unusable = (
                f"The outcomes hold {features.target!r} as {values}, and the model needs {wanted}. "
                "Write them as the training table does."
            )
        elif labels.n_incomplete:
            self.waiting = NOTES["incomplete"].format(count=labels.n_incomplete)
        elif counts["trained"]:
            self.waiting = NOTES["trained"].format(count=counts["trained"])
        elif is_supplied and len(labels.target) and not self._counts["found"]:
            self.waiting = (
                f"The table has {counted(len(labels.target), 'outcome')}, but none for an id and period in "
                "the log. Check that they are written as in the scored table."
            )
            self._notes.append(self.waiting)


def _key_hashes(predictions: pa.Table) -> np.ndarray:
    """Return two hashes for each prediction, of its id and of its id and period. The shape is (n_rows, 2)."""
    return hashes(predictions.select(["id", "period"]).to_pandas())


def _has_periods(predictions: pa.Table) -> bool:
    return bool(predictions["period"].null_count < len(predictions))


def _covered_periods(matched: pa.Table, evidence: Evidence) -> ForecastPeriods | None:
    """Return the periods that these predictions with outcomes cover, if they were logged with their steps."""
    if "step" not in matched.column_names or not len(matched):
        return None
    mae_by_step = [step["mae"] for step in backtest_of(evidence).by_step]
    return ForecastPeriods.of(matched["period"].to_numpy(), matched["step"].to_numpy(), mae_by_step)


def _logged_output(predictions: pa.Table, model: Model) -> np.ndarray:
    """Return the predictor's output from which these logged predictions were made.

    A classifier's is probabilities of shape (n_rows, n_classes). Any other has shape (n_rows,), and is on the
    scale of the link.
    """
    if not model.task.has_classes:
        return model.family.link(predictions["prediction"].to_numpy())
    flat = predictions["probability"].combine_chunks().flatten().to_numpy()
    probabilities = flat.reshape(len(predictions), -1)
    if probabilities.shape[1] == 1:
        return np.column_stack([1 - probabilities, probabilities])
    return probabilities


def _live_outcomes(
    known: KnownOutcomes,
    rows: LoggedRows,
    predictions: pa.Table,
    reference: ReferencePerformance,
) -> LiveOutcomes:
    """Return the known outcomes with their predictions, and the predictions that still await one.

    Rows with a weight of 0 are left out. The weights are used only if every remaining row has a positive one.
    """
    used = known.is_known & (known.weight != 0)
    y = known.outcome[used]
    weight = known.weight[used]
    has_exposure = reference.model.features.exposure
    targets = Targets(
        y=y.astype(np.intp) if reference.has_classes else y,
        weight=weight if len(y) and (weight > 0).all() else None,
        offset=predictions["log_exposure"].to_numpy()[used] if has_exposure else None,
    )
    return LiveOutcomes(
        targets=targets,
        output=rows.output[used],
        awaited_output=rows.output[rows.awaited(known.is_known)],
        # A forecast's outcomes are never provisional, since a series' future rows are absent or blank.
        provisional=~known.is_final[used] & (not reference.is_forecast),
        earlier=known.earlier[used],
    )
