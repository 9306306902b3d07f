"""A node of the simulated scheduler. It follows Slurm's power saving as measured, traps included."""

from dataclasses import dataclass, field

from nodeward.core.ports.snapshot import RESTING, DrainedBy, NodeView, Power, ReasonTag, SchedulerFault, Service
from nodeward.sim.provider import Computer


@dataclass
class Node:
    name: str
    cpus: int
    power: Power = Power.OFF
    since: float = 0.0
    asked_at: float = 0.0
    """When it was last asked to power up."""
    down: bool = False
    drain: bool = False
    drained_by: DrainedBy = DrainedBy.NOBODY
    fault: SchedulerFault | None = None
    reason: str = ""
    mark: ReasonTag = ReasonTag.OURS
    rebooting: bool = False
    computer: Computer | None = None
    heard_at: float = 0.0
    responding: bool = False
    address: str | None = None
    last_busy: float | None = None
    jobs: dict[str, int] = field(default_factory=dict)
    """CPUs by job."""

    @property
    def open(self) -> bool:
        return not (self.down or self.drain)

    @property
    def free(self) -> int:
        usable = self.open and self.power is not Power.STOPPING and (self.responding or not self.up)
        return self.cpus - sum(self.jobs.values()) if usable else 0

    @property
    def up(self) -> bool:
        return self.power in (Power.UP, Power.LEAVING)

    def turn(self, power: Power, now: float) -> None:
        self.power, self.since = power, now
        if power is Power.ASKED:
            self.asked_at = now
        if not self.up:
            self.computer, self.responding = None, False
        if power is Power.OFF:
            self.address = None

    def blame(self, drained_by: DrainedBy, reason: str, fault: SchedulerFault | None = None) -> None:
        self.drained_by, self.reason, self.fault, self.mark = drained_by, reason, fault, ReasonTag.OURS

    def fail_check(self, words: str) -> None:
        """As NHC does: it leaves alone a node that someone else has closed."""
        if self.open and self.power is Power.UP:
            self.drain = True
            self.blame(DrainedBy.CHECKER, f"NHC: {words}", SchedulerFault.OTHER)

    def reopen(self, now: float) -> None:
        self.down = self.drain = False
        self.blame(DrainedBy.NOBODY, "")
        if self.power is Power.STOPPING:
            self.turn(Power.OFF, now)

    def view(self) -> NodeView:
        if self.power is Power.OFF and self.open:
            return RESTING
        return NodeView(
            power=self.power,
            service=Service.DOWN if self.down else Service.DRAINED if self.drain else Service.OPEN,
            drained_by=DrainedBy.NOBODY if self.open else self.drained_by,
            fault=None if self.open else self.fault,
            reason="" if self.open else self.reason,
            mark=ReasonTag.OURS if self.open else self.mark,
            drain_flag=self.drain,
            busy=bool(self.jobs),
            responding=self.responding,
            rebooting=self.rebooting,
            address=self.address,
            last_busy=self.last_busy,
            allocated=0 if self.up else sum(self.jobs.values()),
        )
