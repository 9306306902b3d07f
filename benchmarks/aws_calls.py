"""Counts the calls that the daemon's provider worker makes to a fake AWS account."""

import asyncio
from collections import Counter
from collections.abc import Callable

from benchmarks import labs
from benchmarks.figures import Table
from nodeward.core.model.instances import Instance, InstanceState, Listing
from nodeward.core.ports.actions import EndCall, LaunchCall, NameCall
from nodeward.daemon.loop.provider_worker import ProviderWorker
from nodeward.plugin import Provider
from nodeward.providers.aws.asg import AsgProvider
from nodeward.providers.aws.ec2 import Ec2Provider
from nodeward.providers.aws.settings import AwsTable
from tests.aws.fake import Aws, request

NODES = 1000
WAVE_TARGET = 20
IDLE_TARGET = 6
LAUNCH_AND_TERMINATE = (
    "RunInstances",
    "TerminateInstances",
    "SetDesiredCapacity",
    "TerminateInstanceInAutoScalingGroup",
)
_KINDS = {"ec2": Ec2Provider, "asg": AsgProvider}
_IDLE_LISTINGS = 60
_SPEED = 200
"""The idle hour is run this much faster. Every interval in it follows `poll` and `busy_poll`."""


class RunningWorker:
    """A provider worker, and the listings that it has made."""

    def __init__(self, provider: Provider) -> None:
        self.listings: list[Listing] = []
        self.worker = ProviderWorker(provider, lambda wanted: wanted, lambda _: None, self._hear, self._show)

    async def until(self, condition: Callable[[], bool]) -> None:
        async with asyncio.timeout(300):
            while not (self.listings and condition()):
                labs.pause(0)
                await asyncio.sleep(0.01)

    def alive(self) -> list[Instance]:
        return [one for one in self.listings[-1].instances if one.state is InstanceState.ALIVE]

    def _show(self, listing: object, _: bool) -> None:
        if isinstance(listing, Listing):
            self.listings.append(listing)

    async def _hear(self, _: object) -> list[str]:
        return []


async def wave(kind: type[Provider], *, named: bool = True) -> Counter[str]:
    """Count the calls that launch all the nodes at once and then end them, in the batches that the core makes."""
    aws = Aws()
    provider = aws.provider(kind, busy_poll=0.5)
    running, size = RunningWorker(provider), provider.traits.max_batch
    running.worker.watch(True)
    for start in range(0, NODES, size):
        running.worker.submit(LaunchCall("aws", request(provider.offerings[0], min(size, NODES - start))))
    await running.until(lambda: len(running.alive()) == NODES)
    ids = [one.id for one in running.alive()]
    batches = [ids[start : start + size] for start in range(0, NODES, size)]
    if named:
        for batch in batches:
            running.worker.submit(NameCall("aws", {one: f"cpu-{int(one[2:], 16)}" for one in batch}))
        await running.until(lambda: all(one.node for one in running.alive()))
    for batch in batches:
        running.worker.submit(EndCall("aws", tuple(batch)))
    await running.until(lambda: not running.alive())
    running.worker.close()
    return Counter(name for name, _ in aws.calls)


async def idle(kind: type[Provider], machines: int) -> float:
    """Return the idle calls per minute. They are counted per listing, so that a slow computer cannot lower them."""
    aws, defaults = Aws(), AwsTable(region="eu-west-1")
    provider = aws.provider(kind, poll=defaults.poll / _SPEED, busy_poll=defaults.busy_poll / _SPEED)
    if machines:
        provider.launch(request(provider.offerings[0], machines))
    running = RunningWorker(provider)
    await running.until(lambda: True)
    before = len(aws.calls)
    await running.until(lambda: len(running.listings) > _IDLE_LISTINGS)
    running.worker.close()
    return (len(aws.calls) - before) / _IDLE_LISTINGS * 60 / defaults.poll


async def _measure(kind: type[Provider]) -> tuple[float, float, Counter[str]]:
    return await idle(kind, 0), await idle(kind, 10), await wave(kind)


async def _both() -> list[tuple[float, float, Counter[str]]]:
    return await asyncio.gather(*map(_measure, _KINDS.values()))


def tables() -> list[Table]:
    """Measure each provider's calls. Most of the time goes to waiting for EC2's rate limit on tagging."""
    idling = ("Calls a minute, no machines", "Calls a minute, 10 idle machines")
    table = Table("Calls to AWS", ("Provider", "Launch and terminate calls", "Naming calls", *idling))
    for name, (empty, running, calls) in zip(_KINDS, asyncio.run(_both()), strict=True):
        count = sum(calls[operation] for operation in LAUNCH_AND_TERMINATE)
        cells = (str(count), f"{calls['CreateTags']:,}", f"{empty:.1f}", f"{running:.1f}")
        met = count <= WAVE_TARGET and max(empty, running) <= IDLE_TARGET
        table.add(f"`{name}`", *cells, target=f"{WAVE_TARGET}, and {IDLE_TARGET} a minute", met=met)
    return [table]
