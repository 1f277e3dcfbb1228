"""Fit the model on all rows, and gather the Evidence about it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from foldwise.core.assessments import assessment_of
from foldwise.core.assessments.assessment import FittedStudy
from foldwise.core.data.clocks import offset_columns
from foldwise.core.data.features import spelling
from foldwise.core.data.spellings import level_behind_blanks, levels_lost_to_pandas
from foldwise.core.diff import diff_versions
from foldwise.core.diff.changed_meanings import pair_to_diff
from foldwise.core.diff.statuses import statuses_of
from foldwise.core.evidence import coefficients, collinearity
from foldwise.core.evidence.cases import sample_of_cases
from foldwise.core.evidence.champion_comparison import ChampionComparison
from foldwise.core.evidence.evidence import NEVER_HELD_OUT, Evidence, Sample
from foldwise.core.evidence.exposures import level_exposures
from foldwise.core.evidence.metrics import Metrics
from foldwise.core.evidence.parts import DataSummary, FinalFit, UnusualRows
from foldwise.core.evidence.residuals import Outcomes, inspect
from foldwise.core.evidence.small_groups import samples_of_small_groups
from foldwise.core.evidence.test_score import score_test_rows
from foldwise.core.models.intervals import Uncertainty
from foldwise.core.models.model import Model
from foldwise.core.monitoring.against_champion import against
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.table import Note, Table
from foldwise.core.tasks.clustering import SILHOUETTE_ROWS
from foldwise.core.training.fitting import FoldResult, Trained, fit_fold, train
from foldwise.core.training.refitting import held_out
from foldwise.core.training.study import Study, on_fitting_threads
from foldwise.core.training.tuning import Tuning
from foldwise.core.wording import listing

Progress = Callable[[str, int, int], object]  # What starts now, the steps done and the steps in all.


def cross_validate(study: Study, progress: Progress | None = None) -> Evidence:
    """Fit every fold and then the final model, and return the Evidence."""
    count = study.plan.n_folds
    folds = []
    for k in range(1, count + 1):
        if progress:
            progress(f"Fold {k} of {count}", k - 1, count + 1)
        folds.append(fit_fold(study, k))
    if progress:
        progress("Fitting all rows", count, count + 1)
    return gather_evidence(study, folds)


@on_fitting_threads
def gather_evidence(study: Study, folds: Sequence[FoldResult], champion: Champion | None = None) -> Evidence:
    """Fit the final model on all rows, and return the Evidence about it and the fitted `folds`.

    Given a `champion`, the Evidence also holds the comparison with it.
    """
    trained = _train_final_model(study, champion)
    study = trained.study
    plan = study.plan
    profile = study.table.profile
    inspection = inspect(trained, plan.sample)
    sample = _sample(study, inspection.sampled, folds)
    cases = sample_of_cases(trained, folds)
    assessment = assessment_of(plan.experiment)
    is_sampled = len(plan.sample) < plan.rows_used
    fitted = FittedStudy(study.table, trained.model, inspection.metrics, folds, sample, is_sampled, cases)
    measured = assessment.measure(fitted)
    model = measured.model
    exposures = None
    if model.family.log_link and model.features.levels and is_sampled:
        exposures = level_exposures(model.features, trained.design.blocks(compact=True))
    notes = (
        *model.features.unanswered(plan.features.unanswered(profile.notes)),
        *plan.notes,
        *_isolated_code_notes(model),
        *(() if model.features.typed else _pooling_notes(model.encoding)),
        *(Note(message, warning=True) for message in trained.fit.notes),
        *_std_error_notes(trained),
        *_client_notes(model),
        *_tuning_notes(trained.tuning),
        *_measurement_notes(measured.metrics, trained.design.n_cases, len((cases or sample).frame)),
    )
    evidence = Evidence(
        data=DataSummary(profile, plan.roles, notes, plan.rows_used, plan.blanks, exposures),
        model=model,
        fit=_describe_fit(trained, folds, inspection.counts),
        folds=tuple(folds),
        metrics=measured.metrics,
        sample=sample,
        unusual_rows=UnusualRows(
            notable=inspection.notable,
            total_leverage=inspection.total_leverage,
            classic_outliers=inspection.classic,
            robust_outliers=inspection.robust,
            rows_apart=inspection.apart,
        ),
        backtest=measured.backtest,
        cases=cases,
        small_groups=dict(samples_of_small_groups(trained, folds)),
    )
    trained.design.release()
    evidence = assessment.describe_source(evidence, study.table)
    if champion is None:
        return evidence
    return replace(evidence, champion_comparison=_compare_with_champion(champion, evidence, study.table))


def _describe_fit(trained: Trained, folds: Sequence[FoldResult], counts: np.ndarray | None) -> FinalFit:
    """Return the coefficients, the diagnostics and the tuning results of the fit on all rows."""
    return FinalFit(
        problem=trained.fit.problem,
        culprits=trained.fit.culprits,
        counts=counts,
        coefficients=coefficients.tabulate(trained, folds),
        statistics=trained.fit.statistics,
        geometry=collinearity.measure(trained.study, trained.design),
        tuning=trained.tuning,
        path=coefficients.regularization_path(trained.study, trained),
        loss_curve=trained.fit.loss_curve,
        weight_per_case=trained.design.weight_per_case,
        design_effect=trained.fit.inference.design_effect if trained.fit.inference else None,
    )


def _compare_with_champion(champion: Champion, evidence: Evidence, table: Table) -> ChampionComparison:
    """Return what the checks need to know of the champion, with the diff that the report shows."""
    comparison = replace(against(champion, evidence, table), statuses=statuses_of(champion.findings))
    try:
        return replace(comparison, diff=diff_versions(pair_to_diff(champion.evidence, evidence)))
    except Exception as error:  # An unattended run must not lose its model over a section of the report.
        return replace(comparison, crashes=comparison.crashes | {"diff": f"{type(error).__name__}: {error}"})


def with_test_score(evidence: Evidence, table: Table) -> Evidence:
    """Return the Evidence with its final model's score on the rows that `test` set apart from the table.

    A comparison of models does not call this, since choosing by that score would spend it.
    """
    return replace(evidence, test=score_test_rows(evidence.model, table, evidence.metrics.judged))


def _train_final_model(study: Study, champion: Champion | None) -> Trained:
    """Return the model fitted on all rows, with its classical prediction intervals if it has them.

    If its kind of model can be aligned, as segments can, it is aligned with a champion of the same kind.
    """
    trained = train(study, study.plan.folds.everything, final=True)
    model = trained.model
    inference = trained.fit.inference
    root = trained.fit.leverage_root
    if inference and inference.noise is not None and inference.dof > 0 and root is not None:
        # A new row is taken to have the mean weight.
        typical = np.sqrt(trained.design.total / trained.design.n_cases)
        model = replace(
            model, uncertainty=Uncertainty(root * typical, inference.noise / typical, inference.dof)
        )
    if study.spec.align and champion and champion.evidence.model.spec is study.spec:
        old = champion.evidence.model
        model = replace(
            model, predictor=study.spec.align(model.predictor, model.encoding, old.predictor, old.encoding)
        )
    return replace(trained, model=model)


def _sample(study: Study, outcomes: Outcomes, folds: Sequence[FoldResult]) -> Sample:
    """Return the sampled rows, each with its outcome, the fold that held it out, and that fold's output."""
    profile = study.table.profile
    frame = study.row_source.frame([*profile.by_name, *offset_columns(profile.columns)], study.plan.sample)
    fold_of_row = np.full(len(frame), NEVER_HELD_OUT, dtype=np.int16)
    for fold in folds:
        fold_of_row[fold.places] = fold.k
    return Sample(
        frame, outcomes, fold_of_row, held_out(folds, len(frame)) if study.spec.task.has_target else None
    )


