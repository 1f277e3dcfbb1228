"""How large a factor must be to count as a change of unit, and how a factor is put into words."""

import numpy as np

from foldwise.core.wording import amount

# This is seven, less an allowance for sampling noise. Between different rows, a smaller factor may be growth.
LEAST_FACTOR = 6
# In the same rows, prices may all be restated or doubled. Beyond that, an exact factor is a unit.
LEAST_EXACT_FACTOR = 2.5
LEAST_RESTATEMENT = 1.05  # A smaller exact factor is not worth a warning.
# A longer exposure brings more events, so the target shows whether a smaller factor is real.
LEAST_EXPOSURE_FACTOR = 1.5
# From here on, features that have grown with the target are more likely in the new unit too.
BEYOND_GROWTH = 50


def is_within(factor: float, limit: float) -> bool:
    """Return whether the factor lies between 1 / limit and limit."""
    return bool(1 / limit < factor < limit)


def rescaling_clause(factor: float) -> str:
    """Return a clause such as "has been divided by about 100"."""
    size = max(abs(factor), 1 / abs(factor))
    if factor < 0 and size < LEAST_EXACT_FACTOR:
        return "has the opposite sign"
    power = 10.0 ** round(np.log10(size))
    rounded = power if 0.85 < size / power < 1.15 else float(f"{size:.2g}")
    return f"has been {'multiplied' if abs(factor) > 1 else 'divided'} by about {amount(rounded)}"
