"""Flags that only choose or pass something on, each followed from the command line to a real daemon."""

import subprocess
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from nodeward.core.model.events import Event, EventKind
from nodeward.core.model.state import changes
from nodeward.daemon.meter import Heading, Use, millis
from nodeward.daemon.store.sqlite import SqliteStore
from tests.cli.support import NODEWARD, new_folder
from tests.daemon.records import REASON, with_machines
from tests.waiting import eventually

LAST_MONTH = (datetime.now(UTC).replace(day=1) - timedelta(days=1)).strftime("%Y-%m")
HOUR = 3_600_000


def an_hour_on(day):
    start = millis(datetime.fromisoformat(f"{LAST_MONTH}-{day}T00:00Z").timestamp())
    return start, start + HOUR, Heading("cpu", 2.0, Use.IDLE)


@pytest.fixture(scope="module")
def site():
    """It has one machine, three events, and an hour of machine time on each of two days of last month."""
    now, state = time.time(), with_machines(1)
    subjects = (("old", "m7", "11"), ("old", "m8", "12"), ("other", "m8", "13"))
    events = [Event(now, EventKind.ALERT, REASON, pool, (), machine, job) for pool, machine, job in subjects]
    meter = SimpleNamespace(unsaved=Counter({an_hour_on(10): HOUR, an_hour_on(20): HOUR}), jobs_to_save={}, until=now)
    with new_folder() as folder:
        folder.install_slurm()
        # A daemon that cannot read its scheduler leaves the machine as it is.
        folder.program("bin/squeue", "exit 1")
        folder.state_file.parent.mkdir()
        with closing(SqliteStore(folder.state_file)) as store:
            store.commit(SimpleNamespace(state=state, changes=changes(None, state), events=events, gone=[]), meter)
        with subprocess.Popen([*NODEWARD, "run", "--config", folder.config]) as daemon:
            try:
                eventually(lambda: daemon.poll() is not None or folder.socket.exists())
                yield folder
            finally:
                daemon.kill()


@pytest.mark.parametrize(
    ("flag", "jobs"), [("--pool=old", ["11", "12"]), ("--machine=m8", ["12", "13"]), ("--job=11", ["11"])]
)
def test_events_are_chosen_by_their_subject(site, flag, jobs):
    assert [event["job"] for event in site.json("events", flag)] == jobs


@pytest.mark.parametrize(("flag", "cost"), [(f"--month={LAST_MONTH}", 4.0), (f"--until={LAST_MONTH}-15", 2.0)])
def test_costs_are_chosen_by_their_period(site, flag, cost):
    report = site.json("cost", flag)
    assert (report["since"], report["total"]["cost"]) == (f"{LAST_MONTH}-01T00:00:00+00:00", cost)


def test_a_replacement_is_called_off(site):
    assert site.run("replace", "cpu-1").stdout.startswith("Replacing cpu-1")
    assert site.run("replace", "cpu-1", "--cancel").stdout == "No longer replacing cpu-1.\n"
    assert site.json("status")["replacing"] == []
