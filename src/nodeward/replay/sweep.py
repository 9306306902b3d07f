"""One replay for each idle time, on as many processors as there are."""

import ctypes
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass

from nodeward.core.model.spec import Spec
from nodeward.core.problem import Problem
from nodeward.replay.cloud import Conditions
from nodeward.replay.run import Outcome, Replay
from nodeward.replay.workload import Arrival

_REPORT_EVERY = 0.2


class _Abandoned(Exception):
    pass


@dataclass(frozen=True)
class _Task:
    spec: Spec
    arrivals: Sequence[Arrival]
    conditions: Conditions
    done: "ctypes.Array[ctypes.c_long]"
    """Jobs run so far, for each idle time."""
    abandoned: ctypes.c_bool


_task: _Task
"""A worker's task. Shared memory can be handed over only as a process starts."""


def sweep(
    spec: Spec,
    arrivals: Sequence[Arrival],
    conditions: Conditions,
    idle_times: Sequence[float],
    report: Callable[[float], None] = lambda _: None,
) -> list[Outcome]:
    """Return the outcome of a replay for each idle time. `report` is told the share of the work that is done."""
    done = multiprocessing.RawArray(ctypes.c_long, len(idle_times))
    task = _Task(spec, arrivals, conditions, done, multiprocessing.RawValue(ctypes.c_bool))
    count = min(len(idle_times), len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(count, initializer=_begin, initargs=(task,)) as workers:
        try:
            futures = [workers.submit(_replay, place, idle) for place, idle in enumerate(idle_times)]
            while wait(futures, _REPORT_EVERY).not_done:
                report(sum(done) / (len(arrivals) * len(idle_times)))
            return [future.result() for future in futures]
        except BrokenProcessPool:
            raise Problem("a worker was killed, perhaps for want of memory; replay a shorter period") from None
        finally:
            task.abandoned.value = True


def _begin(task: _Task) -> None:
    global _task
    _task = task
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _replay(place: int, idle: float) -> Outcome:
    def report(jobs: int) -> None:
        if _task.abandoned.value:
            raise _Abandoned
        _task.done[place] = jobs

    report(0)
    return Replay(_task.spec, _task.arrivals, _task.conditions, idle).run(report)
