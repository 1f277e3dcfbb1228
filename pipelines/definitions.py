"""Assembles the Dagster definitions of a working folder."""

from collections.abc import Mapping
from pathlib import Path

import dagster as dg

from foldwise.assets import assets_of
from foldwise.assets.broken import broken
from foldwise.assets.step import identifier
from foldwise.core.errors import InputError
from foldwise.core.experiment import DATAFRAME, Experiment
from foldwise.core.validation import validate
from foldwise.pipelines import jobs, triggers
from foldwise.pipelines.executors import executor
from foldwise.pipelines.project import Project, refuse_bad_triggers
from foldwise.reading.experiments import load_experiment
from foldwise.reading.table_order import reading_order
from foldwise.resources import mlflow_settings
from foldwise.resources.live.scheduled import is_monitored
from foldwise.resources.stores import Stores
from foldwise.resources.tracking.registry import Registry


@dg.definitions
def defs() -> dg.Definitions:
    """Return the definitions for a code server that holds foldwise alone, and so may set up MLflow."""
    mlflow_settings.apply_to_this_process()
    return definitions(Project.here())


def definitions(project: Project) -> dg.Definitions:
    """Return the definitions of all the project's experiments, with a stand-in asset for each broken file."""
    experiments, faults = read_experiments(project)
    stores = Stores.of(project.home)
    shared = dg.Definitions(
        assets=list(broken(faults)),
        sensors=[triggers.failures(experiments)] if any(one.webhook for one in experiments) else [],
        resources={"foldwise": stores},
        executor=executor(project.home, experiments),
    )
    return dg.Definitions.merge(
        shared, *(definitions_of(jobs.Jobs(one), stores.registry) for one in experiments)
    )


def read_experiments(project: Project) -> tuple[list[Experiment], dict[Path, str]]:
    """Return the experiments that can run, and what is wrong with each of the other files."""
    found: dict[str, tuple[Path, Experiment]] = {}
    faults = {}
    own = project.own_files()
    for file in [*own, *project.kept_files()]:
        try:
            experiment = load_experiment(file)
            validate(experiment)
            refuse_bad_triggers(experiment)
            reading_order(experiment)
        except (InputError, OSError) as error:
            faults[file] = str(error) if file.name in str(error) else f"{file}: {error}"
            continue
        earlier, namesake = found.setdefault(identifier(experiment.name), (file, experiment))
        # A file in the working folder silently takes over from what a run of that name left in the home.
        if earlier != file and (file in own or namesake.name != experiment.name):
            faults[file] = (
                f"{file}: {earlier} has the name {namesake.name!r} already. Give this one another `name`."
            )
    return [experiment for _, experiment in found.values()], faults


def definitions_of(
    builder: jobs.Jobs, registry: Registry, upstream: Mapping[str, dg.AssetKey] = {}
) -> dg.Definitions:
    """Return one experiment's assets, with the jobs, schedule and sensors that its keys ask for."""
    experiment = builder.experiment
    triggering = triggers.Triggers(builder, registry, upstream)
    assets = assets_of(experiment, upstream)
    training = builder.training(assets)
    all_jobs = [training]
    schedules = []
    sensors = [triggering.follow_the_champion()]
    if DATAFRAME not in experiment.sources and experiment.study_kind.offers("compare"):
        all_jobs.append(builder.comparison())
    if experiment.schedule:
        schedules.append(triggering.schedule(experiment.schedule, training))
    if experiment.watch:
        sensors.append(triggering.watch(training))
    if experiment.scoring:
        all_jobs.append(builder.scoring())
        sensors.append(triggering.rescore(experiment.scoring, all_jobs[-1]))
    if is_monitored(experiment):
        all_jobs.append(builder.monitoring())
        sensors.append(triggering.outcomes(all_jobs[-1]))
    if experiment.outcomes and experiment.outcomes.retrain:
        sensors.append(triggering.recover(training))
    return dg.Definitions(assets, schedules, sensors, all_jobs)
