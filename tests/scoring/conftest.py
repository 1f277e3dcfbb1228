from functools import partial

import pytest

from tests.postgres import running_postgres
from tests.scoring.engines import ENGINES, exported, in_postgres, running_spark


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield partial(in_postgres, server)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with running_spark(tmp_path_factory.mktemp("spark")) as run:
        yield run


@pytest.fixture(
    params=[
        *ENGINES,
        pytest.param("postgres", marks=pytest.mark.server),
        pytest.param("spark", marks=pytest.mark.spark),
    ]
)
def dialect(request):
    return request.param


@pytest.fixture
def run_exported(dialect, request, tmp_path):
    """A function that exports a result for the dialect, and runs the statement over a frame."""
    engine = ENGINES.get(dialect) or request.getfixturevalue(dialect)
    return lambda result, frame: engine(exported(result, tmp_path, dialect), frame)
