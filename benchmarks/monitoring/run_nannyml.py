"""Runs in NannyML's own environment: writes its estimate for each week of each case in a folder."""

import sys
from pathlib import Path

import nannyml
import pandas as pd

for folder in Path(sys.argv[1]).iterdir():
    reference, scored = (pd.read_csv(folder / f"{name}.csv") for name in ("reference", "scored"))
    estimator = nannyml.CBPE(
        metrics=["accuracy", "roc_auc"],
        y_pred_proba="probability",
        y_pred="prediction",
        y_true="y",
        problem_type="classification_binary",
        chunk_size=int((scored["week"] == 0).sum()),
    )
    result = estimator.fit(reference).estimate(scored).filter(period="analysis").to_df()
    estimates = {metric: result[metric, "value"] for metric in ("accuracy", "roc_auc")}
    pd.DataFrame(estimates).to_csv(folder / "estimates.csv", index=False)
