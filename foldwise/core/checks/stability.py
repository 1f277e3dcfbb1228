"""Do the folds agree on the segments, the components or the coefficients' signs?"""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from foldwise.core.checks.check import Check, Thresholds
from foldwise.core.checks.remedy import Remedy, leaving_out, regularization_remedies, setting
from foldwise.core.checks.searches.repeated_rows import equal_pairs
from foldwise.core.checks.searches.sampling import response_spread, sample_note, some_rows
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.models.model import Model
from foldwise.core.models.predictors import Components
from foldwise.core.tasks import CLUSTERING, DECOMPOSITION
from foldwise.core.wording import amount, listing, percent

# All three are agreements between folds, from 1 for the same down to 0.
SEGMENTS = Thresholds(0.8, None)
COMPONENTS = Thresholds(0.95, None)
SIGNS = Thresholds(0.9, None)
ROWS = 2_000
MOST_FOLDS = 10


def stability(evidence: Evidence) -> Finding:
    """Judge whether the folds agree on the segments, the components or the coefficients' signs.

    The value is 1 when they agree entirely.
    """
    if evidence.task is CLUSTERING:
        return _judge_segments(evidence)
    if evidence.task is DECOMPOSITION:
        return _judge_components(evidence, evidence.model.components)
    if evidence.fit.coefficients:
        return _judge_signs(evidence)
    return Finding(
        Status.SKIP, f"The {evidence.model.spec.name} model has no coefficients, segments or components."
    )


def _fold_models(evidence: Evidence) -> list[Model]:
    return [fold.model for fold in evidence.folds[:MOST_FOLDS]]


def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """Return the adjusted Rand index of two clusterings: 1 if they are the same, and about 0 by chance.

    Each argument has shape (n_rows,), and numbers the rows' clusters from 0.
    """

    pairs_in_both = equal_pairs(first * (second.max() + 1) + second)
    pairs_in_each = (equal_pairs(first), equal_pairs(second))
    expected = pairs_in_each[0] * pairs_in_each[1] / math.comb(len(first), 2)
    return (
        (pairs_in_both - expected) / (sum(pairs_in_each) / 2 - expected)
        if sum(pairs_in_each) / 2 > expected
        else 1.0
    )


def _judge_segments(evidence: Evidence) -> Finding:
    """Judge the mean adjusted Rand index between pairs of folds, on the same rows."""
    rows = evidence.sampled_rows[some_rows(evidence, ROWS)]
    scale = SEGMENTS.set_by(evidence, "stability")
    labels = [model.predictor.output(model.encoding.apply(rows))[:, 1] for model in _fold_models(evidence)]
    value = float(np.mean([adjusted_rand(a, b) for a, b in combinations(labels, 2)]))
    measured = f"Their agreement (adjusted Rand index) is {scale.format(value, '.2f')} ({scale})."
    note = sample_note(evidence, len(rows))
    status = scale.status(value)
    if status is Status.PASS:
        return Finding(status, f"The folds find the same segments. {measured}{note}", value)
    message = (
        f"The folds find different segments. {measured} So the segments depend on which rows happen to "
        "be in the table."
    )
    return Finding(status, message + note, value)


def _congruence(first: Model, second: Model, count: int) -> np.ndarray:
    """Return the absolute cosine between two models' loadings of each component, with shape (count,)."""
    first_terms, second_terms = first.encoding.shared_terms(second.encoding)
    products = (
        first.components.loadings[:count, first_terms] * second.components.loadings[:count, second_terms]
    )
    return np.abs(products.sum(axis=1))


def _component_agreement(evidence: Evidence, final: Components) -> np.ndarray:
    """Return each kept component's mean absolute cosine between pairs of folds."""
    models = _fold_models(evidence)
    # A direction without variance is arbitrary, and holds nothing.
    count = min(
        int((final.ratios > 1e-12).sum()), *(m.params["n_components"] for m in (evidence.model, *models))
    )
    return np.mean([_congruence(a, b, count) for a, b in combinations(models, 2)], axis=0)


