"""Works out each node's power timers as Slurm does: its own, else the largest of its partitions', else the global."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from nodeward.config import hostlist
from nodeward.core.model.spec import Spec
from nodeward.hooks.slurm import fold
from nodeward.schedulers.scheduler import Reload, Timers
from nodeward.schedulers.slurm.parse import conf_file
from nodeward.schedulers.slurm.parse.conf_file import INTEGER, ConfFile, ConfLine, names
from nodeward.schedulers.slurm.parse.scontrol import Running
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup import render
from nodeward.schedulers.slurm.setup.changes import Defect, KeyChange

_DEFAULTS = {"SuspendTime": math.inf, "ResumeTimeout": 60.0, "SuspendTimeout": 30.0}
_NEVER = ("INFINITE", "UNLIMITED", "NONE", "-1")


@dataclass(frozen=True)
class Partition:
    name: str
    nodes: frozenset[str]
    timers: Mapping[str, float]
    """The timers that this partition sets."""
    ours: bool = False
    line: ConfLine | None = None
    values: Mapping[str, str] = field(default_factory=dict)
    """All its settings, by lower-case key."""


class NodeTimer(Partition):
    """Nodes with a SuspendTime of their own, which Slurm allows from 26.05. It beats that of every partition."""


@dataclass(frozen=True)
class TimerLayout:
    nodes: Sequence[str]
    partitions: Sequence[Partition]
    timers: Mapping[str, float]
    """The global timers."""
    exempt: frozenset[str]
    """The nodes that are never powered down for being idle."""
    node_timers: Sequence[NodeTimer] = ()

    @cached_property
    def groups(self) -> list[tuple[list[str], list[Partition]]]:
        return group(self.nodes, [*self.partitions, *self.node_timers])

    def effective(self, partitions: Collection[Partition]) -> dict[str, float]:
        """Return the timers of a node that is in these partitions."""
        return {key: p.timers[key] if (p := deciding(partitions, key)) else value for key, value in self.timers.items()}


def group(nodes: Iterable[str], partitions: Sequence[Partition]) -> list[tuple[list[str], list[Partition]]]:
    """Return each group of nodes that are in the same partitions, with those partitions."""
    places: dict[str, list[int]] = {name: [] for name in nodes}
    for place, partition in enumerate(partitions):
        for name in partition.nodes & places.keys():
            places[name].append(place)
    alike: dict[tuple[int, ...], list[str]] = {}
    for name, its in places.items():
        alike.setdefault(tuple(its), []).append(name)
    return [(same, [partitions[place] for place in its]) for its, same in alike.items()]


def deciding(partitions: Iterable[Partition], key: str) -> Partition | None:
    """Return the partition whose timer a node in all of these gets: the one that sets the largest."""
    setting = (partition for partition in partitions if key in partition.timers)
    return max(setting, key=lambda p: (isinstance(p, NodeTimer), p.timers[key]), default=None)


def as_running(settings: SlurmSettings, spec: Spec, running: Running) -> TimerLayout:
    """Return the timers that slurmctld has. Until our include is in force, a partition of our name is the site's."""
    hooked = str(settings.table.include_dir / "resume") in running.programs("ResumeProgram")
    ours = render.partitions(settings, spec) if hooked else {}
    partitions = [
        Partition(name, frozenset(names(values.get("nodes", ""))), set_in(values), name in ours, values=values)
        for name, values in running.partitions.items()
    ]
    layout = _layout(list(running.nodes), partitions, running.value, names(running.value("SuspendExcNodes")))
    # A node shows the value in force, so it has one of its own only where that is not its partitions'.
    own: dict[float, list[str]] = {}
    for nodes, its in layout.groups:
        expected = layout.effective(its)["SuspendTime"]
        for name in (name for name in nodes if "suspendtime" in running.nodes[name]):
            if (shown := set_in(running.nodes[name]).get("SuspendTime", expected)) != expected:
                own.setdefault(shown, []).append(name)
    return replace(layout, node_timers=[NodeTimer("", frozenset(v), {"SuspendTime": k}) for k, v in own.items()])


