"""The steps from columns to a design, in the order of their terms."""

from foldwise.core.preprocessing.steps.blank_flags import BlankFlags
from foldwise.core.preprocessing.steps.levels import Levels
from foldwise.core.preprocessing.steps.numbers import Numbers
from foldwise.core.preprocessing.steps.step import Step

STEPS: tuple[type[Step], ...] = (Numbers, BlankFlags, Levels)
