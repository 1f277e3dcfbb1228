"""The checks of a forecast. The other checks assume independent rows, which a backtest's are not."""

import math
from dataclasses import replace

from foldwise.core.checks.baseline import BASELINE
from foldwise.core.checks.calibration import CALIBRATION
from foldwise.core.checks.challenger import CHALLENGER
from foldwise.core.checks.check import Check, Thresholds, has_limits
from foldwise.core.checks.convergence import CONVERGENCE
from foldwise.core.checks.data_validation import DATA_VALIDATION
from foldwise.core.checks.drift import DRIFT, MOST_CLAUSES
from foldwise.core.checks.leakage import LEAKAGE
from foldwise.core.checks.performance import PERFORMANCE
from foldwise.core.evidence.evidence import Evidence, backtest_of
from foldwise.core.evidence.outlook import LEVEL
from foldwise.core.finding import Finding, Status
from foldwise.core.flags import flags_for
from foldwise.core.forecasting.leaks import LEAK_THRESHOLD
from foldwise.core.wording import amount, counted, joined, listing, metric_name

# The share of the naive forecast's error that the model removes. Nothing beats it on a random walk.
GAIN = Thresholds(-0.05, -0.05)
GAIN_AT_TWICE_THE_ERROR = -1  # Such a loss always FAILs, since a few huge errors also inflate the noise.
ERROR = Thresholds(math.inf, None, higher_is_better=False)
UNEXPLAINED = Thresholds(LEAK_THRESHOLD, LEAK_THRESHOLD)
FEWEST_CYCLES = 2
COVERAGE = Thresholds(warn=0.8, fail=None)
NO_MASE = "MASE is undefined, because every series was constant until the backtest began."


def data_validation(evidence: Evidence) -> Finding:
    """FAIL if a known column changes its unit. WARN if the history is too short to show a season.

    Where there is a champion, `drift` judges the units, so that a change which was waived once stays so.
    """
    backtest = backtest_of(evidence)
    breaks = () if evidence.champion_comparison else backtest.unit_breaks
    if breaks:
        clauses = joined([each.text for each in breaks], MOST_CLAUSES)
        status = Status.FAIL if any(each.broken for each in breaks) else Status.WARN
        message = (
            f"The table {'mixes' if status is Status.FAIL else 'may mix'} units: {clauses}. A forecast would "
            "take that for a real change. Convert the values to one unit. If the change is real, waive "
            "`data_validation` for one run."
        )
        return Finding(status, message, columns=tuple(dict.fromkeys(str(each.column) for each in breaks)))
    calendar = backtest.inputs.calendar
    periods = len(backtest.sizes)
    message = f"There are {counted(evidence.data.rows_used, 'value')} in {backtest.n_series:,} series"
    if periods < min(FEWEST_CYCLES * calendar.season, 1_000):
        message += (
            f". They span {counted(periods, calendar.name)}, but at least {FEWEST_CYCLES} seasons of "
            f"{calendar.season} are needed to separate a seasonal pattern from noise. No setting fixes "
            "this. Add history."
        )
        return Finding(Status.WARN, message)
    return Finding(Status.PASS, f"{message}.")


def performance(evidence: Evidence) -> Finding:
    """Report the backtest's MASE, or the experiment's `metric`. Only the user's limits can fail it."""
    metric = evidence.metrics.judged
    value = evidence.metrics.cv[metric]
    if math.isnan(value):
        return Finding(Status.SKIP, NO_MASE)
    origins = counted(backtest_of(evidence).n_origins, "starting point")
    message = f"The backtest's {metric_name(metric)} is {amount(value)}, over forecasts made at {origins}"
    if has_limits(evidence, "performance"):
        scale = ERROR.set_by(evidence, "performance")
        return Finding(scale.status(value), f"{message} ({scale}).", value)
    return Finding(Status.PASS, f"{message}.", value)