def as_written(settings: SlurmSettings, spec: Spec, conf: ConfFile, running: Running | None) -> TimerLayout:
    """Return the timers that Slurm will have from the site's files and ours, whether or not ours are included yet."""
    rendered = render.files(settings, spec)[0]
    own = list(conf_file.lines_of(rendered.path, rendered.text.split("\n")))
    at = conf.ours_at[0][0] if conf.ours_at else len(conf.lines)
    whole = replace(conf, lines=[*conf.lines[:at], *own, *conf.lines[at:]])
    # Dynamic nodes are in no file.
    shown = running.nodes if running else {}
    features = {name: v.get("availablefeatures", "") for name, v in shown.items() if "DYNAMIC" in v.get("state", "")}
    for _, values in whole.records("nodename"):
        features |= dict.fromkeys(names(values["nodename"]), conf_file.features_of(values))
    sets = {values["nodeset"]: values for _, values in whole.records("nodeset")}
    expand = partial(conf_file.members, node_sets=sets, features=features)
    partitions = [
        Partition(v["partitionname"], expand(v.get("nodes", "")), set_in(v), line.path == rendered.path, line, v)
        for line, v in whole.records("partitionname")
    ]
    layout = _layout(list(features), partitions, conf.value, expand(conf.value("SuspendExcNodes")))
    return replace(layout, node_timers=list(_node_timers(whole)))


def _node_timers(conf: ConfFile) -> Iterator[NodeTimer]:
    """Yield each node line that has a SuspendTime, with the line that sets it, which may be a DEFAULT line."""
    default = None
    for line in (line for line in conf.lines if line.kind == "nodename"):
        source = line if "suspendtime" in line.values else default
        if line.is_default:
            default = source
        elif source:
            yield NodeTimer("", frozenset(names(line.values["nodename"])), set_in(source.values), line=source)


def _layout(
    nodes: list[str], partitions: list[Partition], value: Callable[[str], str], exempt: Iterable[str]
) -> TimerLayout:
    parts = value("SuspendExcParts").split(",")
    exempt = frozenset(exempt).union(*(p.nodes for p in partitions if p.name in parts))
    return TimerLayout(nodes, partitions, _DEFAULTS | set_in({key.lower(): value(key) for key in _DEFAULTS}), exempt)


def set_in(values: Mapping[str, str]) -> dict[str, float]:
    """Return the timers that a line's values set, in seconds. Never is infinity."""
    written = {key: values.get(key.lower(), "").upper() for key in _DEFAULTS}
    return {k: math.inf if v in _NEVER else float(v) for k, v in written.items() if v in _NEVER or INTEGER.fullmatch(v)}


def table(spec: Spec, layout: TimerLayout) -> list[Timers]:
    rows: dict[tuple[bool, tuple[float, ...]], list[str]] = {}
    for nodes, partitions in layout.groups:
        timers = layout.effective(partitions)
        for name in nodes:
            idle = math.inf if name in layout.exempt else timers["SuspendTime"]
            key = name in spec.pool_of, (idle, timers["ResumeTimeout"], timers["SuspendTimeout"])
            rows.setdefault(key, []).append(name)
    return [
        Timers(_fold(nodes), ours, {k: None if math.isinf(v) else int(v) for k, v in zip(_DEFAULTS, row, strict=True)})
        for (ours, row), nodes in sorted(rows.items())
    ]


def defects(settings: SlurmSettings, spec: Spec, layout: TimerLayout) -> Iterator[Defect]:
    yield from _inherited(spec, layout)
    yield from _overruled(settings, spec, layout)
    yield from _included_unnamed(spec, layout)


def _inherited(spec: Spec, layout: TimerLayout) -> Iterator[Defect]:
    """Yield a defect for the site's nodes that would get our timers. Two partitions of one name count as one."""
    for ours in (partition for partition in layout.partitions if partition.ours):
        members = frozenset().union(*(p.nodes for p in layout.partitions if p.name == ours.name))
        alike: dict[str, list[str]] = {}
        for nodes, partitions in layout.groups:
            own = [partition for partition in partitions if not partition.ours]
            before, after = layout.effective(own), layout.effective([*own, ours])
            if words := _spelled({key: after[key] for key in after if after[key] != before[key]}, before):
                alike.setdefault(words, []).extend(n for n in nodes if n in members and n not in spec.pool_of)
        for words, nodes in alike.items():
            if nodes:
                summary = f"the site's {_fold(nodes)} would inherit our timers from partition {ours.name}: {words}"
                fix = (
                    f"keep them out of it: give the pool a `scheduler.partition` that is not {ours.name}, or take "
                    "`Nodes` out of its `partition_options`. Jobs can share both kinds in a partition with no timers"
                )
                yield Defect(summary, fix, needs=Reload.RECONFIGURE)


