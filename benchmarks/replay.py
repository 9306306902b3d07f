"""`nodeward replay`: its time and its advice on three public traces, and its figures beside real Slurm's."""

import json
import math
import os
import random
import resource
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from benchmarks import labs
from benchmarks.figures import Table
from nodeward.core.model.reasons import span
from nodeward.core.problem import Problem
from nodeward.lab.lab import Lab
from nodeward.lab.layout import Options
from nodeward.replay.report import USUAL
from nodeward.replay.run import percentile_95

_FOLDER = Path(os.environ.get("NODEWARD_TRACES") or Path(__file__).parents[2] / "shared/traces")
_LARGEST = "LCG.swf.gz"
_TRACES = (_LARGEST, "NASA-iPSC-1993-3.1-cln.swf.gz", "hpc2n.swf")
_TARGET = 120.0

_LAB = Options(nodes=8, boot=8.0, boot_timeout=60.0, idle=10.0)
_SEED = 1
_NEAR = 0.25
"""The replay's clock has whole seconds, and these waits are only a few."""
_BURSTS = (0, 24, 70, 92, 135)
"""Seconds. After the short gaps some nodes are still up, and after the long ones none is."""


class _Job(NamedTuple):
    at: float
    runtime: int
    nodes: int
    cpus: int
    """On each node."""


class _Figures(NamedTuple):
    machine_seconds: float
    launches: int
    mean_wait: float
    p95_wait: float


def tables() -> list[Table]:
    return [_beside_slurm(), _public_traces(_FOLDER)]


def _public_traces(folder: Path) -> Table:
    columns = ("Trace", "Jobs", "Assumed pool", "Recommended", "Saves against 10m", "Mean wait, and at 10m")
    table = Table("Replay of public traces, with every default", (*columns, "Time", "CPU time"))
    for name in _TRACES:
        if (folder / name).exists():
            _add_trace(table, folder / name)
        else:
            absent = "not measured: name its folder in $NODEWARD_TRACES"
            table.add(name, absent, *[""] * 6, target=f"{_TARGET:.0f} s" if name == _LARGEST else "", met=False)
    return table


def _add_trace(table: Table, path: Path) -> None:
    began, cpu_before = time.monotonic(), _cpu_of_children()
    report = _replay(str(path))
    took, cpu = time.monotonic() - began, _cpu_of_children() - cpu_before
    best, (pool,) = report["recommended"], report["pools"]
    waits = {result["idle_seconds"]: result["mean_wait_seconds"] for result in report["results"]}
    timed = path.name == _LARGEST
    table.add(
        path.name,
        f"{report['jobs']:,}",
        f"{pool['max']} nodes of {pool['cpus']} CPUs",
        span(best["idle_seconds"]),
        f"{best['saved_share']:.1%}",
        f"{waits[best['idle_seconds']]:.1f} s, {waits[USUAL]:.1f} s",
        f"{took:.0f} s",
        f"{cpu:.0f} s",
        target=f"{_TARGET:.0f} s" if timed else "",
        met=not timed or took <= _TARGET,
    )


def _cpu_of_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _replay(*arguments: str, trace: str = "") -> Any:
    labs.pause(0)
    command = [sys.executable, "-m", "nodeward", "replay", "--json", *arguments]
    environment = {key: value for key, value in os.environ.items() if key != "NODEWARD_CONFIG"}
    done = subprocess.run(command, input=trace, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise Problem(f"the replay failed: {done.stderr.strip()}")
    return json.loads(done.stdout)


def _beside_slurm() -> Table:
    """Compare real Slurm with a replay that knows only the config, the jobs and the usual boot time."""
    with labs.temporary(_LAB) as lab:
        jobs, real = _run_in(lab, _workload())
        boot = _boot_time(lab)
        replayed = _replayed(lab, jobs, boot)
    title = f"{len(jobs)} jobs on real Slurm and replayed, with boots of {boot} s and an idle time of {_LAB.idle:g} s"
    table = Table(title, ("Figure", "Real Slurm", "Replay", "Difference"))
    names = ("Machine seconds", "Launches", "Mean wait (s)", "95th percentile wait (s)")
    for name, theirs, ours in zip(names, real, replayed, strict=True):
        cells = (f"{round(theirs, 1):g}", f"{round(ours, 1):g}", f"{ours / theirs - 1:+.0%}")
        table.add(name, *cells, target=f"within {_NEAR:.0%}", met=abs(ours / theirs - 1) <= _NEAR)
    return table


def _workload() -> list[_Job]:
    chance = random.Random(_SEED)
    moments = sorted(burst + chance.randint(0, 10) for burst in _BURSTS for _ in range(6))
    shapes = ((1, 1), (1, 1), (1, 2), (1, 4), (2, 4))
    return [_Job(at, chance.randint(3, 15), *chance.choice(shapes)) for at in moments]


def _run_in(lab: Lab, planned: list[_Job]) -> tuple[list[_Job], _Figures]:
    """Returns the jobs with the times at which they were really submitted."""
    began, submitted = time.time(), {}
    for job in planned:
        labs.pause(began + job.at - time.time())
        shape = (f"--nodes={job.nodes}", f"--ntasks-per-node={job.cpus}")
        script = f"--wrap=date +%s.%N; exec sleep {job.runtime}"
        job_id = labs.output(lab, "sbatch", "--parsable", "--output=%j.out", *shape, script).strip()
        submitted[job_id] = job._replace(at=time.time())
    labs.until(lambda: not labs.output(lab, "squeue", "--noheader"), "the jobs to end", every=1)
    labs.until(lambda: not any(machine["running"] for machine in lab.machines()), "the machines to end")
    waits = sorted(float((lab.layout / f"{key}.out").read_text().split()[0]) - job.at for key, job in submitted.items())
    lives = [machine["ended_at"] - machine["started_at"] for machine in lab.machines()]
    return list(submitted.values()), _Figures(sum(lives), len(lives), fmean(waits), percentile_95(waits))


def _boot_time(lab: Lab) -> int:
    """The median, from launch to joining. It is the lab's own delay, and then the agent's and slurmd's start."""
    events = json.loads(labs.output(lab, "nodeward", "events", "--json", "--limit=10000"))
    at = {(event["machine"], event["cause"]): datetime.fromisoformat(event["at"]).timestamp() for event in events}
    return round(median(at[key] - at[key[0], "launched"] for key in at if key[1] == "joined"))


def _replayed(lab: Lab, jobs: list[_Job], boot: int) -> _Figures:
    rows = (f"{math.floor(job.at)}|{job.runtime}|{job.nodes}|{job.nodes * job.cpus}\n" for job in jobs)
    sure = ("--launch-failures=0", "--boot-failures=0")
    flags = (f"--config={lab.layout.config}", f"--boot={boot}", f"--idle={_LAB.idle}", *sure)
    result = _replay("-", *flags, trace="Submit|ElapsedRaw|NNodes|NCPUS\n" + "".join(rows))["results"][0]
    waits = result["mean_wait_seconds"], result["p95_wait_seconds"]
    return _Figures(result["machine_hours"] * 3600, result["launches"], *waits)
