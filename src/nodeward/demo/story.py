"""The story that `nodeward demo` tells. It acts on a cluster, waits for what should follow, and says what it finds."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from nodeward.core.model.events import EventKind
from nodeward.core.model.reasons import Cause, span
from nodeward.core.problem import Problem
from nodeward.demo.cluster import POOL, Cluster, Happening, Scene

_FIRST_WIDTHS = (1, 1, 1, 2)
_LATER_JOBS = 6
"""More than the canary, so that the saving shows."""
_TIMEOUT = 90.0


class Audience(Protocol):
    def step(self, title: str) -> AbstractContextManager[None]: ...

    def say(self, sentence: str) -> None: ...

    def show(self, scene: Scene) -> None: ...


class Story:
    def __init__(self, cluster: Cluster, audience: Audience) -> None:
        self._cluster = cluster
        self._audience = audience
        self._say = audience.say

    def tell(self) -> None:
        steps = {
            "Scale up from zero": self._scale_up,
            "A launch fails": self._fail_a_launch,
            "A broken image": self._break_the_image,
            "The image is fixed": self._fix_the_image,
            "Scale to zero": self._scale_down,
        }
        for number, (title, step) in enumerate(steps.items(), 1):
            with self._audience.step(f"{number}/{len(steps)} {title}"):
                step()

    def _scale_up(self) -> None:
        scene = self._until("the daemon to read the scheduler", lambda now: now.status["read_at"])
        self._say(f"Pool {POOL} has {scene.pool['nodes']} node names and {_count(scene.running, 'machine')}.")
        began = self._submit(_FIRST_WIDTHS)
        scene = self._until("the first jobs to run", lambda now: now.all_jobs("RUNNING"))
        self._say(
            f"{_count(len(scene.jobs), 'job')} run on {_count(scene.running, 'machine')}, {self._since(began)} later."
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
        scene = self._until("the jobs to wait", lambda now: sum(j.state == "PENDING" for j in now.jobs) == _LATER_JOBS)
        wasted = sum(began < start < opened for start in scene.starts)
        self._say(f"The breaker opens, with {_count(wasted, 'machine')} wasted for {_LATER_JOBS} waiting jobs.")
        self._watch_a_probe(opened, before)

    def _watch_a_probe(self, opened: float, before: Scene) -> None:
        self._event("a probe to start", opened, lambda event: event.cause == Cause.PROBE)
        self._say("Now it only probes, with no job at stake.")
        self._event("the probe to fail", self._cluster.now(), lambda event: event.cause == Cause.NEVER_JOINED)
        scene = self._look()
        probes = sum(start > opened for start in scene.starts)
        unharmed = sum(job in before.jobs for job in scene.jobs)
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
        scene = self._until("the waiting jobs to run", lambda now: now.all_jobs("RUNNING"))
        self._say(
            f"All {len(scene.jobs)} jobs run on {_count(scene.running, 'machine')}, {self._since(began)} after the fix."
        )

    def _scale_down(self) -> None:
        self._cluster.finish_jobs()
        scene = self._until("the jobs to finish", lambda now: now.all_jobs("COMPLETED"))
        began = self._cluster.now()
        self._say(f"All {len(scene.jobs)} jobs complete, and their machines fall idle.")
        scene = self._until("the machines to end", lambda now: not (now.running or now.status["machines"]))
        self._say(
            f"{self._since(began)} later, {scene.running} of the {len(scene.starts)} machines ever started are running."
        )
        self._until("every name to be free", lambda now: self._cluster.free_names() == now.pool["nodes"])
        self._say(f"All {scene.pool['nodes']} names are free for the next job.")

    def _submit(self, widths: Sequence[int]) -> float:
        """Returns when it began."""
        began = self._cluster.now()
        for width in widths:
            self._cluster.submit(width)
        self._say(f"Submitted {_count(len(widths), 'job')}.")
        return began

    def _event(self, what: str, since: float, fits: Callable[[Happening], bool]) -> Happening:
        """Read from the history, which misses nothing that came and went between two looks."""
        self._until(what, lambda _: any(map(fits, self._cluster.events(since))))
        return next(filter(fits, self._cluster.events(since)))

    def _until(self, what: str, holds: Callable[[Scene], object]) -> Scene:
        deadline = self._cluster.now() + _TIMEOUT
        while not holds(scene := self._look()):
            if self._cluster.now() > deadline:
                raise Problem(f"the demo waited {span(_TIMEOUT)} in vain for {what}")
            self._cluster.wait()
        return scene

    def _look(self) -> Scene:
        scene = self._cluster.look()
        self._audience.show(scene)
        return scene

    def _since(self, began: float) -> str:
        return span(self._cluster.now() - began)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