def _judge_components(evidence: Evidence, final: Components) -> Finding:
    """Judge the component on whose direction the folds agree least."""
    agreement = _component_agreement(evidence, final)
    scale = COMPONENTS.set_by(evidence, "stability")
    value = float(agreement.min(initial=1))
    measured = f"The lowest cosine similarity of the loadings is {scale.format(value, '.2f')} ({scale})."
    status = scale.status(value)
    if status is Status.PASS:
        return Finding(status, f"The folds find the same components. {measured}", value)
    turning = [f"pc{k + 1}" for k in np.flatnonzero(agreement < scale.warn)]
    message = (
        f"The loadings of {listing(turning)} change between folds. {measured} That happens when two "
        "components explain about the same variance."
    )
    return Finding(status, message, value)


def _judge_signs(evidence: Evidence) -> Finding:
    """Judge the coefficients that are positive in some folds and negative in others.

    A term without effect changes sign all the time. So a change is measured by the smaller of its furthest
    positive and furthest negative value, as a share of the target's standard deviation.
    """
    model = evidence.model
    # The powers of a column trade off against each other, and are never read one by one.
    plain = {term.name for term in evidence.model.encoding.plain().terms}
    # So do features from keyed tables, whose coefficients depend on which others a fold has kept.
    plain -= {
        term.name for term in model.encoding.terms if not {*term.columns}.isdisjoint(evidence.selectable)
    }
    flips = [
        c
        for c in evidence.fit.coefficients
        if c.term in plain and min(c.by_fold, default=0) < 0 < max(c.by_fold)
    ]
    swings = np.array([min(-min(each.by_fold), max(each.by_fold)) for each in flips])
    flags = {term.name: j for j, term in enumerate(model.encoding.terms) if term.kind != "number"}
    if flags:
        X = model.encoding.apply(evidence.sampled_rows[some_rows(evidence, ROWS)])
        swings *= [X[:, flags[each.term]].std() if each.term in flags else 1.0 for each in flips]
    spread = response_spread(evidence)[0]
    agreement = np.maximum(1 - swings / spread, 0)
    scale = SIGNS.set_by(evidence, "stability")
    value = float(agreement.min(initial=1))
    status = scale.status(value)
    if status is Status.PASS:
        return Finding(status, "No sizeable coefficient changes sign between folds.", value)
    worst = [flips[j] for j in np.argsort(-swings) if agreement[j] < scale.warn]
    message = (
        f"The sign of {listing(list(dict.fromkeys(each.term for each in worst)))} changes between folds. "
        f"The standardized coefficient of {worst[0].term} ranges from {amount(min(worst[0].by_fold))} to "
        f"{amount(max(worst[0].by_fold))}. Both ends are further from zero than {percent(1 - scale.warn)} of "
        "the target's standard deviation, so even the direction of the effect is uncertain."
    )
    columns = tuple(dict.fromkeys(name for each in worst for name in each.columns))
    return Finding(status, message, value, columns)


def remedies(evidence: Evidence, finding: Finding) -> Iterator[Remedy]:
    """Yield tuning the number of segments, or else a penalty and leaving out the least stable column.

    Fewer components are no remedy, since they would lose the variance that these hold.
    """
    if evidence.task is CLUSTERING:
        yield setting(evidence, "tuning the number of segments", n_clusters="auto")
    elif evidence.fit.coefficients:
        yield from regularization_remedies(evidence)
        yield from leaving_out(evidence, finding.columns[:1])


def _fallback_advice(evidence: Evidence) -> str:
    if evidence.task is CLUSTERING:
        return "try other columns, since these may not form distinct segments"
    if evidence.task is DECOMPOSITION:
        return "use those components together, and do not interpret their separate loadings"
    return "do not interpret those coefficients"


STABILITY = Check(
    "stability",
    "Segments, components and coefficient signs agree between folds",
    stability,
    better="higher",
    remedies=remedies,
    fallback_advice=_fallback_advice,
)
