"""A user's own scikit-learn estimator, fitted. It is the one predictor that is not plain data."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import GetPydanticSchema
from pydantic_core import core_schema
from scipy.special import softmax

from foldwise.core.data.features import Rows
from foldwise.core.errors import InputError
from foldwise.core.models.predictors.predictor import Contributions, Predictor
from foldwise.core.preprocessing.design import Design
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.typed_frame import typed_frame
from foldwise.core.user_code.errors import describe_error
from foldwise.core.user_code.storage import EstimatorFile

CELLS_PER_CALL = 2_000_000
JUST_UNDER_HALF = np.nextafter(0.5, 0)
ROUNDING = 1e-5  # How far probabilities in single precision may be off.


class EstimatorError(InputError):
    """The user's estimator raised an error, or gave an answer that cannot be used."""


@contextmanager
def running(name: str, doing: str, advice: str = "") -> Iterator[None]:
    """Run the user's estimator: an error shows their own line, and what it prints stays out of `--json`."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise EstimatorError(f"{name} failed {doing}: {describe_error(error)}. {advice}".strip()) from error


class Fitted:
    """An estimator and its file. Each is made from the other when it is first needed, and not before.

    So training stores only the fits that are kept, and reading a stored result imports none of its code.
    """

    def __init__(self, estimator: Any = None, file: EstimatorFile | None = None) -> None:
        self._estimator = estimator
        self._file = file

    def estimator(self, name: str) -> Any:
        """Return the estimator, and load it from its file if need be. `name` is for error messages."""
        if self._estimator is None:
            assert self._file
            self._estimator = self._file.load(name)
        return self._estimator

    def file(self, name: str = "The fitted estimator") -> EstimatorFile:
        """Return the estimator's file, and make it if need be. `name` is for error messages."""
        if self._file is None:
            self._file = EstimatorFile.of(self._estimator, name)
        return self._file

    @property
    def has_stored_code(self) -> bool:
        return bool(self._file and self._file.modules)


def _stored_as_its_file(_: Any, handler: Any) -> core_schema.CoreSchema:
    """Return the pydantic schema that stores a Fitted as its EstimatorFile."""
    schema = handler.generate_schema(EstimatorFile)
    return core_schema.no_info_after_validator_function(
        lambda file: Fitted(file=file),
        schema,
        serialization=core_schema.plain_serializer_function_ser_schema(
            lambda fitted: fitted.file(), return_schema=schema
        ),
    )


@dataclass(frozen=True)
class OwnEstimator(Predictor):
    """A predictor that calls the user's fitted estimator."""

    name: str  # Its import path.
    description: str  # As scikit-learn prints it.
    fitted: Annotated[Fitted, GetPydanticSchema(_stored_as_its_file)]
    method: Literal["predict", "predict_proba", "decision_function"]
    # For a classifier, these are the number of the target's classes and the index of each that it learned.
    n_classes: int = 0
    learned: tuple[int, ...] = ()
    sharpness: float = 1.0  # What multiplies a decision function, to make it log-odds.
    kind: Literal["estimator"] = "estimator"

    @property
    def estimator(self) -> Any:
        """The fitted scikit-learn object. For a stored model, reading this imports the estimator's code."""
        return self.fitted.estimator(self.name)

    @property
    def file(self) -> EstimatorFile:
        return self.fitted.file(self.name)

    def inputs(self, encoding: Encoding, rows: Rows) -> Any:
        return estimator_inputs(encoding, rows)

    def batches(self, design: Design) -> Iterator[tuple[Rows, Any]]:
        # A call to a Pipeline is slow to start, so it gets fewer and larger blocks than our own models do.
        parts = design.rows.parts(max(CELLS_PER_CALL // (design.p + 1), 1))
        return ((rows, self.inputs(design.encoding, rows)) for rows in parts)

    def output(self, X: Any) -> np.ndarray:
        from joblib import parallel_config

        if not len(X):
            return np.empty((0, self.n_classes) if self.n_classes else 0)
        estimator = self.estimator
        # Another process could not import the stored modules.
        workers = parallel_config("threading") if self.fitted.has_stored_code else nullcontext()
        with running(self.name, "to score some rows"), workers:
            # A step may write to what it is given.
            answer = np.asarray(getattr(estimator, self.method)(X.copy()))
            output = self._probabilities(answer) if self.n_classes else answer.astype(float).reshape(len(X))
        n_bad = int((~np.isfinite(output)).reshape(len(X), -1).any(axis=1).sum())
        if n_bad:
            raise EstimatorError(
                f"{self.name} gave no finite prediction for {n_bad:,} of {len(X):,} rows. Look at how it "
                "treats blanks and extreme values."
            )
        return output

    def _probabilities(self, answer: np.ndarray) -> np.ndarray:
        """Return the probability of each of the target's classes, with shape (n_rows, n_classes)."""
        if self.method == "predict":
            of_learned = answer[:, None] == np.asarray(self.estimator.classes_)
        elif self.method == "decision_function":
            of_learned = softmax(self.sharpness * scores_by_class(answer), axis=1)
        else:
            of_learned = self._as_shares(answer)
        probabilities = np.zeros((len(answer), self.n_classes))
        probabilities[:, self.learned] = of_learned
        if self.n_classes == 2:
            # An even vote goes to scikit-learn's first class, where a cutoff of 0.5 would call it positive.
            is_positive = np.take(self.learned, of_learned.argmax(axis=1)) == 1
            positive = probabilities[:, 1]
            positive[:] = np.where(
                is_positive, np.maximum(positive, 0.5), np.minimum(positive, JUST_UNDER_HALF)
            )
        return probabilities

    def _as_shares(self, answer: np.ndarray) -> np.ndarray:
        """Return probabilities that sum to 1 in each row. Those of a one-against-all model may not."""
        if (answer < -ROUNDING).any() or (answer > 1 + ROUNDING).any():
            raise EstimatorError(
                f"The `predict_proba` of {self.name} gave numbers from {answer.min():.3g} to "
                f"{answer.max():.3g}, which are not probabilities. Give it an objective that outputs them."
            )
        totals = answer.sum(axis=1, keepdims=True)
        return np.where(np.abs(totals - 1) > ROUNDING, answer / totals, answer)

    def contributions(self, encoding: Encoding, X: np.ndarray) -> Contributions:
        raise InputError(
            f"A prediction of {self.name} cannot be split into a part for each column, as `explain` would. "
            "Ask for adverse reasons instead (--adverse), which any model can give."
        )


def scores_by_class(decisions: np.ndarray) -> np.ndarray:
    """Return a decision function's values with shape (n_rows, n_classes).

    With two classes scikit-learn gives only the second class's score, so the first class gets 0.
    """
    scores = np.asarray(decisions, dtype=float)
    return np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores


def estimator_inputs(encoding: Encoding, rows: Rows) -> Any:
    """Return the typed columns for a Pipeline, and the filled and encoded ones for a bare estimator."""
    return typed_frame(encoding.features, rows) if encoding.features.typed else encoding.apply(rows)
