"""Everything that nodeward remembers between passes. Records are frozen; a pass replaces them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeward.core.model.clock import Boot, Deadline, Moment
from nodeward.core.model.instances import Restart
from nodeward.core.model.machine import Machine
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Offering


@dataclass(frozen=True, slots=True)
class Switches:
    """What an operator has turned off."""

    stopped: bool = False
    forced: bool = False
    launches_paused: bool = False
    endings_paused: bool = False


@dataclass(frozen=True, slots=True)
class Trouble:
    since: Moment
    reason: Reason


@dataclass(frozen=True, slots=True)
class Fleet:
    epoch: str
    """Random for each start, so that ids and tokens never repeat those of a lost or later state."""
    created_at: Moment
    """Until when another state may have been in use: when this one was made, or was last found to be old."""
    cluster_id: str
    serial: int = 0
    switches: Switches = Switches()
    """Inherited by new pools."""
    inherited: bool | None = None
    """Whether an earlier state may have left machines. None until the scheduler has been read."""
    blind: Trouble | None = None
    refused: Trouble | None = None
    watching_since: Moment = 0.0
    """Start of the unbroken run of good readings. Silence before it proves nothing."""
    cycle_at: Deadline = 0.0
    """When a scheduler that needs the prompt is next asked to run a cycle."""
    backed_up_at: float | None = None
    """Set only in a backup."""
    started_at: Moment = 0.0
    read: bool = False
    """The scheduler has been read since the daemon started."""
    boot: Boot | None = None
    """The host's clock, as it stood when the stored times were last true."""


@dataclass(frozen=True, slots=True)
class Breaker:
    """An open breaker."""

    reason: Reason
    wait: float
    probe_at: Deadline


@dataclass(frozen=True, slots=True)
class Trial:
    """A pool's latest `nodeward test`."""

    id: str
    user: str
    until: Deadline
    """It is over by then, even if the command that began it was killed."""
    node: str | None = None
    machine: str | None = None
    instance: str | None = None
    offering: str | None = None
    boot: float | None = None
    """From the machine's request to its joining."""
    failure: Reason | None = None
    over: bool = False
    """Its machine is to go."""
    done: bool = False
    """Nothing more is decided for its sake. It is kept only to be read."""


@dataclass(frozen=True, slots=True)
class PoolState:
    switches: Switches = Switches()
    recipe: str = ""
    proven: bool = False
    failures: int = 0
    """Boot failures in a row."""
    breaker: Breaker | None = None
    failed_launch_at: Moment = 0.0
    """When the newest machine that failed was requested. An older one that joins proves nothing."""
    forgiven_at: Moment = 0.0
    """When the breaker last closed. Stragglers requested before then do not open it again.

    On fixed hardware: when a node last joined.
    """
    early_faults: int = 0
    """Machines in a row that joined, and fell sick within a boot timeout of that."""
    early_wait: float = 0.0
    """The breaker's last wait for that cause. A probe's joining closes the breaker, but does not reset this."""
    boot_time: float = 0.0
    """From request to joining, averaged over recent machines. 0 until one has joined."""
    mass_failure: bool = False
    mass_changed_at: Moment = 0.0
    """When `mass_failure` last changed."""
    trial: Trial | None = None


@dataclass(frozen=True, slots=True)
class OfferingState:
    recipe: str = ""
    limit: int | None = None
    errors: int = 0
    """Transient errors in a row."""
    error: Reason | None = None
    error_at: Moment = 0.0
    retry_at: Deadline = 0.0
    """Launches wait for this offering until then, and do not move on to the next."""
    rest_until: Deadline = 0.0
    """Launches pass over this offering until then."""
    breaker: Breaker | None = None


@dataclass(frozen=True, slots=True)
class ProviderState:
    surveyed: bool = False
    """Every machine that another state file may have left at this provider has been seen."""
    asked: bool = True
    """A listing has succeeded or failed since the daemon started."""
    listed: bool = True
    """A listing has succeeded since the daemon started."""
    unlisted: Trouble | None = None
    throttle: float = 0.0
    slow_until: Deadline = 0.0


@dataclass(frozen=True, slots=True)
class Launch:
    """A launch call, from before it is sent until each of its machines is found or written off."""

    token: str
    offering: Offering
    recipe: str
    machines: tuple[str, ...]
    nodes: tuple[str, ...]
    min_count: int
    sent_at: Moment
    restart: Restart | None = None
    sends: int = 1
    unsure_since: Moment | None = None
    """Set while no answer is on its way."""


@dataclass(frozen=True, slots=True)
class Want:
    """A node that needs a machine."""

    reason: Reason
    since: Moment
    jobs: tuple[str, ...] = ()
    ask_at: Deadline | None = None
    """For a want of our own: when to tell the scheduler (again) to expect the node."""
    probe: bool = False
    """It may launch while the pool may not, and its node takes no new job until it has joined."""
    fragile: bool = False
    """A job that cannot be requeued waits for it."""
    gang: str = ""
    """Shared by the planner's wants that must all get a machine or none."""


