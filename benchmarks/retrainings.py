"""How often the comparison with the champion refuses a sound retraining, and stops a broken export.

python -m benchmarks.retrainings [--only NAME ...] [--part sound|broken|unsupervised] [--folds K]

Each sound textbook problem is shuffled and cut in two. A champion is trained on the old half. Each candidate
is trained on a table made from both halves, with the default model. No remedy is tried.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from benchmarks.real.problems import TEXTBOOK, Problem, textbook
from foldwise.core.checks.challenger import challenger
from foldwise.core.checks.drift import drift
from foldwise.core.checks.leakage import leakage
from foldwise.core.evaluation import cross_validate
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.finding import Finding, Status
from foldwise.core.monitoring.against_champion import against
from foldwise.core.monitoring.versions.champion import Champion
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

MOST_ROWS = 2_000
MOST_COLUMNS_TO_BREAK = 12  # Wider tables take most of the time, so they get only the sound retrainings.
FEWEST_DISTINCT_VALUES = 20
POUNDS = 2.20462
PLACES = ("the same rows", "different rows", "the added rows")
UNSUPERVISED = {"kmeans": {"n_clusters": 3}, "pca": {"n_components": 2}}


@dataclass(frozen=True)
class Halves:
    """A problem's rows, cut in two."""

    old: pd.DataFrame
    new: pd.DataFrame
    target: str | None
    has_classes: bool
    strongest: str  # The feature that the champion relies on most.
    amount: str | None  # The one that it relies on most among those with many numeric values.

    @property
    def added(self) -> pd.DataFrame:
        """The rows that a growing table gains."""
        return self.new[: len(self.new) // 2]

    def grown(self, added: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([self.old, added])

    def ranks(self, name: str) -> pd.Series:
        """Return each new row's place in the order of this column, from 0 to 1. A blank is in the middle."""
        return self.new[name].rank(pct=True).fillna(0.5)


def sound_retrainings(halves: Halves) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name and the table of each retraining that ought to be promoted."""
    old = halves.old
    new = halves.new
    target = halves.target
    random = np.random.default_rng(0)
    yield "More rows", halves.grown(halves.added)
    yield "A sliding window", halves.grown(halves.added)[len(halves.added) :]
    yield "Different rows", new

    lottery = random.random(len(new))
    yield "A changed mix of rows", new[lottery < 0.4 + 0.6 * halves.ranks(halves.strongest)]
    if halves.has_classes:
        is_commonest = new[target] == old[target].mode()[0]
        yield "A shift of the target", new[~is_commonest | (lottery < 0.6)]
    elif target:
        yield "A shift of the target", times(new, target, 1.3)
    if halves.amount:
        yield "A feature up by 30%", times(new, halves.amount, 1.3)
        yield "A feature doubled", times(new, halves.amount, 2)
        mirrored = new[halves.amount].quantile(1 - halves.ranks(halves.amount), interpolation="nearest")
        yield "A feature's effect reversed", new.assign(**{halves.amount: mirrored.to_numpy()})
    yield "Sorted rows", new.sort_values(list(filter(None, [target, halves.strongest])))
    if not target:
        return

    is_late = np.arange(len(new)) >= 2 * len(new) // 3
    yield (
        "No signal in the last third",
        new.assign(**{target: new[target].mask(is_late, random_order(new[target]))}),
    )
    is_corrected = random.random(len(old)) < 0.03
    yield (
        "A few corrected labels",
        old.assign(**{target: old[target].mask(is_corrected, random.permutation(old[target]))}),
    )
    signal = old[target].rank(pct=True)
    yield "An honest new column", old.assign(survey=signal / signal.std() + 2 * random.normal(size=len(old)))
    yield from moved_on(halves)


def moved_on(halves: Halves) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name and the table of each sound retraining in which the champion's own rows have changed."""
    old = halves.old
    target = str(halves.target)
    random = np.random.default_rng(1)
    is_changed = random.random(len(old)) < 0.3
    # Some rows take the values of other real rows, so features and target move on together.
    later = old.reset_index(drop=True)
    later = pd.concat([later[~is_changed], halves.new.reset_index(drop=True)[: len(old)][is_changed]])
    yield "A snapshot in which some rows move on", later.sort_index()
    if halves.has_classes:
        outcomes = old[target].mask(is_changed, old[target].value_counts().index[1])
    else:
        outcomes = old[target] + is_changed * random.poisson(2, len(old)) * np.ceil(old[target].std() / 2)
    yield "Outcomes that move one way", old.assign(**{target: outcomes})
    if halves.amount:
        amounts = old[halves.amount]
        ranks = (amounts.rank(pct=True) + random.normal(0, 0.15, len(old))).clip(0, 1)
        walked = amounts.quantile(ranks.fillna(0.5)).to_numpy()
        yield (
            "A feature that moves on alone",
            old.assign(**{halves.amount: amounts.mask(amounts.notna(), walked)}),
        )
        is_corrected = random.random(len(old)) < 0.03
        corrected = amounts.mask(is_corrected, random_order(amounts))
        yield "A few corrected values", old.assign(**{halves.amount: corrected})


def broken_exports(halves: Halves) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield the fault, the rows that have it, and the table of each export that ought not to pass."""
    for place, rows in zip(PLACES, (halves.old, halves.new, halves.added), strict=True):
        faulty = {}
        if halves.amount:
            faulty |= other_units(rows, halves.amount, "A feature")
            faulty["A feature, times 4"] = times(rows, halves.amount, 4)
        if halves.has_classes:
            faulty |= inverted_labels(halves, rows)
        elif halves.target:
            faulty |= other_units(rows, halves.target, "The target")
        if halves.target and place == PLACES[0]:
            faulty |= lost_values(halves)
        for fault, table in faulty.items():
            yield fault, place, halves.grown(table) if place == PLACES[-1] else table


def other_units(rows: pd.DataFrame, name: str, role: str) -> dict[str, pd.DataFrame]:
    """Return the rows with this column on each of several other scales, by the name of the fault."""
    column = rows[name]
    # A new measurement does not lie on the steps to which the old ones were rounded.
    step = np.diff(np.unique(column.dropna())).min()
    unrounded = column + step * np.random.default_rng(0).uniform(-0.5, 0.5, len(rows)) * (column != 0)
    return {
        f"{role}, converted to pounds": times(rows, name, POUNDS),
        f"{role}, measured in pounds": rows.assign(**{name: POUNDS * unrounded}),
        f"{role}, times 100": times(rows, name, 100),
        f"{role}, times 1.3": times(rows, name, 1.3),
        f"{role}, mirrored": rows.assign(**{name: column.min() + column.max() - column}),
    }


def lost_values(halves: Halves) -> dict[str, pd.DataFrame]:
    """Return the champion's rows with one column shuffled or overwritten, by the name of the fault."""
    old = halves.old
    target = str(halves.target)
    lottery = np.random.default_rng(0).random(len(old))
    columns = {
        "The target, shuffled": (target, random_order(old[target])),
        "The target, shifted by a row": (target, np.roll(old[target], 1)),
    }
    if halves.amount:
        amounts = old[halves.amount]
        far_value = np.floor(amounts.min() - 4 * (amounts.max() - amounts.min()))
        columns |= {
            "A feature, shuffled": (halves.amount, random_order(amounts)),
            "A feature, 0 in 30%": (halves.amount, amounts.mask(lottery < 0.3, 0)),
            "A feature, far out in 4%": (halves.amount, amounts.mask(lottery < 0.04, far_value)),
        }
    return {fault: old.assign(**{name: values}) for fault, (name, values) in columns.items()}


def inverted_labels(halves: Halves, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows with the two commonest classes swapped in all or some, by the name of the fault."""
    target = str(halves.target)
    first, second = halves.old[target].value_counts().index[:2]
    swapped = rows[target].replace({first: second, second: first})
    parts = {
        "": np.ones(len(rows), dtype=bool),
        ", the last third": np.arange(len(rows)) >= 2 * len(rows) // 3,
    }
    shares = {
        (name, level): share
        for name in halves.old.columns.drop(target)
        for level, share in halves.old[name].value_counts(normalize=True).items()
    }
    name, level = min(shares, key=lambda each: abs(shares[each] - 1 / 3))
    parts[", one level"] = (rows[name] == level).to_numpy()
    return {
        f"Inverted labels{part}": rows.assign(**{target: rows[target].mask(is_in_part, swapped)})
        for part, is_in_part in parts.items()
    }


def times(table: pd.DataFrame, name: str, factor: float) -> pd.DataFrame:
    return table.assign(**{name: factor * table[name]})


def random_order(column: pd.Series) -> np.ndarray:
    return column.sample(frac=1, random_state=1).to_numpy()


def trained(experiment: Experiment, frame: pd.DataFrame, champion: Champion | None = None) -> Evidence:
    """Return the Evidence of a model of the frame, with its comparison with the champion if there is one."""
    with open_table(experiment, frame.reset_index(drop=True)) as table:
        evidence = cross_validate(prepare(table, experiment))
        if champion is None:
            return evidence
        return replace(evidence, champion_comparison=against(champion, evidence, table))


def refusals(candidate: Evidence) -> list[Finding]:
    """Return the FAILs that the candidate would not get without a champion."""
    findings = [drift(candidate), challenger(candidate)]
    leak = leakage(candidate)
    if (
        leak.status is Status.FAIL
        and leakage(replace(candidate, champion_comparison=None)).status is not Status.FAIL
    ):
        findings.append(leak)
    return [finding for finding in findings if finding.status is Status.FAIL]


def features_by_strength(evidence: Evidence) -> list[str]:
    """Return the features, by how far shuffling each one moves the model's output, the furthest first."""
    frame = evidence.sample.frame
    output = evidence.model.output(frame)
    moves = {}
    for name in evidence.model.features.columns:
        shuffled = frame.assign(**{name: frame[name].sample(frac=1, random_state=0).set_axis(frame.index)})
        moves[name] = np.abs(evidence.model.output(shuffled) - output).mean()
    return sorted(moves, key=moves.__getitem__, reverse=True)


@contextmanager
def with_champion(
    problem: Problem, **keys: object
) -> Iterator[tuple[Halves, Callable[[pd.DataFrame], Evidence]]]:
    """Yield the problem's halves, and a function that sets a table's model against that of the old half."""
    rows = problem.table().sample(frac=1, random_state=0)[:MOST_ROWS]
    old = rows[: len(rows) // 2]
    new = rows[len(rows) // 2 :]
    experiment = Experiment.parse({"name": "retraining", "source": DATAFRAME, **problem.keys, **keys})
    evidence = trained(experiment, old)
    classes = evidence.model.features.classes
    if len(classes) == 2:  # A scheduled retraining keeps the champion's positive class.
        experiment = experiment.changed(positive=classes[1])

    features = features_by_strength(evidence)
    numbers = [name for name in features if old[name].dtype.kind in "if"]
    amount = next((name for name in numbers if old[name].nunique() >= FEWEST_DISTINCT_VALUES), None)
    halves = Halves(old, new, problem.target, bool(classes), features[0], amount)
    with open_table(experiment, old.reset_index(drop=True)) as stored:
        champion = Champion(1, evidence, {"leakage": leakage(evidence)}, stored)
        yield halves, lambda table: trained(experiment, table, champion)


def without_targets(problems: Sequence[Problem]) -> Iterator[Problem]:
    """Yield a k-means and a PCA of the numeric features of each problem that has three or more."""
    for problem in problems:
        numbers = problem.table().drop(columns=problem.target).select_dtypes("number")
        features = [name for name in numbers if numbers[name].nunique() >= FEWEST_DISTINCT_VALUES]
        if len(features) < 3:
            continue
        for model, params in UNSUPERVISED.items():
            keys = {"model": model, "features": features, "params": params}
            yield replace(problem, name=f"{problem.name} ({model})", keys=keys)


def count_refusals(problems: Sequence[Problem], folds: int) -> None:
    """Print each FAIL of a sound retraining, and then their counts beside those of the WARNs of `drift`."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for problem in problems:
        with with_champion(problem, folds=folds) as (halves, retrain):
            for name, table in sound_retrainings(halves):
                candidate = retrain(table)
                fails = refusals(candidate)
                counts[name].update(all=1, refused=bool(fails), warned=drift(candidate).status is Status.WARN)
                for finding in fails:
                    print(f"{problem.name} | {name} | {finding.message}", flush=True)
    print("\n| Sound retraining | Problems | Refused | `drift` WARNs |\n| --- | ---: | ---: | ---: |")
    for name, count in counts.items():
        print(f"| {name} | {count['all']} | {count['refused']:d} | {count['warned']:d} |")


def count_stops(problems: Sequence[Problem]) -> None:
    """Print each broken export that passes `drift`, and then the counts of each status."""
    counts: dict[str, dict[str, Counter[Status]]] = defaultdict(lambda: defaultdict(Counter))
    for problem in problems:
        with with_champion(problem, folds=2) as (halves, retrain):
            for name, place, table in broken_exports(halves):
                status = drift(retrain(table)).status
                counts[name][place][status] += 1
                if status is Status.PASS:
                    print(f"{problem.name} | {name} | {place} | PASS", flush=True)
    print(f"\n| Broken export: FAIL, WARN, PASS | {' | '.join(f'In {place}' for place in PLACES)} |")
    print("| --- |" + " ---: |" * len(PLACES))
    for name, by_place in sorted(counts.items()):
        cells = (
            f"{each[Status.FAIL]}, {each[Status.WARN]}, {each[Status.PASS]}" for each in by_place.values()
        )
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--only", nargs="+", default=[""], help="only problems with one of these in their name"
    )
    parser.add_argument("--part", choices=("sound", "broken", "unsupervised"), help="only these candidates")
    parser.add_argument("--folds", type=int, default=5, help="the folds of the sound retrainings")
    options = parser.parse_args()
    if not TEXTBOOK.exists():
        parser.error(f"{TEXTBOOK} is absent.")
    sound = [problem for problem in textbook() if not problem.must_fail]
    problems = [problem for problem in sound if any(part in problem.name for part in options.only)]
    narrow = [problem for problem in problems if len(problem.table().columns) <= MOST_COLUMNS_TO_BREAK]
    if options.part in (None, "sound"):
        count_refusals(problems, options.folds)
    if options.part in (None, "broken"):
        count_stops(narrow)
    if options.part in (None, "unsupervised"):
        unsupervised = list(without_targets(narrow))
        count_refusals(unsupervised, folds=2)
        count_stops(unsupervised)


if __name__ == "__main__":
    main()
