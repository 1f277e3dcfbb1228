"""Turns a SOURCE and its flags into an experiment. Flags apply from left to right, so one can be appended."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from foldwise.cli.flags import FLAGS, UNSET
from foldwise.cli.terminal import command_line
from foldwise.core.errors import InputError, suggestion

if TYPE_CHECKING:
    from foldwise.core.experiment import Experiment
    from foldwise.report.advice import Invocation

OPTIONS = FLAGS | {"--unset": UNSET}
BY_KEY = {flag.key: flag for flag in FLAGS.values()}
ORDER = "foldwise.order"
# The flags of these keys add to the file's list, so that trying one more check does not drop the others.
ADDED_TO = ("checks", "code")


@dataclass(frozen=True)
class CommandRequest:
    """A SOURCE and the flags that came with it, as typed."""

    source: str
    flags: tuple[tuple[str, str], ...]

    @property
    def file(self) -> Path | None:
        """The experiment file, or None if SOURCE is a table."""
        from foldwise.reading.experiments import is_experiment_file

        return Path(self.source) if is_experiment_file(self.source) else None

    def experiment(self) -> "Experiment":
        """Return the experiment that SOURCE gives, with the flags applied in the order they were typed."""
        from foldwise.core.experiment import Experiment, default_name
        from foldwise.core.user_code.naming import with_code_folders
        from foldwise.reading.addresses import anchored, source_stem
        from foldwise.reading.experiments import load_experiment
        from foldwise.resources.lineage import overridden

        draft = _Draft(load_experiment(self.file).model_dump() if self.file else {})
        for name, text in self.flags:
            draft.take(OPTIONS[name].key, text)
        keys = draft.keys()
        if self.file:
            return with_code_folders(
                overridden(Experiment.parse(draft.file), keys), self.file.parent, Path.cwd()
            )
        defaults = {
            "name": default_name(source_stem(self.source), keys),
            "source": anchored(self.source, "."),
        }
        return with_code_folders(Experiment.parse(defaults | keys), Path.cwd())

    def words(self) -> list[str]:
        """Return the arguments that repeat this request, without the secrets in its sources' addresses."""
        from foldwise.core.redaction import public_address

        words = [public_address(self.source)]
        for flag, text in self.flags:
            dotted_name, _, source = text.partition("=")
            is_a_source = flag == "--table" and dotted_name.strip().partition(".")[2] in ("", "source")
            words += [flag, f"{dotted_name}={public_address(source)}" if is_a_source else text]
        return words

    def invocation(self, verb: str, report: Path | None = None) -> "Invocation":
        """Return an Invocation that shows each remedy as a change to this same command.

        `verb` is the command's name. With a `report`, the changed command writes that file again.
        """
        from foldwise.core.experiment import default_name
        from foldwise.core.flags import flags_for
        from foldwise.core.wording import flags
        from foldwise.reading.addresses import source_stem
        from foldwise.report.advice import Invocation
        from foldwise.report.commands import command_for
        from foldwise.resources.lineage import without_secrets

        experiment = without_secrets(self.experiment())

        def command(change: Mapping[str, Any]) -> str:
            return f"{training(change)} {flags('--report', [str(report)])}" if report else training(change)

        def training(change: Mapping[str, Any]) -> str:
            if self.file:
                return f"{command_line(verb, *self.words())} {flags_for(experiment, change)}"
            changed = experiment.changed(**change)
            named = changed.name != default_name(source_stem(self.source), changed.model_dump())
            return command_for(changed, verb, named=named)

        return Invocation(command, self.source if self.file else None, command_line("run", *self.words()))


