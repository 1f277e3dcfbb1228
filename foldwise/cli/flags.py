"""The flags that describe an experiment, which `run`, `check` and `compare` share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from foldwise.core.errors import InputError


def _pairs(
    flag: str, texts: Iterable[str], split: Callable[[str, str], Any] = str.partition
) -> Iterator[Any]:
    """Yield the key and the value of each KEY=VALUE text that was given to `flag`."""
    for text in texts:
        key, equals, value = split(text, "=")
        if not (equals and key.strip()):
            raise InputError(f"{flag} {text!r}: write it as {FLAGS[flag].shape}.")
        yield key.strip(), value


def _parse_params(texts: list[str]) -> dict[str, Any]:
    """Return the model's settings from --param. Commas make a list, and NAME.KEY sets an entry of a dict."""
    from foldwise.reading.experiments import parse_value

    params: dict[str, Any] = {}
    for key, text in _pairs("--param", texts):
        text = text.strip()
        value = parse_value(f"[{text}]" if "," in text and text[0] not in "[{" else text)
        name, dot, entry = key.partition(".")
        if not text:
            raise InputError(f"--param {key}=: give a value after the equals sign.")
        if dot:
            earlier = params.get(name)
            value = (earlier if isinstance(earlier, dict) else {}) | {entry: value}
        params[name] = value
    return params


def _parse_thresholds(texts: list[str]) -> dict[str, Any]:
    """Return each check's `warn` and `fail` limits, from texts of the form CHECK=WARN,FAIL."""
    thresholds = {}
    for check, text in _pairs("--threshold", texts):
        limits = [limit.strip() or None for limit in text.split(",")]
        if len(limits) > 2 or not any(limits):
            raise InputError(f"--threshold {check}={text}: give two limits, such as {check}=0.4,0.2.")
        thresholds[check] = dict(zip(("warn", "fail"), limits, strict=False))
    return thresholds


def read_options(texts: list[str]) -> dict[str, Any]:
    """Return the options for reading a table, from the KEY=VALUE texts of --read.

    Values stay text, since a sheet may be called 01 and a separator may be a comma.
    """
    options: dict[str, Any] = {}
    for key, text in _pairs("--read", texts):
        if key == "blanks":
            options[key] = [*options.get(key, ()), *_parse_blanks(text)]
        elif key == "first_year":
            options[key] = [*options.get(key, ()), text]
        else:
            options[key] = text
    return options


def _parse_blanks(text: str) -> list[str]:
    """Return the spellings of a blank in `text`, which is one spelling or a list in square brackets."""
    if text.startswith("[") and text.endswith("]"):
        return [blank.strip().strip("'\"") for blank in text[1:-1].split(",")]
    if "," in text:
        raise InputError(
            f"--read blanks={text}: write several spellings as blanks=[{text}], and one that holds a comma "
            "in an experiment file."
        )
    return [text]


def _parse_tables(texts: list[str]) -> dict[str, Any]:
    """Return the further tables, from NAME=SOURCE, NAME.KEY=VALUE and NAME.read.OPTION=VALUE."""
    from foldwise.reading.addresses import anchored

    tables: dict[str, Any] = {}
    options: dict[str, list[str]] = {}
    for text in texts:
        dotted_name, equals, value = text.partition("=")
        name, _, key = dotted_name.strip().partition(".")
        if not (equals and name.isidentifier()):
            # The text is not quoted, since it may be an address with a password.
            raise InputError("--table: write it as NAME=SOURCE or NAME.KEY=VALUE, such as orders=orders.csv.")
        table = tables.setdefault(name, {})
        if key.startswith("read."):
            options.setdefault(name, []).append(f"{key.removeprefix('read.')}={value}")
            table["read"] = read_options(options[name])
        elif key.startswith("kinds."):
            column, _, kind = text.partition(".kinds.")[2].rpartition("=")
            table["kinds"] = table.get("kinds", {}) | {column: kind}
        elif key in ("", "source"):
            table["source"] = anchored(value, ".")
        else:
            table[key] = value
    return tables


@dataclass(frozen=True)
class Flag:
    """A command-line flag: the experiment key that it sets, the form of its value, and its help text."""

    key: str
    shape: str
    help: str
    # Only a flag that may be repeated has this. It makes the key's value from all the texts that were given.
    gather: Callable[[list[str]], Any] | None = None


