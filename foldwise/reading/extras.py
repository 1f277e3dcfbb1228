"""How to add packages to the environment that foldwise runs in, which that of `pip` may not be."""

import re
import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec


def how_to_install(extra: str) -> str:
    wanted = re.compile(rf"(.+?)\s*; extra == .{extra}.")
    packages = [found[1] for line in requires("foldwise") or () if (found := wanted.fullmatch(line))]
    return f"Add the `{extra}` extra to foldwise's environment: {install_command(*packages)}"


def install_command(*packages: str) -> str:
    # An environment that uv made has no pip.
    installer = (
        [sys.executable, "-m", "pip", "install"]
        if find_spec("pip")
        else ["uv", "pip", "install", "--python", sys.executable]
    )
    return shlex.join([*installer, *packages])