def _isolated_code_notes(model: Model) -> Iterator[Note]:
    """Yield a note for each column whose missing-value codes the model sets apart by itself."""
    for name, codes in model.features.isolated_codes.items():
        yield Note(
            f"In {name!r}, the model can set {listing([spelling(code) for code in codes])} apart from the "
            "other values. So such a code for a missing value need not be made a blank.",
            name,
        )


def _pooling_notes(encoding: Encoding) -> Iterator[Note]:
    """Yield a note for each column whose rare levels, or few blanks, get no term of their own."""
    features = encoding.features
    for category in encoding.categories:
        name = category.column
        rare = [level or "blank" for level in category.rare]
        if rare:
            fate = f"are pooled as {name}[other]" if category.pooled else "get no term of their own"
            if category.fitted_as is not None:
                fate += f", and are fitted and scored as the commonest level, {category.fitted_as or 'blank'}"
            yield Note(
                f"Some levels of {name!r} are too rare to estimate: {listing(rare)}. They {fate}.", name
            )
    flagged = {term.columns[0] for term in encoding.terms if term.kind == "blank"}
    for name in (features.numbers[j] for j in features.with_blanks):
        if name not in flagged:
            yield Note(
                f"{name!r} has too few blanks to estimate their effect, so they get no term of their own.",
                name,
            )


def _std_error_notes(trained: Trained) -> Iterator[Note]:
    """Yield a note if the standard errors are clustered by `group`, which the user may not expect."""
    inference = trained.fit.inference
    if inference and inference.clusters and trained.design.entities is None:
        group = trained.model.experiment.group
        yield Note(
            f"The residuals are correlated within each {group!r}, so the standard errors are clustered by "
            f"it. They rest on {inference.clusters:,} groups.",
            group,
        )


def _client_notes(model: Model) -> Iterator[Note]:
    """Yield a warning of the levels that a client of the saved model could not tell from blanks."""
    read = {column.name: column for each in model.inputs for column in each.parts or [each]}
    confused = [
        column
        for column in read.values()
        if levels_lost_to_pandas(column) and not level_behind_blanks(column)
    ]
    if confused:
        levels = dict.fromkeys(repr(level) for column in confused for level in levels_lost_to_pandas(column))
        yield Note(
            f"In {listing([repr(column.name) for column in confused])}, pandas.read_csv cannot tell "
            f"{listing(list(levels))} from a blank, and the model scores them differently. A client of the "
            "saved model must send JSON and not CSV, or read its file with dtype=str, keep_default_na=False. "
            "The model refuses a blank that could be either.",
            warning=True,
        )


def _tuning_notes(tuning: Tuning | None) -> Iterator[Note]:
    if tuning and not any(point.admitted for point in tuning.curve):
        yield Note(
            "Every number of segments that was tried gives a segment smaller than `min_cluster_size`. "
            "The lowest number is used.",
            warning=True,
        )


def _measurement_notes(metrics: Metrics, rows: int, sampled: int) -> Iterator[Note]:
    """Yield notes on the metrics that were pooled over folds, and on what was measured on a sample."""
    if metrics.pooled:
        yield Note(
            f"The folds are too small to compute {', '.join(metrics.pooled)} in each one, so the predictions "
            "of all folds are pooled for that."
        )
    if "silhouette" in metrics.train and rows > SILHOUETTE_ROWS:
        yield Note(f"The silhouette is measured on a seeded sample of {SILHOUETTE_ROWS:,} rows.")
    if sampled < rows:
        yield Note(
            "Scores use all rows. Plots, importance, slices, lift, cutoffs and some checks use a "
            f"seeded sample of {sampled:,} rows, so their row counts refer to that sample."
        )
