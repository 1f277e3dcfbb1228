"""Which features from keyed tables a model keeps, and how that shows and holds up as it retrains."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from foldwise.core.checks import CHECKS
from foldwise.core.checks.searches.sample_table import SampleTable
from foldwise.core.families import Categorical
from foldwise.core.monitoring.distributions.shifts import shifts
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.result import judge
from foldwise.core.training.fitting import fit_fold
from foldwise.core.training.forward_selection import Response, _Regression, choose_columns
from foldwise.core.training.plan import MOST_EVENT_FEATURES
from foldwise.core.training.study import prepare
from tests.core.shop import KEYS, ORDERS, built, evidence_of, experiment_of

RECENCY = "orders: days since the last"


@pytest.fixture(scope="module")
def table():
    return built()


def as_terms(values):
    return ((values - values.mean()) / values.std())[None].astype(np.float32)


def yes_or_no(y):
    return Response(Categorical(2), y.astype(np.intp), np.ones(len(y)), np.zeros(len(y)))


def test_a_columns_test_is_the_score_test_of_statsmodels():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 4_000))
    y = a + 0.2 * b + random.logistic(size=4_000) > 0
    X = np.vstack([np.ones(4_000), a])
    regression = _Regression(yes_or_no(y))

    regression.fit(X)
    regression.fit(X)

    peer = sm.GLM(y * 1.0, X.T, sm.families.Binomial()).fit()
    expected = peer.score_test(exog_extra=(a + b)[:, None])[0]
    assert regression.score_tests(as_terms(a + b)[None]) == pytest.approx(expected, rel=0.03)


def test_neither_a_near_copy_nor_what_only_tells_entities_apart_earns_a_place():
    random = np.random.default_rng(0)
    entities = np.arange(6_000) % 100
    signal = random.normal(size=6_000)
    y = signal + random.normal(size=100)[entities] + random.logistic(size=6_000) > 0
    columns = {"signal": signal, "copy": signal + random.normal(0, 0.3, 6_000)}
    columns |= {f"trait {j}": random.normal(size=100)[entities] for j in range(10)}
    candidates = {name: as_terms(values) for name, values in columns.items()}

    chosen, if_independent = (
        choose_columns(candidates, [], [yes_or_no(y)], each, most=12) for each in (entities, None)
    )

    assert chosen[0] == "signal"
    assert "copy" not in chosen
    assert len(chosen) <= 2 < 4 <= len(if_independent)


def test_held_out_and_gap_rows_have_no_say_in_what_a_fold_keeps(table):
    study = prepare(table, experiment_of())
    is_trained_on = np.isin(study.plan.folds.cells, study.plan.folds.fold(2).train)
    decoy = np.where(table.frame["orders: last amount"] > 20, "True", "False")
    frame = table.frame.assign(lapsed=np.where(is_trained_on, table.frame.lapsed, decoy))
    changed = prepare(replace(table, frame=frame), experiment_of(positive="True"))
    study = prepare(table, experiment_of(positive="True"))

    before, after = (fit_fold(each, 2).model for each in (study, changed))

    assert before.features.columns == after.features.columns
    np.testing.assert_array_equal(before.predictor.coefficients, after.predictor.coefficients)
    assert "orders: last amount" in fit_fold(changed, 3).model.features.columns


@pytest.mark.parametrize("model", ["logistic", pytest.param("additive", marks=pytest.mark.slow)])
def test_a_sound_model_keeps_a_few_features_passes_and_shows_the_rest_in_groups(table, model):
    result = judge(evidence_of(table, model=model))

    document = result.to_dict()
    offered = set(table.profile.event_features)
    kept = offered & {column.name for column in result.evidence.model.inputs}
    groups = {group["kept"]: group["others"] for group in document["feature_groups"]}
    assert RECENCY in kept
    assert len(kept) <= MOST_EVENT_FEATURES < len(offered)
    assert sorted([*kept, *(name for others in groups.values() for name in others)]) == sorted(offered)
    assert kept == offered & document["importance"].keys() == offered & document["effects"].keys()
    assert {name for name in offered if document["data"]["columns"][name]["role"] == "feature"} == kept
    assert not {name: each.message for name, each in result.findings.items() if each.fired}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "keys"),
    [
        ("sum(amount)", {"model": "ols"}),
        ("sum(amount)", {"model": "tweedie"}),
        ("count(*)", {"model": "regression_tree"}),
        ("least(count(*), 2)", {"model": "logistic", "params": {"class_weight": "balanced"}}),
    ],
)
def test_every_kind_of_target_keeps_features_that_predict_it(value, keys):
    label = KEYS["label"] | {"value": value}

    study = prepare(built(label=label), experiment_of(label=label, missing="drop", **keys))

    fold = fit_fold(study, 3)
    assert study.plan.rows_used == study.table.profile.n_rows
    assert fold.loss < 0.8 * fold.baseline_loss


def test_a_feature_that_the_experiment_names_is_kept(table):
    idle = "orders: last amount"
    monotone = {"model": "additive", "params": {"monotone": {idle: "up"}}}

    listed, held = (
        fit_fold(prepare(table, experiment_of(**keys)), 1).model for keys in ({"features": [idle]}, monotone)
    )

    assert listed.features.columns == (idle,)
    assert {idle, RECENCY} <= {*held.features.columns}


def test_own_rows_of_one_date_are_split_by_entity_with_a_warning(table):
    rows = table.frame.query("cutoff_time == cutoff_time.max()")[["id", "cutoff_time", "lapsed"]]
    keys = {"label": None, "time": "cutoff_time"}

    plan = prepare(built(rows, **keys), experiment_of(**keys)).plan

    assert (plan.n_folds, plan.folds.ordered) == (3, False)
    assert any(note.warning and "cannot be in time order" in note.message for note in plan.notes)


def until(date, orders=ORDERS):
    return built(frames={"orders": orders[orders["at"] < date]})


@pytest.fixture(scope="module")
def champion():
    table = until("2023-09-01")
    return Champion(1, evidence_of(table), {}, table)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("date", "keys"), [("2023-09-08", {}), ("2023-12-01", {}), ("2023-10-01", {"model": "additive"})]
)
def test_a_longer_history_raises_no_alarm(champion, date, keys):
    evidence = evidence_of(until(date), champion, **keys)

    findings = {name: CHECKS[name].rule(evidence) for name in ("drift", "challenger", "leakage")}

    assert not {name: each.message for name, each in findings.items() if each.status != "PASS"}


@pytest.mark.slow
def test_a_candidate_without_the_telling_features_loses_to_the_champion(champion):
    table = until("2023-10-01")
    counts = [name for name in table.profile.event_features if "mean amount, all" not in name]

    evidence = evidence_of(table, champion, exclude=counts)

    assert CHECKS["challenger"].rule(evidence).status == "FAIL"


@pytest.mark.slow
def test_scoring_a_later_cutoff_warns_only_of_a_real_shift(champion):
    frame = until("2023-10-15").frame
    latest = frame[frame.cutoff_time == frame.cutoff_time.max()].reset_index(drop=True)
    spans = [name for name in champion.evidence.model.features.columns if name.endswith("days")]

    def warnings(rows):
        return shifts(champion.evidence, SampleTable(rows, replace(champion.table.profile, n_rows=len(rows))))

    assert not warnings(latest)
    assert spans[0] in warnings(latest.assign(**{spans[0]: latest[spans[0]] + 2}))[0]
