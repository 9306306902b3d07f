"""The story that `nodeward demo` tells. It acts on a cluster, waits for what should follow, and says what it finds."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from nodeward.core.model.events import EventKind
from nodeward.core.model.reasons import Cause, span
from nodeward.core.problem import Problem
from nodeward.lab.layout import Options

# The jobs need every name, so none is held for a look.
OPTIONS = Options(nodes=12, boot=4.0, boot_timeout=15.0, idle=10.0, config="pools.cpu.keep_failed = 0")
POOL = "cpu"
_FIRST_WIDTHS = (1, 1, 1, 2)
_LATER_JOBS = 6
"""More than the canary, so that the saving shows."""
_TIMEOUT = 90.0


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    """The state, as Slurm spells it."""
    requeues: int
    nodes: str


@dataclass(frozen=True)
class ClusterView:
    """The cluster at one moment."""

    status: Any
    """What `nodeward status --json` prints."""
    jobs: list[Job]
    starts: list[float]
    """When each machine was started. This and `running` are the provider's own word."""
    running: int

    @property
    def pool(self) -> Any:
        return next(pool for pool in self.status["pools"] if pool["name"] == POOL)

    def all_jobs(self, state: str) -> bool:
        """Return whether every job has this state, and the daemon, which lags a moment, shows none waiting."""
        return all(job.state == state for job in self.jobs) and not self.pool["waiting_jobs"]


@dataclass(frozen=True)
class EventSummary:
    """The part of an event that the story reads."""

    at: float
    kind: str
    cause: str
    text: str


class DemoCluster(Protocol):
    def now(self) -> float: ...

    def wait(self) -> None:
        """Let a moment pass."""

    def look(self) -> ClusterView: ...

    def events(self, since: float) -> list[EventSummary]: ...

    def free_names(self) -> int:
        """Return how many of the pool's names the scheduler has as off and in service."""

    def submit(self, width: int) -> None:
        """Submit a job that takes whole nodes and runs until `finish_jobs`, so that no clock decides its end."""

    def finish_jobs(self) -> None: ...

    def refuse_a_launch(self) -> None: ...

    def roll_out(self, *, broken: bool) -> None:
        """Roll out a new image. The machines of a broken image never join."""


class Display(Protocol):
    def step(self, title: str) -> AbstractContextManager[None]: ...

    def say(self, sentence: str) -> None: ...

    def show(self, view: ClusterView) -> None: ...


