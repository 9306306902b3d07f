"""Describes hosts and their jobs for a person, with one `qstat` and one `qconf` for all of them."""

import re
from collections.abc import Collection, Mapping

from nodeward.schedulers.gridengine.commands import GridEngineCommands
from nodeward.schedulers.gridengine.names import Names

_QSTAT = ("qstat", "-f", "-u", "*", "-s", "rs", "-explain", "aAcE")
_TRIES = 3
_HOSTS_IN_A_COMMAND = 5000


def describe(commands: GridEngineCommands, names: Names, nodes: Collection[str]) -> dict[str, str]:
    heading, *instances = re.split(r"(?m)^-{20,}\n", commands.run(*_QSTAT))
    queues = dict.fromkeys(nodes, "")
    spellings = {}
    for instance in instances:
        spelling = instance.partition(" ")[0].partition("@")[2]
        if (name := names.of(spelling)) in queues:
            queues[name] += instance
            spellings[name] = spelling
    hosts = _hosts(commands, names, spellings)
    return {
        name: f"$ {' '.join(_QSTAT)}\n{heading}{queues[name]}\n$ qconf -se {name}\n{hosts.get(name, 'not shown')}\n"
        if queues[name]
        else f"{name} is in no queue\n"
        for name in nodes
    }


def _hosts(commands: GridEngineCommands, names: Names, spellings: Mapping[str, str]) -> dict[str, str]:
    """Return what qconf shows of each host. It stops at the first that it cannot show, so ask again for the rest."""
    found: dict[str, str] = {}
    for _ in range(_TRIES):
        if not (left := [name for name in spellings if name not in found][:_HOSTS_IN_A_COMMAND]):
            break
        reply = commands.attempt("qconf", *(word for name in left for word in ("-se", spellings[name])))
        for record in re.finditer(r"(?ms)^hostname +(\S+).*?(?=^hostname |\Z)", reply.out):
            found[names.of(record[1])] = record[0].rstrip()
        if failed := next((name for name in left if name not in found), None):
            found[failed] = reply.errors.strip()
    return found
