"""The flags that describe an experiment, which `run`, `check` and `compare` share."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foldwise.core.errors import InputError

if TYPE_CHECKING:
    from foldwise.core.experiment import Experiment


def _pairs(
    flag: str, texts: Iterable[str], split: Callable[[str, str], Any] = str.partition
) -> Iterator[Any]:
    for text in texts:
        key, equals, value = split(text, "=")
        if not (equals and key.strip()):
            raise InputError(f"{flag} {text!r}: write it as {FLAGS[flag].shape}.")
        yield key.strip(), value


def _params(texts: list[str]) -> dict[str, Any]:
    from foldwise.reading.experiments import parse_value

    params: dict[str, Any] = {}
    for key, text in _pairs("--param", texts):
        text = text.strip()
        value = parse_value(f"[{text}]" if "," in text and text[0] not in "[{" else text)
        name, dot, inner = key.partition(".")
        if not text:
            raise InputError(f"--param {key}=: give a value after the equals sign.")
        if dot:
            earlier = params.get(name)
            value = (earlier if isinstance(earlier, dict) else {}) | {inner: value}
        params[name] = value
    return params


def _thresholds(texts: list[str]) -> dict[str, Any]:
    thresholds = {}
    for check, text in _pairs("--threshold", texts):
        limits = [limit.strip() or None for limit in text.split(",")]
        if len(limits) > 2 or not any(limits):
            raise InputError(f"--threshold {check}={text}: give two limits, such as {check}=0.4,0.2.")
        thresholds[check] = dict(zip(("warn", "fail"), limits, strict=False))
    return thresholds


def read_options(texts: list[str]) -> dict[str, Any]:
    """Values stay text, since a sheet may be called 01 and a separator may be a comma."""
    options: dict[str, Any] = {}
    for key, text in _pairs("--read", texts):
        options[key] = [*options.get(key, ()), *_blanks(text)] if key == "blanks" else text
    return options


def _blanks(text: str) -> list[str]:
    if text.startswith("[") and text.endswith("]"):
        return [blank.strip().strip("'\"") for blank in text[1:-1].split(",")]
    if "," in text:
        raise InputError(
            f"--read blanks={text}: write several spellings as blanks=[{text}], and one that holds a comma "
            "in an experiment file."
        )
    return [text]


@dataclass(frozen=True)
class Flag:
    key: str
    shape: str
    help: str
    # For a flag that may be repeated: makes the key's value from all that were given.
    gather: Callable[[list[str]], Any] | None = None


FLAGS = {
    "--target": Flag("target", "COLUMN", "The column to predict. None for kmeans and pca."),
    "--model": Flag("model", "MODEL", "By default logistic for classes, and ridge for numbers."),
    "--param": Flag("params", "KEY=VALUE", "A setting of the model. A list, or auto, is tuned.", _params),
    "--name": Flag("name", "NAME", "The experiment's name, and so the registered model's."),
    "--feature": Flag("features", "COLUMN", "Learn from these columns only.", list),
    "--exclude": Flag("exclude", "COLUMN", "Do not learn from this column.", list),
    "--id": Flag("id", "COLUMN", "The row key, which is carried into the predictions.", list),
    "--group": Flag("group", "COLUMN", "The entity whose rows must stay in one fold."),
    "--time": Flag("time", "COLUMN", "Train on the past only, in this column's order."),
    "--query": Flag("query", "SQL", "One SELECT over the table `source`."),
    "--positive": Flag("positive", "CLASS", "The class to find."),
    "--cutoff": Flag("cutoff", "P|auto", "The probability from which a row is called positive (0.5)."),
    "--missing": Flag("missing", "fill|drop", "What to do about blank features (fill)."),
    "--folds": Flag("folds", "N", "How many folds (5)."),
    "--seed": Flag("seed", "N", "The seed of all that is random (0)."),
    "--rules": Flag("rules", "scaled|classic", "Which limits the checks apply (scaled)."),
    "--threshold": Flag("thresholds", "CHECK=WARN,FAIL", "Other limits for a check.", _thresholds),
    "--waive": Flag(
        "waive", "CHECK=REASON", "Accept this check's FAIL.", lambda t: dict(_pairs("--waive", t))
    ),
    "--read": Flag("read", "KEY=VALUE", "Settle how the source is read, such as sheet=2024.", read_options),
    "--kind": Flag(
        "kinds",
        "COLUMN=KIND",
        "Read a column as numeric, category, text or date.",
        lambda texts: dict(_pairs("--kind", texts, str.rpartition)),
    ),
}


@dataclass(frozen=True)
class Request:
    """A SOURCE and the flags that came with it, as typed."""

    source: str
    flags: dict[str, Any]

    @property
    def file(self) -> Path | None:
        from foldwise.reading.experiments import is_experiment_file

        return Path(self.source) if is_experiment_file(self.source) else None

    def experiment(self) -> "Experiment":
        from foldwise.core.experiment import Experiment, default_name
        from foldwise.reading.addresses import anchored, source_stem
        from foldwise.reading.experiments import load_experiment
        from foldwise.resources.lineage import overridden

        keys = {}
        for name, value in self.flags.items():
            flag = FLAGS[name]
            keys[flag.key] = flag.gather(value) if flag.gather else value
        if self.file:
            return overridden(load_experiment(self.file), keys)
        named = {"name": default_name(source_stem(self.source), keys), "source": anchored(self.source, ".")}
        return Experiment.parse(named | keys)

    def words(self) -> list[str]:
        """The arguments that ask for the same again."""
        from foldwise.reading.addresses import without_password

        words = [without_password(self.source)]
        for name, value in self.flags.items():
            for item in value if FLAGS[name].gather else [value]:
                words += [name, item]
        return words


def with_experiment_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command SOURCE and all the flags in place of its first parameter, a Request."""

    def parameter(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    @wraps(command)
    def wrapper(source: str, **given: Any) -> None:
        flags = {name: given.pop(f"flag_{flag.key}") for name, flag in FLAGS.items()}
        command(Request(source, {name: value for name, value in flags.items() if value is not None}), **given)

    source = typer.Argument(metavar="SOURCE", help="A table, or an experiment file.", show_default=False)
    parameters = [parameter("source", Annotated[str, source], inspect.Parameter.empty)]
    for name, flag in FLAGS.items():
        option = typer.Option(name, metavar=flag.shape, help=flag.help + " Repeatable." * bool(flag.gather))
        kind: Any = list[str] if flag.gather else str
        parameters.append(parameter(f"flag_{flag.key}", Annotated[kind | None, option]))
    own = list(inspect.signature(command).parameters.values())[1:]
    parameters += [parameter(one.name, one.annotation, one.default) for one in own]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {one.name: one.annotation for one in parameters}
    return wrapper
