"""What the plain log says of ordinary events."""

import logging
from dataclasses import replace

import pytest

from nodeward.cli.report import history
from nodeward.sim import scheduler
from tests.core import conftest as stories
from tests.money.test_account_budgets import finish, limit, submit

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


@pytest.mark.parametrize(
    ("kind", "line"),
    [("in-service", "cpu-3 is available again"), ("ready", "cpu-3 ready: this has ended: idle for 10s")],
)
def test_events_and_why_use_the_logs_words(kind, line):
    event = {"at": "2026-11-01T00:00:00Z", "kind": kind, "nodes": ["cpu-3"], "job": None, "pool": "cpu"}
    assert history._event_line(event | {"text": "no longer so: idle for 10s"}).endswith(f"  {line}")


@pytest.mark.parametrize(("requeueable", "kind"), [(True, "job-deferred"), (False, "job-refused")])
def test_a_task_that_a_budget_refuses_is_one_line_under_its_users_id(story, caplog, monkeypatch, requeueable, kind):
    world, view = story(), scheduler.job_view
    monkeypatch.setattr(scheduler, "job_view", lambda job, now: replace(view(job, now), known_as="25_3"))
    limit(world, 0.0)
    world.run(2)
    caplog.set_level(logging.INFO, "nodeward")
    job = submit(world, "small", requeueable=requeueable)
    world.wait(lambda: job.outcome or job.not_before > world.now + 3000, limit=3600)
    assert [line.partition(":")[0] for line in plain_lines(caplog) if line.startswith("job ")] == [f"job 25_3 {kind}"]
    finish(world)
