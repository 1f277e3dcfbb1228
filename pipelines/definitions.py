"""Assembles the Dagster definitions of a working folder."""

from pathlib import Path

import dagster as dg

from foldwise.assets import assets_of
from foldwise.assets.broken import broken
from foldwise.assets.step import identifier
from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.validation import validate
from foldwise.pipelines import jobs, triggers
from foldwise.pipelines.executors import executor
from foldwise.pipelines.project import Project, refuse_bad_triggers
from foldwise.reading.experiments import load_experiment
from foldwise.resources.registry import Registry
from foldwise.resources.store import Store
from foldwise.resources.warehouse import Warehouse


@dg.definitions
def defs() -> dg.Definitions:
    return definitions(Project.here())


def definitions(project: Project) -> dg.Definitions:
    experiments, faults = read_experiments(project)
    store = Store(project.home)
    shared = dg.Definitions(
        assets=list(broken(faults)),
        sensors=[triggers.failures(experiments)] if any(one.webhook for one in experiments) else [],
        resources=jobs.resources(Warehouse(project.home), store),
        executor=executor(project.home, experiments),
    )
    return dg.Definitions.merge(shared, *(_of(experiment, Registry(store)) for experiment in experiments))


def read_experiments(project: Project) -> tuple[list[Experiment], dict[Path, str]]:
    """The experiments that can run, and what is wrong with each of the other files."""
    found: dict[str, tuple[Path, Experiment]] = {}
    faults = {}
    own = project.own_files()
    for file in [*own, *project.kept_files()]:
        try:
            experiment = load_experiment(file)
            validate(experiment)
            refuse_bad_triggers(experiment)
        except (InputError, OSError) as error:
            faults[file] = str(error) if file.name in str(error) else f"{file}: {error}"
            continue
        first, twin = found.setdefault(identifier(experiment.name), (file, experiment))
        # A file in the working folder silently takes over from what a run of that name left in the home.
        if first != file and (file in own or twin.name != experiment.name):
            faults[file] = (
                f"{file}: {first} has the name {twin.name!r} already. Give this one another `name`."
            )
    return [experiment for _, experiment in found.values()], faults


def _of(experiment: Experiment, registry: Registry) -> dg.Definitions:
    training = jobs.training_job(experiment)
    all_jobs, schedules, sensors = [training, jobs.comparison_job(experiment)], [], []
    if experiment.schedule:
        schedules.append(triggers.schedule(experiment, experiment.schedule, training, registry))
    if experiment.watch:
        sensors.append(triggers.watch(experiment, training, registry))
    if experiment.score:
        all_jobs.append(jobs.scoring_job(experiment))
        sensors.append(triggers.rescore(experiment, experiment.score, all_jobs[-1], registry))
    return dg.Definitions(assets_of(experiment), schedules, sensors, all_jobs)
