"""Runs the jobs of `tree_peers.py` in an environment that uv makes for LightGBM, skrub and CatBoost."""

import hashlib
import json
import subprocess
from pathlib import Path

LIBRARIES = ("lightgbm==4.7.0", "skrub==0.11.0", "catboost==1.2.10", "pyarrow")
PYTHON = [
    *("uv", "run", "--quiet", "--no-project", "--isolated"),
    *(f"--with={library}" for library in LIBRARIES),
    *("python", "-I"),
]


def run_peer(job: str, table: Path, target: str, task: str) -> dict[str, float]:
    """Return the job's answer for a Parquet file. The peer inherits this process's limits on threads."""
    script = Path(__file__).with_name("tree_peers.py")
    return json.loads(subprocess.check_output([*PYTHON, script, job, table, target, task]))


def cached_peer(job: str, table: Path, target: str, task: str, cache: Path) -> dict[str, float]:
    """Return the job's answer, which is worked out only once for these bytes and these libraries."""
    question = repr((job, target, task, LIBRARIES)).encode() + table.read_bytes()
    answer = cache / "tree-answers" / f"{hashlib.sha256(question).hexdigest()[:16]}.json"
    if not answer.exists():
        answer.parent.mkdir(parents=True, exist_ok=True)
        answer.write_text(json.dumps(run_peer(job, table, target, task)), encoding="utf-8")
    return json.loads(answer.read_text(encoding="utf-8"))
