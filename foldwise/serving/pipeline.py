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
    """The base class of the pipeline's steps, which are already fitted and refuse to be fitted again."""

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
    """The first step, which reads the source's cells and runs the query to give the model's typed columns."""

    def transform(self, X: Any) -> pd.DataFrame:
        return self.portable.typed(X)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(list(self.portable.reader.inputs), dtype=object)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([column.name for column in self._model.inputs], dtype=object)


class Encoder(FittedStep):
    """The second step, which turns typed columns into the terms that the predictor reads.

    If the model has an exposure, its logarithm is the last column.
    """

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
    """The last step, which turns the terms into the label, the value, the segment or the projection."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return an array of shape (n_rows,) or, for a projection, (n_rows, n_components)."""
        columns = self._model.task.predictions(self._model.context, self._output(X))
        return columns["prediction"] if "prediction" in columns else np.column_stack(list(columns.values()))

    def _output(self, X: np.ndarray) -> np.ndarray:
        """Return the predictor's output for the Encoder's columns, plus any log exposure as an offset."""
        if self._model.features.exposure:
            return self._model.predictor.output(X[:, :-1]) + X[:, -1]
        return self._model.predictor.output(X)

    @property
    def estimator_(self) -> Any:
        """A copy of the user's own estimator, fitted on all rows. Refitting the copy changes no score."""
        if self._model.own_estimator is None:
            raise AttributeError(f"A {self._model.spec.name} model is built in, so it has no `estimator_`.")
        return deepcopy(self._model.own_estimator.estimator)

    @property
    def _weights(self) -> np.ndarray:
        """The intercept and then each term's slope, with shape (1 + n_terms, n_scores)."""
        if self._model.predictor.coefficients is None:
            raise AttributeError(f"A {self._model.spec.name} model has no coefficients.")
        return np.asarray(self._model.predictor.weights_by_term())


class Regressor(RegressorMixin, Estimator):
    """The last step of a regression model, with scikit-learn's `coef_` and `intercept_`."""

    @property
    def coef_(self) -> np.ndarray:
        """The slope of each encoded column, on the scale of the link. That of the log exposure is 1."""
        return np.append(self._weights[1:, 0], [1.0] if self._model.features.exposure else [])

    @property
    def intercept_(self) -> float:
        return float(self._weights[0, 0])


class Classifier(ClassifierMixin, Estimator):
    """The last step of a classifier. Its classes are sorted, as scikit-learn's are, whichever is positive."""

    @property
    def classes_(self) -> np.ndarray:
        return np.sort(labels(self._model.features.classes))

    @property
    def _class_order(self) -> np.ndarray:
        """The position among the model's own classes of each class in `classes_`."""
        return np.argsort(labels(self._model.features.classes))

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the probabilities, with shape (n_rows, n_classes) and in the order of `classes_`."""
        return self._output(X)[:, self._class_order]

    @property
    def coef_(self) -> np.ndarray:
        """The slopes of the second class's log-odds, with shape (1, n_terms).

        Beyond two classes they are the slopes of each class's centred score, with shape (n_classes, n_terms).
        """
        return self._class_weights[1:].T

    @property
    def intercept_(self) -> np.ndarray:
        return self._class_weights[0]

    @property
    def _class_weights(self) -> np.ndarray:
        """`_weights` as scikit-learn has them: for the sorted classes and, beyond two, centred over them."""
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
