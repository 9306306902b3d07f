"""Checks where a site's own lines and our include files meet: names defined twice, and DEFAULT lines."""

from collections.abc import Iterable, Iterator, Mapping

from nodeward.config import hostlist
from nodeward.core.model.spec import Pool, Spec
from nodeward.hooks.slurm import expand, fold
from nodeward.schedulers.scheduler import Edit, Reload
from nodeward.schedulers.slurm.parse.conf_file import INTEGER, TOPOLOGY, ConfFile, ConfLine, names
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup import render
from nodeward.schedulers.slurm.setup.changes import Defect
from nodeward.schedulers.slurm.setup.timers import TimerLayout

_PER_NODE = ("nodeaddr", "nodehostname", "bcastaddr", "port")
"""The keys whose lists pair up with the names of a node line."""
_NOT_CARRIED = ("partitionname", "nodes", "suspendtime", "resumetimeout", "suspendtimeout")


def nodes(spec: Spec, conf: ConfFile, needs: Reload) -> Iterator[Defect]:
    for line, values in conf.records("nodename"):
        listed = names(values["nodename"])
        if ours := [name for name in listed if name in spec.pool_of]:
            summary = f"{line.place} defines {hostlist.fold(ours)}, and so do we; slurmctld would not start"
            fix = "if they are to stay the site's, give the pool other names. To hand them over, take them out there"
            yield Defect(summary, fix, True, [without_ours(line, listed, spec)], needs)


def without_ours(line: ConfLine, listed: tuple[str, ...], spec: Spec) -> Edit:
    kept = [place for place, name in enumerate(listed) if name not in spec.pool_of]
    if not kept:
        return line.replaced_by(None)
    values: dict[str, str | None] = {"nodename": fold([listed[place] for place in kept])}
    for key in (key for key in _PER_NODE if key in line.values):
        if len(each := _each(key, line.values[key])) == len(listed):
            values[key] = ",".join(each[place] for place in kept)
            values[key] = f"[{values[key]}]" if key == "port" and len(kept) > 1 else values[key]
    return line.rewritten(values)


def _each(key: str, text: str) -> list[str]:
    """Return the items of a list that pairs up with names. Unlike a list of names, it may repeat an item."""
    text = f"p[{text.strip('[]')}]" if key == "port" else text
    if "[" not in text:
        return text.split(",")
    return [word[1:] if key == "port" else word for word in expand(text)] if names(text) else []


def partitions(settings: SlurmSettings, spec: Spec, layout: TimerLayout, needs: Reload) -> Iterator[Defect]:
    ours = render.partitions(settings, spec)
    for partition in layout.partitions:
        if partition.ours or partition.line is None or partition.name not in ours:
            continue
        line, key = partition.line, f"pools.{ours[partition.name][0].name}.scheduler"
        summary = f"{line.place} defines partition {partition.name}, and so do we; slurmctld would not start"
        if not line.values.get("nodes"):
            yield Defect(summary, "remove that line, which names no nodes", True, [line.replaced_by(None)], needs)
            continue
        if not partition.nodes or not partition.nodes <= spec.pool_of.keys():
            yield Defect(summary, f"it is for the site's own nodes, so set {key}.partition to another name")
            continue
        options = carried_options(line)
        carry = f", and keep its options with {key}.partition_options = '{options}'" if options else ""
        yield Defect(summary, f"remove that line{carry}", True, [line.replaced_by(None)], needs)


def carried_options(partition: ConfLine, but: Iterable[str] = ()) -> str:
    """Return the options of a site's partition line that a pool's `partition_options` can hold."""
    return " ".join((partition.rewritten(dict.fromkeys((*_NOT_CARRIED, *but))).new or "").partition("#")[0].split())


def defaults(settings: SlurmSettings, spec: Spec, conf: ConfFile) -> Iterator[Defect]:
    """Yield a defect for each pool whose shape its own layout, or a site's NodeName=DEFAULT line, would change."""
    above = conf.lines[: conf.ours_at[0][0]] if conf.ours_at else conf.lines
    lines = [line for line in above if line.kind == "nodename" and line.is_default]
    given = {key: value for line in lines for key, value in line.values.items()}
    for pool in (pool for pool in spec.pools.values() if pool.nodes):
        options = settings.pools[pool.name].node_options
        own = ConfLine.parse(options).values
        if not _fits(pool.shape.cpus, own):
            key = f"pools.{pool.name}.scheduler.node_options"
            summary = f"the sockets, cores and threads in {key} do not make {pool.shape.cpus} CPUs"
            yield Defect(summary, "correct them or `cpus`, since Slurm would give the nodes another count of CPUs")
        elif words := _undoing(pool, {**given, **own}, own):
            summary = f"pool {pool.name} would take a wrong shape from NodeName=DEFAULT at {lines[-1].place}"
            fix = f"add `{words}` to pools.{pool.name}.scheduler.node_options, and run `nodeward apply`"
            yield Defect(summary, fix)


def layout(values: Mapping[str, str]) -> tuple[int | None, int, int]:
    """Return the sockets of a node line, if it gives them, then its cores per socket and its threads per core."""
    counts = {key: int(values[key]) for key in TOPOLOGY if INTEGER.fullmatch(values.get(key, "")) and int(values[key])}
    by_board = counts.get("boards", 1) * counts.get("socketsperboard", 0)
    return by_board or counts.get("sockets"), counts.get("corespersocket", 1), counts.get("threadspercore", 1)


def _fits(cpus: int, values: Mapping[str, str]) -> bool:
    sockets, cores, threads = layout(values)
    if sockets:
        return cpus in (sockets, sockets * cores, sockets * cores * threads)
    return cpus % (cores * threads) == 0 or cpus == cores


def _undoing(pool: Pool, values: Mapping[str, str], own: Mapping[str, str]) -> str:
    cpus = pool.shape.cpus
    sockets = "Boards=1 SocketsPerBoard" if values.keys() & {"boards", "socketsperboard"} else "Sockets"
    words = [] if _fits(cpus, values) else [f"{sockets}=1 CoresPerSocket={cpus} ThreadsPerCore=1"]
    if values.get("gres") and "gres" not in own and not pool.shape.gpus:
        words.append('Gres=""')
    return " ".join(words)


def unread(conf: ConfFile) -> Iterator[Defect]:
    for error in conf.errors[:10]:
        fix = "run this on the controller, as a user who may read it"
        yield Defect(f"not all of {conf.path.name} was checked: {error}", fix, problem=False)
