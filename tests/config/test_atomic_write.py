"""A file is replaced whole or not at all."""

import os

import pytest

from nodeward.config import own_files


def test_the_old_file_stands_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with own_files.atomic_write(path, 0o640) as file:
        file.write(b"new")
        file.flush()
        assert path.read_text() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == ("new", 0o640, [path])


def test_publishing_by_a_link_keeps_the_first_writers_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(FileExistsError), own_files.atomic_write(path, publish=os.link) as file:
        file.write(b"second")
        path.write_text("first")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("first", [path])


def test_a_foreign_file_that_appears_meanwhile_is_left_alone(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(own_files.ForeignFile), own_files.replacing(path, lambda _: False, "move it") as draft:
        draft.write_text("ours")
        path.write_text("the site's")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("the site's", [path])
