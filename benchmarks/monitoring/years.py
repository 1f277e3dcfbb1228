"""Simulated years of weekly scoring, whose outcomes come late."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
from scipy.special import expit

from foldwise.core.evaluation import cross_validate
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import DATAFRAME, Experiment, Monitoring
from foldwise.core.families.family import Targets
from foldwise.core.finding import Finding
from foldwise.core.monitoring.live.incomplete_outcomes import LiveOutcomes
from foldwise.core.monitoring.live.outcomes import Labels, RowKey, hashes
from foldwise.core.monitoring.live.performance import (
    RECOVERY_BATCHES,
    is_recovering,
    judge_batches,
    live_performance,
)
from foldwise.core.monitoring.live.review import Batch, Review, review
from foldwise.core.monitoring.reference import ReferencePerformance
from foldwise.core.training.study import prepare
from foldwise.reading.sources import open_table

WEEKS, WEEKS_TRAINED_ON = 52, 6
# Half of a batch's outcomes come after the first of these weeks, and the rest after the second.
DELAYS = (2, 3)
MODELS = {"churn": "logistic", "rare": "logistic", "price": "ridge", "skewed": "ridge", "claims": "poisson"}
START = datetime(2030, 1, 7, tzinfo=UTC)


@dataclass(frozen=True)
class World:
    kind: str
    seed: int
    rows: int = 500  # In a week.
    shift_from: int = WEEKS  # The week from which the inputs move, by up to a deviation.
    change_from: int = WEEKS  # The week from which one effect turns round.

    def week(self, week: int) -> pd.DataFrame:
        random, n = np.random.default_rng([self.seed, week + WEEKS_TRAINED_ON]), self.rows
        shift = np.clip((week - self.shift_from + 1) / 8, 0, 1) * (-1) ** self.seed
        a, b, c = random.normal([[shift], [-shift / 2], [0]], [[1], [1], [1 + abs(shift) / 4]], (3, n))
        plan = random.random(n) < 0.3 + 0.2 * shift
        # The last term is one that the models lack, as real ones do.
        signal = a + (-0.8 if week >= self.change_from else 0.8) * b + 0.5 * c + 0.6 * plan + 0.1 * a * c
        y = {
            "churn": lambda: np.where(random.random(n) < expit(signal - 1), "yes", "no"),
            "rare": lambda: np.where(random.random(n) < expit(signal - 3.5), "yes", "no"),
            "price": lambda: 20 + signal + random.normal(size=n),
            "skewed": lambda: 20 + signal + random.lognormal(0, 0.8, n),
            "claims": lambda: random.poisson(np.exp(signal / 2 - 0.5)),
        }[self.kind]()
        ids = [f"{week}/{row}" for row in range(n)]
        return pd.DataFrame({"id": ids, "a": a, "b": b, "c": c, "plan": np.where(plan, "B", "A"), "y": y})

    def train(self, last_week: int) -> Evidence:
        weeks = range(last_week - WEEKS_TRAINED_ON + 1, last_week + 1)
        keys = {"name": "year", "source": DATAFRAME, "target": "y", "id": "id", "model": MODELS[self.kind]}
        experiment = Experiment.parse(keys)
        with open_table(experiment, pd.concat(map(self.week, weeks), ignore_index=True)) as table:
            return cross_validate(prepare(table, experiment))


@dataclass(frozen=True)
class Look:
    week: int
    version: int
    reviews: list[Review]
    finding: Finding


def year(world: World, *, retrain: bool = False) -> Iterator[Look]:
    """Each week scores a batch, joins the outcomes that have come, and looks at `live_performance`."""
    evidence = world.train(-1)
    versions = [ReferencePerformance.of(evidence)]
    key = RowKey.of(evidence)
    scored = []
    reviews = {}
    for week in range(WEEKS):
        rows = world.week(week)
        batch = Batch(str(week), START + timedelta(weeks=week), len(versions), len(rows))
        scored.append((batch, rows, versions[-1].model.output(rows)))
        for delay, share in zip(DELAYS, (0.5, 1), strict=True):
            if week >= delay:
                batch, rows, output = scored[week - delay]
                arrived = rows.sample(frac=1, random_state=0)[: int(share * len(rows))]
                reviews[batch.key] = _joined(batch, versions[batch.version - 1], key, rows, output, arrived)
        judged = judge_batches(list(reviews.values())[-2 * RECOVERY_BATCHES :])
        finding = live_performance(judged, len(versions))
        yield Look(week, len(versions), judged, finding)
        if retrain and is_recovering(judged):
            versions.append(ReferencePerformance.of(world.train(week - max(DELAYS))))


def _joined(
    batch: Batch,
    reference: ReferencePerformance,
    key: RowKey,
    rows: pd.DataFrame,
    output: np.ndarray,
    arrived: pd.DataFrame,
) -> Review:
    labels = Labels.of([arrived], key, reference.model)
    places = labels.places(hashes(key.spelt(rows)), by_period=False)
    y = labels.y(places[places >= 0], reference.model)
    targets = Targets(y.astype(int) if reference.model.task.has_classes else y)
    outcomes = LiveOutcomes.final(targets, output, known=places >= 0)
    return review(batch, reference, outcomes, tolerance=Monitoring().tolerance)
