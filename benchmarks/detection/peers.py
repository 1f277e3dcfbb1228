"""Runs deepchecks and skore on the same tables, each in an environment of its own."""

import hashlib
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.detection.tables import Case

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "foldwise-benchmarks")
TOOLS = {
    # deepchecks does not import with later releases of these.
    "deepchecks": (
        "deepchecks==0.19.1",
        "scikit-learn==1.5.2",
        "numpy==1.26.4",
        "pandas==2.1.4",
        "scipy==1.13.1",
        "category-encoders==2.6.4",
        "setuptools==79.0.1",
    ),
    "skore": ("skore==0.28.0", "scikit-learn==1.9.1"),
}
# The alarms that count as finding what one of our checks is for. The peers need not name the columns.
ANSWERS = {
    "deepchecks": {
        "baseline": ("SimpleModelComparison", "RocReport", "ConfusionMatrixReport"),
        "leakage": ("FeatureLabelCorrelation", "FeatureLabelCorrelationChange", "IdentifierLabelCorrelation"),
        "duplicates": ("DataDuplicates", "TrainTestSamplesMix", "IndexTrainTestLeakage"),
        "collinearity": ("FeatureFeatureCorrelation",),
        "linearity": ("WeakSegmentsPerformance", "RegressionErrorDistribution"),
        "equal_variance": ("WeakSegmentsPerformance", "RegressionErrorDistribution"),
        "independence": ("RegressionErrorDistribution", "LabelDrift"),
        "influence": ("OutlierSampleDetection", "RegressionErrorDistribution"),
        "outliers": ("OutlierSampleDetection", "RegressionErrorDistribution"),
        "calibration": ("CalibrationScore",),
        "generalization": ("TrainTestPerformance",),
        "stability": ("FeatureFeatureCorrelation",),
        "drift": ("FeatureDrift", "MultivariateDrift", "DatasetsSizeComparison", "PercentOfNulls"),
    },
    "skore": {
        "baseline": ("SKD002", "SKD004"),
        "leakage": ("SKD011",),
        "collinearity": ("SKD008",),
        "linearity": ("SKD009",),
        "influence": ("SKD003",),
        "outliers": ("SKD003",),
        "independence": ("SKD003",),
        "generalization": ("SKD001",),
        "stability": ("SKD008", "SKD003"),
    },
}


def answers(tool: str, check: str, raised: Sequence[str]) -> bool:
    return bool({*ANSWERS[tool].get(check, ())} & {*raised})


def alarms(tool: str, cases: Sequence[Case], cache: Path) -> list[list[str]]:
    """The names of the tool's checks that fire on each case. The peers are slow, so answers are kept."""
    script = Path(__file__).with_name("run_peer.py")
    folders = [cache / "cases" / _store(case, cache / "cases", tool) for case in cases]
    pending = [folder for folder in folders if not (folder / "alarms.json").exists()]
    if pending:
        python = cache / tool / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        if not python.exists():
            subprocess.run(["uv", "venv", "--quiet", "--python", "3.11", cache / tool], check=True)
        subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, *TOOLS[tool]], check=True)
        # deepchecks otherwise reports each import to its makers.
        quiet = {"DISABLE_DEEPCHECKS_ANONYMOUS_TELEMETRY": "1", "DISABLE_LATEST_VERSION_CHECK": "1"}
        subprocess.run([python, "-I", script, tool, *pending], check=True, env=os.environ | quiet)
    return [json.loads((folder / "alarms.json").read_text()) for folder in folders]


def _store(case: Case, parent: Path, tool: str) -> str:
    """Writes the case to a folder that is named by its content and the tool's releases."""
    files = {"keys.json": json.dumps(case.keys), "table.csv": case.table.to_csv(index=False)}
    if case.old:
        files["old.csv"] = case.old.table.to_csv(index=False)
    name = hashlib.sha256(repr((TOOLS[tool], files)).encode()).hexdigest()[:16]
    (parent / name).mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (parent / name / file).write_text(text)
    return name
