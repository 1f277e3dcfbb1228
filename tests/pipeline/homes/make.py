"""Packs a small home in today's format, with what its models said. Run it once for each new format.

python -m tests.pipeline.homes.make /srv/models
"""

import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np

from foldwise.resources.home import FORMAT
from tests.pipeline.desk import Desk, sales

EXPERIMENTS = {
    "sales": {"model": "ols", "exclude": ["busy"], "params": {"degree": 2, "std_errors": "hc3"}},
    "tuned": {"model": "lasso", "exclude": ["busy"], "params": {"target_transform": "log"}},
    "odds": {"target": "busy", "exclude": ["units"], "cutoff": "auto"},
    "rules": {"target": "busy", "exclude": ["units"], "model": "tree", "waive": {"performance": "small"}},
    "segments": {"target": None, "model": "kmeans", "waive": {"performance": "small"}},
    "axes": {"target": None, "model": "pca", "waive": {"performance": "small"}},
}


def table(seed, noise=1.0):
    rows = sales(seed, n=200, noise=noise)
    busy = rows["units"] + np.random.default_rng(seed).normal(0, 2, len(rows)) > 52
    return rows.assign(busy=np.where(busy, "yes", "no"), stock=rows["stock"].mask(rows.index % 40 == 0))


def main(folder):
    """MLflow stores the folder's path, so it should be one that tells nothing of whoever runs this."""
    folder.mkdir(parents=True)
    desk = Desk(folder)
    desk.export(table(1))
    desk.export(table(9)[:20], "new.csv")
    for name, keys in EXPERIMENTS.items():
        ran = desk("run", desk.experiment(name, folds=3, **keys))
        assert ran.status == 0, ran
    for rows, status in ((table(2), 0), (table(3, noise=30), 3)):
        desk.export(rows)
        assert desk("run", "experiments/sales.yaml").status == status
    assert desk("promote", "sales", 1, "--reason", "a rollback").status == 0
    (folder / "said").mkdir()
    for name in EXPERIMENTS:
        assert desk("predict", name, "new.csv", "--out", f"said/{name}.csv").status == 0
        (folder / "said" / f"{name}.json").write_text(desk("history", name, "--json").out)
    # Dagster's history names the host, and its schema is Dagster's own to migrate.
    shutil.rmtree(desk.home.path / "dagster")
    with tarfile.open(Path(__file__).with_name(f"format_{FORMAT}.tar.xz"), "w:xz") as archive:
        archive.add(folder, ".")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
