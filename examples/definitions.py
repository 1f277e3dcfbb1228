"""The examples as a Dagster code location, for `dagster dev` in the checkout."""

from pathlib import Path

import dagster as dg

from foldwise.pipelines.definitions import definitions
from foldwise.pipelines.project import Project
from foldwise.resources.home import Home


@dg.definitions
def defs() -> dg.Definitions:
    return definitions(Project(Path(__file__).resolve().parent, Home.of()))
