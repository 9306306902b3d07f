"""The cluster that a trace is replayed on: a config's, or one made to suit the trace. Neither asks a provider."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from nodeward.config import file, hostlist
from nodeward.config.pools import PoolTable
from nodeward.config.schema import Config
from nodeward.core.model.reasons import span
from nodeward.core.model.spec import Shape, Spec, Traits
from nodeward.core.problem import BadInput
from nodeward.replay.trace import Row
from nodeward.replay.workload import Cluster, divided

_AMPLE_MB = 2**60
_LEAST_CPUS = 16
_MOST_CPUS = 128
_BUSY_NODES = 100
"""Nodes are made larger until the trace's peak fits in this many, as a site of that size would buy larger ones."""
_HEADROOM = 2
"""Times the peak. Jobs then wait for boots, which the idle time changes, and not for a limit, which it does not."""
_BOOT_TIMEOUT: float = PoolTable.model_fields["boot_timeout"].default


def configured(path: Path, config: Config, boot: float) -> Cluster:
    with file.blaming(path):
        if not config.pools:
            raise BadInput("it has no pool; add one, or leave out the config")
        for name, pool in config.pools.items():
            if pool.cpus is None:
                raise BadInput(
                    f"pools.{name}.cpus: missing; add it, with `memory` and `gpus`. A replay asks no provider"
                )
            if pool.boot_timeout <= boot:
                limit = span(pool.boot_timeout)
                raise BadInput(f"pools.{name}.boot_timeout is {limit}, so no machine would join; give a shorter --boot")
    partitions = {name: str(pool.scheduler.get("partition") or name) for name, pool in config.pools.items()}
    return Cluster(_spec(config), partitions, (f"The cluster is that of {path}.", *_gaps(config, partitions)))


def _gaps(config: Config, partitions: Mapping[str, str]) -> Iterator[str]:
    if config.scheduler.get("kind") != "slurm":
        yield "Its scheduler is simulated as if it were Slurm."
    for name, pool in config.pools.items():
        if pool.memory is None:
            yield f"Pool {name} has no `memory`, so memory is taken to be ample."
    for partition, count in Counter(partitions.values()).items():
        if count > 1:
            yield f"{count} pools share partition {partition}. Each job waits for the first that can run it."


def derived(rows: Sequence[Row], boot: float) -> Cluster:
    kinds = {"cpu": [row for row in rows if not row.gpus], "gpu": [row for row in rows if row.gpus]}
    pools = {name: _pool(name, its, boot) for name, its in kinds.items() if its}
    tables = {"scheduler": {"kind": "slurm"}, "providers": {"cloud": {}}, "pools": pools}
    config = Config.model_validate({"cluster": "replay", "id": "replayed", **tables})
    note = (
        "No config was given, so the cluster is assumed: room for twice the trace's peak, ample memory and no prices. "
        "Give your own with --config."
    )
    return Cluster(_spec(config), {}, (note,))


def _pool(name: str, rows: Sequence[Row], boot: float) -> dict[str, Any]:
    gpus = max(divided(row.gpus, row.nodes or 1) for row in rows)
    cpus = _node_size(rows)
    peak = _peak(rows, [_taken(row, cpus, gpus) for row in rows])
    widest = max(row.nodes for row in rows)
    count = min(max(_HEADROOM * divided(peak, cpus), widest), hostlist.MAX_NAMES // 2)
    return {
        "nodes": f"{name}-[1-{count}]",
        "cpus": cpus,
        "gpus": gpus,
        "boot_timeout": max(_BOOT_TIMEOUT, 2 * boot),
        "offerings": [{"provider": "cloud"}],
    }


def _node_size(rows: Sequence[Row]) -> int:
    cpus, peak = _LEAST_CPUS, _peak(rows, [row.cpus for row in rows])
    while cpus < _MOST_CPUS and peak > cpus * _BUSY_NODES:
        cpus *= 2
    return max(cpus, max((divided(row.cpus, row.nodes) for row in rows if row.nodes), default=0))


def _taken(row: Row, cpus: int, gpus: int) -> int:
    """The CPUs that a job keeps from others."""
    return max(row.cpus, divided(row.gpus * cpus, gpus or 1))


def _peak(rows: Sequence[Row], sizes: Sequence[int]) -> int:
    """If every job started as soon as it was submitted."""
    steps = [(row.submitted, size) for row, size in zip(rows, sizes, strict=True)]
    steps += [(row.submitted + row.runtime, -size) for row, size in zip(rows, sizes, strict=True)]
    return max(accumulate(step for _, step in sorted(steps)))


def _spec(config: Config) -> Spec:
    shapes = {name: Shape(p.cpus or 1, p.memory or _AMPLE_MB, p.gpus or 0) for name, p in config.pools.items()}
    return config.spec(dict.fromkeys(config.providers, Traits()), shapes)
