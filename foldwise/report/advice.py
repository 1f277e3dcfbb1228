"""Shows how to act on a finding: as a command, as lines of an experiment file, or as Python keywords."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from foldwise.core.checks.root_causes import Headline
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding
from foldwise.core.result import Result
from foldwise.report.commands import command_for, has_file, keywords_for, yaml_lines


class Way(NamedTuple):
    """One way to apply a remedy: a label, and the lines to type."""

    label: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Place:
    """The place where the reader would change the experiment. By default that is a new command."""

    command: Callable[[Mapping[str, Any]], str] | None = None  # Returns their command with a change.
    file: str | None = None  # Their experiment file.
    register: str | None = None  # Their command as a `foldwise run`.
    python: bool = False

    def ways(self, finding: Finding, experiment: Experiment, verb: str = "check") -> list[Way]:
        """Return the ways to apply the finding's change, the best first, or none if it has no change."""
        change = finding.change
        if not change:
            return []
        if self.python or not has_file(experiment):
            return [Way("Pass to foldwise.evaluate:", (keywords_for(change),))]
        line = self.command(change) if self.command else command_for(experiment.changed(**change), verb)
        if self.file:
            return [Way(f"In {self.file}, set:", yaml_lines(change)), Way("Or, for one run:", (line,))]
        command = Way("To apply it:", (line,))
        # A stored version does not say whether it came from a file.
        return [command] if self.command else [command, Way("Or, in an experiment file:", yaml_lines(change))]


def to_act_on(result: Result, headline: Headline) -> tuple[str, Finding]:
    """Return the check's name and the finding to act on for a root cause.

    That is the cause itself, unless it names no rows and only one of its consequences suggests a change.
    """
    cause = headline.name, headline.finding
    if headline.finding.rows:
        return cause
    findings = ((name, result.findings[name]) for name in (headline.name, *headline.consequences))
    return next((each for each in findings if each[1].change), cause)


def outcome(finding: Finding) -> str:
    """Return the sentence that says what the finding's change does."""
    return finding.outcome or "The finding suggests a change to the experiment."