def baseline(evidence: Evidence) -> Finding:
    """Judge whether the model is worse than the better naive forecast.

    The value is the share of that forecast's MASE that the model removes.
    """
    backtest = backtest_of(evidence)
    mase = evidence.metrics.cv["mase"]
    if math.isnan(mase):
        return Finding(Status.SKIP, NO_MASE)
    rivals = [
        f"{rival.scores['mase']:.3f} for the {metric_name(name)}" for name, rival in backtest.rivals.items()
    ]
    measured = f"its MASE is {mase:.3f}, compared with {listing(rivals)} forecast"
    best = backtest.rivals[backtest.best_rival]
    scale = GAIN.set_by(evidence, "baseline")
    # A series that repeats itself exactly leaves a rival no error, and rounding is then no loss.
    gain = -best.excess / max(best.scores["mase"], 0.1)
    name = metric_name(backtest.best_rival)
    status = scale.status(gain)
    if status is not Status.PASS and (
        best.excess > best.noise or gain < GAIN_AT_TWICE_THE_ERROR or has_limits(evidence, "baseline")
    ):
        how = "is worse than" if gain < 0 else "improves too little on"
        advice = "Try the default model, a shorter horizon, or `known` columns."
        return Finding(status, f"The model {how} the {name} forecast: {measured}. {advice}", gain)
    if gain < 0:
        margin = "your limits" if has_limits(evidence, "baseline") else "5%, or within random variation"
        message = f"The model does not beat the {name} forecast: {measured}. The gap is within {margin}."
        return Finding(Status.PASS, message, gain)
    return Finding(Status.PASS, f"The model beats the naive forecasts: {measured}.", gain)


def leakage(evidence: Evidence) -> Finding:
    """FAIL if a `known` column moves exactly as the target does, or `query` computes a feature from it.

    With `thresholds`, the value is the smallest share of the variance of the target's changes that a known
    column leaves unexplained.
    """
    experiment = evidence.experiment
    status, leaks = _leaking_known_columns(evidence)
    for column in evidence.data.profile.columns:
        if column.leak and evidence.data.roles[column.name].name == "feature":
            leaks[column.name] = column.leak
            status = Status.FAIL
    value = min(backtest_of(evidence).unexplained_shares.values(), default=None)
    if not leaks:
        known = f", and the planned values of {listing(experiment.known)}" if experiment.known else ""
        message = f"Each forecast uses only the data that were available when it was made{known}."
        return Finding(Status.PASS, message, value)
    change = {
        key: [name for name in getattr(experiment, key) if name not in leaks] for key in ("known", "features")
    }
    change = {key: names for key, names in change.items() if tuple(names) != getattr(experiment, key)}
    change["exclude"] = [*experiment.exclude, *leaks]
    message = "; ".join(f"{name} {how}" for name, how in leaks.items())
    outcome = "Leave such columns out to get an honest score."
    message += (
        f". The backtest therefore sees the values that it forecasts, and its error is too low. {outcome}"
    )
    remedy = flags_for(experiment, change)
    return Finding(status, message, value, tuple(leaks), remedy=remedy, change=change, outcome=outcome)


def _leaking_known_columns(evidence: Evidence) -> tuple[Status, dict[str, str]]:
    """Return the status that the known columns earn, and a clause for each one that leaks the target."""
    backtest = backtest_of(evidence)
    target = evidence.experiment.target
    shares = backtest.unexplained_shares
    if not (shares and has_limits(evidence, "leakage")):
        return Status.FAIL, dict.fromkeys(backtest.revealing, f"moves exactly as {target} does")
    limits = UNEXPLAINED.set_by(evidence, "leakage")
    leaks = {
        name: f"leaves only {100 * share:.2g}% of the variance of the changes in {target} unexplained"
        for name, share in shares.items()
        if limits.status(share) is not Status.PASS
    }
    return limits.status(min(shares.values())), leaks


def calibration(evidence: Evidence) -> Finding:
    """Judge the 90% intervals. The value is the share of the backtest's outcomes that they hold."""
    coverage = backtest_of(evidence).coverage
    if coverage is None:
        return Finding(Status.SKIP, "The intervals cannot be tested, because the backtest has only one fold.")
    limits = COVERAGE.set_by(evidence, "calibration")
    message = f"The {LEVEL:.0%} intervals hold {limits.format(coverage, '.0%')} of the backtest's outcomes."
    status = limits.status(coverage)
    if status is not Status.PASS:
        message += (
            " They are too narrow, because the size of the errors changes over time. No setting fixes "
            "this. Ask for a higher level with --interval."
        )
    return Finding(status, message, coverage)


def skipped(check: Check) -> Check:
    """Return a copy of a check of independent rows that skips, and says why it cannot judge a forecast."""
    finding = Finding(Status.SKIP, "This check assumes independent rows, so it does not apply to a forecast.")
    return replace(check, rule=lambda evidence: finding)


CHECKS = (
    replace(DATA_VALIDATION, rule=data_validation),
    CONVERGENCE,
    replace(PERFORMANCE, rule=performance, better="lower"),
    replace(BASELINE, rule=baseline),
    replace(LEAKAGE, rule=leakage),
    replace(CALIBRATION, rule=calibration),
    DRIFT,
    CHALLENGER,
)
