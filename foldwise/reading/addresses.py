"""What a `source` names: files, or a database server. Nothing here reads a table."""

import glob
import os
import re
from pathlib import Path

from foldwise.core.errors import InputError

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
# Greedy up to the last @, since people paste passwords that hold @ or / unescaped.
PASSWORD_IN_ADDRESS = re.compile(r"(://[^\s:/@]*):(\S*)@")
PASSWORD_AS_OPTION = re.compile(r"([?&])(?:ssl)?password=([^&\s]*)(&?)", re.IGNORECASE)


def without_password(text: str) -> str:
    """`text` with the password taken out of every address in it. A `${VARIABLE}` is no secret, and stays."""
    text = PASSWORD_AS_OPTION.sub(lambda m: m[0] if VARIABLE.fullmatch(m[2]) else m[1] * len(m[3]), text)
    return PASSWORD_IN_ADDRESS.sub(lambda m: m[0] if VARIABLE.fullmatch(m[2]) else f"{m[1]}@", text)


def expanded(source: str) -> str:
    """`source` with each `${VARIABLE}` replaced by its value."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise InputError(
                f"{without_password(source)}: the environment variable {match[1]} is not set. "
                "Set it where foldwise runs."
            )
        return os.environ[match[1]]

    return VARIABLE.sub(value, source)


def is_server(source: str) -> bool:
    return SCHEME.match(expanded(source)) is not None


def anchored(source: str, folder: str | Path) -> str:
    """`source` as an absolute path, taking a relative one to start in `folder`."""
    if SCHEME.match(source) or VARIABLE.match(source):
        return source
    return os.path.abspath(Path(folder, os.path.expanduser(source)))


def source_stem(source: str) -> str:
    """A word for the source, from which an experiment's default name is made."""
    if variable := VARIABLE.fullmatch(source):
        return variable[1].lower()
    if SCHEME.match(source):
        return without_password(source).partition("?")[0].rstrip("/").rpartition("/")[2]
    path = Path(os.path.abspath(source))
    stem = Path(path.name.removesuffix(".gz")).stem
    return re.sub(r"[*?]", "", stem).strip("_-. ") or path.parent.name.strip("*")


def source_files(source: str) -> list[Path]:
    """The files that `source` names now, in order. There are none for a server or a missing file."""
    if is_server(source):
        return []
    path = Path(expanded(source))
    if path.is_dir():
        return sorted(file for file in path.iterdir() if file.is_file())
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))


def source_stamp(source: str) -> str | None:
    """A short text that changes when the source's files do. A server has none."""
    if is_server(source):
        return None
    return str([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in source_files(source)])
