"""Stands in for an experiment file that cannot be read, so that the others still load."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import dagster as dg

from foldwise.assets.displays.values import as_markdown
from foldwise.core.experiment import plain_name

GROUP = "broken_experiments"


def broken(faults: Mapping[Path, str]) -> Iterator[dg.AssetSpec]:
    """Yield an asset for each broken file, which cannot be materialized and is described by the fault.

    Files with the same name share one asset.
    """
    names: dict[str, list[str]] = {}
    for file, fault in faults.items():
        names.setdefault(plain_name(file.stem), []).append(as_markdown(fault))
    for name, messages in names.items():
        yield dg.AssetSpec([name, "broken"], description="\n\n".join(messages), group_name=GROUP)
