"""The copy of foldwise's scoring code that each saved model carries, so that it loads without foldwise.

The copy is a package with a name of its own, made from its content. So it never shadows an installed
foldwise, and models that different releases saved can be loaded in one process.
"""

import hashlib
import io
import re
import zipfile
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
CARRIED = ("core/**/*.py", "reading/**/*.py", "row_scoring.py", "serving/*.py")
# These are the libraries that the copy imports to score a request.
LIBRARIES = (
    "chardet",
    "duckdb",
    "mlflow",
    "numpy",
    "pandas",
    "psutil",
    "pyarrow",
    "pydantic",
    "python-calamine",
    "scikit-learn",
    "scipy",
    "skops",
    "xxhash",
)
# One archive is a quarter of the size of its hundreds of files, and one upload to a tracking server.
OPENING = '''"""The code of foldwise that scores this model."""

from pathlib import Path

__path__ = [str(Path(__file__).with_name("source.zip"))]
'''
OWN_IMPORT = re.compile(r"^(\s*from )foldwise\b", re.MULTILINE)


@cache
def _sources() -> dict[str, str]:
    """Return the text of each file that is copied, by its path within the package."""
    files = sorted(file for pattern in CARRIED for file in PACKAGE.glob(pattern))
    return {file.relative_to(PACKAGE).as_posix(): file.read_text(encoding="utf-8") for file in files}


def package_name() -> str:
    """Return the name of the copy, which is the same for the same code."""
    return "foldwise_" + hashlib.sha256("".join(_sources().values()).encode()).hexdigest()[:12]


def carried_name(name: str) -> str:
    """Return what a module or a class of ours, given by its full name, is called in the copy."""
    return package_name() + name.removeprefix("foldwise")


def write_copy(folder: Path) -> Path:
    """Write the copy inside the folder, and return its path."""
    name = package_name()
    package = folder / name
    package.mkdir()
    (package / "__init__.py").write_text(OPENING, encoding="utf-8")
    (package / "source.zip").write_bytes(_archive(name))
    return package


@cache
def _archive(name: str) -> bytes:
    """Return the zip archive of the copied files, whose imports refer to the package of this name."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for file, source in _sources().items():
            archive.writestr(file, OWN_IMPORT.sub(rf"\g<1>{name}", source))
    return content.getvalue()
