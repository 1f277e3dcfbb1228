"""An additive model as scikit-learn steps that widen the design, and a linear model of what they give."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import KBinsDiscretizer, PolynomialFeatures, SplineTransformer

from foldwise.core.models.effects import Axis, interpolate
from foldwise.core.models.predictors import Additive, Linear, Logit
from foldwise.core.preprocessing.encoding import Encoding
from foldwise.core.preprocessing.steps.stock import by_column


def linear_map(matrix: np.ndarray) -> TruncatedSVD:
    """The stock transformer that does nothing but multiply by a matrix."""
    stock = TruncatedSVD(len(matrix))
    stock.components_, stock.n_features_in_ = np.array(matrix), matrix.shape[1]
    return stock


def linear_regression(slopes: np.ndarray, intercept: Any) -> LinearRegression:
    stock = LinearRegression()
    stock.coef_, stock.intercept_, stock.n_features_in_ = np.array(slopes), intercept, slopes.shape[-1]
    return stock


def as_linear(predictor: Additive, encoding: Encoding) -> tuple[list[tuple[str, Any]], Linear | Logit]:
    """An exposure's offset stays the last column."""
    widened = _Widened(predictor, encoding)
    slopes = np.zeros((len(predictor.intercept), widened.width))
    factors, signs = [], []
    for effect in predictor.effects:
        nodes = [widened.nodes(axis) for axis in effect.axes]
        if len(nodes) == 1:
            slopes += effect.values @ nodes[0]
            continue
        # A grid is a sum of a few products ab, and ab = ((a + b)^2 - (a - b)^2) / 4.
        for score, grid in zip(np.eye(len(slopes)), effect.values, strict=True):
            left, sizes, right = np.linalg.svd(grid, full_matrices=False)
            for k in np.flatnonzero(sizes > 1e-14 * sizes[0]):
                first, second = left[:, k] @ nodes[0], right[k] @ nodes[1]
                factors += [first + second, first - second]
                signs += [score * sizes[k] / 4, -score * sizes[k] / 4]
    steps = [("curves", widened.transformer)]
    if factors:
        matrix = np.pad(factors, ((0, 0), (0, bool(encoding.features.exposure))))
        square = by_column(np.square).fit(np.zeros((1, len(matrix))))
        products = Pipeline([("mix", linear_map(matrix)), ("square", square)])
        same = by_column(None).fit(matrix)
        steps.append(("pairs", FeatureUnion([("products", products), ("curves", same)])))
        slopes = np.hstack([np.transpose(signs), slopes])
    if not predictor.has_classes:
        return steps, Linear(float(predictor.intercept[0]), slopes[0])
    weights = np.vstack([predictor.intercept, slopes.T])
    return steps, Logit(weights if len(slopes) == 1 else weights[:, 1:] - weights[:, :1])


class _Widened:
    """A constant, a column for each knot of each axis, and then the design as it was."""

    def __init__(self, predictor: Additive, encoding: Encoding) -> None:
        self.layout, self.fills = predictor.layout, encoding.mean
        axes = {_key(axis): axis for effect in predictor.effects for axis in effect.axes}
        bent = [axis for axis in axes.values() if axis.shape != "levels" and len(axis.knots) > 1]
        ends = np.cumsum([1, *(len(axis.knots) for axis in bent)]).tolist()
        self.starts, self.design = dict(zip(map(_key, bent), ends, strict=False)), ends[-1]
        self.width = self.design + len(encoding.terms)
        columns = len(encoding.terms) + bool(encoding.features.exposure)
        self.transformer = ColumnTransformer(
            [
                ("constant", PolynomialFeatures((0, 0)), [0]),
                *((f"axis_{j}", _basis(axis), [axis.column]) for j, axis in enumerate(bent)),
                ("design", "passthrough", list(range(columns))),
            ]
        ).fit(np.outer([0.0, 1.0], np.ones(columns)))
        for j, axis in enumerate(bent):
            fitted = self.transformer.named_transformers_[f"axis_{j}"]
            if axis.shape == "steps":
                fitted.bin_edges_[0] = np.r_[axis.knots, np.inf]
            else:  # SciPy's own is a private function, which skops would have to be told to trust.
                fitted.bsplines_[0]._asarray = np.asarray

    def nodes(self, axis: Axis) -> np.ndarray:
        """The matrix that turns a widened row into its weight at each node of the axis."""
        matrix, own = np.zeros((axis.size, self.width)), np.arange(len(axis.knots))
        if axis.shape == "levels":
            flags = self.design + np.array(self.layout.flags(axis.column))
            matrix[own, flags], matrix[-1, flags], matrix[-1, 0] = 1, -1, 1
            return matrix
        matrix[own, self.starts.get(_key(axis), 0) + own] = 1
        if axis.column in self.layout.blanks:  # A blank comes as the mean, which its flag has to undo.
            flag = self.design + self.layout.numbers + self.layout.blanks.index(axis.column)
            matrix[:, flag] = -interpolate(np.eye(axis.size), axis.place(self.fills[[axis.column]]))[:, 0]
            matrix[-1, flag] = 1
        return matrix


def _key(axis: Axis) -> tuple[object, ...]:
    return axis.column, axis.shape, *axis.knots.tolist()


def _basis(axis: Axis) -> Any:
    if axis.shape == "steps":
        return KBinsDiscretizer(len(axis.knots), encode="onehot-dense", strategy="uniform")
    return SplineTransformer(degree=1, knots=np.array(axis.knots)[:, None], extrapolation="constant")
