"""Asks Slurm where its controllers are and which user they run as, from a host that has no config of ours."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.slurm.commands import SlurmCommands
from nodeward.schedulers.slurm.settings import SlurmTable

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


def read() -> Controllers:
    return parse(SlurmCommands(SlurmTable()).configuration())


def parse(config: Mapping[str, str]) -> Controllers:
    listed = (_HOST.fullmatch(value) for key, value in config.items() if key.startswith("slurmctldhost["))
    hosts = [Host(found[1], found[2] or found[1]) for found in listed if found]
    user = _USER.fullmatch(config.get("slurmuser", ""))
    if not (hosts and user):
        raise SchedulerError("`scontrol show config` names no SlurmctldHost or no SlurmUser")
    return Controllers(hosts, int(user[1]))
