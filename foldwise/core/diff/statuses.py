"""The checks whose status differs between two versions."""

from collections.abc import Mapping

from foldwise.core.finding import Finding, Status

QUIET_STATUSES = (None, Status.PASS, Status.SKIP)


def statuses_of(findings: Mapping[str, Finding]) -> dict[str, str]:
    return {
        name: f"{found.status}, waived" if found.waived else str(found.status)
        for name, found in findings.items()
    }


def status_changes(
    before: Mapping[str, str], findings: Mapping[str, Finding]
) -> dict[str, tuple[str | None, str | None]]:
    """Return the status before and after, of each check that changed and that warns or fails in either."""
    after = statuses_of(findings)
    pairs = {name: (before.get(name), after.get(name)) for name in {**after, **before}}
    return {
        name: (then, now)
        for name, (then, now) in pairs.items()
        if then != now and not {then, now} <= {*QUIET_STATUSES}
    }
