"""Packs a small home with all that a release can store, and with what that release said of it.

Run it once for each release, with that release's foldwise on the path:

    python tests/pipeline/homes/make.py RELEASE /tmp/models

MLflow stores the folder's path, so choose one that tells nothing of whoever runs this. Only commands are
used, since the modules differ from release to release. In the archive, `said/` holds the answers:

    calls.json             Each call of `predict` or `forecast`: the version, its record, options and answer
    NAME.history.json      What `history --json` printed
    NAME.monitor.json      What `monitor --json` printed
    NAME.served.json       What the champion's MLflow model answered for `tidy.csv`
"""

import io
import json
import shutil
import sys
import tarfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

# The releases before forecasts, GLMs, weights and the prediction log.
EARLY_RELEASES = {"ae14a67"}
FEATURES = ["price", "visits", "stock", "region"]
QUERY = (
    "SELECT * REPLACE (ln(visits) AS visits), price * (1 - discount) AS paid, upper(region) AS area "
    "FROM source WHERE price > 4"
)

EXPERIMENTS = {
    "sales": {"model": "ols", "params": {"degree": 2, "std_errors": "hc3"}},
    "logged": {"model": "lasso", "params": {"target_transform": "log", "transform": {"visits": "log"}}},
    "pooled": {"features": [*FEATURES, "town", "opened"], "kinds": {"town": "category"}, "group": "chain"},
    "derived": {"query": QUERY, "features": ["paid", "visits", "stock", "area", "rent"], "time": "opened"},
    "blunt": {"model": "huber", "missing": "drop", "rules": "classic", "params": {"fit_intercept": False}},
    "upper": {"model": "quantile", "params": {"quantile": 0.8, "standardize": False}},
    "bent": {"model": "gd", "target": "cost", "waive": {"performance": "A first try."}},
    "odds": {"target": "busy", "cutoff": "auto", "params": {"C": "inf"}},
    "grades": {"target": "grade", "params": {"class_weight": "balanced", "C": [0.1, 10]}},
    "rules": {"target": "busy", "model": "tree", "params": {"max_depth": 4}},
    "segments": {"target": None, "model": "kmeans", "waive": {"performance": "There are no true segments."}},
    "axes": {"target": None, "model": "pca"},
}
LATER_EXPERIMENTS = {
    "weighted": {
        "model": "ols",
        "weight": "floor",
        "reference": {"region": "west"},
        "slices": ["region"],
        "expect": {"priced": "price > 0"},
        "score": {"source": "../new.csv", "out": "../scores/weighted.csv"},
        "outcomes": {"source": "../new.csv"},
    },
    "claims": {
        "target": "claims",
        "model": "poisson",
        "exposure": "years",
        "features": [*FEATURES, "town"],
        "kinds": {"town": "category"},
        "params": {"min_level_rows": 10},
    },
    "costs": {"target": "cost", "model": "gamma", "weight": "floor"},
    "losses": {"target": "loss", "model": "tweedie", "exposure": "years", "params": {"alpha": 0.01}},
    "branches": {"model": "regression_tree", "metric": "mae"},
    "curves": {"target": "crossed", "model": "additive", "params": {"pairs": 2, "monotone": {"stock": "up"}}},
    "stairs": {
        "target": "busy",
        "model": "additive",
        "params": {"shape": "steps", "pairs": 0},
        "cutoff": "auto",
        "costs": {"false_positive": 1, "false_negative": 3},
    },
    "curved_grades": {"target": "grade", "model": "additive", "params": {"pairs": 0}},
    "curved_claims": {
        "target": "claims",
        "model": "additive",
        "exposure": "years",
        "params": {"family": "poisson", "pairs": 0},
    },
    "boosted": {"model": "boosting", "params": {"max_iter": 15, "learning_rate": 0.3}},
    "boosted_grades": {
        "target": "grade",
        "model": "boosting",
        "params": {"max_iter": 8, "learning_rate": 0.3},
    },
    "picked": {"target": "busy", "model": "auto", "params": {"pairs": 0}},
}
FORECAST = {
    "source": "../demand.csv",
    "target": "units",
    "features": [],
    "id": [],
    "time": "week",
    "series": "store",
    "known": "price",
    "horizon": 3,
}


