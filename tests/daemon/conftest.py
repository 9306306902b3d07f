from contextlib import closing

import pytest

from nodeward.daemon.store.sqlite import SqliteStore
from nodeward.sim.host import MemoryStore
from tests.cli.support import new_folder


@pytest.fixture(params=["sqlite", "memory"])
def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore(lambda decision: None)
    else:
        with closing(SqliteStore(tmp_path / "state.db")) as store:
            yield store


@pytest.fixture
def folder():
    with new_folder() as made:
        yield made
