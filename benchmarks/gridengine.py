"""How long a Grid Engine job waits for a cold host, beyond the time that the machine takes to boot."""

import time
from statistics import median

from benchmarks import labs
from benchmarks.figures import Table, spread
from benchmarks.starts import BOOT, SAMPLES
from nodeward.core.problem import Problem
from nodeward.lab.lab import Lab
from nodeward.lab.layout import Options

_SPACING = 15 / SAMPLES
"""Spreads the jobs over Grid Engine's 15 s round, and over the daemon's polls."""
_TARGET = 6.0
_JOB = "#!/bin/sh\ndate +%s.%N > started.new && mv started.new $JOB_ID.started\nsleep 3600\n"


def tables() -> list[Table]:
    waits = cold_starts()
    table = Table("Grid Engine", ("Case", "From submission to running, less boot time"))
    table.add("Cold start", spread(waits), target=f"{_TARGET:g} s", met=median(waits) <= _TARGET)
    return [table]


def cold_starts() -> list[float]:
    """Return each job's wait beyond the boot. A job fills its host and stays, so the next needs a new machine."""
    options = Options(scheduler="gridengine", nodes=SAMPLES, boot=BOOT, config='scheduler.poll = "2s"')
    with labs.temporary(options) as lab:
        (lab.layout / "job.sh").write_text(_JOB)
        began = time.time()
        waits = []
        for _ in range(SAMPLES):
            labs.pause((began - time.time()) % _SPACING)
            submitted_at = time.time()
            job = labs.output(lab, "qsub", "-terse", "-pe", "smp", "4", "job.sh").strip()
            waits.append(_started_at(lab, job) - submitted_at - BOOT)
        if len(lab.machines()) != SAMPLES:
            raise Problem(f"{SAMPLES} jobs were to have a new machine each, and {len(lab.machines())} were launched")
        return waits


def _started_at(lab: Lab, job: str) -> float:
    path = lab.layout / f"{job}.started"
    labs.until(path.exists, f"job {job} to start")
    return float(path.read_text())
