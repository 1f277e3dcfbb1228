"""The catalogue of plots. Each is drawn from the Evidence, and marks the rows that a finding names."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.core.result import Result
from foldwise.core.study_kind import FORECAST, ROWS
from foldwise.core.tasks import CLASSIFICATION, CLUSTERING, DECOMPOSITION, REGRESSION
from foldwise.report.plots import (
    champion,
    classes,
    decisions,
    effects,
    forecasts,
    residuals,
    structure,
    terms,
    training,
)
from foldwise.report.plots.canvas import Canvas

# A drawing returns None where the model, or the table, has nothing of the kind to show.
Drawing = Callable[[Result], Canvas | None]

OF_THE_TASK: dict[str, dict[str, Drawing]] = {
    REGRESSION.name: {
        "predicted_actual": residuals.predicted_against_actual,
        "actual_expected": residuals.actual_against_expected,
        "residuals": residuals.residuals_against_fit,
        "qq": residuals.quantiles,
        "scale_location": residuals.scale_location,
        "influence": residuals.influence,
        "row_weights": residuals.row_weights,
        "residuals_in_time": residuals.residuals_in_time,
        "coefficients": terms.coefficients,
        "tree": terms.tree,
        "importances": terms.importances,
    },
    CLASSIFICATION.name: {
        "roc": classes.roc,
        "precision_recall": classes.precision_recall,
        "calibration": classes.calibration,
        "confusion": classes.confusion,
        "influence": residuals.influence,
        "residuals_in_time": residuals.residuals_in_time,
        "odds_ratios": terms.coefficients,
        "tree": terms.tree,
        "importances": terms.importances,
    },
    CLUSTERING.name: {
        "silhouettes": structure.silhouettes,
        "profiles": structure.profiles,
        "segment_map": structure.segment_map,
        "misfit": residuals.misfit_by_row,
    },
    DECOMPOSITION.name: {
        "scree": structure.scree,
        "loadings": structure.loadings,
        "projection": structure.projection,
        "misfit": residuals.misfit_by_row,
    },
}
OF_EVERY_TASK: dict[str, Drawing] = {
    "importance": decisions.importance,
    "gains": decisions.gains,
    "lift": decisions.lift,
    "folds": training.scores_by_fold,
    "tuning": training.tuning_curve,
    "path": training.coefficient_path,
    "loss": training.loss_curve,
    "vif": terms.variance_inflation,
    "blanks": terms.blanks,
    "drift": champion.drift,
    "coefficient_change": champion.coefficient_change,
}
KEY = {
    *("predicted_actual", "actual_expected", "residuals"),
    *("roc", "confusion", "tree"),
    "importance",
    *("forecast_1", "by_step"),
    *("profiles", "segment_map", "scree", "loadings"),
}


@dataclass(frozen=True)
class Plot:
    """A finished plot, as SVG with its title and caption."""

    name: str  # It can be used as a file's name.
    title: str
    svg: str  # A standalone document.
    key: bool  # Whether it is one of the few to show where there is no room for all.
    caption: str = ""  # How to read it.


def _drawings_of_rows(result: Result) -> dict[str, Drawing]:
    by_column = effects.drawings(result) | decisions.drawings(result) | champion.drawings(result)
    return OF_THE_TASK[result.evidence.task.name] | OF_EVERY_TASK | by_column


def _drawings_of_a_forecast(result: Result) -> dict[str, Drawing]:
    return forecasts.drawings() | {"folds": training.scores_by_fold, "tuning": training.tuning_curve}


DRAWINGS = {ROWS: _drawings_of_rows, FORECAST: _drawings_of_a_forecast}


def draw_plots(result: Result) -> list[Plot]:
    """Return the plots of the result's kind of study, leaving out those that have nothing to show."""
    drawings = DRAWINGS[result.evidence.experiment.study_kind](result)
    plots = (plot_of(name, draw, result) for name, draw in drawings.items())
    return [plot for plot in plots if plot]


# A model that diverged has outputs that are not finite. Such points are left out.
@np.errstate(all="ignore")
def plot_of(name: str, draw: Drawing, result: Result) -> Plot | None:
    """Return one plot, or None if it has nothing to show."""
    canvas = _draw_or_warn(name, draw, result)
    return Plot(name, canvas.title, canvas.svg(), name in KEY, canvas.caption) if canvas else None


def _draw_or_warn(name: str, draw: Drawing, result: Result) -> Canvas | None:
    """Return the drawing or, if drawing raises, warn and return a canvas that names the error.

    An unattended run must not lose its model because a plot failed.
    """
    try:
        return draw(result)
    except Exception as error:
        cause = f"This is a fault in foldwise: {type(error).__name__}: {error}"
        warnings.warn(f"The plot {name} could not be drawn. {cause}", RuntimeWarning, stacklevel=2)
        return Canvas(f"Could not draw {name}", cause)
