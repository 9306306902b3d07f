"""The lab's stand-in for a cloud. Like a real one, it knows nothing of the daemon and outlives it."""

import asyncio
import contextlib
import json
import shutil
import time
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace

from nodeward.config import hostlist
from nodeward.config.own_files import atomic_write
from nodeward.core.model.instances import ErrorClass, Failure, Instance, InstanceState, Labels, LaunchRequest
from nodeward.core.problem import BadInput
from nodeward.lab import agent_setup, machines, stacks
from nodeward.lab.faults import REFUSALS, ActiveFaults, FaultKind
from nodeward.lab.layout import HOSTS, NETWORK, Layout
from nodeward.lab.processes import run, stop
from nodeward.plugin import ProviderError

_DEFECTS = (
    FaultKind.NO_JOIN,
    FaultKind.NO_GPU,
    FaultKind.LATE_FAILURE,
    FaultKind.CHECK_FAILS,
    FaultKind.LOW_MEMORY,
    FaultKind.WRONG_KEY,
)
_LATE = Failure(ErrorClass.TRANSIENT, "BuildAborted: the lab accepted the launch, and then failed it")
_REMEMBERED = 600.0
"""How long an ended machine stays in listings."""


class LostReply(Exception):
    pass


@dataclass
class _Guest:
    instance: Instance
    number: int
    zone: str
    started_at: float
    hidden: bool
    defect: FaultKind | None
    crashed: bool = False
    """The machine ended, or shut itself down, with no call to the provider."""
    ended_at: float | None = None
    power: asyncio.Task[None] | None = None
    process: asyncio.subprocess.Process | None = None


