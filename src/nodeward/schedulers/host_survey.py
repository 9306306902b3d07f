"""Reads Grid Engine, Torque or OpenPBS for `nodeward init`."""

from collections.abc import Iterator

from nodeward.core.model.spec import Shape
from nodeward.schedulers.gridengine import listing
from nodeward.schedulers.gridengine.adapter import GridEngine
from nodeward.schedulers.gridengine.values import MEGABYTE, number
from nodeward.schedulers.pbs import records
from nodeward.schedulers.pbs.adapter import Pbs
from nodeward.schedulers.pbs.openpbs import nodes as openpbs
from nodeward.schedulers.pbs.torque import nodes as torque
from nodeward.schedulers.pbs.torque.adapter import Torque
from nodeward.schedulers.presence import Presence
from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.survey import Group, Setting, Survey

_WHY = {"bin_dir": "Where qstat and the scheduler's other commands are.", "root": "SGE_ROOT.", "cell": "SGE_CELL."}
_MEMORY_STEP = 256
"""Memory is rounded down to this many MB. Alike hosts differ a little, and a pool must not promise too much."""

Measured = tuple[str, float | None, float | None, float | None, tuple[str, ...]]
"""A host's name, CPUs, memory in MB, GPUs and queues. None is not reported."""


def survey(found: Presence) -> Survey:
    settings = [Setting(key, value, _WHY[key]) for key, value in found.settings.items() if value.isprintable()]
    adapter = found.adapter()
    try:
        hosts = list(_cell(adapter) if isinstance(adapter, GridEngine) else _server(adapter))
    except (SchedulerError, ValueError) as error:
        return Survey(settings=settings, warnings=[f"The cluster was not read ({error}), so the pool is an example."])
    alike: dict[tuple[Shape, tuple[str, ...]], list[str]] = {}
    for name, cpus, memory, gpus, queues in hosts:
        if cpus and memory:
            shape = Shape(int(cpus), int(memory) // _MEMORY_STEP * _MEMORY_STEP, int(gpus or 0))
            alike.setdefault((shape, queues), []).append(name)
    groups = [Group(names, shape, queues) for (shape, queues), names in alike.items()]
    return Survey(settings=settings, groups=groups, taken=frozenset(host[0] for host in hosts))


def _cell(adapter: GridEngine) -> Iterator[Measured]:
    reader, gpu = adapter.reader, adapter.settings.gpu_resource
    shown = reader.listing("-s", "rs", "-r")
    values = listing.resources(adapter.commands.document("qhost", "-F", roots=("qhost",)), reader.names)
    for name, instances in shown.hosts.items():
        own = {
            key: number(value) for key, value in values.get(name, {}).items() if key in ("num_proc", "mem_total", gpu)
        }
        # qhost shows what is left of a consumable.
        used = (number(dict(row.request.resources).get(gpu, "0")) * row.slots for one in instances for row in one.rows)
        queues = tuple(sorted(instance.queue for instance in instances))
        yield name, own.get("num_proc"), own.get("mem_total", 0) / MEGABYTE, own.get(gpu, 0) + sum(used), queues


def _server(adapter: Pbs) -> Iterator[Measured]:
    nodes = adapter.list_nodes()
    if isinstance(adapter, Torque):
        for name, node in nodes.items():
            yield name, records.whole(node.get("np")), torque.memory(node), records.whole(node.get("gpus")), ()
        return
    for name, vnodes in openpbs.by_host(nodes).items():
        cpus, gpus = (
            sum(records.whole(node.get(f"resources_available.{key}")) or 0 for node in vnodes)
            for key in ("ncpus", "ngpus")
        )
        yield name, cpus, openpbs.memory(vnodes), gpus, tuple(vnodes[0].get("queue", "").split())
