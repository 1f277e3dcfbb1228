"""What can be seen to be wrong with an experiment before any model is fitted."""

from zoneinfo import ZoneInfo, available_timezones

from foldwise.core.checks.rule_sets import validate_rules
from foldwise.core.errors import InputError, suggestion
from foldwise.core.experiment import Experiment
from foldwise.core.tasks.metric_names import validate_metric
from foldwise.core.training.framing import framing_of
from foldwise.core.training.model_choice import validate_model


def validate(experiment: Experiment) -> None:
    """Refuse an unknown model, setting or check. It needs no table."""
    validate_rules(experiment)
    _validate_schedule(experiment)
    framing_of(experiment).validate(experiment)
    validate_model(experiment)
    validate_metric(experiment)


def _validate_schedule(experiment: Experiment) -> None:
    """Refuse an unknown time zone, and a schedule that does not have the outline of a cron line.

    The line's fields are for Dagster to judge, and the command `check` does not load it.
    """
    cron = experiment.schedule
    if cron is not None and len(cron.split()) != 5 and not cron.startswith("@"):
        raise not_a_cron_line(cron)
    try:
        if experiment.timezone != "UTC":
            ZoneInfo(experiment.timezone)
    except (KeyError, ValueError, OSError):
        nearest = suggestion(experiment.timezone, sorted(available_timezones()))
        raise InputError(f"timezone: {experiment.timezone!r} is not known. {nearest}") from None


def not_a_cron_line(schedule: str) -> InputError:
    return InputError(
        f"schedule: {schedule!r} is not a cron line. Give minute, hour, day of month, "
        'month and day of week, such as "0 6 * * 1" for six on Monday morning.'
    )
