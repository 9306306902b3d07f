"""Telling the state file that was last written from a copy of it."""

import shutil
from contextlib import closing

import pytest

from nodeward.core.model.events import Event, EventKind
from nodeward.daemon.store import files
from nodeward.daemon.store.sqlite import SqliteStore
from tests.daemon.records import REASON, commit, with_machines
from tests.waiting import eventually


def add_event(folder):
    with closing(SqliteStore(folder / "state.db")) as store:
        commit(store, None, with_machines(1), [Event(1.0, EventKind.ALERT, REASON)])


def is_copy(folder):
    with closing(SqliteStore(folder / "state.db")) as store:
        return store.is_copy


@pytest.fixture
def state(tmp_path):
    (folder := tmp_path / "state").mkdir()
    add_event(folder)
    return folder


def test_the_file_that_was_last_written_is_no_copy_with_or_without_its_stamp(state):
    assert not is_copy(state)
    (state / "state.stamp").unlink()
    assert not is_copy(state)


def test_an_older_file_beside_the_stamp_is_a_copy_until_it_is_written(state, tmp_path):
    shutil.copy2(state / "state.db", tmp_path)
    add_event(state)
    shutil.copy2(tmp_path / "state.db", state)
    assert is_copy(state)
    add_event(state)
    assert not is_copy(state)


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2])
def test_a_whole_folder_that_is_put_back_is_a_copy(state, tmp_path, monkeypatch, copy):
    monkeypatch.setattr(files, "_MARKER_SLACK", 0.2)
    shutil.copytree(state, tmp_path / "saved")
    eventually(
        lambda: shutil.copytree(tmp_path / "saved", state, copy_function=copy, dirs_exist_ok=True) and is_copy(state),
        limit=10,
    )
