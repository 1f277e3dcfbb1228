"""import-linter holds the order of the folders. This holds that no modules form a cycle within them."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_modules_import_each_other_in_a_cycle_even_inside_a_function():
    graph = grimp.build_graph("foldwise", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    assert "foldwise.saved_model" in imports["foldwise.api.results"], "late imports must be seen"
    assert "foldwise.assets.model" in imports
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