class Cloud:
    def __init__(self, layout: Layout, boot: float) -> None:
        self.faults = ActiveFaults()
        self._layout = layout
        self._boot = boot
        self._guests: dict[str, _Guest] = {}
        self._unplugged: set[str] = set()
        self._starting = asyncio.Semaphore(4)
        self._options = options = layout.options()
        self._stack = stacks.of(layout, options)
        # AWS chooses the addresses of its machines itself.
        fixed = options.bare_metal or (self._stack.fixed_addresses and not options.aws)
        self._fixed = hostlist.expand(options.names) if fixed else ()
        """The nodes that keep their addresses."""
        self._served = ""
        self._save()

    def launch(self, request: LaunchRequest) -> list[Instance]:
        where = (request.offering.pool, request.offering.zone)
        if refusal := self.faults.trigger(REFUSALS, *where, request.nodes):
            raise ProviderError(ErrorClass(refusal.value), REFUSALS[refusal])
        made = [self._start(name, request.labels, request.offering.zone, request.user_data) for name in request.nodes]
        self._save()
        if self.faults.trigger([FaultKind.LOST_REPLY], *where, request.nodes):
            raise LostReply
        return made

    def list(self, cluster: str) -> Iterable[Instance]:
        if self.faults.has(FaultKind.LISTING_FAILS):
            raise ProviderError(ErrorClass.TRANSIENT, "ServiceUnavailable: the lab cannot list its machines")
        recent = (g for g in self._guests.values() if not g.ended_at or g.ended_at > time.time() - _REMEMBERED)
        shown = (guest.instance for guest in recent if not self.is_hidden(guest.instance.id))
        return [instance for instance in shown if instance.labels.cluster == cluster]

    async def end(self, ids: Iterable[str], *, crash: bool = False) -> None:
        guests = [self._guests[key] for key in ids if key in self._guests and not self._guests[key].ended_at]
        powered = [guest.power for guest in guests if guest.power]
        for power in powered:
            if not power.cancelling():
                power.cancel()
        await asyncio.gather(*powered, return_exceptions=True)
        for guest in guests:
            guest.instance = replace(guest.instance, state=InstanceState.GONE)
            guest.ended_at, guest.crashed = time.time(), crash
        self._save()

    def boot(self, instance: Instance, zone: str, script: str) -> Instance:
        """Start a machine whose id and address another stand-in has chosen. It has no name until `relabel`."""
        self._run(instance, zone, script, self._options.names_in(instance.labels.pool))
        self._save()
        return self._guests[instance.id].instance

    def relabel(self, instance: Instance) -> None:
        guest = self._guests[instance.id]
        guest.instance = replace(guest.instance, labels=instance.labels, node=instance.node)
        self._save()

    def ended_at(self, key: str) -> float | None:
        return self._guests[key].ended_at if key in self._guests else None

    def is_hidden(self, key: str) -> bool:
        """Return whether listings leave this machine out."""
        return self.faults.has(FaultKind.LISTING_EMPTY) or (key in self._guests and self._guests[key].hidden)

    @staticmethod
    def fixed_address(name: str) -> str:
        """Return the address of a node that keeps its address. Other machines have the addresses below these."""
        pool, _, index = name.rpartition("-")
        block, place = divmod(int(index) - 1, 250)
        return f"{NETWORK}.{(254 if pool == 'gpu' else 250) + block}.{place + 1}"

    def power_on(self, name: str) -> None:
        """Boot a bare-metal node, unless it is on."""
        if not self.is_on(name):
            cluster, pool = tomllib.loads(self._layout.config.read_text())["id"], name.rpartition("-")[0]
            image = agent_setup.provisioned(self._layout, pool)
            self._start(name, Labels(cluster, pool, "", "", ""), "1", image)
            self._save()

    async def power_off(self, name: str) -> None:
        await self.end([key for key, guest in self._guests.items() if guest.instance.node == name])

    def is_on(self, name: str) -> bool:
        return any(guest.instance.node == name and not guest.ended_at for guest in self._guests.values())

    def console(self, key: str) -> str | None:
        path = self._layout / f"log/{key}.console"
        return path.read_text(errors="replace") if key in self._guests and path.exists() else None

    def running_as(self, nodes: Iterable[str]) -> Iterable[str]:
        """Return the ids of the machines behind these nodes."""
        running = {guest.instance.node: key for key, guest in self._guests.items() if not guest.ended_at}
        for name in nodes:
            if name not in running:
                raise BadInput(f"no machine is running as {name}; `nodeward lab machines` lists those that are")
        return [running[name] for name in nodes]

    def process_of(self, node: str) -> asyncio.subprocess.Process | None:
        """Return the process of the machine behind a node, if one runs."""
        return next((g.process for g in self._guests.values() if g.instance.node == node and not g.ended_at), None)

    async def serve_hosts_file(self) -> None:
        """Resolve the names in the daemon's hosts file, as a site's resolver would. They are then the only ones."""
        path = self._layout / "state/hosts"
        while True:
            with contextlib.suppress(FileNotFoundError):
                if (text := path.read_text()) != self._served:
                    self._served = text
                    self._publish_names()
            await asyncio.sleep(0.2)

    async def unplug(self, ids: Iterable[str]) -> None:
        for key in ids:
            await run("ip", "link", "set", f"m{self._guests[key].number}", "down")
            self._unplugged.add(key)

    async def clear(self) -> None:
        self.faults.active = []
        for guest in self._guests.values():
            guest.hidden = False
            if guest.instance.id in self._unplugged and not guest.ended_at:
                await run("ip", "link", "set", f"m{guest.number}", "up")
        self._unplugged.clear()

    def _start(self, name: str, labels: Labels, zone: str, script: str) -> Instance:
        number = len(self._guests) + 1
        address = f"{NETWORK}.{number // 250 % 250}.{number % 250 + 1}"
        address = self.fixed_address(name) if name in self._fixed else address
        return self._run(Instance(f"lab-{number}", labels, node=name, address=address), zone, script, [name])

    def _run(self, instance: Instance, zone: str, script: str, may_become: Collection[str]) -> Instance:
        number, name, address = len(self._guests) + 1, instance.node or "", instance.address or ""
        defect = self.faults.trigger(_DEFECTS, instance.labels.pool, zone, may_become)
        guest = _Guest(instance, number, zone, time.time(), self.faults.has(FaultKind.LISTING_LAG), defect)
        self._guests[instance.id] = guest
        if defect is FaultKind.LATE_FAILURE:
            guest.instance = replace(instance, state=InstanceState.BROKEN, failure=_LATE)
        else:
            guest.power = asyncio.create_task(self._power(guest, name, address, defect or "", script))
        return instance

    async def _power(self, guest: _Guest, name: str, address: str, defect: str, script: str) -> None:
        """Run the machine until it shuts down or this task is cancelled."""
        boot = machines.Boot(name, address, script, guest.started_at + self._boot, defect)
        try:
            async with self._starting:
                if name:
                    spool = self._layout / f"spool/{name}"
                    shutil.rmtree(spool, ignore_errors=True)
                    spool.mkdir()
                console = self._layout / f"log/{guest.instance.id}.console"
                guest.process = await machines.power_on(boot, f"m{guest.number}", console)
            await guest.process.wait()
            guest.instance = replace(guest.instance, state=InstanceState.GONE)
            guest.ended_at, guest.crashed = time.time(), True
            self._save()
        finally:
            if guest.process:
                await stop(guest.process)

    def _publish_names(self) -> None:
        """Write the hosts file. As in a cloud's DNS, a name needs a machine or a fixed address to resolve."""
        live = (guest.instance for guest in self._guests.values() if guest.ended_at is None)
        names = {name: self.fixed_address(name) for name in self._fixed}
        # A machine on AWS that has no agent learns its own name from these.
        if self._options.aws or not self._options.site:
            names |= {instance.node: instance.address for instance in live if instance.node and instance.address}
        text = HOSTS + self._stack.other_hosts + "".join(f"{address} {name}\n" for name, address in names.items())
        # In place, because the file is mounted over /etc/hosts, and never empty for a reader.
        with (self._layout / "etc/hosts").open("r+") as hosts:
            hosts.write(text + self._served)
            hosts.truncate()

    def _save(self) -> None:
        rows = [
            {
                "id": key,
                "node": guest.instance.node,
                "running": guest.ended_at is None,
                "offering": guest.zone,
                "started_at": guest.started_at,
                "ended_at": guest.ended_at,
                "defect": guest.defect,
                "crashed": guest.crashed,
                "labels": asdict(guest.instance.labels),
            }
            for key, guest in self._guests.items()
        ]
        self._publish_names()
        with atomic_write(self._layout.machines, sync=False) as file:
            file.write(json.dumps(rows).encode())
