"""Saving, bounding and reading evidence."""

import asyncio
import os
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nodeward.config import file
from nodeward.core.problem import BadInput, Problem
from nodeward.daemon.evidence.collector import Collector
from nodeward.daemon.evidence.folder import EvidenceFolder
from nodeward.daemon.store.sqlite import SqliteStore
from tests.daemon.records import machine

MEGABYTE = 1024 * 1024


def config(tmp_path, limits="", cluster_id="0123456789abcdef"):
    text = f'cluster = "c"\nid = "{cluster_id}"\nstate_dir = "{tmp_path}"\nsocket = "/s"\n[scheduler]\n[evidence]\n'
    return file.parse(text + limits)


def test_a_log_is_cut_from_its_start_and_only_the_daemons_user_can_reach_it(tmp_path):
    folder = EvidenceFolder(config(tmp_path))
    folder.write("cpu-1", "m1", "console.txt", "x" * 2 * MEGABYTE + "kernel panic")
    saved = folder.read("cpu-1", None)["files"]["console.txt"]
    assert (len(saved), saved[-12:]) == (MEGABYTE, "kernel panic")
    assert (tmp_path / "evidence/0123456789abcdef").stat().st_mode & 0o077 == 0


def test_the_oldest_goes_first_by_size_and_by_age_and_nothing_of_anyone_elses(tmp_path):
    folder, neighbour = (
        EvidenceFolder(config(tmp_path, 'max_total = "2MB"')),
        EvidenceFolder(config(tmp_path, "", "anothercluster")),
    )
    now = time.time()
    neighbour.write("cpu-1", "theirs", "console.txt", "x")
    for name, days, size in [("new", 0, MEGABYTE), ("recent", 1, MEGABYTE), ("over", 2, 1), ("old", 31, 1)]:
        folder.write("cpu-1", name, "console.txt", "x" * size)
        os.utime(folder.read("cpu-1", name)["folder"], (now, now - days * 86400))
    EvidenceFolder(config(tmp_path)).prune(now)
    assert folder.read("cpu-1", None)["others"] == ["recent", "over"]
    folder.prune(now)
    assert (folder.read("cpu-1", None)["machine"], folder.read("cpu-1", None)["others"]) == ("new", ["recent"])
    folder.prune(now + 365 * 86400)
    assert neighbour.read("cpu-1", None)["machine"] == "theirs"


@pytest.mark.parametrize("node", ["../..", "*", "cpu-[1-2]", ""])
def test_only_one_plain_name_can_be_asked_for(tmp_path, node):
    with pytest.raises(BadInput, match="not a node's name"):
        EvidenceFolder(config(tmp_path)).read(node, None)


def test_asking_for_what_was_never_saved_says_what_there_is(tmp_path):
    folder = EvidenceFolder(config(tmp_path))
    with pytest.raises(Problem, match="saved when a machine fails or is held"):
        folder.read("cpu-1", None)
    folder.write("cpu-1", "m1", "console.txt", "x")
    with pytest.raises(Problem, match="its saved machines are m1"):
        folder.read("cpu-1", "m2")


def test_a_source_that_hangs_or_fails_costs_only_its_own_file(tmp_path):
    never = threading.Event()
    views = iter(["State=DRAIN Reason=the real one", "State=DOWN"])
    loaded = SimpleNamespace(
        config=config(tmp_path, 'timeout = "1s"'),
        scheduler=SimpleNamespace(describe=lambda nodes: dict.fromkeys(nodes, next(views))),
        providers={
            "lab": SimpleNamespace(console=lambda instance: never.wait()),
            "odd": SimpleNamespace(console=lambda instance: 1 / 0),
        },
    )
    collector = Collector(SqliteStore(tmp_path / "state.db"))

    async def twice():
        return [await collector.collect(loaded, replace(machine(), provider=name)) for name in ("lab", "odd")]

    try:
        assert asyncio.run(twice()) == ["console.txt: no answer in 1s", "console.txt: division by zero"]
        files = EvidenceFolder(loaded.config).read("cpu-1", None)["files"]
    finally:
        never.set()
    assert (sorted(files), files["scheduler.txt"]) == (
        ["scheduler.txt", "timeline.txt"],
        "State=DRAIN Reason=the real one",
    )
