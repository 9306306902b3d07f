"""A whole pass at 10,000 names, beside the time that AWS ParallelCluster's node daemon takes just to read them."""

import json
import shutil
from pathlib import Path
from statistics import median

from benchmarks import cluster, daemons, labs, passes
from benchmarks.cluster import Size
from benchmarks.figures import Table, spread
from nodeward.core.problem import Problem
from nodeward.lab.lab import Lab
from nodeward.lab.layout import INSIDE, search_path

_PYTHON = Path(__file__).parents[1] / ".venv-peer/bin/python"
_SAMPLES = 9
_TARGET = 0.5


def tables() -> list[Table]:
    if not _PYTHON.exists():
        raise Problem(f"{_PYTHON} is missing; `scripts/benchmark peer` installs the peer")
    table = Table("A pass at 10,000 names", ("Cluster", "nodeward's whole pass", "The peer's read", "Ratio"))
    for size in (Size(10_000, 0), Size(10_000, 2_000)):
        with cluster.running(size, passes.OFTEN) as lab:
            theirs = _reads(lab, size)
            with daemons.timed(lab, size) as daemon:
                ours = [one.whole for one in daemon.steady(_SAMPLES)]
        ratio = median(ours) / median(theirs)
        cells = (spread(ours, digits=2), spread(theirs, digits=2), f"{ratio:.2f}")
        table.add(str(size), *cells, target=f"under {_TARGET}", met=ratio < _TARGET)
    return [table]


def _reads(lab: Lab, size: Size) -> list[float]:
    """Time the peer's reads. It puts `sudo` before scontrol, so the lab has a `sudo` that only runs its arguments."""
    (lab.layout / "bin").mkdir()
    (lab.layout / "bin/sudo").write_text('#!/bin/sh\nexec "$@"\n')
    (lab.layout / "bin/sudo").chmod(0o755)
    folder = Path(shutil.which("scontrol", path=search_path())).parent
    settings = (f"PATH={INSIDE}/bin:{search_path()}", f"SLURM_BINARIES_DIR={folder}")
    program = (str(_PYTHON), "-I", str(Path(__file__).with_name("peer_program.py")))
    reads = json.loads(labs.output(lab, "env", *settings, *program, cluster.names(1, size.names), str(_SAMPLES)))
    if any(read["nodes"] != size.names for read in reads):
        raise Problem(f"the peer read {reads[0]['nodes']:,} nodes of {size.names:,}")
    return [read["seconds"] for read in reads]
