"""Whether a version's rows can be made again from the snapshots of its tables."""

from foldwise.core.errors import InputError
from foldwise.core.evidence.evidence import Evidence
from foldwise.reading.snapshots import SnapshotFile
from foldwise.resources.freshness import reads_the_clock
from foldwise.resources.home import Home
from foldwise.resources.tracking.versions import Version


def require_snapshots(home: Home, version: Version) -> None:
    for snapshot in map(home.snapshot, version.facts.snapshots):
        if not snapshot.exists():
            raise InputError(
                f"{snapshot}: the snapshot of version {version.number} is gone. Restore it first."
            )


def differences_in_rows(home: Home, version: Version, evidence: Evidence) -> list[str]:
    """Return a line if the joins, the label and the features now give other rows than they did.

    SQL that reads the clock would give other rows on any other day, so it is not run.
    """
    inputs = {name: SnapshotFile(home.snapshot(file)) for name, file in version.facts.table_snapshots.items()}
    if not inputs or reads_the_clock(evidence.experiment):
        return []
    from foldwise.reading.rebuilding import rebuilt_rows

    then = evidence.data.profile
    order_ties = any(column.ordered_ties for column in then.columns)
    with rebuilt_rows(evidence.experiment, inputs, order_ties) as rows:
        now = rows.profile
    if now.fingerprint == version.facts.fingerprint:
        return []
    return [
        f"data.fingerprint was {then.fingerprint} ({then.n_rows:,} rows), and the tables now give "
        f"{now.fingerprint} ({now.n_rows:,} rows)"
    ]
