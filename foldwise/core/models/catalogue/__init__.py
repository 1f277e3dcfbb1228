"""The catalogue of models. Within a task they are listed from the simplest, which `compare` prefers."""

from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.models.catalogue.additive import ADDITIVE
from foldwise.core.models.catalogue.auto import AUTO
from foldwise.core.models.catalogue.boosting import BOOSTING
from foldwise.core.models.catalogue.glm import GAMMA, POISSON, TWEEDIE
from foldwise.core.models.catalogue.gradient_descent import GD
from foldwise.core.models.catalogue.kmeans import KMEANS
from foldwise.core.models.catalogue.lasso import ELASTIC_NET, LASSO
from foldwise.core.models.catalogue.logistic import LOGISTIC
from foldwise.core.models.catalogue.ols import OLS
from foldwise.core.models.catalogue.pca import PCA
from foldwise.core.models.catalogue.ridge import RIDGE
from foldwise.core.models.catalogue.robust import HUBER, QUANTILE, RANSAC
from foldwise.core.models.catalogue.tree import REGRESSION_TREE, TREE
from foldwise.core.models.estimators.specs import estimator_spec
from foldwise.core.models.spec import ModelSpec
from foldwise.core.user_code.naming import names_code

MODELS = {
    spec.name: spec
    for spec in (
        OLS,
        RIDGE,
        LASSO,
        ELASTIC_NET,
        HUBER,
        QUANTILE,
        RANSAC,
        GD,
        POISSON,
        GAMMA,
        TWEEDIE,
        LOGISTIC,
        TREE,
        REGRESSION_TREE,
        ADDITIVE,
        BOOSTING,
        AUTO,
        KMEANS,
        PCA,
    )
}


def find_model(name: str) -> ModelSpec:
    """Return the catalogue entry of this name, in any case, or raise an InputError with a suggestion."""
    spec = MODELS.get(name.strip().casefold())
    if spec:
        return spec
    raise InputError(
        f"There is no model called {name!r}. {suggestion(name, MODELS)} Another library's estimator is named "
        "by its import path, such as lightgbm.LGBMClassifier."
    )


def spec_of(experiment: Experiment, default: str | None = None) -> ModelSpec:
    """Return how to train the experiment's model. For a user's estimator, this imports it."""
    if names_code(experiment.model):
        return estimator_spec(experiment)
    return find_model(str(experiment.model or default))