@dataclass
class _Draft:
    """The keys of the experiment file, and what has been typed for each key so far."""

    file: dict[str, Any]
    typed: dict[str, list[str]] = field(default_factory=dict)

    def take(self, key: str, text: str) -> None:
        """Apply one flag, which gives `text` for the experiment key `key`."""
        if key == UNSET.key:
            self._unset(text)
        elif key in ADDED_TO:
            self.typed[key] = [*self._listed(key), text]
        elif not (key == "exclude" and self._drop_feature(text)):
            if key == "features":
                self._remove("exclude", text)
            if key == "model" and self.file.get("model") not in (None, text):
                self.file["params"] = {}
            self.typed[key] = [*(earlier for earlier in self.typed.get(key, ()) if earlier != text), text]

    def keys(self) -> dict[str, Any]:
        """Return the value of each typed key. Of a flag that is not repeatable, the last text counts."""
        values = {}
        for key, texts in self.typed.items():
            gather = BY_KEY[key].gather
            values[key] = gather(texts) if gather else texts[-1]
        return values

    def _listed(self, key: str) -> Sequence[str]:
        """Return the key's list as it was typed or, if it was not typed, as the file has it."""
        return self.typed.get(key, self.file.get(key, ()))

    def _remove(self, key: str, column: str) -> None:
        holder = self.typed if key in self.typed else self.file
        holder[key] = [name for name in self._listed(key) if name != column]

    def _drop_feature(self, column: str) -> bool:
        """Remove the column from the listed features, and return whether it was among them."""
        from foldwise.core.data.roles import matching_names

        matching = matching_names(column, self._listed("features"))
        for name in matching:
            self._remove("features", name)
        if matching and not self._listed("features"):
            raise InputError(f"--exclude {column!r} leaves no feature. List another with --feature.")
        return bool(matching)

    def _unset(self, text: str) -> None:
        """Apply --unset, which removes a KEY or a KEY.ENTRY from both the file's keys and the typed ones."""
        key, dot, entry = text.partition(".")
        if key not in BY_KEY:
            raise InputError(f"--unset {text!r}: unknown key {key!r}. {suggestion(key, BY_KEY)}")
        gather = BY_KEY[key].gather
        if not dot:
            self.typed.pop(key, None)
            self.file.pop(key, None)
        elif gather and isinstance(gather([]), dict):
            self.typed[key] = [each for each in self.typed.get(key, ()) if entry not in gather([each])]
            (self.file.get(key) or {}).pop(entry, None)
        else:
            raise InputError(f"--unset {text!r}: {key} has no entries. Use --unset {key}.")


class InOrder(TyperCommand):
    """A command that records the order in which options were typed. Typer keeps it only within one option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, order = self.make_parser(ctx).parse_args(list(args))
        ctx.meta[ORDER] = [parameter.opts[0] for parameter in order]
        return super().parse_args(ctx, args)


def with_experiment_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Return the command with SOURCE and all the flags in place of its first parameter, a CommandRequest.

    The command must be registered with the class InOrder.
    """

    def parameter(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    @wraps(command)
    def wrapper(context: typer.Context, source: str, **given: Any) -> Any:
        texts = {name: iter(given.pop(f"flag_{flag.key}") or ()) for name, flag in OPTIONS.items()}
        flags = tuple((name, next(texts[name])) for name in context.meta[ORDER] if name in texts)
        return command(CommandRequest(source, flags), **given)

    source = typer.Argument(metavar="SOURCE", help="A table, or an experiment file.", show_default=False)
    parameters = [
        parameter("context", typer.Context, inspect.Parameter.empty),
        parameter("source", Annotated[str, source], inspect.Parameter.empty),
    ]
    for name, flag in OPTIONS.items():
        option = typer.Option(
            name, metavar=flag.shape, help=flag.help + (" Repeatable." if flag.gather else "")
        )
        parameters.append(parameter(f"flag_{flag.key}", Annotated[list[str] | None, option]))
    command_parameters = list(inspect.signature(command).parameters.values())[1:]
    parameters += [parameter(one.name, one.annotation, one.default) for one in command_parameters]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {one.name: one.annotation for one in parameters}
    return wrapper


def parse_request(arguments: Sequence[str]) -> CommandRequest:
    """Return the CommandRequest that `foldwise check` would make of these arguments."""
    return _request_parser()(list(arguments), standalone_mode=False)


@cache
def _request_parser() -> Callable[..., CommandRequest]:
    app = typer.Typer(add_completion=False)
    app.command(cls=InOrder)(with_experiment_flags(lambda request: request))
    return typer.main.get_command(app)
