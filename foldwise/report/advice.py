"""What to do about a finding, in the terms of the place where the experiment was written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from foldwise.core.checks.root_causes import Headline
from foldwise.core.experiment import Experiment
from foldwise.core.finding import Finding
from foldwise.core.result import Result
from foldwise.report.commands import command_for, has_file, keywords_for, yaml_lines


class Way(NamedTuple):
    """One way to make a change."""

    label: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Place:
    """Where the reader would make a change. By default, in a command of their own."""

    command: Callable[[Mapping[str, Any]], str] | None = None  # Their command, with a change made.
    file: str | None = None  # Their experiment file.
    register: str | None = None  # Their command as a `foldwise run`.
    python: bool = False

    def ways(self, finding: Finding, experiment: Experiment, verb: str = "check") -> list[Way]:
        """The most fitting first. None for a finding without a change."""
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
    """The cause itself, unless only a finding that follows from it has a remedy."""
    own = headline.name, headline.finding
    if headline.finding.rows:
        return own
    findings = ((name, result.findings[name]) for name in (headline.name, *headline.consequences))
    return next((each for each in findings if each[1].change), own)


def outcome(finding: Finding) -> str:
    """Return the sentence that says what the finding's change does."""
    return finding.outcome or "The finding suggests a change to the experiment."