class Story:
    def __init__(self, cluster: DemoCluster, display: Display) -> None:
        self._cluster = cluster
        self._display = display
        self._say = display.say

    def tell(self) -> None:
        steps = {
            "Scale up from zero": self._scale_up,
            "A launch fails": self._fail_a_launch,
            "A broken image": self._break_the_image,
            "The image is fixed": self._fix_the_image,
            "Scale to zero": self._scale_down,
        }
        for number, (title, step) in enumerate(steps.items(), 1):
            with self._display.step(f"{number}/{len(steps)} {title}"):
                step()

    def _scale_up(self) -> None:
        view = self._until("the daemon to read the scheduler", lambda now: now.status["read_at"])
        self._say(f"Pool {POOL} has {view.pool['nodes']} node names and {_count(view.running, 'machine')}.")
        began = self._submit(_FIRST_WIDTHS)
        view = self._until("the first jobs to run", lambda now: now.all_jobs("RUNNING"))
        self._say(
            f"{_count(len(view.jobs), 'job')} run on {_count(view.running, 'machine')}, {self._since(began)} later."
        )

    def _fail_a_launch(self) -> None:
        self._cluster.refuse_a_launch()
        began = self._submit([1])
        refusal = self._event("a launch to fail", began, lambda event: event.cause == Cause.TRANSIENT)
        self._say(f"Refused: {refusal.text}")
        job = self._until("the job to outlive its failed launch", lambda now: now.all_jobs("RUNNING")).jobs[-1]
        self._say(
            f"nodeward tries again. Job {job.id} runs on {job.nodes} after {self._since(began)}, "
            f"with {_count(job.requeues, 'requeue')}."
        )

    def _break_the_image(self) -> None:
        self._cluster.roll_out(broken=True)
        before = self._until("the daemon to notice the new image", lambda now: not now.pool["proven"])
        self._say("A new image is rolled out. Its machines boot, but never join the cluster.")
        began = self._submit([1] * _LATER_JOBS)
        opened = self._event("the breaker to open", began, lambda event: event.kind == EventKind.BREAKER_OPENED).at
        view = self._until("the jobs to wait", lambda now: sum(j.state == "PENDING" for j in now.jobs) == _LATER_JOBS)
        wasted = sum(began < start < opened for start in view.starts)
        self._say(f"The breaker opens, with {_count(wasted, 'machine')} wasted for {_LATER_JOBS} waiting jobs.")
        self._watch_a_probe(opened, before)

    def _watch_a_probe(self, opened: float, before: ClusterView) -> None:
        self._event("a probe to start", opened, lambda event: event.cause == Cause.PROBE)
        self._say("Now it only probes, with no job at stake.")
        self._event("the probe to fail", self._cluster.now(), lambda event: event.cause == Cause.NEVER_JOINED)
        view = self._look()
        probes = sum(start > opened for start in view.starts)
        unharmed = sum(job in before.jobs for job in view.jobs)
        self._say(
            f"The probe fails, at a cost of {_count(probes, 'machine')}. "
            f"{unharmed} of {len(before.jobs)} earlier jobs run on."
        )

    def _fix_the_image(self) -> None:
        began = self._cluster.now()
        self._cluster.roll_out(broken=False)
        self._say("A good image is rolled out. Nobody touches a node or a job.")
        closed = self._event("the breaker to close", began, lambda event: event.kind == EventKind.BREAKER_CLOSED)
        self._say(f"The breaker closes: a probe {closed.text}.")
        view = self._until("the waiting jobs to run", lambda now: now.all_jobs("RUNNING"))
        self._say(
            f"All {len(view.jobs)} jobs run on {_count(view.running, 'machine')}, {self._since(began)} after the fix."
        )

    def _scale_down(self) -> None:
        self._cluster.finish_jobs()
        view = self._until("the jobs to finish", lambda now: now.all_jobs("COMPLETED"))
        began = self._cluster.now()
        self._say(f"All {len(view.jobs)} jobs complete, and their machines fall idle.")
        view = self._until("the machines to end", lambda now: not (now.running or now.status["machines"]))
        self._say(
            f"{self._since(began)} later, {view.running} of the {len(view.starts)} machines ever started are running."
        )
        self._until("every name to be free", lambda now: self._cluster.free_names() == now.pool["nodes"])
        self._say(f"All {view.pool['nodes']} names are free for the next job.")

    def _submit(self, widths: Sequence[int]) -> float:
        """Submit one job of each width, and return when the first was submitted."""
        began = self._cluster.now()
        for width in widths:
            self._cluster.submit(width)
        self._say(f"Submitted {_count(len(widths), 'job')}.")
        return began

    def _event(self, what: str, since: float, fits: Callable[[EventSummary], bool]) -> EventSummary:
        """Wait for an event and return it. The history misses nothing that came and went between two looks."""
        self._until(what, lambda _: any(map(fits, self._cluster.events(since))))
        return next(filter(fits, self._cluster.events(since)))

    def _until(self, what: str, holds: Callable[[ClusterView], object]) -> ClusterView:
        deadline = self._cluster.now() + _TIMEOUT
        while not holds(view := self._look()):
            if self._cluster.now() > deadline:
                raise Problem(f"the demo waited {span(_TIMEOUT)} in vain for {what}")
            self._cluster.wait()
        return view

    def _look(self) -> ClusterView:
        view = self._cluster.look()
        self._display.show(view)
        return view

    def _since(self, began: float) -> str:
        return span(self._cluster.now() - began)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
