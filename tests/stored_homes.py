"""The homes that releases wrote, and what they said of them. `pipeline/homes/make.py` packs them."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

ARCHIVES = Path(__file__).parent / "pipeline" / "homes"
RELEASES = ("ae14a67", "a37af46", "f0283de")


def unpack(release, folder):
    with tarfile.open(ARCHIVES / f"{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def said(folder, name):
    return json.loads((folder / "said" / f"{name}.json").read_text(encoding="utf-8"))


def assert_same_table(file, stored_file):
    found = pd.read_csv(file)
    stored = pd.read_csv(stored_file)
    pd.testing.assert_frame_equal(
        found, stored, check_dtype=False, rtol=1e-9, atol=1e-12, obj=stored_file.name
    )


def differences(stored, found, place=""):
    """Yield each place where `found` does not hold what `stored` does. It may hold more keys."""
    if isinstance(stored, dict) and isinstance(found, dict):
        for key, value in stored.items():
            yield from differences(value, found.get(key), f"{place}.{key}")
    elif isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        for position, pair in enumerate(zip(stored, found, strict=True)):
            yield from differences(*pair, f"{place}.{position}")
    elif found != (pytest.approx(stored, rel=1e-9, abs=1e-12) if isinstance(stored, float) else stored):
        yield f"{place} was {stored!r:.200}, and is {found!r:.200}"
