"""What the plain log says of ordinary events."""

import logging

import pytest

from tests.core import conftest as stories

story = stories.story


@pytest.fixture(autouse=True)
def _leave_the_log_on(monkeypatch):
    monkeypatch.setattr("nodeward.sim.daemon._log", logging.getLogger("unused"))


def plain_lines(caplog):
    return [r.getMessage() for r in caplog.records if hasattr(r, "facts") and not r.detail]


@pytest.mark.parametrize("like", ["slurm", "pbs"])
def test_an_ordinary_machines_life_is_three_lines(story, caplog, like):
    world = story(like=like)
    caplog.set_level(logging.INFO, "nodeward")
    world.prove()
    world.run(30)
    launched, joined, ended = plain_lines(caplog)
    assert launched.startswith("cpu-1 booting: launched as ") and launched.endswith("(job 1 needs it)")
    assert joined.startswith("cpu-1 ready: joined after") and ended == "cpu-1 ending: idle for 10s"
    assert {"requested", "draining", "gone"} <= {r.facts["kind"] for r in caplog.records if hasattr(r, "facts")}


def test_names_that_open_again_are_told_of_in_plain_words(story, caplog):
    world = story(cpu="max = 0")
    caplog.set_level(logging.INFO, "nodeward")
    world.reload()
    world.run(10)
    assert plain_lines(caplog) == ["cpu-[1-8] are available again"]
