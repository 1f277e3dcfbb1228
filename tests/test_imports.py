"""import-linter holds the order of the folders. This holds that no modules form a cycle within them."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

import foldwise
from foldwise.resources.runs import INPUT_ERRORS


def test_no_modules_import_each_other_in_a_cycle_even_inside_a_function():
    graph = grimp.build_graph("foldwise", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    assert "foldwise.saved_model" in imports["foldwise.results.result"], "late imports must be seen"
    assert "foldwise.assets.model" in imports
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_a_run_knows_every_kind_of_bad_input_by_name():
    package = Path(foldwise.__file__).parent
    sources = (file.read_text(encoding="utf-8") for file in package.glob("*/**/*.py"))

    subclasses = {name for source in sources for name in re.findall(r"class (\w+)\(InputError\)", source)}

    assert subclasses | {"InputError"} == INPUT_ERRORS
