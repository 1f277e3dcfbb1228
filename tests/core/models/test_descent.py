import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import foldwise
from tests.sweeps import quick_at
from tests.tables import column, cross_validated, numbers

WORKED = numbers([1.0, 2.0, 3.0], [2.0, 2.0, 4.0])


def descend(run=cross_validated, **params):
    params |= {"fit_intercept": False, "standardize": False}
    return run(WORKED, target="y", model="gd", params=params).to_dict()


@pytest.mark.parametrize(
    ("rate", "steps"), quick_at([0], [(0.1, [0.6, 0.92, 1.0907, 1.1817]), (0.5, [3, -1, 4.3333, -2.7778])])
)
def test_the_worked_sequences(rate, steps):
    reached = [column(descend(learning_rate=rate, max_iter=count), "estimate")[0] for count in (1, 2, 3, 4)]

    assert reached == pytest.approx(steps, abs=5e-5)


def test_the_default_step_reaches_the_optimum_and_the_loss_only_falls():
    document = descend()

    losses = [point["loss"] for point in document["loss_curve"]]
    assert column(document, "estimate") == pytest.approx([18 / 14])
    assert document["statistics"]["step_ceiling"] == pytest.approx(3 / 7)
    assert losses[0] == pytest.approx(4)
    assert losses == sorted(losses, reverse=True)


def test_a_falling_rate_is_the_first_over_one_plus_the_passes_made():
    document = descend(learning_rate="eta0/(1+t)", eta0=0.1, max_iter=2)

    assert column(document, "estimate") == pytest.approx([0.6 + 0.05 * (6 - 0.6 * 14 / 3)])


@pytest.mark.parametrize(("batch_size", "ceiling"), [("all", "0.4286"), (1, "0.2222"), (2, "0.2222")])
@pytest.mark.parametrize("rate", [2.0, 1e300])
@pytest.mark.slow
def test_divergence_fails_names_the_ceiling_and_leaves_no_nan(batch_size, ceiling, rate):
    document = descend(foldwise.evaluate, learning_rate=rate, batch_size=batch_size)

    assert document["checks"]["convergence"]["status"] == "FAIL"
    assert f"ceiling {ceiling}" in document["checks"]["convergence"]["message"]
    assert np.isfinite(column(document, "estimate")).all()


@pytest.mark.parametrize("alpha", [0, 50])
@pytest.mark.parametrize(("batch_size", "tolerance"), [("all", 1e-6), (32, 0.1), (1, 0.1)])
@pytest.mark.slow
def test_every_variant_approaches_the_closed_form_on_a_real_table(batch_size, tolerance, alpha):
    keys = {"target": "target", "features": ["age", "bmi", "bp", "s3", "s5"], "rules": "classic", "folds": 2}
    frame = load_diabetes(as_frame=True, scaled=False).frame

    document = foldwise.evaluate(
        frame, model="gd", params={"batch_size": batch_size, "alpha": alpha}, **keys
    ).to_dict()

    closed = foldwise.evaluate(frame, model="ridge", params={"alpha": alpha}, **keys).to_dict()
    np.testing.assert_allclose(
        column(document, "standardized"), column(closed, "standardized"), atol=tolerance
    )
    assert document["checks"]["convergence"]["status"] == "PASS"


@pytest.mark.slow
def test_a_table_too_wide_for_a_square_matrix_is_fitted_and_skips_what_needs_one():
    X = np.random.default_rng(0).normal(size=(40, 2500))

    document = foldwise.evaluate(numbers(X, X[:, 0]), target="y", model="gd", rules="classic").to_dict()

    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    np.testing.assert_allclose(column(document, "standardized")[1:], np.linalg.pinv(Z) @ X[:, 0], atol=1e-8)
    assert document["checks"]["conditioning"]["status"] == "SKIP"
    assert np.isnan(column(document, "vif")).all()
