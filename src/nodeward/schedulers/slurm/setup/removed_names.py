"""Finds the lines in a site's files that still name a node which is removed, or was never defined."""

from collections.abc import Collection, Iterator

from nodeward.config import hostlist
from nodeward.hooks.slurm import fold
from nodeward.schedulers.scheduler import Edit
from nodeward.schedulers.slurm.parse import conf_file
from nodeward.schedulers.slurm.parse.conf_file import ConfFile, ConfLine, names
from nodeward.schedulers.slurm.setup.changes import Defect

_FATAL = "slurmctld would not start"
_LOGGED = "slurmctld would log an error at each start"


def defects(conf: ConfFile, removed: Collection[str]) -> Iterator[Defect]:
    gone = frozenset(removed)
    if not gone:
        return
    for line in [*conf.lines, *_topology(conf)]:
        if line.kind == "partitionname":
            yield from _named(line, "nodes", gone, f"partition {line.values[line.kind]}", _FATAL)
        elif line.kind == "nodeset":
            yield from _named(line, "nodes", gone, f"node set {line.values[line.kind]}", _FATAL)
        elif line.kind == "downnodes":
            yield from _named(line, "downnodes", gone, "DownNodes", _LOGGED)
        elif switch := line.values.get("switchname"):
            yield from _named(line, "nodes", gone, f"switch {switch}", _LOGGED)
        elif block := line.values.get("blockname"):
            yield from _named(line, "nodes", gone, f"block {block}", "slurmctld might not start")
        elif not line.kind:
            yield from _exempt(line, gone)
    yield from _in_yaml(conf, gone)


def undefined(conf: ConfFile, known: frozenset[str]) -> Iterator[Defect]:
    """Yield a defect for each partition that names something which is neither a known node nor a node set."""
    sets = {line.values["nodeset"] for line in conf.lines if line.kind == "nodeset"}
    for line in (line for line in conf.lines if line.kind == "partitionname"):
        listed = (name for name in names(line.values.get("nodes", "")) if name.lower() not in ("all", "localhost"))
        if unknown := [name for name in listed if name not in known and name not in sets]:
            subject = f"partition {line.values[line.kind]} at {line.place}"
            summary = f"{subject} names {hostlist.fold(unknown)}, which no file defines; {_FATAL}"
            yield Defect(summary, "define those nodes, or take them out of that line")


def _topology(conf: ConfFile) -> list[ConfLine]:
    used = conf.value("TopologyPlugin").lower().rpartition("/")[2] in ("tree", "block")
    return conf_file.read(conf.path.with_name("topology.conf")).lines if used else []


def _named(line: ConfLine, key: str, gone: frozenset[str], subject: str, harm: str) -> Iterator[Defect]:
    listed = names(line.values.get(key, ""))
    if not gone.isdisjoint(listed):
        kept = [name for name in listed if name not in gone]
        # An empty partition or node set stays: pending jobs and other lines may name it.
        stays = kept or line.kind in ("partitionname", "nodeset")
        edit = line.rewritten({key: fold(kept) or '""'}) if stays else line.replaced_by(None)
        also = "" if stays or line.kind else ", and take its name out of any line that lists it"
        yield _defect(line, subject, gone.intersection(listed), harm, edit, also)


def _exempt(line: ConfLine, gone: frozenset[str]) -> Iterator[Defect]:
    """Yield a defect for SuspendExcNodes, whose lists may each end in a count, as in `a[1-9]:4,b1`."""
    named: set[str] = set()
    groups = []
    rest = line.values.get("suspendexcnodes", "")
    while rest:
        hosts, colon, rest = rest.partition(":")
        count, _, rest = rest.partition(",")
        named |= gone.intersection(names(hosts))
        if kept := [name for name in names(hosts) if name not in gone]:
            groups.append(fold(kept) + colon + count)
    if named:
        edit = line.rewritten({"suspendexcnodes": ",".join(groups) or None})
        yield _defect(line, "SuspendExcNodes", named, "slurmctld might ignore the whole list", edit)


def _defect(line: ConfLine, subject: str, named: Collection[str], harm: str, edit: Edit, also: str = "") -> Defect:
    listed = hostlist.fold(named)
    summary = f"{subject} at {line.place} names {listed}, which the change removes; {harm}"
    fix = f"change that line to `{edit.new}`" if edit.new else f"remove that line{also}"
    return Defect(summary, fix, True, [edit])


def _in_yaml(conf: ConfFile, gone: frozenset[str]) -> Iterator[Defect]:
    """Yield a defect for each `nodes:` line of topology.yaml, which Slurm reads from 25.05, that names such a node."""
    path = conf.path.with_name("topology.yaml")
    try:
        rows = path.read_text(errors="replace").split("\n") if path.is_file() else []
    except OSError:
        return
    for number, row in enumerate(rows, start=1):
        key, _, value = conf_file.without_comment(row).lstrip("- ").partition(":")
        if key == "nodes" and (named := gone.intersection(names(value.strip(" '\"")))):
            listed = hostlist.fold(named)
            summary = f"{path}:{number} names {listed}, which the change removes; slurmctld might not start"
            yield Defect(summary, f"take {listed} out of that line")
