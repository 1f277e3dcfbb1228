"""The sums by node, and the sampled Hessian, against those of the rows' own terms."""

from functools import cache, partial

import numpy as np
import pytest

from foldwise.core.families import Categorical
from foldwise.core.models.effects import Axis
from foldwise.core.models.solvers.additive import streamed
from foldwise.core.models.solvers.additive.likelihood import Cases, InMemory
from foldwise.core.models.solvers.additive.losses import Huber, loss_for
from foldwise.core.models.solvers.additive.terms import PriorKind, TermBlock, constant_block

ROWS = 30_000
RARE_ROWS = 8


def block_on(*axes):
    random = np.random.default_rng(len(axes))
    bases = tuple(
        np.eye(axis.size)[:-1] if len(axes) == 1 else random.normal(size=(3, axis.size)) for axis in axes
    )
    picks = tuple(np.arange(len(basis)) for basis in bases)
    return TermBlock(axes, bases, picks, (PriorKind.PAIR,), np.ones((1, len(picks[0]))), np.ones(1))


def rows_and_blocks(classes):
    """Two numbers with blanks, and a category whose last level only the last few rows hold."""
    random = np.random.default_rng(0)
    numbers = np.where(random.random((ROWS, 2)) < 0.05, np.nan, random.normal(size=(ROWS, 2)))
    codes = random.integers(-1, 14, (ROWS, 1))
    codes[-RARE_ROWS:] = 14
    y = random.integers(classes, size=ROWS) if classes else random.normal(size=ROWS)
    cases = Cases(numbers, codes, y, random.lognormal(size=ROWS), random.normal(0, 0.1, ROWS))
    knots = np.linspace(-2, 2, 6)
    levels = Axis(0, "levels", np.arange(15))
    line = Axis(0, "lines", knots)
    steps = Axis(1, "steps", knots)
    other_line = Axis(1, "lines", knots[::2])
    pairs = [block_on(line, other_line), block_on(levels, line), block_on(other_line, steps)]
    return cases, [block_on(levels), constant_block(), block_on(line), block_on(steps), *pairs]


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_sums_by_node_are_exact_and_the_sampled_hessian_keeps_a_level_that_the_sample_missed(
    classes, monkeypatch
):
    monkeypatch.setattr(streamed, "FEWEST_SAMPLED_ROWS", 0)
    cases, blocks = rows_and_blocks(classes)
    loss = loss_for(Categorical(classes)) if classes else Huber()
    coefficients = np.random.default_rng(1).normal(0, 0.05, (loss.scores, sum(map(len, blocks))))
    monkeypatch.setattr("foldwise.core.models.solvers.additive.likelihood.NEGLIGIBLE", 0)
    memory = InMemory(cases, loss, blocks, cache(partial(Axis.locate, rows=cases)))
    exact = memory.at(coefficients)
    exact_hessians = memory.products(exact)
    first_batch = cases[:2_000]
    curvature = exact.by_row[0][1] * ROWS / len(first_batch)
    leverages = streamed.leverage_tables(blocks, partial(Axis.locate, rows=first_batch), curvature)

    likelihood = streamed.Streamed(cases.parts(7_000), loss, blocks)
    point, hessians = likelihood.with_hessians(coefficients, leverages, exact.squared_gradient, seed=0)

    for found in (point, likelihood.at(coefficients)):
        assert found.loss == pytest.approx(exact.loss, rel=1e-8)
        np.testing.assert_allclose(found.gradient, exact.gradient, atol=1e-3)
    ratios = np.diagonal(hessians, axis1=1, axis2=2) / np.diagonal(exact_hessians, axis1=1, axis2=2)
    np.testing.assert_allclose(ratios[:, 14], 1, rtol=1e-6)
    np.testing.assert_allclose(ratios, 1, atol=0.25)
    assert 0.01 < ratios.std() < 0.08
