"""Fitted models as plain data. Each turns the values of its terms into its task's output."""

from typing import Annotated

from pydantic import Field

from foldwise.core.models.predictors.additive import Additive
from foldwise.core.models.predictors.estimator import OwnEstimator
from foldwise.core.models.predictors.linear import Linear, Logit, WeightedSum
from foldwise.core.models.predictors.predictor import Contributions, Predictor, Sum, Summand, from_scores
from foldwise.core.models.predictors.structure import Centres, Components
from foldwise.core.models.predictors.trees import Boosted, Tree

StoredPredictor = Annotated[
    Linear | Logit | Additive | Tree | Boosted | Centres | Components | OwnEstimator,
    Field(discriminator="kind"),
]

__all__ = [
    "Additive",
    "Boosted",
    "Centres",
    "Components",
    "Contributions",
    "Linear",
    "Logit",
    "OwnEstimator",
    "Predictor",
    "StoredPredictor",
    "Sum",
    "Summand",
    "Tree",
    "WeightedSum",
    "from_scores",
]
