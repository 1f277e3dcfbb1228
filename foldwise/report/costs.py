"""What a classifier's errors cost, and whether its cutoff suits the costs."""

from collections.abc import Iterator

import numpy as np

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.result import Result
from foldwise.report.formats import number, score

# The least cost is found in hindsight, so even the best cutoff that could be chosen costs a little more.
NEARLY_LEAST = 1.05


def costs_in_words(result: Result) -> Iterator[str]:
    """Yield sentences that compare the cost with that of using no model, and with the cheapest cutoff's.

    The second comparison is left out if the cutoff was tuned.
    """
    evidence = result.evidence
    ranking = result.interpretation.ranking
    costs = evidence.experiment.costs
    if not costs:
        return
    yield cost_in_words(evidence)
    if evidence.experiment.cutoff == "auto" or not (ranking and ranking.least_cost):
        return
    cheapest = ranking.least_cost
    in_use = next(each for each in ranking.cutoffs if each.cutoff == evidence.model.cutoff)
    assert in_use.cost is not None and cheapest.cost is not None
    ratio = number(costs.false_negative / costs.false_positive, 3)
    yield f"A false negative costs {ratio} times as much as a false positive."
    current, best = (number(each.cutoff, 3) for each in (in_use, cheapest))
    if current == best or in_use.cost <= NEARLY_LEAST * cheapest.cost:
        yield f"The cutoff of {current} gives about the lowest cost."
    else:
        yield (
            f"A cutoff of {best} instead of {current} would have cost {score(cheapest.cost)} per row. "
            "Set cutoff to auto to choose the one with the lowest cost."
        )


def cost_in_words(evidence: Evidence) -> str:
    """Return the sentence that compares the model's cost per row with the lowest cost of using no model."""
    no_row, every_row = constant_costs(evidence)
    return (
        f"Its errors cost {score(evidence.metrics.cv['cost'])} per row, compared with "
        f"{score(min(no_row, every_row))} for flagging {'every row' if every_row < no_row else 'no rows'}."
    )


def constant_costs(evidence: Evidence) -> tuple[float, float]:
    """Return the cost per row of flagging no row, and that of flagging every row."""
    costs = evidence.experiment.costs
    baseline = evidence.metrics.baseline
    assert costs
    if baseline["recall"] in (0, 1):
        positive_share = baseline["accuracy"] if baseline["recall"] else 1 - baseline["accuracy"]
    else:  # The folds' baselines predict different classes, so their accuracy is neither class's share.
        shares_by_fold = [np.asarray(fold.baseline_output)[1] for fold in evidence.folds]
        positive_share = float(np.mean(shares_by_fold))
    return costs.of(0, positive_share), costs.of(1 - positive_share, 0)
