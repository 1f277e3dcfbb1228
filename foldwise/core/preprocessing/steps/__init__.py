"""The steps that make a model's terms from its columns. A new kind of term is one more entry."""

from foldwise.core.preprocessing.steps.blank_flags import BlankFlags
from foldwise.core.preprocessing.steps.dates import Dates
from foldwise.core.preprocessing.steps.levels import Levels
from foldwise.core.preprocessing.steps.numbers import Numbers
from foldwise.core.preprocessing.steps.step import Step

STEPS: list[Step] = [Numbers(), BlankFlags(), Dates(), Levels()]
