"""The lines of our block in a hosts file and in a known_hosts file."""

from collections.abc import Iterable, Mapping

from nodeward.core.model.machine import Machine, Phase
from nodeward.daemon.agents.wire import plain_address
from nodeward.schedulers.blocks import Lines


def hosts(machines: Iterable[Machine]) -> Lines:
    found = ((name, plain_address(machine.address or "")) for name, machine in _by_node(machines).items())
    return {name: f"{address} {name}" for name, address in found if address}


def known_hosts(machines: Iterable[Machine], newer: Mapping[str, str]) -> Lines:
    lines: dict[str, str | None] = {}
    for name, machine in _by_node(machines).items():
        if key := newer.get(machine.id, machine.host_key):
            lines[name] = ",".join(filter(None, (name, plain_address(machine.address or "")))) + f" {key}"
        elif machine.joined_at:
            # It may have been found after a lost state file, with its agent yet to report.
            lines[name] = None
    return lines


def name_in_known_hosts(line: str) -> str:
    return line.partition(" ")[0].partition(",")[0]


def _by_node(machines: Iterable[Machine]) -> dict[str, Machine]:
    """Of two with one name, the one that has joined, and else the newer."""
    ranked = sorted(machines, key=lambda machine: (machine.phase is Phase.READY, machine.requested_at))
    return {machine.node: machine for machine in ranked if machine.node and machine.phase is not Phase.ENDING}
