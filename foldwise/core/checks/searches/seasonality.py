"""A trend and the cycles of the calendar that a model has left in its residuals."""

import numpy as np

from foldwise.core.data.features import SECONDS_PER_DAY, as_numbers
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.wording import quoted

DAYS_IN = {"year": 365.25, "week": 7, "day": 1}
LEAST_SHARE = 0.15  # Of what the other terms leave.
FEWEST_PHASES = 4


def calendar_terms(evidence: Evidence, time: str) -> dict[str, tuple[str, np.ndarray]]:
    """Return the trend and cycle columns that would explain much of the residuals.

    Each name maps to the column's SQL and to its values on the sample, with shape (n_sampled,).
    """
    column = evidence.sample.frame[time]
    if column.dtype.kind not in "Mf":
        return {}
    t = as_numbers(column)
    is_date = column.dtype.kind == "M"
    # A column that counts rows would be set aside, so the trend is not in whole numbers.
    sql = f"epoch({quoted(time)})" if is_date else quoted(time)
    unit = DAYS_IN["year"] * SECONDS_PER_DAY if is_date else 1000
    trend = t * (SECONDS_PER_DAY if is_date else 1) / unit
    candidates = (
        [] if time in evidence.model.features.columns else [{"trend": (f"{sql} / {unit:.0f}", trend)}]
    )
    for cycle, days in DAYS_IN.items() if is_date else ():
        angle = 2 * np.pi * t / days
        text = f"2 * pi() * {sql} / {days * SECONDS_PER_DAY:.0f}"
        if np.ptp(t) >= days and len(np.unique((t / days % 1).round(2) % 1)) >= FEWEST_PHASES:
            candidates.append(
                {
                    f"{cycle}_{wave.__name__}": (f"{wave.__name__}({text})", wave(angle))
                    for wave in (np.sin, np.cos)
                }
            )

    def left(chosen: list[dict[str, tuple[str, np.ndarray]]]) -> float:
        """Return the sum of squares that these terms leave of the residuals."""
        X = np.column_stack([np.ones(len(t)), *(x - x.mean() for each in chosen for _, x in each.values())])
        residuals = evidence.sample.outcomes.residuals
        return float(np.square(residuals - X @ np.linalg.lstsq(X, residuals)[0]).sum())

    with_all = left(candidates)
    kept = [
        each
        for each in candidates
        if with_all < (1 - LEAST_SHARE) * left([other for other in candidates if other is not each])
    ]
    return {f"{time}_{name}": made for each in kept for name, made in each.items()}
