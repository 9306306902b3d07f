"""A whole pass at 50,000 names and at a tenth of that, and how soon a hook is answered meanwhile."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

from benchmarks import cluster, daemons, labs
from benchmarks.cluster import Size
from benchmarks.daemons import Pass
from benchmarks.figures import Table, spread
from nodeward.core.problem import Problem
from nodeward.lab.lab import Lab

SMALL, LARGE = Size(5_000, 1_000), Size(50_000, 10_000)
OFTEN = 'poll = "1s"'
_SAMPLES = 15
_TARGET = 2.0
_TARGET_MB = 400
_TARGET_RATIO = 12
_HOOK_TARGET = 0.1
_HOOK_EVERY = 0.02
_REBUILDING = "Rebuilding a lost state file"


@dataclass(frozen=True)
class Run:
    cases: dict[str, list[Pass]]
    hooks: dict[str, list[float]]
    peak_mb: float

    @property
    def steady(self) -> float:
        return median(one.own for one in self.cases["Steady"])


def tables() -> list[Table]:
    small, large = _run(SMALL), _run(LARGE)
    table = Table("A pass at 50,000 names", ("Case", str(LARGE), "Waiting for Slurm", str(SMALL), "Waiting for Slurm"))
    for case, passes in large.cases.items():
        cells = (case, *_cells(passes), *_cells(small.cases[case]))
        if case == _REBUILDING:
            table.add(*cells)
        else:
            table.add(*cells, target=f"{_TARGET:g} s", met=median(one.own for one in passes) <= _TARGET)
    memory = (f"{large.peak_mb:.0f} MB", "", f"{small.peak_mb:.0f} MB", "")
    table.add("Peak memory", *memory, target=f"{_TARGET_MB} MB", met=large.peak_mb <= _TARGET_MB)
    ratio = large.steady / small.steady
    table.add("Steady, as a ratio", f"{ratio:.1f}", "", "1", "", target=f"{_TARGET_RATIO}", met=ratio <= _TARGET_RATIO)
    return [table, _hook_table(large)]


def _cells(passes: list[Pass]) -> tuple[str, str]:
    return spread([one.own for one in passes], digits=2), spread([one.waited for one in passes], digits=2)


def _hook_table(run: Run) -> Table:
    table = Table("A hook call during that pass", ("While", "Calls", "Median", "Worst"))
    for case, times in run.hooks.items():
        cells = (f"{len(times):,}", f"{1000 * median(times):.1f} ms", f"{1000 * max(times):.0f} ms")
        table.add(case, *cells, target=f"{1000 * _HOOK_TARGET:g} ms", met=max(times) <= _HOOK_TARGET)
    return table


def _run(size: Size) -> Run:
    with cluster.running(size, OFTEN) as lab:
        return _measure(lab, size)


def _measure(lab: Lab, size: Size) -> Run:
    with daemons.timed(lab, size) as daemon:
        steady = daemon.steady(_SAMPLES)
        adopting = daemon.next(1, daemon.whole, "the machines to be taken in")
        peak_mb = daemon.passes()[-1].peak_mb
    with daemons.timed(lab, size) as daemon:
        restarted = daemon.next(1, daemon.whole, "the first pass")
        changed = _drain(lab, daemon, 1, size.up // 2)
        with _calling(lab) as calls:
            calm = daemon.next(_SAMPLES, daemon.whole, "passes beside hook calls", after=time.monotonic())
            busy = _drain(lab, daemon, size.up // 2 + 1, size.up)
        # One more, since calls made during a pass that has not ended would seem to fall between two.
        daemon.next(1, daemon.whole, "a last pass", after=time.monotonic())
        every = daemon.passes()
        peak_mb = max(peak_mb, every[-1].peak_mb)
    cases = {
        "Steady": steady,
        "First after a restart": restarted,
        "Half the nodes that are up have changed": changed,
        _REBUILDING: adopting,
    }
    during = {
        "A steady pass runs": _during(calls, calm),
        "A pass with half the nodes changed runs": _during(calls, busy),
    }
    between = [end - start for start, end in calls if not _during([(start, end)], every)]
    return Run(cases, during | {"No pass runs": between}, peak_mb)


def _drain(lab: Lab, daemon: daemons.TimedDaemon, first: int, last: int) -> list[Pass]:
    """Drain the nodes as a person would, and return the pass that commits a row for each."""
    now = time.monotonic()
    labs.output(lab, "scontrol", "update", f"nodename={cluster.names(first, last)}", "state=drain", "reason=firmware")
    return daemon.next(1, lambda one: one.changes > last - first, "the pass that sees the drains", after=now)


def _during(calls: list[tuple[float, float]], passes: list[Pass]) -> list[float]:
    return [end - start for start, end in calls if any(start < one.ended and end > one.began for one in passes)]


@contextlib.contextmanager
def _calling(lab: Lab) -> Iterator[list[tuple[float, float]]]:
    """Sends the resume hook's request again and again. Unlike the hook, it waits for as long as the answer takes."""
    calls, done = [], threading.Event()

    def call() -> None:
        while not done.wait(_HOOK_EVERY):
            began = time.monotonic()
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(60)
                connection.connect(str(lab.layout / "run/nodeward.sock"))
                connection.sendall(b"POST /v1/wake HTTP/1.0\r\nContent-Length: 0\r\n\r\n")
                answer = connection.makefile("rb").read()
            if not answer.startswith(b"HTTP/1.0 200"):
                raise Problem(f"the daemon answered a hook with {answer[:80]!r}")
            calls.append((began, time.monotonic()))

    with ThreadPoolExecutor(1) as threads:
        calling = threads.submit(call)
        try:
            yield calls
        finally:
            done.set()
        calling.result()
