"""What the terminal summary and the report say differently for each kind of study."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from rich.console import RenderableType

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.experiment import Experiment
from foldwise.core.result import Result
from foldwise.report.formats import percent, score


@dataclass(frozen=True)
class Presentation:
    """The sentences, sections and next steps of one kind of study."""

    template: str  # The report's page: report.html, or one that extends it.
    subject: Callable[[Evidence], str]  # What was learned from what.
    score_in_words: Callable[[Evidence], str]  # The score beside its baseline's.
    meaning: Callable[[Evidence], str]  # The score, for a reader who has never met it.
    skill_terms: Callable[[Evidence], tuple[str, str]]  # The names of the skill's loss and of its baseline.
    coverage_in_words: Callable[[Evidence], str | None]  # None for a model without intervals.
    terminal_sections: Callable[[Result], Iterator[RenderableType]]  # What follows the findings.
    # How to put a model to use: a registered one by a command, and one in memory by a Python call.
    command_label: str
    command: str  # `{name}` stands for the experiment's name.
    call_label: str
    call: str
    # The functions that only its own template calls, by the names that it calls them.
    template_functions: Mapping[str, Callable[..., object]] = field(default_factory=dict)

    def skill_in_words(self, evidence: Evidence) -> str | None:
        """Return a sentence on the skill, or None for a model that has none."""
        skill = evidence.metrics.skill
        if skill is None or not np.isfinite(skill):
            return None
        loss, baseline = self.skill_terms(evidence)
        share = percent(skill) if skill > 0 else "no"
        return f"Skill is {score(skill)}: the model's {loss} is {share} lower than that of {baseline}."

    def command_for(self, experiment: Experiment, name: str) -> str:
        """Return the command that uses a registered model. One with a label finds its own rows."""
        return self.command.format(name=name, rows="" if experiment.label else " NEW_ROWS.csv")
