"""The `[scheduler]` table for Grid Engine, and each pool's `scheduler` table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from nodeward.config.schema import Config
from nodeward.config.values import FullPath, Name, Table, Wait
from nodeward.core.problem import BadInput
from nodeward.schedulers.host_scheduler import HostSchedulerTable
from nodeward.schedulers.tables import pool_tables, refuse_reserved, refuse_reserved_nodes, scheduler_table

_KEYWORDS = {"all": "a keyword", "none": "an empty list", "template": "the template of new objects"}
_RESERVED_HOSTS = _KEYWORDS | {"global": "the whole cell", "default": "a keyword", "unknown": "a keyword"}


def _group(value: str) -> str:
    if not re.fullmatch(r"@[A-Za-z][A-Za-z0-9_.-]{0,100}", value):
        raise ValueError(f'{value!r} is not a host group; write it like "@compute"')
    return value


def _value(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if not isinstance(value, str | int | float) or not re.fullmatch(r"[A-Za-z0-9_.:+/-]+", text):
        raise ValueError('must be a number, true, false or one word, such as "100G"')
    return text


Value = Annotated[str, BeforeValidator(_value)]


class GridEngineTable(HostSchedulerTable):
    root: FullPath | None = None
    """`SGE_ROOT`. Unset, it comes from the daemon's environment."""
    cell: Name | None = None
    """`SGE_CELL`. Unset, it comes from the daemon's environment."""
    domain: Name | None = None
    """The DNS domain of the pools' nodes. Unset, a node's name in any domain is that node."""
    include_dir: FullPath = Path("/etc/nodeward/gridengine")
    """Where `render --write` puts the set-up script."""
    memory_resource: Name = "h_vmem"
    """The resource by which jobs ask for memory."""
    gpu_resource: Name = "gpu"
    """The resource by which jobs ask for GPUs."""
    config_poll: Wait = 60.0
    """Time between readings of the cell's configuration. A new waiting job also causes one."""


class GridEnginePoolTable(Table):
    host_group: Annotated[str, AfterValidator(_group)] | None = None
    """The group that holds the pool's hosts, and no others. Unset, it is `@nodeward-` and the pool's name."""
    queues: list[Name] = Field(default=["all.q"])
    """The queues to which the set-up script adds that group."""
    placeholder: Name | None = None
    """A name that resolves and never has a machine. Unset, it is `nodeward-` and the pool's name."""
    arch: Value = "lx-amd64"
    """What the pool's hosts report as `arch`."""
    complex_values: dict[Name, Value] = Field(default_factory=dict)
    """Set on each host as it is added, beside its slots, memory and GPUs."""
    load_values: dict[Name, Value] = Field(default_factory=dict)
    """What the site's load sensors report on an idle host of the pool."""
    submit_hosts: StrictBool = False
    """Whether its hosts are also made submit hosts."""


@dataclass(frozen=True)
class GridEngineSettings:
    table: GridEngineTable
    pools: Mapping[str, GridEnginePoolTable]

    @staticmethod
    def of(config: Config) -> "GridEngineSettings":
        pools = pool_tables(GridEnginePoolTable, config)
        settings = GridEngineSettings(scheduler_table(GridEngineTable, config), pools)
        settings._refuse_reserved(config)
        settings._require_distinct(config)
        return settings

    def _refuse_reserved(self, config: Config) -> None:
        product = "Grid Engine"
        refuse_reserved_nodes(config, product, _RESERVED_HOSTS)
        for key in ("memory_resource", "gpu_resource"):
            meanings = _KEYWORDS | {"slots": "a host's job slots"}
            refuse_reserved(f"scheduler.{key}", [getattr(self.table, key)], product, meanings)
        for name, pool in self.pools.items():
            refuse_reserved(f"pools.{name}.scheduler.placeholder", [self.placeholder(name)], product, _RESERVED_HOSTS)
            refuse_reserved(f"pools.{name}.scheduler.queues", pool.queues, product, _KEYWORDS)

    def _require_distinct(self, config: Config) -> None:
        taken = {node.lower() for pool in config.pools.values() for node in pool.nodes}
        if len(taken) < sum(len(pool.nodes) for pool in config.pools.values()):
            raise BadInput("pools: two node names differ only in case, and are one host to Grid Engine; rename one")
        for pool in self.pools:
            for key, name in (("host_group", self.group(pool)), ("placeholder", self.placeholder(pool))):
                if name.lower() in taken:
                    raise BadInput(f"pools.{pool}.scheduler.{key}: {name} is already in use; give the pool its own")
                taken.add(name.lower())

    def group(self, pool: str) -> str:
        return self.pools[pool].host_group or f"@nodeward-{pool}"

    def placeholder(self, pool: str) -> str:
        return self.pools[pool].placeholder or f"nodeward-{pool.replace('_', '-').replace('.', '-')}"
