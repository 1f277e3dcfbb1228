"""A fitted model as a scikit-learn pipeline. Its steps are the stages of `predict`."""

from copy import deepcopy
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.pipeline import Pipeline

from foldwise.core.errors import InputError
from foldwise.core.models.model import Model
from foldwise.core.tasks import CLASSIFICATION, CLUSTERING, DECOMPOSITION, REGRESSION
from foldwise.core.tasks.classification import labels
from foldwise.serving.portable import PortableModel


class FittedStep(BaseEstimator):
    def __init__(self, portable: PortableModel) -> None:
        self.portable = portable

    @property
    def _model(self) -> Model:
        return self.portable.model

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        raise InputError(
            "This pipeline is already fitted. Train another with foldwise.evaluate or foldwise.run."
        )


class Reader(FittedStep):
    """From the source's own rows to the model's typed columns: it reads the cells and runs the query."""

    def transform(self, X: Any) -> pd.DataFrame:
        return self.portable.typed(X)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(list(self.portable.reader.inputs), dtype=object)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([column.name for column in self._model.inputs], dtype=object)


class Encoder(FittedStep):
    """From typed columns to the terms that the predictor reads, and last the logarithm of any exposure."""

    def transform(self, X: pd.DataFrame) -> np.ndarray | pd.DataFrame:
        model = self._model
        rows = model.rows(X.reset_index(drop=True))
        terms = model.predictor.inputs(model.encoding, rows)
        return terms if rows.offset is None else np.column_stack([terms, rows.offset])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        typed = self._model.features.typed
        if typed:
            return np.array(list(typed), dtype=object)
        exposure = self._model.features.exposure
        names = [term.name for term in self._model.terms] + ([f"log({exposure})"] if exposure else [])
        return np.array(names, dtype=object)


class Estimator(FittedStep):
    """From the terms to the label, the value, the segment or the projection."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        columns = self._model.task.predictions(self._model.context, self._output(X))
        return columns["prediction"] if "prediction" in columns else np.column_stack(list(columns.values()))

    def _output(self, X: np.ndarray) -> np.ndarray:
        if self._model.features.exposure:
            return self._model.predictor.output(X[:, :-1]) + X[:, -1]
        return self._model.predictor.output(X)

    @property
    def estimator_(self) -> Any:
        """A copy of the user's own estimator, fitted on all rows. Refitting the copy changes no score."""
        if self._model.own_estimator is None:
            raise AttributeError(f"A {self._model.spec.name} model holds no estimator of yours.")
        return deepcopy(self._model.own_estimator.estimator)

    @property
    def _weights(self) -> np.ndarray:
        if self._model.predictor.coefficients is None:
            raise AttributeError(f"A {self._model.spec.name} model has no coefficients.")
        return np.asarray(self._model.predictor.weights_by_term())


class Regressor(RegressorMixin, Estimator):
    @property
    def coef_(self) -> np.ndarray:
        """The slope of each encoded column, on the scale of the link."""
        return np.append(self._weights[1:, 0], [1.0] if self._model.features.exposure else [])

    @property
    def intercept_(self) -> float:
        return float(self._weights[0, 0])


class Classifier(ClassifierMixin, Estimator):
    """Its classes are sorted, as scikit-learn's are, whichever is the positive one."""

    @property
    def classes_(self) -> np.ndarray:
        return np.sort(labels(self._model.features.classes))

    @property
    def _class_order(self) -> np.ndarray:
        return np.argsort(labels(self._model.features.classes))

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self._output(X)[:, self._class_order]

    @property
    def coef_(self) -> np.ndarray:
        """The slopes of the second class's log-odds or, beyond two classes, of each class's centred score."""
        return self._class_weights[1:].T

    @property
    def intercept_(self) -> np.ndarray:
        return self._class_weights[0]

    @property
    def _class_weights(self) -> np.ndarray:
        if len(self._class_order) == 2:
            return self._weights if self._class_order[1] == 1 else -self._weights
        return self._weights[:, self._class_order] - self._weights.mean(axis=1, keepdims=True)


ESTIMATORS = {
    REGRESSION.name: Regressor,
    CLASSIFICATION.name: Classifier,
    CLUSTERING.name: Estimator,
    DECOMPOSITION.name: Estimator,
}
# The classes that skops must be told to trust, to load such a pipeline.
SAVED_CLASSES = (PortableModel, Reader, Encoder, Estimator, Regressor, Classifier)


def as_pipeline(portable: PortableModel) -> Pipeline:
    estimator = ESTIMATORS[portable.model.task.name]
    return Pipeline(
        [("read", Reader(portable)), ("encode", Encoder(portable)), ("model", estimator(portable))]
    )