def _overruled(settings: SlurmSettings, spec: Spec, layout: TimerLayout) -> Iterator[Defect]:
    """Yield a defect for our nodes that get other timers. A longer SuspendTime or ResumeTimeout does no harm."""
    for name, pools in render.partitions(settings, spec).items():
        least = {"SuspendTime": render.SUSPEND_TIME, "ResumeTimeout": render.resume_timeout(spec, pools)}
        mine = {node for pool in pools for node in pool.nodes}
        for nodes, setting in layout.groups:
            if not (ours := [node for node in nodes if node in mine]) or not any(p.ours for p in setting):
                continue
            for timer in (p for p in setting if isinstance(p, NodeTimer)):
                yield from _overruled_by_node(spec, ours, timer)
            partitions = [p for p in setting if not isinstance(p, NodeTimer)]
            timers = layout.effective(partitions)
            for key in (key for key, value in least.items() if timers[key] < value):
                summary = f"{_fold(ours)} of partition {name} gets {key}={_shown(timers[key])}, and needs {least[key]}"
                fix = f"use the partition's line from `nodeward render`, with no {key} in `partition_options`"
                yield Defect(summary, fix, needs=Reload.RECONFIGURE)
            best = max((p for p in partitions if p.ours), key=lambda p: p.timers.get("SuspendTimeout", 0))
            own = layout.effective([best])
            for other in (p for p in partitions if not p.ours and p.name != name):
                if words := _spelled({key: value for key, value in other.timers.items() if value > own[key]}, own):
                    summary = f"our {_fold(ours)} would take timers from the site's partition {other.name}: {words}"
                    fix = f"list only the site's nodes in {other.name}, or move its timers to a partition that does"
                    yield Defect(summary, fix, problem=False)


def _overruled_by_node(spec: Spec, ours: list[str], timer: NodeTimer) -> Iterator[Defect]:
    """Yield a defect for our nodes' own SuspendTime. With INFINITE on every node, Slurm turns power saving off."""
    value = timer.timers.get("SuspendTime", render.SUSPEND_TIME)
    if value < render.SUSPEND_TIME or math.isinf(value):
        summary = (
            f"{_fold(ours)} gets SuspendTime={_shown(value)} from a NodeName line, and needs {render.SUSPEND_TIME}"
        )
        keys = dict.fromkeys(f"pools.{spec.pool_of[name].name}.scheduler.node_options" for name in ours)
        fix = f"put `SuspendTime={render.SUSPEND_TIME}` in {' and '.join(keys)}, and run `nodeward apply`"
        yield Defect(summary, fix, needs=Reload.RECONFIGURE)


def _included_unnamed(spec: Spec, layout: TimerLayout) -> Iterator[Defect]:
    """Yield advice for each partition of the site's that takes in our nodes without naming them."""
    for partition in layout.partitions:
        if partition.line and not partition.ours:
            written = partition.line.values.get("nodes", "")
            if ours := (partition.nodes & spec.pool_of.keys()).difference(names(written)):
                listed = fold([name for name in spec.names if name in ours])
                summary = (
                    f"the site's partition {partition.name} ({partition.line.place}) takes in {listed} "
                    "without naming them, so its jobs will launch machines"
                )
                theirs = fold([n for n in layout.nodes if n in partition.nodes and n not in spec.pool_of]) or '""'
                yield Defect(summary, f"if they should not, give it Nodes={theirs}", problem=False)


def newly_suspended(spec: Spec, layout: TimerLayout, conf: ConfFile | None) -> Iterator[Defect]:
    """Yield a defect if our hooks would make Slurm power down the nodes of a site that has no power programs."""
    exposed: list[str] = []
    lines: list[ConfLine | None] = []
    for nodes, partitions in layout.groups:
        own = [partition for partition in partitions if not partition.ours]
        theirs = [name for name in nodes if name not in spec.pool_of and name not in layout.exempt]
        if theirs and math.isfinite(layout.effective(own)["SuspendTime"]):
            exposed += theirs
            of_the_node = [timer for timer in own if isinstance(timer, NodeTimer)]
            setting = [partition.line for partition in of_the_node or own if "SuspendTime" in partition.timers]
            lines += setting or (conf.settings("SuspendTime")[-1:] if conf else [])
    if exposed:
        summary = f"with our hooks in place, Slurm powers down the site's idle {_fold(exposed)}, and nothing wakes them"
        fix = "name the site's programs in scheduler.site_suspend and site_resume, or set their SuspendTime=INFINITE"
        changes = [
            KeyChange(at, "SuspendTime", lambda _: "INFINITE") for at in lines if at and "suspendtime" in at.values
        ]
        yield Defect(summary, fix, changes=changes, needs=Reload.RECONFIGURE)


def _fold(nodes: Iterable[str]) -> str:
    return hostlist.fold(name for name in nodes if names(name) == (name,))


def _shown(value: float) -> str:
    return "INFINITE" if math.isinf(value) else str(int(value))


def _spelled(timers: Mapping[str, float], otherwise: Mapping[str, float]) -> str:
    return ", ".join(f"{key}={_shown(value)} in place of {_shown(otherwise[key])}" for key, value in timers.items())
