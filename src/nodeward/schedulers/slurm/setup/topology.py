"""Checks that a site's tree of switches holds our nodes. Slurm gives no ordinary job to a node under no switch."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from nodeward.core.model.spec import Pool, Spec
from nodeward.hooks.slurm import fold
from nodeward.schedulers.scheduler import Edit, Reload
from nodeward.schedulers.slurm.parse import conf_file
from nodeward.schedulers.slurm.parse.conf_file import ConfFile, ConfLine, names
from nodeward.schedulers.slurm.parse.scontrol import Running
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup import overlap
from nodeward.schedulers.slurm.setup.changes import Defect

_SWITCH = "nodeward"
_YAML_SINCE = (25, 5)
_YAML_PAIR = re.compile(r"""\b(topology|cluster_default|tree|nodes)["']?:(?: ++["']?([\w.,\[\]-]*))?""")
_SPANNING = "A job that spans our nodes and yours also needs one switch above both"


@dataclass
class _Topology:
    """One entry of topology.yaml."""

    nodes: set[str]
    default: bool = False
    tree: bool = False


def defects(
    settings: SlurmSettings, spec: Spec, conf: ConfFile, running: Running | None, needs: Reload
) -> Iterator[Defect]:
    def value(key: str) -> str:
        return (conf.value(key) or (running.value(key) if running and conf.errors else "")).lower()

    if "topooptional" in value("TopologyParam"):
        return
    yaml = conf.path.with_name("topology.yaml")
    if yaml.exists() and (running is None or running.version >= _YAML_SINCE):
        yield from _in_yaml(settings, spec, yaml, needs)
    elif value("TopologyPlugin").endswith("tree"):
        yield from _in_conf(settings, spec, conf.path.with_name("topology.conf"), needs)


def _unplaced(settings: SlurmSettings, pool: Pool, topology: str, placed: set[str]) -> list[str]:
    """Return the pool's nodes that neither the topology's file nor the pool's node line gives a switch."""
    on_line = ConfLine.parse(settings.pools[pool.name].node_options).values.get("topology", "")
    if topology in (place.partition(":")[0] for place in on_line.split(",")):
        return []
    return [name for name in pool.nodes if name not in placed]


def _summary(missing: list[str], path: Path) -> str:
    return f"{fold(missing)} are under no switch in {path}, so Slurm gives them no job"


def _in_conf(settings: SlurmSettings, spec: Spec, path: Path, needs: Reload) -> Iterator[Defect]:
    tree = conf_file.read(path) if path.exists() else ConfFile(path)
    yield from overlap.unread(tree)
    switches = tree.settings("SwitchName")
    placed = {name for line in switches for name in names(line.values.get("nodes", ""))}
    missing = [name for pool in spec.pools.values() for name in _unplaced(settings, pool, "default", placed)]
    if not missing or tree.errors:
        return
    if own := next((line for line in switches if line.values["switchname"] == _SWITCH), None):
        edit = own.rewritten({"nodes": fold([*names(own.values.get("nodes", "")), *missing])})
    else:
        edit = Edit(path, None, None, f"SwitchName={_SWITCH} Nodes={fold(missing)}")
    yield Defect(f"{_summary(missing, path)}. {_SPANNING}", "put them under a switch", True, [edit], needs)


def _in_yaml(settings: SlurmSettings, spec: Spec, path: Path, needs: Reload) -> Iterator[Defect]:
    file = conf_file.read(path)
    yield from overlap.unread(file)
    if not (topologies := _topologies(file)):
        return
    default = next((name for name, topology in topologies.items() if topology.default), next(iter(topologies)))
    missing: dict[str, list[str]] = {}
    for pool in spec.pools.values():
        name = ConfLine.parse(settings.pools[pool.name].partition_options).values.get("topology", default)
        if (topology := topologies.get(name)) and topology.tree:
            missing.setdefault(name, []).extend(_unplaced(settings, pool, name, topology.nodes))
    for name, nodes in missing.items():
        if nodes:
            entry = f'- {{switch: {_SWITCH}, nodes: "{fold(nodes)}"}}'
            fix = f"add them to a switch of topology {name}, or add `{entry}` to its switches"
            yield Defect(f"{_summary(nodes, path)}. {_SPANNING}", fix, needs=needs)


def _topologies(file: ConfFile) -> Mapping[str, _Topology]:
    """Read the few keys that matter here. Slurm requires `topology` to be each entry's first key."""
    found: dict[str, _Topology] = {}
    current = _Topology(set())
    for key, value in (pair for line in file.lines for pair in _YAML_PAIR.findall(line.text)):
        if key == "topology":
            current = found.setdefault(value.rstrip(","), _Topology(set()))
        elif key == "nodes":
            current.nodes.update(names(value.rstrip(",")))
        elif key == "tree":
            current.tree = True
        else:
            current.default = value.lower().startswith(("true", "yes"))
    return found
