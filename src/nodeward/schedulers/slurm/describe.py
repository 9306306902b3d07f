"""Describes nodes and their jobs for a person, with one `scontrol` and one `squeue` for all of them."""

import contextlib
import re
from collections.abc import Collection

from nodeward.core.model.reasons import one_line
from nodeward.schedulers.commands import chunks
from nodeward.schedulers.slurm.commands import SlurmCommands
from nodeward.schedulers.slurm.jobs import expand

_COLUMNS = {
    "JobArrayID": "JOBID",
    "Partition": "PARTITION",
    "Name": "NAME",
    "UserName": "USER",
    "State": "STATE",
    "TimeUsed": "TIME",
    "TimeLimit": "TIME_LIMIT",
    "NumNodes": "NODES",
    "Reason": "REASON",
    "NodeList": "NODELIST",
}


def describe(commands: SlurmCommands, nodes: Collection[str]) -> dict[str, str]:
    records = _records(commands, nodes)
    jobs: dict[str, list[str]] = {name: [] for name in nodes}
    for row in commands.queue([*_COLUMNS]):
        with contextlib.suppress(ValueError):
            if names := jobs.keys() & expand(row[-1].strip()):
                line = "  ".join(map(one_line, row))
                for name in names:
                    jobs[name].append(line)
    heading = "  ".join(_COLUMNS.values())
    return {name: "\n".join([records[name] or f"Node {name} not found\n", heading, *jobs[name], ""]) for name in nodes}


def _records(commands: SlurmCommands, nodes: Collection[str]) -> dict[str, str]:
    records = dict.fromkeys(nodes, "")
    for chunk in chunks(nodes):
        # It exits 1 for a name that it does not know, and still shows the others.
        reply = commands.attempt("scontrol", "--all", "--details", "show", "node", ",".join(chunk))
        if reply.code and " not found" not in reply.out:
            raise reply.refusal()
        for record in re.split(r"(?m)^(?=NodeName=|Node \S+ not found)", reply.out):
            if (name := record.removeprefix("NodeName=").partition(" ")[0]) in records:
                records[name] += record.rstrip() + "\n"
    return records
