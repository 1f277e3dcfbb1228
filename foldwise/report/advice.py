"""Shows how to act on a finding: as a command, as lines of an experiment file, or as Python keywords."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from foldwise.core.checks.root_causes import Headline
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding
from foldwise.core.result import Result
from foldwise.report.commands import command_for, has_file, keywords_for, yaml_lines


class Instruction(NamedTuple):
    """One way to apply a remedy: a label, and the lines to type."""

    label: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Invocation:
    """How the user ran foldwise, which decides how a remedy is shown. By default it is a new command."""

    command: Callable[[Mapping[str, Any]], str] | None = None  # Returns their command with a change.
    file: str | None = None  # Their experiment file.
    register: str | None = None  # Their command as a `foldwise run`.
    python: bool = False

    def instructions(
        self, finding: Finding, experiment: Experiment, verb: str = "check"
    ) -> list[Instruction]:
        """Return the ways to apply the finding's change, the best first, or none if it has no change."""
        change = finding.change
        if not change:
            return []
        if self.python or not has_file(experiment):
            return [Instruction("Pass to foldwise.evaluate:", (keywords_for(change),))]
        line = self.command(change) if self.command else command_for(experiment.changed(**change), verb)
        if self.file:
            return [
                Instruction(f"In {self.file}, set:", yaml_lines(change)),
                Instruction("Or, for one run:", (line,)),
            ]
        command = Instruction("To apply it:", (line,))
        # A stored version does not say whether it came from a file.
        return (
            [command]
            if self.command
            else [command, Instruction("Or, in an experiment file:", yaml_lines(change))]
        )


def actionable_finding(result: Result, headline: Headline) -> tuple[str, Finding]:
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
