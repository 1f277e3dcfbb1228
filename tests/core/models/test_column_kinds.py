"""Dates, codes, text and places: each planted effect is found, and agrees with a second route."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import r2_score

import foldwise
from foldwise.core.data.features import Features
from foldwise.core.data.placeholder_dates import real_date_range
from foldwise.core.data.words import Vocabulary, common_words
from foldwise.core.models.solvers.additive import fitting
from foldwise.core.models.solvers.additive.likelihood import Cases
from foldwise.core.models.solvers.additive.losses import Huber
from foldwise.core.models.solvers.additive.sparse_blocks import Words
from foldwise.core.models.solvers.additive.sparse_fit import SparseFit, SparseTerms
from foldwise.core.models.solvers.additive.stacked import StackedMatrix
from foldwise.core.models.solvers.additive.trends import validated_slope
from foldwise.core.preprocessing.expressions import Cells, DatePart
from foldwise.core.training.fitting import fit_fold, train
from tests.sweeps import quick_at
from tests.tables import study_of

pytestmark = pytest.mark.filterwarnings("error")
FILLER = ["the", "parcel", "came", "on", "a", "van", "today", "with", "its", "box", "and", "label"]


def fitted(frame, **keys):
    study = study_of(frame, **{"target": "y", "model": "additive"} | keys)
    return train(study, study.plan.folds.everything).model


def effects_of(model):
    return {effect.names: effect for effect in model.predictor.fitted_effects}


def shop(n, seed):
    """Rows with every kind of column, and the signal that they add up to."""
    random = np.random.default_rng(seed)
    at = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 730 * 24, n), "h")
    product = random.integers(0, 150, n)
    mood = random.choice(["good", "not good", "late"], n)
    review = [" ".join([*random.choice(FILLER, 3), word, *random.choice(FILLER, 3)]) for word in mood]
    lat, lon = random.uniform(50, 51, n), random.uniform(4, 5, n)
    signal = (
        2 * ((at.hour >= 9) & (at.hour < 17) & (at.day_of_week < 5))
        + np.random.default_rng(0).normal(size=150)[product]
        + 2 * (mood == "good")
        + 3 * np.exp(-((lat - 50.3) ** 2 + (lon - 4.6) ** 2) / 0.03)
    )
    columns = {"at": at, "product": [f"P{k}" for k in product], "review": review, "lat": lat, "lon": lon}
    return pd.DataFrame(columns).assign(y=signal + random.normal(0, 0.5, n)), signal


@pytest.mark.parametrize(("model", "least"), [("additive", 0.93), ("boosting", 0.88)])
@pytest.mark.slow
def test_every_kind_of_column_is_learned_together(model, least):
    new, signal = shop(1_000, seed=2)

    found = fitted(shop(4_000, seed=1)[0], model=model).score(new, explain=True)

    assert r2_score(signal, found.prediction) > least
    np.testing.assert_allclose(found.filter(regex="^base|^contribution").sum(axis=1), found.prediction)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["additive", "boosting"])
@pytest.mark.parametrize("target", ["two classes", "three classes", "counts", "weights", "blanks"])
def test_they_are_learned_under_every_kind_of_target(model, target):
    (frame, signal), (new, truth) = shop(4_000, seed=1), shop(1_000, seed=2)
    random = np.random.default_rng(3)
    keys = {}
    if target.endswith("classes"):
        frame["y"] = np.array(list("abc"))[np.digitize(frame.y, [1] if target == "two classes" else [0.5, 2])]
        keys = {"positive": "b"} if target == "two classes" else {}
    elif target == "counts":
        frame["years"], new["years"] = random.uniform(0.5, 20, len(frame)), 1.0
        frame["y"] = random.poisson(frame.years * np.exp(signal / 3))
        keys = {"exposure": "years", "params": {"family": "poisson"}}
    elif target == "weights":
        frame["w"] = random.choice([1e-4, 1], len(frame), p=[0.2, 0.8])
        frame["y"] = frame.y.where(frame.w == 1, -frame.y)
        keys = {"weight": "w"}
    else:
        frame = frame.mask(random.random(frame.shape) < 0.03)

    output = fitted(frame, model=model, **keys).output(new)

    rising = output if output.ndim == 1 else output[:, -1] - output[:, 0]
    assert pd.Series(rising).corr(pd.Series(truth), method="spearman") > 0.85


@pytest.mark.slow
def test_a_table_that_streams_learns_its_levels_and_words_from_all_rows(monkeypatch):
    monkeypatch.setattr("foldwise.core.preprocessing.row_source.MOST_BYTES_KEPT", 0)
    monkeypatch.setattr(fitting, "MOST_ROWS_IN_MEMORY", 2_000)
    new, signal = shop(1_000, seed=2)

    model = fitted(shop(12_000, seed=1)[0])

    assert r2_score(signal, model.output(new)) > 0.95


def test_changing_held_out_rows_changes_nothing_that_a_fold_learned():
    frame, _ = shop(800, seed=1)
    study = study_of(frame, target="y", model="additive", folds=2)
    held_out = np.isin(study.plan.folds.cells, study.plan.folds.fold(1).test)
    changed = frame.copy()
    changed.loc[held_out, "review"] += " and a brand new word"
    changed.loc[held_out, "y"] = 99.0
    changed.loc[held_out, "at"] += pd.Timedelta("900D")
    changed.loc[held_out, "product"] = "Pnew"

    before, after = fit_fold(study, 1), fit_fold(study_of(changed, target="y", model="additive", folds=2), 1)

    new, _ = shop(300, seed=2)
    np.testing.assert_allclose(after.model.output(new), before.model.output(new), atol=1e-6)


def test_the_sparse_fit_is_the_mixed_models(monkeypatch):
    monkeypatch.setattr("foldwise.core.models.solvers.additive.stacked.ENTRIES_A_PART", 1)
    random = np.random.default_rng(0)
    Z = sparse.random_array((1_500, 400), density=0.01, rng=random, format="csr")
    y = Z @ random.normal(0, 0.8, 400) + random.normal(0, 0.5, 1_500)
    nothing = np.empty((1_500, 0))
    cases = Cases(nothing, nothing, y, np.ones(1_500), np.zeros(1_500))

    terms = SparseTerms.none(1).with_block(Words(slice(0, 400)), 0.01)
    fit = SparseFit(terms, StackedMatrix([Z[:1_000], Z[1_000:]]), cases, Huber(), seed=0)
    fit.learn(20)

    # The marginal likelihood on a grid of penalties, by the eigenvalues of ZZ'.
    eigenvalues, vectors = np.linalg.eigh((Z @ Z.T).toarray())
    penalties = np.geomspace(0.05, 5, 200)
    variances = 1 + eigenvalues / penalties[:, None]
    noise = (np.square(y @ vectors) / variances).mean(axis=1)
    likeliest = penalties[np.argmin(np.log(variances).mean(axis=1) + np.log(noise))]
    penalty = fit.dispersion / fit.terms.variances[0]
    assert penalty == pytest.approx(likeliest, rel=0.1)
    ridge = np.linalg.solve((Z.T @ Z).toarray() + penalty * np.eye(400), Z.T @ y)
    np.testing.assert_allclose(fit.terms.coefficients[0], ridge, atol=0.01)


def test_each_of_500_levels_keeps_its_own_shrunken_effect_and_a_new_one_adds_nothing():
    random = np.random.default_rng(0)
    level = np.arange(500).repeat(40)
    frame = pd.DataFrame({"shop": [f"s{k}" for k in level], "y": random.normal(size=500)[level]})
    frame["y"] += random.normal(0, 2, len(frame))

    model = fitted(frame)

    scores = model.score(pd.DataFrame({"shop": [f"s{k}" for k in range(501)]}), explain=True)
    # The best linear unbiased predictor, under the true variances.
    best = (frame.y.groupby(level).mean() - frame.y.mean()) / (1 + 4 / 40)
    assert np.corrcoef(scores.contribution_1[:500], best)[0, 1] > 0.999
    assert np.polyfit(best, scores.contribution_1[:500], 1)[0] == pytest.approx(1, abs=0.03)
    assert scores.contribution_1[500] == 0


@pytest.mark.parametrize(("name", "is_code"), [("zipcode", True), ("Store ID", True), ("zip_income", False)])
def test_numbers_that_are_named_as_codes_are_levels(name, is_code):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.integers(10_000, 10_030, 300), "y": random.normal(size=300)})

    def is_level(**keys):
        return name in study_of(frame, target="y", **keys).plan.features.levels

    assert is_level(model="additive") == is_code
    assert not is_level(model="additive", kinds={name: "numeric"})
    assert not is_level(model="ridge")


def test_word_flags_are_scikit_learns(monkeypatch):
    monkeypatch.setattr("foldwise.core.data.words.BYTES_AT_A_TIME", 500)
    texts = shop(300, seed=0)[0].review.str.replace("the", "The,").str.replace("van", "Café!") + " "
    texts[:4] += "Zebra"

    words = common_words(texts)
    flags = Vocabulary(words).flags(texts)

    peer = CountVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), min_df=5, binary=True).fit(texts)
    assert set(words) == set(peer.vocabulary_) and "zebra" not in words
    expected = peer.transform(texts).toarray()[:, [peer.vocabulary_[word] for word in words]]
    np.testing.assert_allclose(
        flags.toarray(), expected / np.sqrt(texts.str.split().str.len().to_numpy()[:, None])
    )


@pytest.mark.parametrize(
    ("good", "bad", "gap"),
    quick_at([0], [("很好", "太差", ""), ("отлично", "ПЛОХО", " "), ("अच्छा", "बुरा", " ")]),
)
def test_text_in_any_script_is_learned(good, bad, gap):
    random = np.random.default_rng(0)
    is_good = random.random(400) < 0.5
    filler = list("包裹今天到了盒子标签快递员送来")
    note = [
        gap.join([*random.choice(filler, 4), good if each else bad, *random.choice(filler, 4)])
        for each in is_good
    ]
    frame = pd.DataFrame({"note": note, "y": is_good + random.normal(0, 0.1, 400)})

    assert r2_score(is_good, fitted(frame).output(frame)) > 0.95


def test_identifiers_addresses_and_text_without_a_common_word_stay_aside():
    rows = range(200)
    frame = pd.DataFrame(
        {
            "reference": [f"A-{row}-X" for row in rows],
            "order id": [f"order {row}" for row in rows],
            "contact": [f"user{row}@example.com" for row in rows],
            "remark": [f"a{row} b{row}" for row in rows],
            "x": np.sin(rows),
            "y": np.cos(rows),
        }
    )

    plan = study_of(frame, target="y", model="additive").plan

    assert plan.features.columns == ("x",)
    assert plan.roles["remark"].reason == "free text in which no word recurs"
    with pytest.raises(foldwise.InputError, match="no word of 'remark'"):
        study_of(frame[["remark", "y"]], target="y", model="additive")


def test_date_parts_are_those_of_pandas():
    seconds = np.random.default_rng(0).integers(-(10**9), 3 * 10**9, 500)
    at = pd.Series([*pd.to_datetime(seconds, unit="s"), pd.NaT])
    features = Features(("at",), {})
    cells = Cells(features, features.rows(at.to_frame("at"), np.arange(len(at))))

    expected = {
        "time of day": (at - at.dt.normalize()).dt.total_seconds() / 3600,
        "weekday": at.dt.day_of_week,
        "time of year": at.dt.day_of_year - 1 + (~at.dt.is_leap_year & (at.dt.month > 2)),
    }
    for part, values in expected.items():
        np.testing.assert_allclose(DatePart("at", part).evaluate(cells), values.fillna(-1))


def test_a_cycles_ends_meet_and_a_span_between_dates_is_a_term():
    random = np.random.default_rng(0)
    ordered = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1_100 * 1_440, 1_500), "min")
    wait = random.integers(0, 20, 1_500)
    frame = pd.DataFrame({"ordered": ordered, "sent": ordered.normalize() + pd.to_timedelta(wait, "D")})
    signal = (
        np.sin(2 * np.pi * ordered.hour / 24) + np.cos(2 * np.pi * ordered.day_of_year / 365) + (wait > 10)
    )

    model = fitted(frame.assign(y=signal + random.normal(0, 0.2, 1_500)))

    effects = effects_of(model)
    for part in ("time of day", "time of year"):
        values = effects[f"ordered: {part}",].values[0]
        assert values[0] == pytest.approx(values[-2], abs=1e-12)
    assert effects["days from ordered to sent",].spread == pytest.approx(0.5, abs=0.05)
    assert ("sent: time of day",) not in effects
    assert r2_score(signal, model.output(frame)) > 0.97


@pytest.mark.parametrize("as_date", quick_at([1], [False, True]))
def test_a_trend_is_carried_forward_along_a_date_or_the_time(as_date):
    random = np.random.default_rng(0)
    day = np.arange(3_000) // 2
    area = random.uniform(40, 200, 3_000)
    frame = pd.DataFrame({"day": day, "area": area, "y": 100 + 30 * day / 365 + 40 * np.sin(area / 25)})
    frame["y"] += random.normal(0, 5, 3_000)
    new = pd.DataFrame({"day": [1_499.0, 1_865, 2_230], "area": 78.5})
    if as_date:
        frame["day"], new["day"] = (pd.to_datetime(each.day, unit="D") for each in (frame, new))

    model = fitted(frame, model="auto", time=None if as_date else "day")

    np.testing.assert_allclose(model.output(new), [223, 253, 283], atol=2.5)


@pytest.mark.slow
def test_a_rise_that_has_stopped_or_a_random_walk_is_seldom_carried_forward():
    random = np.random.default_rng(0)
    times = np.arange(2_000.0)

    def is_carried(effects):
        return validated_slope(times, effects + random.normal(size=2_000), np.ones(2_000)) != 0

    assert np.mean([is_carried(times / 1_000) for _ in range(40)]) > 0.9
    assert not any(is_carried(np.minimum(times, 1_000) / 100) for _ in range(40))
    assert np.mean([is_carried(np.zeros(2_000)) for _ in range(100)]) <= 0.02
    assert np.mean([is_carried(random.normal(size=2_000).cumsum()) for _ in range(100)]) < 0.25


@pytest.mark.parametrize(
    ("n_days", "course"),
    [
        pytest.param(270, lambda day: np.sin(2 * np.pi * day / 365), id="wave"),
        pytest.param(730, lambda day: 2.0 * (day > 511), id="level shift"),
        pytest.param(730, lambda day: 2 * np.minimum(day / 620, 1), id="late plateau"),
    ],
)
def test_a_wave_a_level_shift_or_a_late_plateau_is_no_trend(n_days, course):
    random = np.random.default_rng(1)
    day = np.sort(random.integers(0, n_days, 1_500))
    x = random.normal(size=1_500)
    y = course(day) + 0.3 * x + random.normal(0, 0.5, 1_500)
    start = pd.Timestamp("2021-01-01")

    model = fitted(pd.DataFrame({"day": start + pd.to_timedelta(day, "D"), "x": x, "y": y}))

    a_year_on = pd.DataFrame({"day": [start + pd.Timedelta(days=n_days + 365)], "x": 0.0})
    np.testing.assert_allclose(model.output(a_year_on), course(n_days), atol=0.2)


def test_a_few_placeholders_long_before_the_other_times_do_not_hide_a_trend():
    times = np.arange(2_000.0)
    effects = times / 100 + np.random.default_rng(0).normal(size=2_000)
    times[[5, 700, 900]] = -40_000

    assert validated_slope(times, effects, np.ones(2_000)) == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(
    ("model", "family"), quick_at([0, 2], [("additive", "poisson"), ("auto", "poisson"), ("auto", None)])
)
def test_the_rising_side_of_a_season_is_not_extrapolated(model, family):
    day = np.arange(600) // 4
    level = 100 - 50 * np.cos(2 * np.pi * (day + 15) / 365)
    frame = pd.DataFrame({"day": pd.to_datetime(day, unit="D"), "y": np.random.default_rng(0).poisson(level)})
    frame = frame[30:-120]

    found = fitted(frame, model=model, params={"family": family})

    next_spring = found.score(pd.DataFrame({"day": pd.to_datetime([119 + 365], unit="D")}))
    assert next_spring.prediction[0] == pytest.approx(level[479], rel=0.05)


def test_auto_keeps_the_linear_model_beside_a_short_date_without_an_effect():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.to_datetime(np.arange(400) // 2, unit="D"), "x": random.normal(size=400)})

    model = fitted(frame.assign(y=frame.x + random.normal(0, 0.5, 400)), model="auto")

    assert model.selection.chosen == "ridge"


@pytest.mark.parametrize(
    ("model", "count"), quick_at([0, 2], [("additive", 30), ("additive", 5), ("ols", 30)])
)
def test_placeholder_dates_give_the_model_of_blanks(model, count):
    random = np.random.default_rng(0)
    day = np.arange(900)
    dates = (np.datetime64("2020-01-01") + day).astype("datetime64[s]")
    frame = pd.DataFrame({"day": dates, "y": day / 10 + random.normal(size=900)})
    rows = random.choice(900, count, replace=False)
    placeholders = np.resize(np.array(["9999-12-31", "2099-01-01", "1900-01-01"], dates.dtype), count)
    with_placeholders = frame.copy()
    with_placeholders.loc[rows, "day"] = placeholders
    with_blanks = frame.assign(day=frame.day.mask(frame.index.isin(rows)))

    found, expected = (
        fitted(each, model=model, features=["day"]) for each in (with_placeholders, with_blanks)
    )

    np.testing.assert_allclose(found.output(with_placeholders), expected.output(with_blanks))
    later = pd.DataFrame({"day": [pd.Timestamp("2020-01-01") + pd.Timedelta(days=1_300)]})
    assert found.output(later) == pytest.approx([130], abs=2)


@pytest.mark.parametrize(("date", "n_used"), [("1900-01-01", 90), ("9999-12-31", 90), ("2040-01-01", 100)])
def test_a_row_whose_time_is_a_placeholder_is_in_no_fold(date, n_used):
    days = (np.datetime64("2020-01-01") + np.arange(100)).astype("datetime64[s]")
    days[::10] = date
    frame = pd.DataFrame({"day": days, "x": np.sin(np.arange(100)), "y": np.cos(np.arange(100))})

    plan = study_of(frame, target="y", time="day", model="additive").plan

    assert plan.rows_used == n_used
    assert np.isnan(plan.features.numbers_of(frame, "day")[0])
    assert any(note.warning and date in note.message for note in plan.notes) == (n_used < 100)


@pytest.mark.parametrize(
    ("dates", "placeholders"),
    [
        (["1970-01-01", "2020-01-01", "2020-06-01", "2021-01-01", "2022-01-01"], ["1970-01-01"]),
        (["2020-01-01", "2020-06-01", "2021-01-01", "2022-01-01", "2202-03-04"], ["2202-03-04"]),
        (["2020-01-01", "2020-01-02", "2020-01-03", "2020-01-04", "2026-01-01"], []),
        (["1950-01-01", "2000-01-01", "2050-01-01", "2100-01-01", "2150-01-01"], []),
        (["2020-01-01", "9999-12-31"], ["9999-12-31"]),
        (["1900-01-01", *(f"{year}-05-01" for year in range(1940, 2005))], ["1900-01-01"]),
        (["1900-03-07", *(f"{year}-05-01" for year in range(1940, 2005))], []),
        ([f"{year}-01-01" for year in range(1900, 2200, 12)], []),
    ],
)
def test_only_dates_far_from_all_the_others_are_placeholders(dates, placeholders):
    days = np.array(dates, "datetime64[D]").astype(float)

    earliest, latest = real_date_range(days)

    assert np.array(dates)[(days < earliest) | (days > latest)].tolist() == placeholders


@pytest.mark.parametrize("overlap", quick_at([0], ["nested", "mostly equal"]))
def test_the_standard_errors_of_overlapping_codes_cover_the_true_effects(overlap):
    random = np.random.default_rng(0)
    shop = random.integers(0, 150, 3_000)
    mostly_equal = np.where(random.random(3_000) < 0.9, shop, random.integers(0, 150, 3_000))
    other = shop // 4 if overlap == "nested" else mostly_equal
    of_shop, of_other = random.normal(size=(2, 150))
    frame = pd.DataFrame({"shop": [f"S{k:03}" for k in shop], "other": [f"O{k:03}" for k in other]})

    model = fitted(frame.assign(y=of_shop[shop] + of_other[other] + random.normal(size=3_000)))

    effect = effects_of(model)["shop",]
    errors = effect.values[0, :-1] - (of_shop - of_shop[shop].mean())
    assert errors.std() < 0.7
    assert np.std(errors / effect.std_errors[0, :-1]) == pytest.approx(1, abs=0.2)


def test_a_place_is_one_surface_and_exclude_is_the_way_back():
    frame, _ = shop(700, seed=1)

    names = set(effects_of(fitted(frame, exclude=["at", "review"])))
    plain = study_of(frame, target="y", model="additive", time="at", exclude=["at", "review"]).plan.features

    assert ("lat", "lon") in names and not {("lat",), ("lon",)} & names
    assert set(plain.columns) == {"product", "lat", "lon"}
