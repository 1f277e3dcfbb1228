"""Turns a result's model into a scikit-learn pipeline, and saves it as an MLflow model."""

import tempfile
import warnings
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from sklearn.pipeline import Pipeline

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.interpretation.adverse import Averages
from foldwise.core.models.model import Model
from foldwise.serving import carried_code
from foldwise.serving.pipeline import SAVED_CLASSES, as_pipeline
from foldwise.serving.portable import FAILURE_OPENING, PortableModel, PortableRecord

if TYPE_CHECKING:
    from mlflow.models import ModelSignature

TRUSTED_TYPES = [f"{kind.__module__}.{kind.__name__}" for kind in SAVED_CLASSES]
# NumPy's kinds of array, as MLflow names them.
OUTPUT_TYPES = {"f": "double", "i": "long", "b": "boolean", "O": "string"}


def pipeline_of(evidence: Evidence, failed_checks: str = "") -> Pipeline:
    """Return the fitted pipeline, which takes rows as the source has them and predicts.

    Once it is saved, it warns of any `failed_checks` whenever it is loaded.
    """
    model = evidence.model
    averages = Averages.of(model, evidence.sampled_rows)
    record = PortableRecord(model, evidence.data.profile.columns, averages, failed_checks)
    return as_pipeline(PortableModel(record))


def save_model(evidence: Evidence, folder: Path, failed_checks: str = "") -> None:
    """Write the model into an empty folder, with the code that scores it and the checks that it failed."""
    import mlflow.sklearn
    from mlflow.models import Model as Manifest

    from foldwise.serving import pyfunc

    pipeline = pipeline_of(evidence, failed_checks)
    manifest = Manifest()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # MLflow loads the file that it has saved, to test it.
        warnings.filterwarnings("ignore", FAILURE_OPENING)
        mlflow.sklearn.save_model(
            pipeline,
            str(folder),
            mlflow_model=manifest,
            code_paths=[str(carried_code.write_copy(Path(scratch)))],
            serialization_format="skops",
            skops_trusted_types=TRUSTED_TYPES,
            # MLflow would take seconds to infer these.
            pip_requirements=_requirements(evidence.model),
            signature=_signature(evidence.model, evidence.sample.outcomes.fitted[:1]),
            metadata={"inputs": pipeline["read"].portable.reader.inputs, "failed_checks": failed_checks},
        )
    scikit_learn = manifest.flavors["sklearn"]
    _name_carried_classes(folder / scikit_learn["pickled_model"])
    scikit_learn["skops_trusted_types"] = [carried_code.carried_name(name) for name in TRUSTED_TYPES]
    # MLflow's own loader for scikit-learn drops a request's `params`.
    manifest.flavors["python_function"]["loader_module"] = carried_code.carried_name(pyfunc.__name__)
    manifest.save(str(folder / "MLmodel"))


def _requirements(model: Model) -> list[str]:
    """Return the libraries that scoring imports, each pinned to the release that is installed."""
    foldwise_needs = [f"{library}=={version(library)}" for library in carried_code.LIBRARIES]
    estimator_needs = model.own_estimator.file.requirements if model.own_estimator else ()
    return list(
        {requirement.lower(): requirement for requirement in (*foldwise_needs, *estimator_needs)}.values()
    )


def _name_carried_classes(file: Path) -> None:
    """Make the skops file name the carried copy of each of our classes, and not the installed one."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    installed = '"__module__": "foldwise.'
    carried = installed.replace("foldwise", carried_code.package_name())
    members["schema.json"] = members["schema.json"].replace(installed.encode(), carried.encode())
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def _signature(model: Model, output: np.ndarray) -> "ModelSignature":
    """Return the MLflow signature: the types of the default prediction and of the request's parameters.

    `output` is the model's output for any one row. The inputs get no types, and are listed in the model's
    metadata instead. MLflow would refuse an untidy cell in a typed column before the model could read it,
    and refuses CSV where a column has no type.
    """
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec

    from foldwise.serving import pyfunc

    columns = model.task.predictions(model.context, output)
    if "prediction" in columns:
        outputs = Schema([ColSpec(OUTPUT_TYPES[columns["prediction"].dtype.kind])])
    else:
        outputs = Schema([TensorSpec(np.dtype(np.float64), (-1, len(columns)))])
    params = ParamSchema([ParamSpec(name, kind, default) for name, (kind, default) in pyfunc.PARAMS.items()])
    return ModelSignature(outputs=outputs, params=params)
