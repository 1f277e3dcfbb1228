import skops.io

from foldwise.core.interpretation.adverse import Averages
from foldwise.saved_model import TRUSTED_TYPES
from foldwise.serving.pipeline import as_pipeline
from foldwise.serving.portable import PortableModel, PortableRecord


def reloaded_pipeline(model):
    """The pipeline of a fitted model, after skops has saved and loaded it."""
    pipeline = as_pipeline(PortableModel(PortableRecord(model, model.inputs, Averages())))
    return skops.io.loads(skops.io.dumps(pipeline), trusted=TRUSTED_TYPES)
