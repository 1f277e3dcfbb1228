"""Are there more rows than terms, and are the features complete?"""

from foldwise.core.checks.check import Check
from foldwise.core.evidence.evidence import Evidence
from foldwise.core.finding import Finding, Status
from foldwise.core.wording import counted, listing


def data_validation(evidence: Evidence) -> Finding:
    """The value is the number of rows per term."""
    n, p = evidence.rows_used, evidence.n_terms
    size, value = f"{counted(n, 'row')} for {counted(p, 'term')}", n / max(p, 1)
    if n <= p:
        message = (
            f"{size}: there must be more rows than terms, or any pattern can be fitted. "
            "Add rows, or use fewer columns with --feature or --exclude."
        )
        return Finding(Status.FAIL, message, value)
    if not evidence.blanks:
        return Finding(Status.PASS, f"{size}, and no feature is blank.", value)
    columns = sorted(evidence.blanks, key=evidence.blanks.__getitem__, reverse=True)
    where = listing([f"{name} ({evidence.blanks[name]:,})" for name in columns])
    message = (
        f"{size}, with blanks in {where}. They are filled inside each fold; "
        "to leave those rows out instead, use --missing drop."
    )
    return Finding(Status.WARN, message, value, tuple(columns), remedy="--missing drop")


DATA_VALIDATION = Check(
    "data_validation", "More rows than terms, and no blanks in the features", data_validation, data_validation
)
