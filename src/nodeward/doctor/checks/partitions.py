"""Finds partitions and node sets that name a node which slurm.conf does not define."""

from itertools import islice

from nodeward.doctor import limits
from nodeward.doctor.evidence import Evidence, Observation, Sure, Variant, quoted
from nodeward.doctor.report import brief
from nodeward.schedulers.slurm.parse.conf_file import ConfLine

_MOST_NODE_SETS = 2000


def check(evidence: Evidence) -> None:
    config = evidence.conf
    # Slurm takes a lone node called localhost for any name.
    if not config.whole or not all(names for _, names in config.node_lines) or config.nodes.keys() == {"localhost"}:
        return
    used: set[str] = set()
    for line in config.partitions:
        names = _members(line)
        used.update(name for name in names if name in config.node_sets)
        nodes = [name for name in names if name not in config.node_sets]
        _check(evidence, line, f"The partition {line.values['partitionname'][:60]}", nodes, in_use=True)
    for line in islice((line for line in config.lines if next(iter(line.values), "") == "nodeset"), _MOST_NODE_SETS):
        name = line.values["nodeset"]
        nodes = [node for node in _members(line) if node not in config.node_sets]
        _check(evidence, line, f"The node set {name[:60]}", nodes, in_use=name in used)


def _members(line: ConfLine) -> list[str]:
    """Return the names in a line of a file. A function such as feature{big} selects only nodes that exist."""
    listed = line.values.get("nodes", "")
    return list(limits.names(listed)) if line.path and "{" not in listed else []


def _check(evidence: Evidence, line: ConfLine, subject: str, names: list[str], *, in_use: bool) -> None:
    config, shown = evidence.conf, evidence.shown
    # slurmctld restores the dynamic nodes from its saved state before it fills the partitions.
    undefined = [
        name for name in names if name not in config.nodes and not (name in shown and "DYNAMIC" in shown[name].flags)
    ]
    if not undefined:
        return
    fault = f"{subject} names {brief(undefined)}, which no NodeName line defines."
    if config.get("maxnodecount") and not shown:
        evidence.note(f"{fault} Unless each exists as a dynamic node, that stops slurmctld when it reads the file.")
    elif in_use:
        detail = f"{fault} slurmctld does not start with this, and a reconfigure can stop it."
        evidence.see(Observation("conf-error", subject, quoted(str(line)), detail=detail))
    else:
        detail = f"{fault} That will stop slurmctld once a partition uses it."
        line_text = quoted(str(line))
        evidence.see(
            Observation("conf-error", subject, line_text, Sure.MEDIUM, detail=detail, variant=Variant.TOLERATED)
        )
