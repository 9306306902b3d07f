"""The story's cluster as a lab, with real Slurm."""

import time
import tomllib
from collections.abc import Callable
from datetime import datetime
from typing import Any

from nodeward.demo.story import POOL, ClusterView, EventSummary, Job
from nodeward.lab import files
from nodeward.lab.faults import FaultKind, LabFault
from nodeward.lab.lab import Lab

_FINISH = "finish"
"""Jobs run until this file exists."""
_POLL = 0.5


class RealCluster:
    def __init__(self, lab: Lab, ask_daemon: Callable[..., Any]) -> None:
        self._lab = lab
        self._ask = ask_daemon

    def now(self) -> float:
        return time.time()

    def wait(self) -> None:
        time.sleep(_POLL)

    def look(self) -> ClusterView:
        columns = "--Format=JobID:|,State:|,RestartCnt:|,NodeList:"
        lines = self._lab.output("squeue", "--noheader", "--states=all", "--sort=i", columns).splitlines()
        rows = (line.strip().split("|") for line in lines)
        jobs = [Job(number, state, int(requeues), nodes) for number, state, requeues, nodes in rows]
        status, machines = self._ask("/v1/status"), self._lab.machines()
        return ClusterView(status, jobs, [m["started_at"] for m in machines], sum(m["running"] for m in machines))

    def events(self, since: float) -> list[EventSummary]:
        return [
            EventSummary(datetime.fromisoformat(event["at"]).timestamp(), event["kind"], event["cause"], event["text"])
            for event in self._ask("/v1/events", since=since, limit=1000)
        ]

    def free_names(self) -> int:
        return (
            self._lab.output("sinfo", "--noheader", "--Node", f"--partition={POOL}", "--format=%T")
            .split()
            .count("idle~")
        )

    def submit(self, width: int) -> None:
        self._lab.output(
            "sbatch", "--exclusive", f"--nodes={width}", f"--wrap=until [ -e {_FINISH} ]; do sleep 1; done"
        )

    def finish_jobs(self) -> None:
        (self._lab.layout / _FINISH).touch()

    def refuse_a_launch(self) -> None:
        self._lab.inject(LabFault(FaultKind.TRANSIENT, count=1))

    def roll_out(self, *, broken: bool) -> None:
        self._lab.inject(LabFault(FaultKind.NO_JOIN if broken else FaultKind.CLEAR))
        config = self._lab.layout.config
        change = {"providers": {"lab": {"image": "broken" if broken else "fixed"}}}
        config.write_text(files.to_toml(files.merged(tomllib.loads(config.read_text()), change)))
        self._lab.ask("reload-daemon")
