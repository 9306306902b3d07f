"""Turns a lab that has no daemon into a cluster with stock power saving."""

import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from nodeward.config import hostlist
from nodeward.core.model.instances import Labels, LaunchRequest
from nodeward.core.model.spec import Pool
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.lab.faults import FaultKind, LabFault
from nodeward.lab.lab import Lab
from nodeward.lab.layout import INSIDE, search_path

_CLUSTER = "stock"
_FOLDER = "etc/stock"
_TUNED = ("SchedulerParameters=", "SlurmctldParameters=", "ResumeRate=", "SuspendRate=", "Include ")


def convert(lab: Lab) -> None:
    pool = LoadedConfig.load(lab.layout.config).spec.pools["cpu"]
    _write_programs(lab, pool)
    _write_slurm_conf(lab, pool)
    (lab.layout / "etc/gres.conf").write_text("")
    # A name that does not resolve stalls slurmctld, which would count against stock Slurm unfairly.
    with (lab.layout / "etc/hosts").open("a") as hosts:
        hosts.writelines(f"127.0.0.1 {name}\n" for name in pool.nodes)
    lab.inject(LabFault(FaultKind.SCHEDULER_RESTART))


def _write_slurm_conf(lab: Lab, pool: Pool) -> None:
    nodes = hostlist.fold(pool.nodes)
    lines = [line for line in lab.layout.slurm_conf.read_text().splitlines() if not line.startswith(_TUNED)]
    lines += [
        f"ResumeProgram={INSIDE / _FOLDER}/resume",
        f"SuspendProgram={INSIDE / _FOLDER}/suspend",
        "ResumeTimeout=60",
        "SuspendTime=600",
        f"NodeName={nodes} State=CLOUD CPUs={pool.shape.cpus} RealMemory={pool.shape.memory_mb}",
        f"PartitionName=cpu Nodes={nodes} Default=YES",
    ]
    lab.layout.slurm_conf.write_text("\n".join(lines) + "\n")


def _write_programs(lab: Lab, pool: Pool) -> None:
    folder = lab.layout / _FOLDER
    folder.mkdir()
    settings = {
        "cluster": _CLUSTER,
        "socket": f"{INSIDE}/run/lab.sock",
        "scontrol": shutil.which("scontrol", path=search_path()),
        "requests": {name: asdict(_request(pool, name)) for name in pool.nodes},
    }
    (folder / "settings.json").write_text(json.dumps(settings, default=dict))
    source = Path(__file__).with_name("stock_program.py").read_text()
    for name in ("resume", "suspend"):
        (folder / name).write_text(f"#!{Path(sys.executable).resolve()} -IS\n{source}")
        (folder / name).chmod(0o755)


def _request(pool: Pool, name: str) -> LaunchRequest:
    """Return a node's launch request. Only the first node has the first offering, so a second try always works."""
    offering = pool.offerings[0 if name == pool.nodes[0] else 1]
    return LaunchRequest(offering, Labels(_CLUSTER, pool.name, offering.key, token=name, recipe=""), (name,), 1)
