"""Asks Slurm where its controllers are and which user they run as, from a host that has no config of ours."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from nodeward.config.schema import Config
from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.slurm.commands import SlurmCommands
from nodeward.schedulers.slurm.settings import SlurmTable
from nodeward.schedulers.tables import scheduler_table

_HOST = re.compile(r"([^\s()]+)(?:\((\S+)\))?")
_USER = re.compile(r".*\((\d+)\)")


@dataclass(frozen=True)
class Host:
    name: str
    address: str


@dataclass(frozen=True)
class Controllers:
    hosts: list[Host]
    """The primary, and then its backups."""
    user: int
    """The id of SlurmUser."""


def read(config: Config | None = None) -> Controllers:
    """Ask the Slurm that the config names, or else the one that this host's commands find by themselves."""
    table = scheduler_table(SlurmTable, config) if config else SlurmTable()
    # A login host's copy of the config may name paths that only the controller has.
    here = {key: path for key in ("conf", "bin_dir") if (path := getattr(table, key)) and os.access(path, os.F_OK)}
    return parse(SlurmCommands(SlurmTable(**here)).configuration())


def parse(config: Mapping[str, str]) -> Controllers:
    listed = (_HOST.fullmatch(value) for key, value in config.items() if key.startswith("slurmctldhost["))
    hosts = [Host(found[1], found[2] or found[1]) for found in listed if found]
    user = _USER.fullmatch(config.get("slurmuser", ""))
    if not (hosts and user):
        raise SchedulerError("`scontrol show config` names no SlurmctldHost or no SlurmUser")
    return Controllers(hosts, int(user[1]))
