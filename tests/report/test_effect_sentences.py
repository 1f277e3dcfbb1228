"""Every sentence that states an effect, against the model's own predictions for the rows that it names."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foldwise
from foldwise.core.archiving import ready_to_store
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.models.catalogue import MODELS
from foldwise.core.models.predictors import OwnEstimator
from foldwise.core.result import Result
from foldwise.core.serialization import load, save
from foldwise.report import answers, decision_tables
from foldwise.report.column_effects import column_in_words
from foldwise.report.drivers import drivers as own_terms
from foldwise.report.page import render_report
from foldwise.report.plots.effects import drawing_of
from tests.core.interpretation.results import unchecked
from tests.report import test_whole_model as whole
from tests.report.conftest import CASES, banded, evaluated, houses, sweep
from tests.report.test_new_columns import orders

pytestmark = pytest.mark.filterwarnings("ignore")

CONTRAST = re.compile(
    r"(?:Rows|(?P<average>On average, rows)) with (?P<column>\w+) = (?P<high>.+?) have (?:"
    r"a probability of (?P<above>\S+)% that \w+ = (?P<label>\w+)"
    r"|(?:(?P<odds>\S+) times the|(?P<extreme>over 1,000 times the|far higher))"
    r" odds of \w+ = (?P<first>\w+)(?: rather than (?P<second>\w+))?"
    r"|(?P<factor>\S+) times the predicted \w+"
    r"|a predicted \w+ that is (?:(?P<percent>\S+)%|(?P<more>\S+)) higher"
    r"), compared with (?:(?P<below>\S+)% for )?(?P=column) = (?P<low>.+?)\."
    r"(?P<separated> The model separates these two classes almost perfectly[^.]+\.)?"
    r"(?: This is the long-term change[^.]+\.)?(?: The size of this effect depends on [^.]+\.)?"
)


def shown(text, slack=0.0):
    """Return what equals a figure to its last digit, and within a share `slack` of it."""
    value = whole.amount(text)
    mantissa, _, exponent = text.partition("e")
    half_a_digit = 0.5 * 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2]))
    return pytest.approx(value, abs=half_a_digit + (slack + 0.004) * abs(value))


def scores(result, rows):
    """Return the predictions, or a column of probabilities for each class."""
    with warnings.catch_warnings(action="ignore"):
        if result.evidence.model.features.classes:
            return pd.DataFrame(result.model.predict_proba(rows), columns=result.model.classes_)
        return result.predict(rows)["prediction"].to_numpy()


def log_odds(probabilities, first, second=None):
    against = probabilities[second] if second else probabilities.drop(columns=first).sum(axis=1)
    return np.log(probabilities[first] / against).to_numpy()


def check_contrasts(result, frame):
    """Set each column to the two values that its sentence names, in every row, and compare."""
    told = [each.column for each in result.interpretation.importance if each.is_clear]
    sentences = {name: said for name in told if (said := column_in_words(result, name))}
    assert sentences
    for name, sentence in sentences.items():
        said = CONTRAST.fullmatch(sentence)
        assert said["column"] == name
        read = (
            whole.amount if frame[name].dtype.kind in "if" else lambda text: None if text == "blank" else text
        )
        high, low = (scores(result, frame.assign(**{name: read(said[end])})) for end in ("high", "low"))
        if said["label"]:
            for key, found in (("above", high), ("below", low)):
                assert 100 * found[said["label"]].mean() == pytest.approx(float(said[key].strip("<>")), abs=1)
            continue
        if said["first"]:
            gaps = log_odds(high, said["first"], said["second"]) - log_odds(
                low, said["first"], said["second"]
            )
        else:
            gaps = high - low if said["more"] else np.log(high / low)
        assert said["average"] or np.ptp(gaps) < 1e-6 * abs(gaps.mean()), sentence
        if said["extreme"]:
            assert np.exp(gaps.mean()) > 1_000
            assert gaps.mean() == pytest.approx(result.interpretation.contrast(name).gap, abs=0.05)
            continue
        key = next(key for key in ("odds", "factor", "percent", "more") if said[key])
        size = {"more": gaps.mean(), "percent": 100 * np.expm1(gaps.mean())}.get(key) or np.exp(gaps.mean())
        has_two_digits = key in ("odds", "factor") and size >= 100
        assert size == shown(said[key], 0.05 * has_two_digits), sentence


WITH_A_TARGET = [name for name, spec in MODELS.items() if spec.task.has_target]


@pytest.mark.parametrize(
    "name",
    sweep([*WITH_A_TARGET, "three classes", "two settings", "log target", "claims", "weighted classes"]),
)
def test_a_contrast_is_the_difference_between_the_models_predictions(name):
    check_contrasts(evaluated(name), CASES[name][0])


@pytest.mark.parametrize(
    ("noise", "labels", "is_separated"), [(0, "ab", True), (12, "ab", False), (12, "abc", True)]
)
def test_an_extreme_odds_ratio_is_not_quoted_and_separated_classes_are_called_so(noise, labels, is_separated):
    frame = houses(400)[["area"]]
    frame = frame[(frame.area - 100).abs() > 3] if not noise else frame
    noisy = frame.area + np.random.default_rng(1).normal(0, noise * 0.6, len(frame))
    edges = [100] if len(labels) == 2 else [88, 112]
    frame = frame.assign(price=np.array([*labels])[np.digitize(noisy, edges)])
    result = unchecked(frame, target="price", folds=2)

    sentence = column_in_words(result, "area")

    check_contrasts(result, frame)
    said = CONTRAST.fullmatch(sentence)
    assert said["extreme"] == ("far higher" if is_separated else "over 1,000 times the")
    assert bool(said["separated"]) == is_separated


@pytest.mark.parametrize("name", whole.OF_DRIVERS)
def test_an_additive_models_contrasts_take_in_its_pairs(name):
    check_contrasts(whole.evaluated(name), whole.drivers())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        ("abc", {"model": "tree"}),
        ("ab", {"model": "boosting"}),
        ("abc", {"model": "boosting"}),
        ("abc", {"model": "logistic", "params": {"degree": 2}}),
        ("", {"model": "boosting", "params": {"family": "gamma"}}),
        ("", {"model": "ridge", "params": {"degree": 2, "transform": {"area": "log"}}}),
        ("", {"model": "sklearn.linear_model.LinearRegression"}),
        ("abc", {"model": "sklearn.linear_model.LogisticRegression"}),
    ],
)
def test_so_is_that_of_every_other_model_and_task(labels, keys):
    frame = banded(houses(400), list(labels)) if labels else houses(400)

    check_contrasts(foldwise.evaluate(frame, target="price", folds=2, rules="classic", **keys), frame)


@pytest.mark.slow
def test_a_stored_estimator_keeps_its_sentences_without_being_run(monkeypatch, tmp_path):
    frame = banded(houses(400), ["a", "b"])
    result = foldwise.evaluate(
        frame, target="price", model="sklearn.linear_model.LogisticRegression", folds=2
    )
    sentence = column_in_words(result, "area")
    save(ready_to_store(result.evidence), tmp_path / "evidence.zip")
    stored = load(Evidence, tmp_path / "evidence.zip")
    monkeypatch.delattr(OwnEstimator, "output")

    assert CONTRAST.fullmatch(sentence)["label"] == "b"
    assert column_in_words(Result(stored, result.findings), "area") == sentence


@pytest.mark.parametrize("name", whole.OF_DRIVERS)
def test_a_pair_is_quoted_where_rows_lie_and_as_the_page_lists_it(name):
    result = whole.evaluated(name)
    frame = whole.drivers()
    classes = result.evidence.model.features.classes
    terms = whole.section_of(result).findall(".//details[@class='term']")
    listed = {whole.text_of(term.find("summary/span")): term for term in terms}

    for pair, sentence in own_terms(result).rows:
        rivals = re.match(r"Factor on the odds of \w+ = (\w+) rather than (\w+)\. ", sentence)
        cells = re.findall(r"est: (\u00d7?)(\S+) where \w+ [=≥] (.+?) and \w+ [=≥] (.+?)\.(?: |$)", sentence)
        assert cells
        for is_factor, figure, *places in cells:
            row = {}
            is_near = np.ones(len(frame), dtype=bool)
            for column, place in zip(pair.split(" with "), places, strict=True):
                if column == "fuel":
                    row[column] = None if place == "blank" else place
                    is_near &= frame[column].fillna("blank") == place
                else:
                    row[column] = whole.amount(place)
                    is_near &= (frame[column] - row[column]).abs() < 1.5 * frame[column].std()
            added = whole.added_by(listed[pair], row)
            value = np.subtract(*added[[*map(classes.index, rivals.groups())]]) if rivals else added[0]
            assert (np.exp(value) if is_factor else value) == shown(figure, 0.005)
            assert is_near.sum() >= 5


@pytest.mark.slow
def test_what_is_said_of_words_places_and_dates_holds_between_two_of_three_classes():
    frame = orders(2_000).drop(columns=["due", "sku"])
    frame["y"] = pd.qcut(frame["y"], 3, labels=["low", "mid", "top"]).astype(str)
    result = foldwise.evaluate(frame, target="y", model="additive", params={"pairs": 0}, folds=2)

    def gap(sentence, high, low):
        rivals = re.search(r"odds of y = (\w+) rather than (\w+)", sentence).groups()
        above, below = (
            log_odds(scores(result, frame.head(1).assign(**each)), *rivals) for each in (high, low)
        )
        return (above - below)[0]

    words = column_in_words(result, "note")
    for clause in words.split(". "):
        for word in re.findall("“(.+?)”", clause):
            # A pair of words counts on top of its two words, so it is set against those, parted.
            without = word.replace(" ", " unseen ") if " " in word else "unseen unseen"
            change = gap(clause, {"note": f"{word} unseen"}, {"note": without})
            assert (change > 0) == ("higher" in clause)

    over_time, *trend = column_in_words(result, "ordered").split(" After ")
    said = CONTRAST.fullmatch(over_time)
    assert "long-term change" in over_time
    # The sentence holds the weekday and the time of year as they are, so their own effects are taken out.
    dates = [pd.Timestamp(said[end]) for end in ("high", "low")]
    terms = whole.section_of(result).findall(".//details[@class='term']")
    cycles = [term for term in terms if whole.text_of(term.find("summary/span")).startswith("ordered: ")]
    high, low = (sum(whole.added_by(term, {"ordered": date}) for term in cycles) for date in dates)
    rivals = [["low", "mid", "top"].index(said[key]) for key in ("first", "second")]
    change = gap(over_time, *({"ordered": date} for date in dates)) - np.subtract(*(high - low)[rivals])
    assert change == pytest.approx(result.interpretation.contrast("ordered").gap, abs=0.03)
    assert np.exp(change) > 1_000 if said["extreme"] else np.exp(change) == shown(said["odds"], 0.03)
    for clause in trend:
        # 28 years on, the calendar repeats.
        late = pd.Timestamp("2024-06-01")
        yearly = gap(clause, {"ordered": late + pd.DateOffset(years=28)}, {"ordered": late}) / 28
        assert 100 * np.expm1(yearly) == shown(re.search(r"at (\S+)% a year", clause)[1], 0.02)


@pytest.mark.slow
def test_two_places_differ_by_about_what_is_said():
    result = whole.evaluated("dates, codes, words and places")
    places = [*map(float, re.findall(r"\d+(?:\.\d+)?", column_in_words(result, "lat")))]
    gap = places.pop(2)

    high, low = scores(result, orders(1).iloc[[0, 0]].assign(lat=places[::2], lon=places[1::2]))

    assert high - low == pytest.approx(gap, rel=0.1)


@pytest.mark.parametrize("name", ["tree", "regression_tree"])
def test_a_rule_gives_what_the_tree_predicts_for_the_rows_that_meet_it(name):
    result = evaluated(name)
    frame = CASES[name][0]
    predictions = result.predict(frame)["prediction"]

    for rule, predicts, *_, count in own_terms(result).rows:
        query = re.sub(r"is (not )?(\w+)", lambda said: f"{'!=' if said[1] else '=='} '{said[2]}'", rule)
        own = predictions[frame.eval(query)]
        assert len(own) == int(count)
        assert {*own} == {predicts} if name == "tree" else [*{*own}] == [shown(predicts)]


def test_a_terms_odds_ratio_is_against_the_first_class():
    result = evaluated("three classes")
    frame = CASES["three classes"][0]
    ratios = {row[0]: row[1] for row in own_terms(result).rows}

    before = scores(result, frame)
    after = scores(result, frame.assign(area=frame["area"] + frame["area"].std(ddof=0)))

    for label in "bc":
        gaps = log_odds(after, label, "a") - log_odds(before, label, "a")
        assert np.exp(gaps.mean()) == shown(ratios[f"area → {label}"])


def subscribers(n=1_500):
    """Only those with a line can have support, and the bill follows the months."""
    random = np.random.default_rng(0)
    line = random.choice(["none", "copper", "fibre"], n)
    support = np.where(line == "none", "no line", random.choice(["yes", "no"], n))
    months = random.uniform(1, 72, n)
    y = 9 * (line == "fibre") - 20 * (line == "none") + 6 * (support == "no") - months / 4
    billed = 50 * months + random.normal(0, 150, n)
    y += billed / 300 + random.normal(0, 2, n)
    return pd.DataFrame({"line": line, "support": support, "months": months, "billed": billed, "y": y})


@pytest.mark.parametrize("model", ["additive", "ridge"])
def test_no_sentence_compares_rows_that_cannot_exist(model):
    frame = subscribers()
    result = foldwise.evaluate(frame, target="y", model=model, folds=2)

    assert CONTRAST.fullmatch(column_in_words(result, "support")).group("high", "low") == ("no", "yes")
    assert CONTRAST.fullmatch(column_in_words(result, "line")).group("high", "low") == ("fibre", "copper")
    said = CONTRAST.fullmatch(column_in_words(result, "months"))
    early, late = (frame["billed"][(frame["months"] - float(said[end])).abs() < 4] for end in ("high", "low"))
    assert early.max() > late.min()
    marked = {row[0] for row in decision_tables.importance(result).rows if "†" in row[0]}
    assert marked >= {"months †", "billed †"}


def test_a_column_that_only_repeats_another_has_no_contrast():
    frame = subscribers()[["line", "y"]].assign(plan=lambda frame: frame["line"] + " plan")
    result = unchecked(frame, model="ridge", folds=2)

    assert column_in_words(result, "line") == (
        "The effect of line cannot be separated from that of plan, because rows that differ in one also "
        "differ in the other."
    )


@pytest.mark.parametrize(
    "model", ["regression_tree", pytest.param("sklearn.tree.DecisionTreeRegressor", marks=pytest.mark.slow)]
)
def test_a_trees_drivers_are_those_of_its_own_rules(model):
    random = np.random.default_rng(1)
    size = random.normal(size=300)
    frame = pd.DataFrame({f"x{j}": size + random.normal(0, 0.1, 300) for j in range(5)})
    frame["y"] = 10 * (size > 0) + random.normal(size=300)
    result = foldwise.evaluate(frame, target="y", model=model, params={"max_depth": 1}, rules="classic")

    def read_by(model):
        moved = (model.output(frame.assign(**{name: 9.0})) != model.output(frame) for name in frame)
        return {name for name, flags in zip(frame, moved, strict=True) if flags.any()}

    [used] = read_by(result.evidence.model)
    assert any(read_by(fold.model) != {used} for fold in result.evidence.folds)
    assert result.to_dict()["importance"][used] == 1
    assert [CONTRAST.fullmatch(sentence)["column"] for sentence in answers.drivers_in_words(result)] == [used]


def test_a_column_in_a_pair_is_never_said_to_add_nothing():
    result = whole.evaluated("regression")
    blurred = [replace(each, std_error=np.inf) for each in result.interpretation.importance]
    result = Result(result.evidence, result.findings)
    result.interpretation.importance = blurred

    effects = {row[0]: row[2] for row in decision_tables.importance(result).rows}

    assert re.fullmatch(r"Interacts with .*age.*", effects["power"])


def test_a_plot_keeps_a_far_tail_that_turns_round():
    result = whole.evaluated("regression")
    curve = result.interpretation.effects["age"]
    knots = np.array([20.0, 30, 40, 50, 60, 900])
    shares = np.array([0.2, 0.2, 0.2, 0.2, 0.199, 0.001, 0])

    def drawn(last):
        values = np.array([[0, 10, 20, 30, 40, last, 0.0]])
        axes = (replace(curve.axes[0], knots=knots),)
        return drawing_of(replace(curve, axes=axes, values=values, shares=shares, std_errors=0 * values))(
            result
        )

    turning = drawn(-300)
    assert re.search(r">[-\u2212]300</text>", turning.svg())
    assert ">900</text>" in turning.svg()
    assert "continues straight to 900" in drawn(880).caption


def test_the_first_screen_says_what_auto_chose():
    result = evaluated("auto")

    header = render_report(result, []).split("</header>")[0]

    assert f"auto chose {result.evidence.model.spec.name}: " in header
