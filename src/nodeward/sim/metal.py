"""Simulated bare metal: one computer for each name, behind a BMC."""

from collections.abc import Iterable, MutableSequence
from dataclasses import replace

from nodeward.core.model.instances import (
    ErrorClass,
    Failure,
    Instance,
    InstanceState,
    Labels,
    LaunchRequest,
    LaunchResult,
    Listing,
    Restart,
)
from nodeward.core.model.spec import Offering, Traits
from nodeward.sim.provider import Computer, SimProvider
from nodeward.sim.record import Record


class SimMetal(SimProvider):
    def __init__(self, record: Record, traits: Traits, *, boot: float) -> None:
        super().__init__(record, traits, boot=boot, names_at_launch=True)
        self.restarts: MutableSequence[tuple[str, Restart]] = []
        self._labels = Labels(record.spec.cluster_id, "", "", "", "")

    def launch(self, request: LaunchRequest, now: float, asked: float | None = None) -> LaunchResult:
        (name,) = request.nodes
        weather = self.weather
        self.launch_calls += 1
        if refusal := self._dead(name) or (weather.next_refusals.pop(0) if weather.next_refusals else None):
            return LaunchResult(failure=refusal)
        computer = self._on(name)
        if computer and request.restart:
            self.restarts.append((name, request.restart))
            self.destroy(computer, now)
            computer.fact.ended_by_us, computer.fact.end_asked = True, asked
        if computer is None or request.restart:
            repair = computer is not None or (request.restart is not None and self._was_on(name, asked or now))
            fact = self.start(request.labels, name, now).fact
            fact.known_as, fact.asked, fact.repair = name, asked, repair
            fact.price = request.offering.price or 0.0
        if weather.lost_replies:
            weather.lost_replies -= 1
            return LaunchResult(failure=Failure(ErrorClass.UNKNOWN, f"{name}: the connection dropped"))
        return LaunchResult((self._instance(name),))

    def end(self, ids: Iterable[str], now: float, asked: float | None = None) -> Failure | None:
        names = [*ids]
        reachable = (self._on(name) for name in names if not self._dead(name))
        failure = super().end([computer.instance.id for computer in reachable if computer], now, asked)
        return failure or next(filter(None, map(self._dead, names)), None)

    def list(self, offerings: Iterable[Offering], now: float) -> Listing | None:
        return Listing(now, tuple(self._instance(name) for name in self._record.spec.names))

    def hides(self, computer: Computer) -> bool:
        return computer.instance.node in self.weather.dead_bmcs

    def _on(self, name: str) -> Computer | None:
        return next((c for c in self.computers.values() if c.running and c.instance.node == name), None)

    def _was_on(self, name: str, when: float) -> bool:
        return any(fact.node == name and fact.started <= when < fact.ended for fact in self._record.machines)

    def _dead(self, name: str) -> Failure | None:
        dead = name in self.weather.dead_bmcs
        return Failure(ErrorClass.TRANSIENT, f"{name}: its BMC does not answer") if dead else None

    def _instance(self, name: str) -> Instance:
        instance = Instance(name, self._labels, InstanceState.ALIVE if self._on(name) else InstanceState.GONE, name)
        failure = self._dead(name)
        return replace(instance, state=InstanceState.UNKNOWN, failure=failure) if failure else instance
