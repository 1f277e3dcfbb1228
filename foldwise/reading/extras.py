"""Says how to add packages to foldwise's own environment, which may not be the one that `pip` uses."""

import re
import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec


def how_to_install(extra: str) -> str:
    """Return advice on installing one of foldwise's extras, with the command that does it."""
    wanted = re.compile(rf"(.+?)\s*; extra == .{extra}.")
    matches = map(wanted.fullmatch, requires("foldwise") or ())
    packages = [match[1] for match in matches if match]
    return f"Add the `{extra}` extra to foldwise's environment: {install_command(*packages)}"


def install_command(*packages: str) -> str:
    """Return the shell command that installs these packages into the running environment."""
    # An environment that uv made has no pip.
    installer = (
        [sys.executable, "-m", "pip", "install"]
        if find_spec("pip")
        else ["uv", "pip", "install", "--python", sys.executable]
    )
    return shlex.join([*installer, *packages])
