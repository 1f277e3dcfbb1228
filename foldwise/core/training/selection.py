"""Picking one of several models by cross-validation within one training set."""

from collections.abc import Iterator

import numpy as np

from foldwise.core.data.folds import CellSet, Fold
from foldwise.core.data.panels import design_effect
from foldwise.core.models.model import Selection
from foldwise.core.models.spec import LinearSettings
from foldwise.core.preprocessing.steps.dates import SHORTEST_TREND, date_span
from foldwise.core.training.study import Study
from foldwise.core.wording import listing

ENOUGH_ROWS = 2_000  # Once this many have been held out, further inner folds are not worth their time.
MOST_ROWS_A_FOLD = 200_000
# A tie is a gap within one standard error, kept between these shares of the best model's loss.
NARROWEST_TIE = 0.001
WIDEST_TIE = 0.01
LEAST_DATE_EFFECT = 0.1  # The standardized slope that matters, as a share of the norm of all of them.


def select(study: Study, cells: CellSet) -> Selection:
    """Return the choice of the simplest candidate that ties with the best, judged on these cells alone."""
    names = list(study.candidates)
    if len(names) == 1:
        return Selection(names[0], "no other model supports these settings", {})
    seasonal = [name for name in names if _extrapolates_a_short_trend(study.candidates[name], cells)]
    names = [name for name in names if name not in seasonal]
    why_left_out = (
        f"{listing(seasonal)} would extrapolate a trend from under 18 months of dates, which may be a season"
    )
    if len(names) == 1:
        return Selection(names[0], why_left_out, {})
    folds = list(_folds_to_compare(study, study.plan.folds.within(cells)))
    if not folds:
        return Selection(names[0], "it is the simplest, and the rows are too few to compare models", {})
    with np.errstate(all="ignore"):
        measured = {name: np.hstack([_losses(study.candidates[name], f) for f in folds]) for name in names}
        losses = {name: own for name, (own, _, _) in measured.items() if np.isfinite(own.sum())}
        if not losses:
            return Selection(names[-1], "no simpler model could be fitted", {})
        skills = {name: float(1 - own.sum() / measured[name][1].sum()) for name, own in losses.items()}
    best = min(losses, key=lambda name: losses[name].mean())
    margin = study.framing.selection_margin
    entities = study.plan.folds.entities
    if entities is not None:
        entities = entities[measured[best][2].astype(np.intp)]
    chosen = next(name for name in losses if _ties_with_best(losses[name], losses[best], margin, entities))
    reason = study.framing.selection_reason or _reason(chosen, best, skills)
    return Selection(chosen, f"{reason}, and {why_left_out}" if seasonal else reason, skills)


def _extrapolates_a_short_trend(study: Study, cells: CellSet) -> bool:
    """Return whether the model is linear, and has a real slope along dates too short to show a trend."""
    dates = study.plan.features.dates
    if not (dates and isinstance(study.grid.first, LinearSettings)):
        return False
    design = study.design(cells, study.grid.first.basis)
    terms = design.encoding.terms
    is_short = [
        term.subject in dates and term.kind == "number" and 0 < date_span(term.deviation) < SHORTEST_TREND
        for term in terms
    ]
    if not any(is_short):
        return False
    weights = study.fit(design, [study.grid.first])[0].predictor.weights_by_term()
    design.release()
    assert weights is not None
    sizes = np.linalg.norm(weights[1:], axis=1) * design.encoding.term_deviations
    return bool(sizes[is_short].max() > LEAST_DATE_EFFECT * np.linalg.norm(sizes))


def _folds_to_compare(study: Study, folds: list[Fold]) -> Iterator[Fold]:
    """Yield folds until ENOUGH_ROWS rows have been held out.

    The last fold comes first, because along time it has the most rows to train on.
    """
    rows = 0
    for fold in reversed(folds):
        if rows < ENOUGH_ROWS:
            yield fold
        source = study.row_source.repeated if study.plan.features.has_dealt_cases else study.row_source
        rows += sum(summary.n for summary in source.summaries(fold.test))


def _losses(study: Study, fold: Fold) -> np.ndarray:
    """Return each held-out row's weighted loss, that of the best constant, and its position in the table.

    The shape is (3, n_rows), with the rows thinned to about MOST_ROWS_A_FOLD. A fit that failed gives NaN.
    """
    design = study.design(fold.train, study.grid.first.basis)
    fit = study.fit(design, [study.grid.first])[0] if design.p else None
    if fit is None or fit.problem:
        return np.full((3, 1), np.nan)
    constant = design.best_constant()
    test = design.held_out(fold.test).by_case()
    parts = []
    design.release()
    stride = -(-test.n // MOST_ROWS_A_FOLD)
    for rows, X in fit.predictor.batches(test):
        output = fit.predictor.output(X)
        weights = test.row_weights(rows)
        outputs = (output, np.broadcast_to(constant, output.shape))
        both = np.array([design.family.losses(rows.y, rows.shifted(each)) for each in outputs])
        weighted = both if weights is None else both * weights
        parts.append(np.vstack([weighted, rows.index])[:, rows.index % stride == 0])
    return np.hstack(parts)


def _ties_with_best(losses: np.ndarray, best: np.ndarray, margin: float, entities: np.ndarray | None) -> bool:
    """Return whether the mean of `losses` exceeds that of `best` by no more than noise or `margin`.

    Both have shape (n_rows,). The noise and the margin are shares of the best model's mean loss.
    """
    gaps = (losses - best) / (best.mean() or 1)
    independent_rows = len(gaps) / design_effect(gaps, entities)
    noise = np.clip(gaps.std() / np.sqrt(independent_rows), NARROWEST_TIE, WIDEST_TIE)
    return bool(gaps.mean() <= max(noise, margin))


def _reason(chosen: str, best: str, skills: dict[str, float]) -> str:
    """Return a clause that says why the chosen model was picked."""
    if len(skills) == 1:
        return "no other candidate converged"
    others = listing([f"{skill:.3f} for {name}" for name, skill in skills.items() if name != chosen])
    verdict = "it does best" if chosen == best else f"it ties with {best} and is simpler"
    return f"{verdict}, with a skill of {skills[chosen]:.3f} on inner folds, compared with {others}"
