"""A working folder: its experiment files, and those that runs have left in the home."""

from calendar import monthrange
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from foldwise.core.errors import InputError
from foldwise.core.experiment import Experiment
from foldwise.core.redaction import VARIABLE
from foldwise.core.user_code.naming import current_digests, held_objects
from foldwise.core.validation import not_a_cron_line
from foldwise.reading.atomic import replacing
from foldwise.reading.destinations import Destination
from foldwise.reading.experiments import is_experiment_file, load_experiment
from foldwise.resources.home import Home
from foldwise.resources.lineage import without_secrets
from foldwise.resources.webhook import refuse_bad_webhook

LINK = ".link"
# These judge one table against one champion. A waiver that outlived its run would accept a broken export.
WAIVED_FOR_ONE_RUN = ("drift", "challenger")
LEAP_YEAR = 2000


@dataclass(frozen=True)
class Project:
    folder: Path
    home: Home

    @classmethod
    def here(cls) -> "Project":
        return cls(Path.cwd(), Home.of())

    def own_files(self) -> list[Path]:
        """Return the experiment files in the working folder's `experiments/`."""
        # Editors leave hidden copies beside a file that is open.
        files = self.folder.glob("experiments/[!.]*")
        return sorted(file for file in files if is_experiment_file(file) and file.is_file())

    def kept_files(self) -> list[Path]:
        """Return the experiment files of runs that were started from flags, or from a file somewhere else."""
        kept = sorted(self.home.path.glob("experiments/[!.]*"))
        files = [Path(file.read_text(encoding="utf-8")) if file.suffix == LINK else file for file in kept]
        own = {file.resolve() for file in self.own_files()}
        return [file for file in files if is_experiment_file(file) and file.is_file() and file not in own]

    def experiment(self, name: str) -> Experiment | None:
        """Return the experiment of this name as its file is now, or None if no readable file has it."""
        for file in [*self.own_files(), *self.kept_files()]:
            with suppress(InputError):
                experiment = load_experiment(file)
                if experiment.name == name:
                    return experiment
        return None

    def stamp(self) -> list[tuple[Path, int, int, dict[str, str]]]:
        """Return a value that changes when an experiment, or a module that it names, changes.

        Adding or removing an experiment changes it too.
        """
        try:
            files = [*self.own_files(), *self.kept_files()]
            return [
                (file, file.stat().st_mtime_ns, file.stat().st_size, _module_digests(file)) for file in files
            ]
        except FileNotFoundError:
            return self.stamp()

    def keep(self, experiment: Experiment, file: Path | None) -> None:
        """Let the Dagster UI show this experiment. One that has a file is linked to, so that edits count."""
        if file and file.resolve() in {own.resolve() for own in self.own_files()}:
            return
        if not file and held_objects(experiment):
            return  # No other process has the objects that this one was given.
        copy = self.home.folder("experiments") / f"{experiment.name}.yaml"
        link = copy.with_suffix(LINK)
        if file:
            path = link
            text = str(file.resolve())
        else:
            lasting_waivers = {
                check: why for check, why in experiment.waive.items() if check not in WAIVED_FOR_ONE_RUN
            }
            # A variation run from flags must not inherit the triggers, or overwrite the original's scores.
            plain = without_secrets(experiment).changed(
                schedule=None, watch=False, score=None, outcomes=None, as_of=None, waive=lasting_waivers
            )
            keys = plain.model_dump(mode="json", exclude_defaults=True)
            path = copy
            text = yaml.safe_dump(keys, allow_unicode=True, sort_keys=False)
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            with replacing(path) as draft:
                draft.write_text(text, encoding="utf-8")
        (copy if file else link).unlink(missing_ok=True)


def _module_digests(file: Path) -> dict[str, str]:
    try:
        return current_digests(load_experiment(file))
    except InputError:
        return {}


def refuse_bad_triggers(experiment: Experiment) -> None:
    """Raise an InputError for a bad webhook, scoring destination or schedule.

    These keys take effect only in unattended runs, so they are checked while a user is there to see it.
    """
    refuse_bad_webhook(experiment)
    # A variable may be set only where the scoring runs.
    if experiment.score and not VARIABLE.search(experiment.score.out):
        Destination(experiment.score.out, experiment.score.table).require_fitting_table()
    if experiment.schedule is not None:
        from dagster._utils.schedules import is_valid_cron_schedule

        if not is_valid_cron_schedule(experiment.schedule):
            raise not_a_cron_line(experiment.schedule)
        if _never_fires(experiment.schedule):
            raise InputError(
                f"schedule: {experiment.schedule!r} never fires, since its month has no such day. For a "
                "month's last day, write L as the day."
            )


def _never_fires(cron: str) -> bool:
    """Return whether a cron line names only dates that do not exist, such as 30 February."""
    from dagster._vendored.croniter import croniter

    _, _, days, months, weekdays = croniter.expand(cron)[0]
    # With a day of the week as well, either one fires it.
    if weekdays != ["*"] or not all(isinstance(each, int) for each in (*days, *months)):
        return False
    return min(days) > max(monthrange(LEAP_YEAR, month)[1] for month in months)
