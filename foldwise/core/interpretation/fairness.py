"""The held-out predictions and errors in each group of a protected column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.interpretation.bands import bands
from foldwise.core.interpretation.group_means import GroupMeans, group_means
from foldwise.core.interpretation.held_out import HeldOut
from foldwise.core.tasks.classification import predict_classes


@dataclass(frozen=True)
class Measure:
    """One statistic, such as the false positive rate, in each group."""

    key: str  # Its name in the JSON.
    words: str  # Its name in a sentence.
    by_group: GroupMeans
    label: str | None = None  # Beyond two classes, the class that a selection rate is of.
    # For a selection rate, each group's mean percentile of the probability that decides the selection.
    percentiles: GroupMeans | None = None

    @property
    def ratio(self) -> float:
        """The lowest group's figure over the highest's, or NaN if all are 0."""
        means = self.by_group.means[self.by_group.sizes > 0]
        return float(means.min() / means.max()) if len(means) and means.max() > 0 else np.nan


@dataclass(frozen=True)
class GroupOutcomes:
    """How the model treats the groups of one column."""

    column: str
    groups: tuple[str, ...]
    rows: np.ndarray  # The number of held-out rows in each group.
    measures: tuple[Measure, ...]
    rmse: float | None = None  # A regression's RMSE over all groups.

    def lowest_ratio(self, key: str) -> float | None:
        """Return the lowest ratio among the measures of this key: None without any, and NaN if undefined."""
        ratios = [measure.ratio for measure in self.measures if measure.key == key]
        return float(np.fmin.reduce(ratios)) if ratios else None

    @property
    def selection_ratio(self) -> float | None:
        """The lowest group's share of positive predictions, divided by the highest group's.

        With more than two classes it is the least such ratio of any class.
        """
        return self.lowest_ratio("selection_rate")


def compare_groups(held_out: HeldOut, column: str) -> GroupOutcomes:
    """Return the figures of each group. A number's groups are its values or, if they are many, its fifths."""
    parts = bands(column, held_out.column(column))
    n_groups = len(parts.labels)
    classes = held_out.evidence.model.features.classes
    are_counts = held_out.evidence.sample_counts_cases

    def by_group(values: np.ndarray, among: np.ndarray | bool = True) -> GroupMeans:
        weight = held_out.weight * among
        return group_means(values, weight, parts.codes, n_groups, held_out.clusters, are_counts=are_counts)

    def measure(key: str, words: str, values: np.ndarray, among: np.ndarray | bool = True) -> Measure:
        return Measure(key, words, by_group(values, among))

    def selection_rate(predicted: np.ndarray, k: int) -> Measure:
        percentiles = pd.Series(held_out.output[:, k]).rank(pct=True).to_numpy()
        return Measure(
            "selection_rate",
            f"share predicted {classes[k]}",
            by_group(predicted == k),
            label=classes[k] if len(classes) > 2 else None,
            percentiles=by_group(percentiles),
        )

    y = held_out.targets.y
    rmse = None
    if not classes:
        errors = held_out.expected - y
        rmse = float(np.sqrt(np.average(errors**2, weights=held_out.weight)))
        measures = [
            measure("mean_actual", "actual mean", y),
            measure("mean_prediction", "mean prediction", held_out.expected),
            measure("mean_error", "mean error", errors),
            measure("mae", "mean absolute error", np.abs(errors)),
        ]
    elif len(classes) == 2:
        predicted = predict_classes(held_out.output, held_out.cutoffs)
        measures = [
            selection_rate(predicted, 1),
            measure("false_positive_rate", "false positive rate", predicted == 1, among=y == 0),
            measure("false_negative_rate", "false negative rate", predicted == 0, among=y == 1),
            measure("actual_rate", f"actual share of {classes[1]}", y == 1),
            measure("mean_probability", "mean probability", held_out.expected),
            measure("calibration_gap", "probability minus actual rate", held_out.expected - y),
        ]
    else:
        predicted = predict_classes(held_out.output, held_out.cutoffs)
        measures = [
            *(selection_rate(predicted, k) for k in range(len(classes))),
            measure("error_rate", "error rate", predicted != y),
            measure("calibration_gap", "confidence minus accuracy", held_out.expected - held_out.actual),
        ]
    return GroupOutcomes(column, parts.labels, np.bincount(parts.codes), tuple(measures), rmse)
