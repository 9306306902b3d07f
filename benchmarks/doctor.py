"""How fast `nodeward doctor` reads a big log, and in how much memory."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import labs
from benchmarks.figures import Table

TARGET_MB_PER_S = 50
TARGET_MB = 150
_BYTES = 1e9
_LINES = 10_000
_USAGE = """
import os, sys
_, _, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
"""
"""A child's peak memory starts at its parent's, so the parent must be a small one."""

_ROUTINE = (
    "_slurm_rpc_submit_batch_job: JobId={job} InitPrio={big} usec={small}",
    "sched: Allocate JobId={job} NodeList={node} #CPUs={small} Partition=main",
    "sched/backfill: _start_job: Started JobId={job} in main on {node}",
    "_job_complete: JobId={job} WEXITSTATUS 0",
    "_job_complete: JobId={job} done",
    "_slurm_rpc_kill_job: REQUEST_KILL_JOB JobId={job} uid {small}",
)
_NEWEST = tuple(line.replace("JobId={job} InitPrio", "JobId={job} SLUID=s{handle} InitPrio") for line in _ROUTINE)
_FAULTS = (
    "error: Nodes {node} not responding",
    "error: Node {node} appears to have a different slurm.conf than the slurmctld.  This could cause issues with "
    "communication and functionality.  Please review both files and make sure they are the same.",
    "error: Setting node {node} state to INVAL with reason:Low RealMemory "
    "(reported:191000 < 100.00% of configured:192000)",
    "error: _slurm_rpc_node_registration node={node}: Invalid argument",
    "update_node: node {node} reason set to: Kill task failed (JobId={job} StepId=0)",
    "error: Munge decode failed: Invalid credential",
    "error: slurm_unpack_received_msg: [[{node}]:{port}] Protocol authentication error",
    "validate_node_specs: Node {node} unexpectedly rebooted boot_time={big} last response={big}",
)
_CASES = {
    "Ordinary: 1 line in 1,000 is a fault": (_ROUTINE, 0.001, 2000),
    "The same, with Slurm 26.05's random job names": (_NEWEST, 0.001, 2000),
    "Dense: every line is a fault, on 2,000 nodes": (_ROUTINE, 1.0, 2000),
    "Dense, on 20,000 nodes": (_ROUTINE, 1.0, 20_000),
}


def _pieces(routine: tuple[str, ...], faulty: float, nodes: int) -> Iterator[str]:
    """Yield pieces of a log without end. As in a real log, no two lines are the same."""
    rng, job = random.Random(1), 0
    while True:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(1.75e9 + job / 100))
        lines = []
        for _ in range(_LINES):
            job, bits = job + 1, rng.getrandbits(64)
            forms = _FAULTS if rng.random() < faulty else routine
            words = rng.choice(forms).format(
                job=job,
                node=f"cn{bits % nodes}",
                port=bits % 28000 + 32768,
                big=bits >> 33,
                small=bits >> 54,
                handle=f"{bits >> 12:013X}",
            )
            lines.append(f"[{stamp}.{job % 1000:03}] {words}\n")
        yield "".join(lines)


def measure(path: Path) -> tuple[float, float, float, int]:
    """Wall seconds, CPU seconds, peak MB and findings, of the whole command."""
    with tempfile.TemporaryFile() as output:
        start = time.monotonic()
        command = [sys.executable, "-m", "nodeward", "doctor", "--json", str(path)]
        measured = [sys.executable, "-ISc", _USAGE, *command]
        done = subprocess.run(measured, stdout=output, stderr=subprocess.PIPE, timeout=900, check=True)
        wall = time.monotonic() - start
        cpu, peak_kb = map(float, done.stderr.split()[-2:])
        output.seek(0)
        return wall, cpu, peak_kb * 1024 / 1e6, len(json.load(output)["findings"])


def _write(path: Path, case: tuple[tuple[str, ...], float, int]) -> None:
    with path.open("w") as log:
        pieces = _pieces(*case)
        while log.tell() < _BYTES:
            labs.pause(0)
            log.write(next(pieces))


def _grep(path: Path) -> float:
    began = time.monotonic()
    subprocess.run(["grep", "-c", "error:", str(path)], stdout=subprocess.PIPE, check=True)
    return time.monotonic() - began


def tables() -> list[Table]:
    table = Table("Doctor", ("Log", "Wall time", "CPU time", "Peak memory", "`grep -c error:`"))
    for name, case in _CASES.items():
        with tempfile.TemporaryDirectory(prefix="doctor-") as folder:
            path = Path(folder, "slurmctld.log")
            _write(path, case)
            megabytes = path.stat().st_size / 1e6
            wall, cpu, peak, findings = measure(path)
            cells = (
                f"{wall:.1f} s, {megabytes / wall:.0f} MB/s",
                f"{cpu:.1f} s",
                f"{peak:.0f} MB",
                f"{_grep(path):.1f} s",
            )
        met = megabytes / wall >= TARGET_MB_PER_S and peak <= TARGET_MB and findings > 0
        table.add(name, *cells, target=f"{TARGET_MB_PER_S} MB/s and {TARGET_MB} MB", met=met)
    return [table]