def shops(seed, n=300, noise=1.0):
    """Return a table with a target for every kind of model, and with blanks and untidy cells."""
    rng = np.random.default_rng(seed)
    price, visits, stock = rng.normal(10, 1.5, (3, n)).round(2)
    region = rng.choice(["east", "north", "west"], n)
    signal = -3 * (price - 10) + 2 * (visits - 10) + 1.2 * (stock - 10) + 2 * (region == "west")
    years = rng.uniform(0.5, 2, n).round(2)
    claims = rng.poisson(years * np.exp(signal / 8))
    cost = rng.gamma(8, 10 * np.exp(signal / 6)).round(2)
    crossing = 3 * (price - 10) * (visits - 10) + 4 * (stock - 10) * (region == "west")
    # Half of the rows are in four large towns, and the others in more towns than get a term.
    town = np.where(np.arange(n) % 2, rng.integers(0, 4, n), 4 + np.arange(n) // 2 % 110)
    opened = pd.Timestamp("2023-01-13") + pd.to_timedelta(rng.integers(0, 600, n), unit="D")
    return pd.DataFrame(
        {
            "shop_id": [f"S{seed}-{row:04}" for row in range(n)],
            "chain": [f"chain {number}" for number in rng.integers(0, 40, n)],
            "price": price,
            "visits": visits,
            "stock": np.where(np.arange(n) % 25 == 3, np.nan, stock),
            "region": np.where(np.arange(n) % 20 == 7, None, region),
            "town": [f"town {number}" for number in town],
            "opened": opened.strftime("%d/%m/%Y"),
            "discount": [f"{share}%" for share in rng.integers(0, 6, n)],
            "rent": [f"${amount:,.2f}" for amount in rng.uniform(900, 1500, n)],
            "floor": rng.integers(1, 5, n),
            "years": years,
            "units": (np.abs(50 + signal + rng.normal(0, noise, n)) + 1).round(2),
            "crossed": (signal + crossing + rng.normal(0, 1, n)).round(2),
            "busy": np.where(signal + rng.normal(0, 3, n) > 2, "yes", "no"),
            "grade": np.array(["low", "middle", "top"])[np.digitize(signal + rng.normal(0, 2, n), [-2, 3])],
            "claims": claims,
            "cost": cost,
            "loss": (claims * rng.gamma(8, 10, n)).round(2),
        }
    )


def demand(weeks):
    """Return two stores' sales in so many weeks, and their planned prices in the three weeks after."""
    rng = np.random.default_rng(0)
    week = np.repeat(np.arange(140), 2)
    price = rng.normal(10, 1, len(week)).round(2)
    units = np.tile([120, 200], 140) + 0.2 * week - 8 * price + rng.normal(0, 2, len(week))
    table = pd.DataFrame(
        {
            "week": pd.Timestamp("2022-01-03") + pd.to_timedelta(week, unit="W"),
            "store": np.tile(["harbour", "hill"], 140),
            "price": price,
            "units": np.where(week < weeks, units.round(), np.nan),
        }
    )
    return table[week < weeks + 3]


def tidied(rows, is_early):
    """Return the rows as the MLflow model of these releases needs them, with the query's columns made."""
    if is_early:
        rows = rows.assign(opened=pd.to_datetime(rows["opened"], dayfirst=True))
    discount = rows["discount"].str.rstrip("%").astype(float) / 100
    return rows.assign(
        rent=rows["rent"].str.replace(r"[$,]", "", regex=True).astype(float),
        paid=rows["price"] * (1 - discount),
        area=rows["region"].str.upper(),
    )


def command(*arguments, statuses=(0,)):
    """Run a command in this process, and return what it printed."""
    from foldwise.cli import execute

    printed = io.StringIO()
    with redirect_stdout(printed):
        try:
            execute([str(argument) for argument in arguments])
        except SystemExit as exit:
            assert (exit.code or 0) in statuses, (arguments, exit.code)
    return printed.getvalue()


def train(name, keys):
    """Train the experiment, and make the version its champion even if a check fails."""
    usual = {"source": "../shops.csv", "target": "units", "id": "shop_id", "features": FEATURES, "folds": 3}
    file = Path("experiments", f"{name}.yaml")
    file.write_text(yaml.safe_dump(usual | keys))
    result = json.loads(command("run", file, "--json", statuses=(0, 3)))
    if not result["registry"]["champion"]:
        command("promote", name, 1, "--reason", "Good enough for a trial.")


def give_sales_a_history():
    """Add a better version, a failed one, one that was started from flags, and a rollback to the first."""
    for table, status in ((shops(2), 0), (shops(3, noise=30), 3)):
        table.to_csv("shops.csv", index=False)
        command("run", "experiments/sales.yaml", statuses=(status,))
    command("promote", "sales", 1, "--reason", "A rollback.")
    shops(1).to_csv("shops.csv", index=False)
    flags = ["--target", "units", "--feature", "price", "--feature", "visits", "--folds", 3]
    command("run", "shops.csv", "--name", "flagged", *flags)


def log_and_monitor():
    command("predict", "sales", "new.csv", "--out", "scores/sales.csv", "--log")
    command("predict", "odds", "new.csv", "--out", "scores/odds.csv", "--log")
    command("forecast", "demand", "--out", "scores/demand.csv", "--interval", 0.9, "--log")
    demand(122).to_csv("demand.csv", index=False)
    for name in ("sales", "odds", "weighted", "demand"):
        outcomes = ["--outcomes", "new.csv"] if name in ("sales", "odds") else []
        printed = command("monitor", name, *outcomes, "--json", statuses=(0, 3))
        Path("said", f"{name}.monitor.json").write_text(printed)


def options_to_try(result, is_early):
    """Return the options of each call that the release answers for this version."""
    if result["experiment"] == "demand":
        return [{"interval": 0.9}]
    options = [{}, {"explain": True}]
    if result["task"] == "regression" and (result["model"] == "ols" or not is_early):
        options.append({"interval": 0.9})
    if result["experiment"] in ("odds", "stairs") and not is_early:
        options.append({"adverse": "no"})
    return options


def record_calls(name, is_early):
    """Write what each version says of new rows, and return the calls."""
    history = command("history", name, "--json")
    Path("said", f"{name}.history.json").write_text(history)
    verb, table = ("forecast", []) if name == "demand" else ("predict", ["new.csv"])
    calls = []
    for version in json.loads(history)["versions"]:
        run = Path(".foldwise", "artifacts", name, version["run_id"], "artifacts")
        for options in options_to_try(json.loads((run / "result.json").read_text()), is_early):
            said = f"said/{'.'.join([name, str(version['version']), *options])}.csv"
            flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
            command(verb, name, *table, "--version", version["version"], "--out", said, *flags)
            call = {"verb": verb, "name": name, "version": version["version"], "options": options}
            calls.append(call | {"run": run.as_posix(), "said": said})
    return calls


def record_served(name, run):
    import mlflow.sklearn

    model = mlflow.sklearn.load_model(f"{run}/model")
    rows = pd.read_csv("tidy.csv")
    answers = {"predict": np.asarray(model.predict(rows)).tolist()}
    if hasattr(model, "predict_proba"):
        answers["predict_proba"] = model.predict_proba(rows).tolist()
    Path("said", f"{name}.served.json").write_text(json.dumps(answers))


def fill(is_early):
    """Fill the working folder."""
    for folder in ("experiments", "said"):
        Path(folder).mkdir()
    shops(1).to_csv("shops.csv", index=False)
    new = shops(9, n=60)
    new.loc[0, "region"] = "south"
    new.loc[1, "town"] = "a new town"
    new.loc[2, "price"] = 90.0  # Far outside the training rows.
    new.to_csv("new.csv", index=False)
    tidied(new, is_early).to_csv("tidy.csv", index=False)

    experiments = EXPERIMENTS if is_early else EXPERIMENTS | LATER_EXPERIMENTS | {"demand": FORECAST}
    if not is_early:
        demand(120).to_csv("demand.csv", index=False)
    for name, keys in experiments.items():
        train(name, keys)
    give_sales_a_history()
    if not is_early:
        log_and_monitor()

    calls = [call for name in [*experiments, "flagged"] for call in record_calls(name, is_early)]
    Path("said", "calls.json").write_text(json.dumps(calls, indent=1))
    for call in calls:
        if call["version"] == 1 and not call["options"]:
            record_served(call["name"], call["run"])


def main(release, folder):
    archive_file = Path(__file__).resolve().with_name(f"{release}.tar.xz")
    folder.mkdir(parents=True)
    with chdir(folder):
        fill(is_early=release in EARLY_RELEASES)
    # Dagster's history names the host, and its schema is Dagster's own to migrate.
    shutil.rmtree(folder / ".foldwise" / "dagster")
    # The files repeat each other, which only the widest window of the compressor can use.
    with tarfile.open(archive_file, "w:xz", preset=9) as archive:
        archive.add(folder, ".")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
