"""A machine, and the moves that it may make."""

from dataclasses import dataclass
from enum import StrEnum

from nodeward.core.model.clock import Deadline, Moment
from nodeward.core.model.instances import Notice, Restart
from nodeward.core.model.reasons import Reason
from nodeward.core.model.spec import TaskKind


class Phase(StrEnum):
    REQUESTED = "requested"
    BOOTING = "booting"
    READY = "ready"
    DRAINING = "draining"
    HELD = "held"
    ENDING = "ending"
    GONE = "gone"


MOVES = {
    Phase.REQUESTED: {Phase.BOOTING, Phase.GONE},
    Phase.BOOTING: {Phase.READY, Phase.DRAINING, Phase.ENDING, Phase.GONE},
    Phase.READY: {Phase.DRAINING, Phase.HELD, Phase.GONE},
    Phase.DRAINING: {Phase.BOOTING, Phase.READY, Phase.HELD, Phase.ENDING, Phase.GONE},
    Phase.HELD: {Phase.BOOTING, Phase.READY, Phase.DRAINING, Phase.GONE},
    Phase.ENDING: {Phase.HELD, Phase.GONE},
    Phase.GONE: set(),
}

COMING = (Phase.REQUESTED, Phase.BOOTING)
SERVING = (*COMING, Phase.READY)


@dataclass(frozen=True, slots=True)
class Machine:
    """One attempt to put a computer behind a node."""

    id: str
    pool: str
    node: str | None
    provider: str
    offering: str
    token: str
    """Shared by the machines of one launch, and tagged on each at the provider. Empty for fixed hardware
    that we found turned on."""
    recipe: str
    phase: Phase
    reason: Reason
    """Why it entered this phase."""
    since: Moment
    deadline: Deadline | None
    requested_at: Moment
    price: float | None = None
    """For one hour, as the config had it when the machine was made."""
    launched_at: Moment | None = None
    joined_at: Moment | None = None
    instance: str | None = None
    """The provider's id for it."""
    address: str | None = None
    named: bool = False
    """The provider has confirmed its node name."""
    listed: bool = False
    """A listing has shown it running since the daemon started."""
    for_job: str | None = None
    probe: bool = False
    used: bool = False
    """A job has run on it."""
    evict: bool = False
    """While draining: its jobs are requeued instead of awaited."""
    failed: bool = False
    """Its evidence is worth saving."""
    restart: Restart | None = None
    """While draining, on fixed hardware: it is not to end, but to be repaired in this way."""
    errands: tuple[TaskKind, ...] = ()
    errands_until: Deadline | None = None
    """When the wait for them is over. None until they have been started."""
    unlisting: bool = False
    """We have ordered its host removed from a scheduler that knows nothing of power."""
    end_sent: bool = False
    """A call to end it may be taking effect."""
    end_accepted: bool = False
    notice: Notice | None = None
    warned: bool = False
    """Its jobs have been told of the notice."""
    impaired: str | None = None
    """What the provider's checks find wrong with it just now."""
    agent_key: str | None = None
    """What its agent proves itself with, once it has redeemed its launch token. No secret."""
    host_key: str | None = None
    """Its public SSH key, as its agent gave it."""
    complaint: str | None = None
    """What its agent, or a site's command, found wrong with it."""
    recheck_at: Deadline | None = None
    """When `after_join` may be run again. Set only while the complaint is that command's."""
    last_busy: float | None = None
    """The scheduler's last word on when it had a job. That is by another clock, so only a change in it counts."""
    idle_since: Moment | None = None
    needed: bool = False
    """It is idle, and kept for the minimum, as a spare or for a waiting job."""
    kept_since: Moment | None = None
    """When it was first kept for a waiting job, since it last had one."""
    silent_since: Moment | None = None
    silent_jobs: tuple[str, ...] = ()
    """What ran on it when it fell silent. The scheduler may requeue these before we give it up."""
    missing_since: Moment | None = None
    """Since when listings have left it out."""
    contradicted: bool = False
    """Its node went on answering meanwhile."""
    resend_at: Deadline = 0.0
    """When the call that this phase waits for (naming, ending) is next sent."""
