"""The story's cluster on the simulator, with the lab's own config. It needs no other program and no privilege."""

import math
import tempfile
import time
from pathlib import Path

from nodeward.config import hostlist
from nodeward.core.model.instances import ErrorClass, Failure
from nodeward.core.ports.snapshot import Power, Stage
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.reports import status
from nodeward.demo.story import OPTIONS, POOL, ClusterView, EventSummary, Job
from nodeward.lab import files
from nodeward.lab.layout import Layout
from nodeward.sim import scheduler
from nodeward.sim.world import World

_STATES = {Stage.WAITING: "PENDING", Stage.STARTING: "CONFIGURING", Stage.RUNNING: "RUNNING"}
_REFUSAL = Failure(ErrorClass.TRANSIENT, "InternalError: the simulated cloud had a passing fault")


class SimulatedCluster:
    def __init__(self, pause: float) -> None:
        """Make a cluster on which each simulated second takes `pause` real seconds."""
        self._loaded = _load_config()
        self._pause = pause
        self._jobs: list[scheduler.Job] = []
        self.world = World(self._loaded.spec, boot=OPTIONS.boot)

    def now(self) -> float:
        return self.world.now

    def wait(self) -> None:
        time.sleep(self._pause)
        self.world.run(1)

    def look(self) -> ClusterView:
        daemon, machines = self.world.daemon, self.world.record.machines
        snapshot = daemon.last_pass.snapshot if daemon.last_pass else None
        report = status.status(self._loaded, daemon.state, snapshot, {}, self.now())
        jobs = [
            Job(job.id, (job.outcome or _STATES[job.stage]).upper(), job.restarts, hostlist.fold(job.nodes))
            for job in self._jobs
        ]
        return ClusterView(report, jobs, [m.started for m in machines], sum(m.ended == math.inf for m in machines))

    def events(self, since: float) -> list[EventSummary]:
        events = self.world.daemon.events
        return [EventSummary(e.at, e.kind, e.reason.cause, e.reason.text) for e in events if e.at >= since]

    def free_names(self) -> int:
        nodes = (self.world.scheduler.nodes[name] for name in self._loaded.spec.pools[POOL].nodes)
        return sum(node.open and node.power is Power.OFF for node in nodes)

    def submit(self, width: int) -> None:
        self._jobs.append(self.world.submit(POOL, math.inf, width=width))

    def finish_jobs(self) -> None:
        for job in self._jobs:
            if job.stage is Stage.RUNNING:
                self.world.scheduler.finish(job, "completed", self.now())

    def refuse_a_launch(self) -> None:
        self.world.provider.faults.next_refusals.append(_REFUSAL)

    def roll_out(self, *, broken: bool) -> None:
        self.world.provider.faults.bad_images = {POOL} if broken else set()
        self.world.provider.image = "broken" if broken else "fixed"


def _load_config() -> LoadedConfig:
    with tempfile.TemporaryDirectory(prefix="nodeward-demo-") as folder:
        layout = Layout(Path(folder))
        files.write_config(layout, OPTIONS, {"scheduler": {"kind": "slurm"}})
        return LoadedConfig.load(layout.config)
