"""How an account's budget puts off the unstarted tasks of a Slurm array."""

from dataclasses import replace

import pytest

from nodeward.core.ports.snapshot import Stage
from nodeward.schedulers.slurm.parse import jobs
from nodeward.sim import scheduler
from tests.money.test_account_budgets import finish, limit, submit
from tests.money.test_budgets import told


def array_row(reason):
    fields = {"JobID": "25", "JobArrayID": "25_[1-300]", "State": "PENDING", "Partition": "cpu", "RestartCnt": "0"}
    row = [(fields | {"Account": "small", "Reason": reason}).get(field, "") for field in jobs.FIELDS]
    return jobs.parse([row], {"cpu": frozenset({"cpu"})}, 0.0).jobs["25"]


@pytest.mark.parametrize(
    ("reason", "put_off"),
    [
        ("JobArrayTaskLimit", True),
        ("BeginTime,JobArrayTaskLimit,None", True),
        ("QOSMaxJobsPerUserLimit", True),
        ("QOSMaxCpuPerJobLimit", False),
        ("Dependency", False),
    ],
)
def test_an_array_that_waits_for_its_own_tasks_is_put_off(story, monkeypatch, reason, put_off):
    row, view = array_row(reason), scheduler.job_view
    assert row.stage is Stage.BLOCKED
    world = story()
    limit(world, 0.0)
    world.run(2)
    monkeypatch.setattr(
        scheduler, "job_view", lambda job, now: replace(row, id=job.id, not_before=view(job, now).not_before)
    )
    job = submit(world, "small", held=True)
    world.run(30)
    assert (job.not_before > world.now + 3000) == put_off == ("account small is spent" in told(world, job))
    monkeypatch.undo()
    job.held = False
    finish(world)


@pytest.mark.parametrize(
    ("shown", "named"),
    [("8_[3-90%2]", "8_[3-90]"), ("8_[1-13:4%2]", "8_[1,5,9,13]"), ("8_[1,3,...]", None), ("8_[1-999999:2]", None)],
)
def test_unstarted_tasks_are_named_as_scontrol_takes_them(shown, named):
    assert jobs.unstarted_tasks(shown) == named
