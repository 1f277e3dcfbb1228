"""The catalogue of plots. Each is drawn from the Evidence, and marks the rows that a finding names."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.core.result import Result
from foldwise.core.tasks import CLASSIFICATION, CLUSTERING, DECOMPOSITION, REGRESSION
from foldwise.report import (
    champion_plots,
    class_plots,
    residual_plots,
    structure_plots,
    term_plots,
    training_plots,
)
from foldwise.report.canvas import Canvas

# None where the model, or the table, has nothing of the kind to show.
Drawing = Callable[[Result], Canvas | None]

OF_THE_TASK: dict[str, dict[str, Drawing]] = {
    REGRESSION.name: {
        "predicted_actual": residual_plots.predicted_against_actual,
        "residuals": residual_plots.residuals_against_fit,
        "qq": residual_plots.quantiles,
        "scale_location": residual_plots.scale_location,
        "influence": residual_plots.influence,
        "row_weights": residual_plots.row_weights,
        "residuals_in_time": residual_plots.residuals_in_time,
        "coefficients": term_plots.coefficients,
    },
    CLASSIFICATION.name: {
        "roc": class_plots.roc,
        "precision_recall": class_plots.precision_recall,
        "calibration": class_plots.calibration,
        "confusion": class_plots.confusion,
        "influence": residual_plots.influence,
        "residuals_in_time": residual_plots.residuals_in_time,
        "odds_ratios": term_plots.coefficients,
        "tree": term_plots.tree,
        "importances": term_plots.importances,
    },
    CLUSTERING.name: {
        "silhouettes": structure_plots.silhouettes,
        "profiles": structure_plots.profiles,
        "segment_map": structure_plots.segment_map,
        "misfit": residual_plots.misfit_by_row,
    },
    DECOMPOSITION.name: {
        "scree": structure_plots.scree,
        "loadings": structure_plots.loadings,
        "projection": structure_plots.projection,
        "misfit": residual_plots.misfit_by_row,
    },
}
OF_EVERY_TASK: dict[str, Drawing] = {
    "folds": training_plots.scores_by_fold,
    "tuning": training_plots.tuning_curve,
    "path": training_plots.coefficient_path,
    "loss": training_plots.loss_curve,
    "vif": term_plots.variance_inflation,
    "blanks": term_plots.blanks,
    "drift": champion_plots.drift,
    "coefficient_change": champion_plots.coefficient_change,
}
KEY = {
    *("predicted_actual", "residuals", "coefficients"),
    *("roc", "confusion", "odds_ratios", "tree"),
    *("profiles", "segment_map", "scree", "loadings"),
}


@dataclass(frozen=True)
class Plot:
    name: str  # Fit for a file's name.
    title: str
    svg: str  # A standalone document.
    key: bool  # One of the few to show where there is no room for all.
    caption: str = ""  # How to read it.


def draw_plots(result: Result) -> list[Plot]:
    plots = []
    # A model that diverged has outputs that are not finite. Such points are left out.
    with np.errstate(all="ignore"):
        for name, draw in (OF_THE_TASK[result.evidence.task.name] | OF_EVERY_TASK).items():
            if canvas := _attempt(name, draw, result):
                plots.append(Plot(name, canvas.title, canvas.svg(), name in KEY, canvas.caption))
    return plots


def _attempt(name: str, draw: Drawing, result: Result) -> Canvas | None:
    """An unattended run must not lose its model over a picture."""
    try:
        return draw(result)
    except Exception as error:
        cause = f"This is a fault in foldwise: {type(error).__name__}: {error}"
        warnings.warn(f"The plot {name} could not be drawn. {cause}", RuntimeWarning, stacklevel=2)
        return Canvas(f"Could not draw {name}", cause)
