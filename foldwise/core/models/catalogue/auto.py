"""`auto`: whichever readable model of the family does best within the training rows."""

from typing import Any

from foldwise.core.data.features import Features
from foldwise.core.models.catalogue.additive import ADDITIVE, AdditiveSettings
from foldwise.core.models.catalogue.glm import GAMMA, POISSON, TWEEDIE
from foldwise.core.models.catalogue.logistic import LOGISTIC
from foldwise.core.models.catalogue.ridge import RIDGE
from foldwise.core.models.catalogue.tree import REGRESSION_TREE
from foldwise.core.models.spec import ModelSpec
from foldwise.core.tasks import REGRESSION

# `tree` is fitted for the Brier score, and so is not of the family that `logistic` and `additive` share.
SIMPLER = {
    "gaussian": (RIDGE, REGRESSION_TREE),
    "binomial": (LOGISTIC,),
    "multinomial": (LOGISTIC,),
    "poisson": (POISSON,),
    "gamma": (GAMMA,),
    "tweedie": (TWEEDIE,),
}
MOST_ROWS_IN_MEMORY = 100_000


def _candidates(settings: AdditiveSettings, features: Features, rows: int) -> dict[str, dict[str, Any]]:
    """Return the params of each model that `auto` compares, by name and from the simplest.

    Only `additive` can honour `monotone` or steps, so with either it is the only candidate. On a long table,
    models that need all rows in memory are left out.
    """
    simpler = () if settings.monotone or settings.shape == "steps" else SIMPLER[features.family.name]
    given = settings.model_dump(exclude_none=True)
    return {
        spec.name: {key: value for key, value in given.items() if key in spec.settings.model_fields}
        for spec in (*simpler, ADDITIVE)
        if spec.streams or spec.iterates or rows <= MOST_ROWS_IN_MEMORY
    }


AUTO = ModelSpec(
    name="auto",
    description=("The best readable model, chosen by cross-validation"),
    task=REGRESSION,
    settings=AdditiveSettings,
    fit=ADDITIVE.fit,
    # A forecast's rows overlap, so pairs of its terms would mostly fit noise, at most of the cost.
    to_forecast=lambda horizon: {"standardize": False, "pairs": 0},
    iterates=True,
    any_target=True,
    any_column=True,
    candidates=_candidates,
)
