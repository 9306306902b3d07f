"""Works out the `node_options` and `partition_options` that make a pool like a group of the site's nodes."""

from collections.abc import Mapping

from nodeward.schedulers.slurm.parse.conf_file import INTEGER, ConfFile
from nodeward.schedulers.slurm.parse.scontrol import Running
from nodeward.schedulers.slurm.setup import limits, overlap

_OF_THAT_PARTITION = ("default", "state", "alternate", "topology")
"""Keys that say where one partition stands among the others, and so do not carry over to a second."""


def for_nodes(node: Mapping[str, str], *, by_board: bool) -> str:
    """Return a node's layout and features. Slurm logs an error if a line has both forms of the count of sockets."""
    counts = (node.get(key, "") for key in ("cputot", "boards", "sockets", "corespersocket", "threadspercore"))
    cpus, boards, sockets, cores, threads = (max(1, int(text)) if INTEGER.fullmatch(text) else 1 for text in counts)
    words = []
    # One core to a socket is what Slurm makes of a line that gives no layout.
    if cores * threads > 1 and cpus in (sockets * cores, sockets * cores * threads):
        first = f"Boards={boards} SocketsPerBoard={sockets // boards}" if by_board else f"Sockets={sockets}"
        words.append(f"{first} CoresPerSocket={cores} ThreadsPerCore={threads}")
    if features := node.get("availablefeatures"):
        words.append(f"Feature={features}")
    return " ".join(words)


def for_partition(name: str, running: Running, conf: ConfFile | None) -> str:
    """Return the options on the partition's line, and any limit that slurmctld has from elsewhere."""
    lines = [
        line for line, values in (conf.records("partitionname") if conf else ()) if values["partitionname"] == name
    ]
    written = lines[-1].values if lines else {}
    words = [overlap.carried_options(line, _OF_THAT_PARTITION) for line in lines[-1:]]
    in_force = limits.set_in(running.partitions.get(name, {}))
    words += [f"{key}={value}" for key, value in in_force.items() if key.lower() not in written]
    return " ".join(filter(None, words))
