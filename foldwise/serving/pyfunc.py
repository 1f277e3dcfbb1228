"""The saved model's loader module, which `mlflow.pyfunc.load_model` and MLflow's server call."""

from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from sklearn.pipeline import Pipeline

from foldwise.core.errors import InputError

# This file is written into the model's folder after registration, since only then has the version a number.
VERSION_FILE = "version.txt"
# Each parameter of a request, with its MLflow type and its default. MLflow allows no default of None.
PARAMS = {
    "output": ("string", "prediction"),
    "interval": ("double", 0.0),
    "explain": ("boolean", False),
    "adverse": ("string", ""),
    "reasons": ("long", 0),
}
NULLABLE = {"f": "Float64", "O": "string"}


class RefusedRequestError(MlflowException, ValueError):
    """The error for a bad request. MLflow's server replaces any other error's message with a general one."""


class ServedModel:
    """The object through which MLflow serves the pipeline."""

    def __init__(self, pipeline: Pipeline, version: int | None) -> None:
        self._pipeline = pipeline
        self._version = version

    def get_raw_model(self) -> Pipeline:
        return self._pipeline

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        """Return what the pipeline predicts or, if `params` asks for more, the columns of `predict`."""
        try:
            return self._answer(data, params)
        except InputError as error:
            raise RefusedRequestError(str(error), BAD_REQUEST) from error

    def _answer(self, data: Any, params: dict[str, Any] | None) -> Any:
        options = {name: value for name, value in (params or {}).items() if value}
        output = options.pop("output", "prediction")
        if output not in ("prediction", "scores"):
            raise InputError(f"The parameter `output` must be 'prediction' or 'scores', not {output!r}.")
        if output == "prediction" and not options:
            return self._pipeline.predict(data)
        scores = self._pipeline["model"].portable.scores(data, self._version, **options)
        # MLflow's server writes a NaN as such, which is not JSON, but writes these types' blanks as null.
        with_blanks = scores.dtypes[scores.isna().any()]
        return scores.astype({name: NULLABLE.get(dtype.kind, dtype) for name, dtype in with_blanks.items()})


def _load_pyfunc(path: str) -> ServedModel:
    """Return the model that is saved in the folder `path`. MLflow calls this function by its name."""
    import skops.io
    from mlflow.models import Model

    folder = Path(path)
    flavor = Model.load(folder).flavors["sklearn"]
    pipeline = skops.io.load(folder / flavor["pickled_model"], trusted=flavor["skops_trusted_types"])
    version_file = folder / VERSION_FILE
    return ServedModel(pipeline, int(version_file.read_text()) if version_file.exists() else None)