@dataclass(frozen=True, slots=True)
class PersonalDrain:
    words: str
    down: bool
    seen_off: bool = False
    """The node has been off since, so a later request to start it is the person's own."""
    restored: bool = False
    """The scheduler forgot it once, and with it whether the node was on."""

    @property
    def reason(self) -> Reason:
        return Cause.PERSON.because(words=self.words or "no reason given")


@dataclass(frozen=True, slots=True)
class Hold:
    """The node stays out of service, and its machine stays on, for a person to look at."""

    reason: Reason
    until: Deadline | None
    failed: bool = False
    """It was held for failing, and not by an operator."""


@dataclass(frozen=True, slots=True)
class Renewal:
    machine: str
    """The one to be replaced."""
    batch: int
    begun: bool = False


@dataclass(frozen=True, slots=True)
class NodeState:
    want: Want | None = None
    closed: Reason | None = None
    """We took it out of service. Recorded first, because the scheduler may erase the reason."""
    drain: PersonalDrain | None = None
    dead: Reason | None = None
    """Its machine is gone, and the scheduler has yet to learn that."""
    silent_since: Moment | None = None
    """Since when it has been listed, with no answer and no machine that we know of."""
    reported_gone: bool = False
    """Meanwhile, the provider has listed a machine under its name as gone."""
    removed: bool = False
    """It has left our pools, and is ours only until it is closed and off."""
    hold: Hold | None = None
    renewal: Renewal | None = None
    recount: bool = False
    """The scheduler may remember a wrong count of GPUs for it."""
    misfit: str = ""
    """The scheduler's last words on how it joined wrong, while `recount` holds."""

    # The rest is for fixed hardware, where faults belong to the node.
    repairs: int = 0
    """Since it last stayed well."""
    failed_at: Moment | None = None
    """When it last failed to boot, unless it has booted since."""
    restart: Restart | None = None
    """The repair that its next launch is to make."""
    unreachable: Reason | None = None
    errors: int = 0
    retry_at: Deadline = 0.0
    breaker: Breaker | None = None


@dataclass(frozen=True, slots=True)
class JobState:
    requeued_from: int | None = None
    """Its restart count when we took its node away."""
    refused_at: Moment | None = None
    """When it last could not get a machine."""
    unused: int = 0
    unused_at: Moment = 0.0
    deferred_until: Deadline = 0.0
    start_moved: bool = False
    """The clock was stepped, so the scheduler must be told of `deferred_until` again."""
    lost: int = 0
    room_since: Moment | None = None
    """Since when the plan has had ready room for it, with none of its kind starting."""
    waiting: int = 0
    """How many of its kind waited at the last pass."""
    choosy: bool = False


@dataclass(frozen=True, slots=True)
class Roster:
    """The names that were in our pools at the last pass."""

    names: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Spend:
    month: float = 0.0
    """When it began."""
    gone: Mapping[str, float] = field(default_factory=dict)
    """What the machines that are gone cost in it, by pool."""
    last_month: float = 0.0
    last_gone: Mapping[str, float] = field(default_factory=dict)
    """The same for the month counted before this one, to which a clock that was wrong comes back."""


@dataclass(frozen=True)
class State:
    fleet: Fleet
    roster: Roster = Roster()
    spend: Spend = field(default_factory=Spend)
    machines: Mapping[str, Machine] = field(default_factory=dict)
    """Live ones only."""
    launches: Mapping[str, Launch] = field(default_factory=dict)
    nodes: Mapping[str, NodeState] = field(default_factory=dict)
    jobs: Mapping[str, JobState] = field(default_factory=dict)
    pools: Mapping[str, PoolState] = field(default_factory=dict)
    offerings: Mapping[str, OfferingState] = field(default_factory=dict)
    providers: Mapping[str, ProviderState] = field(default_factory=dict)
    alerts: Mapping[str, Trouble] = field(default_factory=dict)


SINGLES: Mapping[str, type] = {"fleet": Fleet, "roster": Roster, "spend": Spend}
TABLES: Mapping[str, type] = {
    "machines": Machine,
    "launches": Launch,
    "nodes": NodeState,
    "jobs": JobState,
    "pools": PoolState,
    "offerings": OfferingState,
    "providers": ProviderState,
    "alerts": Trouble,
}


@dataclass(frozen=True, slots=True)
class Change:
    table: str
    key: str
    record: object | None
    """None deletes."""


def changes(old: State | None, new: State) -> list[Change]:
    """What turns `old` into `new`; with no `old`, all of `new`."""
    found = [
        Change(name, "", getattr(new, name))
        for name in SINGLES
        if old is None or _differs(getattr(old, name), getattr(new, name))
    ]
    for name in TABLES:
        before, after = getattr(old, name, {}), getattr(new, name)
        if before == after:
            continue
        found += [Change(name, key, now) for key, now in after.items() if _differs(before.get(key), now)]
        found += [Change(name, key, None) for key in before if key not in after]
    return found


def _differs(old: object, new: object) -> bool:
    return old is not new and old != new
