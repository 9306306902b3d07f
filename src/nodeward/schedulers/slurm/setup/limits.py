"""Finds a pool's partition that lacks the limits which the site's own partitions have."""

from collections.abc import Iterator, Mapping

from nodeward.core.model.spec import Spec
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup import render
from nodeward.schedulers.slurm.setup.changes import Defect
from nodeward.schedulers.slurm.setup.timers import Partition, TimerLayout

_KINDS = (
    ("AllowAccounts", "AllowGroups", "AllowQos", "DenyAccounts", "DenyQos", "AllocNodes", "RootOnly", "ReqResv"),
    ("QoS",),
    ("MaxTime",),
    ("MaxNodes",),
)
"""The keys that limit a partition's use: by whom, under which QOS, for how long and on how many nodes."""
_NO_LIMIT = ("", "ALL", "N/A", "NO", "UNLIMITED", "INFINITE", "-1")


def set_in(values: Mapping[str, str]) -> dict[str, str]:
    """Return the limits among a partition's values."""
    found = {key: values.get(key.lower(), "") for kind in _KINDS for key in kind}
    return {key: value for key, value in found.items() if value.upper() not in _NO_LIMIT}


def _lacking(ours: Partition, theirs: Partition) -> dict[str, str]:
    """Return their limits of each kind that we lack. Any limit of ours of that kind is the administrator's choice."""
    own, other = set_in(ours.values), set_in(theirs.values)
    return {key: other[key] for kind in _KINDS if own.keys().isdisjoint(kind) for key in kind if key in other}


def _takes_jobs(partition: Partition) -> bool:
    return partition.values.get("state", "UP").upper() == "UP" and "RootOnly" not in set_in(partition.values)


def defects(settings: SlurmSettings, spec: Spec, layout: TimerLayout) -> Iterator[Defect]:
    pools = render.partitions(settings, spec)
    usable = [partition for partition in layout.partitions if partition.nodes and _takes_jobs(partition)]
    site = [partition for partition in usable if partition.name not in pools]
    for ours in (partition for partition in usable if partition.ours):
        stricter = [partition for partition in site if _lacking(ours, partition)]
        sharing = [partition for partition in stricter if not partition.nodes.isdisjoint(ours.nodes)]
        default = [partition for partition in stricter if partition.values.get("default", "").upper() == "YES"]
        # A site that has an open partition besides may have meant the limits for those nodes alone.
        if model := next(iter(sharing or default or (stricter if len(stricter) == len(site) else [])), None):
            words = " ".join(f"{key}={value}" for key, value in _lacking(ours, model).items())
            summary = f"our partition {ours.name} is a way round the limits of the site's {model.name}: {words}"
            key = f"pools.{pools[ours.name][0].name}.scheduler.partition_options"
            fix = f"add those limits, or your own, to {key}; with State=INACTIVE there, only your partitions take jobs"
            yield Defect(summary, fix, problem=False)
