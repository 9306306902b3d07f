"""Checks that our nodes' names resolve where Slurm depends on it."""

import socket
from collections.abc import Iterator

from nodeward.core.model.spec import Spec
from nodeward.schedulers.slurm.parse.conf_file import ConfLine
from nodeward.schedulers.slurm.parse.scontrol import Running
from nodeward.schedulers.slurm.settings import SlurmSettings
from nodeward.schedulers.slurm.setup.changes import Defect

_ASKS_FOR_ADDRESSES = (23, 11)
"""From this release on, srun asks slurmctld for a node's address. Before it, a job has a list that is never saved."""
_LOST = "after a restart or takeover of slurmctld, `srun` fails in running jobs unless their nodes' names resolve"


def defects(settings: SlurmSettings, spec: Spec, running: Running) -> Iterator[Defect]:
    in_dns = "cloud_dns" in running.value("SlurmctldParameters").lower()
    if running.version >= _ASKS_FOR_ADDRESSES and not in_dns:
        return
    pools = [
        pool
        for pool in spec.pools.values()
        if pool.nodes and "nodeaddr" not in ConfLine.parse(settings.pools[pool.name].node_options).values
    ]
    # A name that is off need not resolve. One node of each pool is tried, since a failing lookup can take seconds.
    up = [name for pool in pools if (name := next((n for n in pool.nodes if _address(running, n)), None))]
    if wrong := next((name for name in up if not _resolves(name, _address(running, name))), None):
        why = "with cloud_dns, Slurm finds nodes only by their names" if in_dns else _LOST
        summary = f"{wrong} does not resolve here to its address, {_address(running, wrong)}; {why}"
        yield Defect(summary, _fix(settings), problem=False)
    elif not (up or in_dns or settings.hosts_file) and any(not pool.hardware.bound_to_node for pool in pools):
        summary = f"on this Slurm, {_LOST}; no node is up, so that was not tried"
        yield Defect(summary, _fix(settings), problem=False)


def _address(running: Running, name: str) -> str:
    """Return the address that Slurm has for a node that is up, or "" if it has only the name."""
    node = running.nodes.get(name, {})
    address = node.get("nodeaddr", "")
    return "" if address == name or "POWER" in node.get("state", "") else address


def _resolves(name: str, address: str) -> bool:
    try:
        found = [{entry[4][0] for entry in socket.getaddrinfo(host, None)} for host in (name, address)]
    except (OSError, UnicodeError):
        return False
    return not found[0].isdisjoint(found[1])


def _fix(settings: SlurmSettings) -> str:
    serve = "to the nodes and login hosts, for example with dnsmasq's `hostsdir`"
    if path := settings.hosts_file:
        return f"have the provider report each machine's address, so that it is in {path}, and serve that file {serve}"
    return (
        "have DNS learn each name as its machine starts. Or set scheduler.hosts_file, in which the daemon keeps the "
        f"names with or without the agent, and serve that file {serve}"
    )
