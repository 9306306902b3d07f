"""The simulated cloud, with failures drawn at random."""

import math
import random
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from nodeward.core.model.instances import ErrorClass, Failure, Labels, LaunchRequest, LaunchResult
from nodeward.core.model.spec import Traits
from nodeward.sim.provider import Computer, SimProvider
from nodeward.sim.record import Record

_REFUSAL = Failure(ErrorClass.TRANSIENT, "a simulated failure")


@dataclass(frozen=True)
class Conditions:
    boot: int
    """Seconds from a launch to the machine's joining."""
    launch_failures: float = 0.0
    """The share of launch calls that are refused."""
    boot_failures: float = 0.0
    """The share of machines that never join."""
    seed: int = 1


class ReplayProvider(SimProvider):
    def __init__(self, record: Record, conditions: Conditions) -> None:
        super().__init__(record, Traits(), boot=conditions.boot, names_at_launch=True)
        self.refusals = 0
        self.prices: dict[str, float | None] = {}
        """The hourly price of each instance."""
        self._conditions = conditions
        self._chance = random.Random(conditions.seed)
        self._booting: deque[Computer] = deque()

    def launch(self, request: LaunchRequest, now: float, asked: float | None = None) -> LaunchResult:
        if self._chance.random() < self._conditions.launch_failures:
            self.refusals += 1
            return LaunchResult(failure=_REFUSAL)
        result = super().launch(request, now, asked)
        self.prices |= {instance.id: request.offering.price for instance in result.instances}
        return result

    def start(self, labels: Labels, name: str | None, now: float) -> Computer:
        computer = super().start(labels, name, now)
        if self._chance.random() < self._conditions.boot_failures:
            computer.ready_at, computer.fact.doomed = math.inf, True
        else:
            self._booting.append(computer)
        return computer

    def next_boot(self) -> float:
        return self._booting[0].ready_at if self._booting else math.inf

    def booted(self, now: float) -> Iterator[Computer]:
        while self._booting and self._booting[0].ready_at <= now:
            if (computer := self._booting.popleft()).running:
                yield computer
