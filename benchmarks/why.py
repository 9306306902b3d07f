"""How often the scheduler is read while a user loops `nodeward why`, and while nobody does."""

import json
import re
import sys
import time

from benchmarks import labs
from benchmarks.figures import Table
from nodeward.lab.lab import Lab
from nodeward.lab.layout import Options

_POLL = 5
_SECONDS = 30
_LOOP = """
import sys, threading, time
from nodeward.cli.client import Client
from nodeward.core.problem import BadInput
client, end, answers = Client.of(None), time.monotonic() + float(sys.argv[1]), []
def loop(subject):
    while time.monotonic() < end:
        try:
            answers.append(client.get("/v1/why", subject=subject))
        except BadInput as error:
            answers.append(error)
threads = [threading.Thread(target=loop, args=(subject,), daemon=True) for subject in sys.argv[2:]]
for thread in threads:
    thread.start()
time.sleep(end - time.monotonic())
print(len(answers))
"""
"""It calls the socket directly, which is far faster than starting the command each time."""
_CASES = {"Nobody asks": (), "Four loops on an unknown job": ("999",) * 4, "One loop on a pool": ("cpu",)}


def tables() -> list[Table]:
    table = Table("A user who loops why", ("Case", "Answers", "Readings", "In"))
    with labs.temporary(Options(config=f'[scheduler]\npoll = "{_POLL}s"')) as lab:
        # A daemon that has just started reads more often.
        labs.until(lambda: _await_reading(lab) > _POLL - 1, "the daemon to settle")
        for case, subjects in _CASES.items():
            # Each case starts just after a reading, so that all are alike.
            _await_reading(lab)
            before, began = _listings(lab), time.monotonic()
            answers = int(labs.output(lab, sys.executable, "-c", _LOOP, str(_SECONDS), *subjects))
            readings, took = _listings(lab) - before, time.monotonic() - began
            met = 0 < readings <= took // _POLL + 1 and bool(answers) == bool(subjects)
            table.add(case, f"{answers:,}", str(readings), f"{took:.0f} s", target=f"one each {_POLL} s", met=met)
        _await_reading(lab)
        job = labs.output(lab, "sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true").strip()
        found = json.loads(labs.output(lab, "nodeward", "why", job, "--json"))["name"] == job
        table.add("A job submitted just after a reading", "1", "", "", target="it is found", met=found)
    return [table]


def _listings(lab: Lab) -> int:
    """Return slurmctld's own count of the node listings that it has given. Each reading asks for one."""
    count = re.search(r"REQUEST_NODE_INFO\s.*?count:(\d+)", labs.output(lab, "sdiag"))
    return int(count[1]) if count else 0


def _await_reading(lab: Lab) -> float:
    """Return how long the wait was."""
    before, began = _listings(lab), time.monotonic()
    labs.until(lambda: _listings(lab) > before, "a reading")
    return time.monotonic() - began