FLAGS = {
    "--target": Flag("target", "COLUMN", "The column to predict. Leave it out for kmeans and pca."),
    "--model": Flag(
        "model", "MODEL", "A model's name, or an estimator's import path. The default is logistic or ridge."
    ),
    "--param": Flag(
        "params",
        "KEY=VALUE",
        "A setting of the model. Give a list of values, or auto, to tune it.",
        _parse_params,
    ),
    "--name": Flag("name", "NAME", "The name of the experiment and of its registered model."),
    "--feature": Flag("features", "COLUMN", "Learn from these columns only.", list),
    "--exclude": Flag("exclude", "COLUMN", "Do not learn from this column.", list),
    "--id": Flag("id", "COLUMN", "A column that identifies rows. It is copied into the predictions.", list),
    "--group": Flag(
        "group", "COLUMN", "Keep the rows that share this column's value, such as a customer's, in one fold."
    ),
    "--time": Flag(
        "time", "COLUMN", "Order the folds by this column, so that each trains on earlier rows only."
    ),
    "--gap": Flag(
        "gap", "SPAN", "With --time: the time between training and held-out rows, such as '30 days'."
    ),
    "--as-of": Flag("as_of", "DATE", "Use only data from before this time. The champion does not change."),
    "--table": Flag(
        "tables", "NAME[.KEY]=VALUE", "A further table's source, or another of its keys.", _parse_tables
    ),
    "--label": Flag(
        "label",
        "KEY=VALUE",
        "Build the rows and the target from events: table, value, within, every and active.",
        lambda texts: dict(_pairs("--label", texts)),
    ),
    "--horizon": Flag("horizon", "N", "With --time: forecast this many periods ahead."),
    "--series": Flag("series", "COLUMN", "For a forecast: a column that identifies the series.", list),
    "--known": Flag("known", "COLUMN", "For a forecast: a column that is known in advance.", list),
    "--period": Flag("period", "day|week|month", "For a forecast: total the rows by this period."),
    "--holidays": Flag("holidays", "COUNTRY", "For a forecast: learn this country's holidays, such as US."),
    "--weight": Flag("weight", "COLUMN", "How much each row counts, in fitting and in every score."),
    "--exposure": Flag(
        "exposure", "COLUMN", "The time or size behind each row's count or cost, such as years insured."
    ),
    "--reference": Flag(
        "reference",
        "COLUMN=LEVEL",
        "A category's reference level, with which the others are compared, or commonest.",
        lambda texts: dict(_pairs("--reference", texts)),
    ),
    "--query": Flag("query", "SQL", "A SELECT over the table `source`, to filter rows or derive columns."),
    "--positive": Flag("positive", "CLASS", "The positive class, whose probability is predicted."),
    "--cutoff": Flag(
        "cutoff", "P|auto", "The probability from which a row is predicted positive; 0.5 by default."
    ),
    "--cost": Flag(
        "costs",
        "KIND=AMOUNT",
        "What a false_positive and a false_negative cost. --cutoff auto then minimises the cost.",
        lambda texts: dict(_pairs("--cost", texts)),
    ),
    "--metric": Flag("metric", "METRIC", "The metric that the checks and compare judge by, such as roc_auc."),
    "--slice": Flag(
        "slices", "COLUMN", "Also give the held-out score by this column's levels or bands.", list
    ),
    "--protected": Flag(
        "protected", "COLUMN", "Do not learn from this column, and compare outcomes by its groups.", list
    ),
    "--test": Flag("test", "CONDITION", "Hold out the rows that meet this SQL condition as a test set."),
    "--missing": Flag("missing", "fill|drop", "Fill blank features (the default), or drop their rows."),
    "--folds": Flag("folds", "N", "The number of cross-validation folds; 5 by default."),
    "--seed": Flag("seed", "N", "The random seed; 0 by default."),
    "--rules": Flag("rules", "scaled|classic", "The set of limits that the checks use; scaled by default."),
    "--threshold": Flag(
        "thresholds", "CHECK=WARN,FAIL", "Set a check's WARN and FAIL limits.", _parse_thresholds
    ),
    "--waive": Flag(
        "waive",
        "CHECK=REASON",
        "Accept this check's FAIL, and record the reason.",
        lambda t: dict(_pairs("--waive", t)),
    ),
    "--promotion": Flag(
        "promotion", "auto|approve", "With approve, a version that passes waits for `foldwise promote`."
    ),
    "--check": Flag("checks", "MODULE:FUNCTION", "A check of your own, which counts in the verdict.", list),
    "--code": Flag("code", "FOLDER", "A further folder that holds your checks or your estimator.", list),
    "--read": Flag("read", "KEY=VALUE", "How to read the source, such as sheet=2024.", read_options),
    "--kind": Flag(
        "kinds",
        "COLUMN=KIND",
        "Read a column as numeric, category, text or date.",
        lambda texts: dict(_pairs("--kind", texts, str.rpartition)),
    ),
}
UNSET = Flag("unset", "KEY[.ENTRY]", "Reset a key or one of its entries, such as params.degree.", list)
