"""Chooses the live cluster that `nodeward doctor` examines."""

import os
from pathlib import Path

from nodeward.config import file
from nodeward.core.problem import Problem
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.doctor import examine
from nodeward.doctor.hosts import examine as hosts
from nodeward.doctor.report import Report
from nodeward.schedulers import presence
from nodeward.schedulers.gridengine.adapter import GridEngine
from nodeward.schedulers.pbs.adapter import Pbs


def cluster(config: Path | None) -> Report:
    """Examine the cluster that the config names, or else the one that is set up here, even if the config is broken."""
    path, notes = file.locate(config), []
    try:
        kind = file.read(path).scheduler.get("kind") if config or os.path.lexists(path) else None
        scheduler = LoadedConfig.load(path).scheduler if kind not in (None, "slurm") else None
    except Problem as error:
        if config:
            raise
        kind = scheduler = None
        notes.append(f"nodeward's own set-up was not checked: {error}")
    if isinstance(scheduler, GridEngine | Pbs):
        return hosts.cluster(scheduler, path)
    found = None if kind == "slurm" else presence.instead_of_slurm()
    if found is None:
        return examine.cluster()
    report = hosts.cluster(found.adapter(), None)
    report.notes += notes
    return report
