"""Why things happen: a typed cause, and the sentence that goes with it.

`sinfo -R` shows 20 characters by default, so a sentence that can become a node's reason starts with
what matters most.
"""

from dataclasses import dataclass
from enum import StrEnum

_LONGEST = 600


class Cause(StrEnum):
    # Why a node is wanted.
    JOB = "job"
    MINIMUM = "minimum"
    SPARE = "spare"
    RESERVATION = "reservation"
    PROBE = "probe"
    ARRIVED = "arrived"
    REPAIR = "repair"
    RENEWAL = "renewal"
    BY_HAND = "by-hand"
    TEST = "test"
    RECOUNT = "recount"
    # How a launch went.
    LAUNCHED = "launched"
    JOINED = "joined"
    TRANSIENT = "transient"
    THROTTLED = "throttled"
    CAPACITY = "capacity"
    QUOTA = "quota"
    CONFIG = "config"
    UNKNOWN = "unknown"
    NEVER_JOINED = "never-joined"
    JOINED_WRONG = "joined-wrong"
    CHECK_FAILED = "check-failed"
    DIED_BOOTING = "died-booting"
    WITHDRAWN = "withdrawn"
    OFFERING_REMOVED = "offering-removed"
    # Why a pool launches nothing.
    BREAKER = "breaker"
    OUTAGE = "outage"
    NO_OFFERING = "no-offering"
    POOL_LIMIT = "pool-limit"
    CLUSTER_LIMIT = "cluster-limit"
    HOURLY_BUDGET = "hourly-budget"
    MONTHLY_BUDGET = "monthly-budget"
    STOPPED = "stopped"
    PAUSED = "paused"
    UNLISTED = "unlisted"
    UNREACHABLE = "unreachable"
    # Why a machine leaves, or is kept.
    HELD = "held"
    KEPT = "kept"
    RELEASED = "released"
    REPLACED = "replaced"
    RESTARTED = "restarted"
    IDLE = "idle"
    FORCED = "forced"
    REMOVED = "removed"
    POWERED_OFF = "powered-off"
    GIVEN_BACK = "given-back"
    NOT_NEEDED = "not-needed"
    FAULTY = "faulty"
    SILENT = "silent"
    RECLAIMED = "reclaimed"
    LOST = "lost"
    TWIN = "twin"
    STRAY = "stray"
    SUPERSEDED = "superseded"
    RENAMED = "renamed"
    ENDED = "ended"
    TESTED = "tested"
    # Why a test cannot go on.
    TEST_LAPSED = "test-lapsed"
    ENDINGS_PAUSED = "endings-paused"
    NO_FREE_NAME = "no-free-name"
    # Why a wanted node has no machine yet.
    CANARY = "canary"
    BACKING_OFF = "backing-off"
    NAME_IN_USE = "name-in-use"
    UNEXPECTED = "unexpected"
    SURVEYING = "surveying"
    # How things stand.
    RUNNING = "running"
    STARTING = "starting"
    JOB_GONE = "job-gone"
    AWAITS_NODES = "awaits-nodes"
    UNPLACED = "unplaced"
    BOOTING = "booting"
    POOL_SIZE = "pool-size"
    NO_MACHINE = "no-machine"
    IDLING = "idling"
    HAS_JOBS = "has-jobs"
    RELOADED = "reloaded"
    # Why a job waits.
    SCHEDULER = "scheduler"
    JOB_HELD = "job-held"
    DEPENDENT = "dependent"
    DEFERRED = "deferred"
    JOB_ERROR = "job-error"
    QUEUE_STOPPED = "queue-stopped"
    IN_RESERVATION = "in-reservation"
    OVER_LIMIT = "over-limit"
    UNREADABLE = "unreadable"
    IMPOSSIBLE = "impossible"
    TOO_WIDE = "too-wide"
    NO_NAME = "no-name"
    HAS_ROOM = "has-room"
    AWAITS_BOOT = "awaits-boot"
    AWAITS_LAUNCH = "awaits-launch"
    # Everything else.
    ADOPTED = "adopted"
    NEEDED = "needed"
    LIFTED = "lifted"
    PERSON = "person"
    OPERATOR = "operator"
    RECIPE_CHANGED = "recipe-changed"
    MESSAGE = "message"
    ERRAND = "errand"
    REQUEUED = "requeued"
    WASTEFUL_JOB = "wasteful-job"
    DEADLY_JOB = "deadly-job"
    MASS_FAILURE = "mass-failure"
    STRANDED = "stranded"
    BUDGET_WARNING = "budget-warning"
    OVERDUE = "overdue"
    BLIND = "blind"
    SET_ASIDE = "set-aside"
    REFUSED = "refused"
    UNKNOWN_NAMES = "unknown-names"
    FOREIGN_NODE = "foreign-node"
    CONF_MISMATCH = "conf-mismatch"
    LISTING_DOUBTED = "listing-doubted"
    MISSING = "missing"
    OLD_STATE = "old-state"
    CLOCK_STEP = "clock-step"
    DRY_RUN = "dry-run"

    def because(self, **facts: object) -> "Reason":
        return Reason(self, one_line(_SENTENCES[self].format(**facts)))


@dataclass(frozen=True, slots=True)
class Reason:
    cause: Cause
    text: str


def one_line(text: str) -> str:
    """Outside words, made safe for a terminal and for a scheduler's reason field, which drops quotes."""
    printable = text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
    line = " ".join(printable.replace('"', "'").split())
    return line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..."


def span(seconds: float) -> str:
    """A length of time as the config would spell it, to the two largest units."""
    left, parts = round(seconds), []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2]) or "0s"


_SENTENCES = {
    Cause.JOB: "job {job} needs it",
    Cause.MINIMUM: "the pool is below its minimum of {min}",
    Cause.RESERVATION: "reservation {name} needs it",
    Cause.PROBE: "probing whether launches work again",
    Cause.REPAIR: "{failure}; trying a {how}",
    Cause.RENEWAL: "renewing the node, as an operator asked",
    Cause.UNREACHABLE: "{words}",
    Cause.HELD: "{words} (held by {user}; `nodeward release` lifts this)",
    Cause.KEPT: "{failure}; held for a look (`nodeward release` lifts this)",
    Cause.RELEASED: "its hold is over",
    Cause.REPLACED: "being replaced, as an operator asked",
    Cause.RESTARTED: "its computer starts again with a {how}",
    Cause.ARRIVED: "its provider added a machine by itself",
    Cause.RECLAIMED: "{words} (the provider is taking it back)",
    Cause.MESSAGE: "a message from {provider} was deleted unheeded: {words}",
    Cause.ERRAND: "{words}",
    Cause.BY_HAND: "the scheduler asked for it with no job",
    Cause.TEST: "`nodeward test`, by {user}",
    Cause.TESTED: "its test is over",
    Cause.TEST_LAPSED: "the test ran out of time, or the command that began it is gone",
    Cause.ENDINGS_PAUSED: "endings paused by an operator; `nodeward resume` lifts this",
    Cause.NO_FREE_NAME: "every name of the pool has a machine, or is out of service",
    Cause.LAUNCHED: "launched as {instance} on {offering}",
    Cause.JOINED: "joined after {took}",
    Cause.TRANSIENT: "{words} (passing error on {offering})",
    Cause.THROTTLED: "{words} (throttled on {offering})",
    Cause.CAPACITY: "{words} (no capacity on {offering})",
    Cause.QUOTA: "{words} (quota on {offering})",
    Cause.CONFIG: "{words} (set-up error on {offering})",
    Cause.UNKNOWN: "{words} (the launch on {offering} may have happened; looking it up)",
    Cause.NEVER_JOINED: "never joined within {timeout}",
    Cause.JOINED_WRONG: "{words} (joined wrong)",
    Cause.CHECK_FAILED: "{words} (failed a check)",
    Cause.DIED_BOOTING: "died while booting: {words}",
    Cause.BREAKER: "breaker open after {count} failed machines: {last}",
    Cause.OUTAGE: "many nodes fail to boot, so repair is stopped: {last}",
    Cause.NO_OFFERING: "{errors}",
    Cause.POOL_LIMIT: "pool limit of {max} machines",
    Cause.CLUSTER_LIMIT: "cluster limit of {max} machines",
    Cause.SPARE: "the pool keeps {spare} idle nodes in hand",
    Cause.HOURLY_BUDGET: "hourly budget of {limit} for {whose} allows no more machines",
    Cause.MONTHLY_BUDGET: "monthly budget of {limit} for {whose} is spent; raise it and reload, or wait for the 1st",
    Cause.BUDGET_WARNING: "{whose} has reached 80% of its {period} budget of {limit}",
    Cause.STOPPED: "stopped by an operator; `nodeward start` lifts this",
    Cause.PAUSED: "launches paused by an operator; `nodeward resume` lifts this",
    Cause.UNLISTED: "{words} (cannot list the machines of {provider})",
    Cause.IDLE: "idle for {idle}",
    Cause.FORCED: "stopped by force by an operator",
    Cause.REMOVED: "removed from its pool",
    Cause.POWERED_OFF: "the scheduler powered the node down",
    Cause.GIVEN_BACK: "given back: job {job} could not get all its machines",
    Cause.NOT_NEEDED: "no longer needed",
    Cause.FAULTY: "{words} (faulty)",
    Cause.SILENT: "silent for {grace}",
    Cause.LOST: "machine lost: {words}",
    Cause.TWIN: "two machines claim this name; both go once it has no job",
    Cause.STRAY: "machine {instance} is ours but matches no node",
    Cause.SUPERSEDED: "its record was out of date: machine {instance} has the node now",
    Cause.RENAMED: "its record was out of date: the provider lists it as {name}",
    Cause.WITHDRAWN: "its launch was withdrawn before it was sent: {why}",
    Cause.OFFERING_REMOVED: "its offering has left the config",
    Cause.LISTING_DOUBTED: "provider {provider} does not list {count} of our machines whose nodes were answering, such "
    "as {name}, so its listing is not believed; check the provider's region, account and filter",
    Cause.MISSING: "provider {provider} no longer lists {count} of our machines on drained or held nodes, such as "
    "{name}; each counts toward the limits until its node is resumed or released",
    Cause.OLD_STATE: "the state file may be out of date, because {why}; launches wait until the listing has caught "
    "up, and a forced stop goes on as a plain one",
    Cause.CLOCK_STEP: "the host's clock was stepped {way} by {by}; every timer keeps its length",
    Cause.ENDED: "the provider confirms that it is gone",
    Cause.RECOUNT: "GPU count to be learnt afresh, by one boot with no job",
    Cause.CANARY: "the rest are launched once one of the first {count} machines has joined",
    Cause.BACKING_OFF: "the launch waits a moment after an error",
    Cause.NAME_IN_USE: "an earlier machine under the same name has yet to go",
    Cause.UNEXPECTED: "the scheduler is about to power the node up",
    Cause.SURVEYING: "the state file is new or old, so launches wait out the provider's listing lag, of up to {lag}",
    Cause.RUNNING: "job {job} is on {nodes}",
    Cause.STARTING: "job {job} has its nodes, and the scheduler is starting it",
    Cause.JOB_GONE: "job {job} has left the queue",
    Cause.AWAITS_NODES: "job {job} waits for {nodes}",
    Cause.UNPLACED: "it has not been given nodes ({words})",
    Cause.BOOTING: "{count} booting on {offering} for {so_far}{usual}",
    Cause.POOL_SIZE: "{pool} has {counts}, and a limit of {max}",
    Cause.NO_MACHINE: "{name} has no machine",
    Cause.IDLING: "it has had no job for {so_far}, and ends after {idle} unless it is needed",
    Cause.RELOADED: "the config has just been reloaded; ask again in a moment",
    Cause.HAS_JOBS: "its jobs: {jobs}",
    Cause.SCHEDULER: "the scheduler says {words}",
    Cause.CONF_MISMATCH: "slurm.conf has changed on disk since slurmctld read it, so each node that boots now will "
    "differ from it; if the edit is finished, run `scontrol reconfigure` (restart slurmctld if nodes were added or "
    "removed)",
    Cause.DRY_RUN: "would {deed}",
    Cause.JOB_HELD: "it is held",
    Cause.DEPENDENT: "it depends on another job",
    Cause.DEFERRED: "its start time has not come",
    Cause.JOB_ERROR: "it is in an error state",
    Cause.QUEUE_STOPPED: "{words}",
    Cause.IN_RESERVATION: "it runs in reservation {name}, on the hosts that this already has",
    Cause.OVER_LIMIT: "it is over a limit: {limit}",
    Cause.UNREADABLE: "its request cannot be read: {words}",
    Cause.IMPOSSIBLE: "no pool can run it: {words}",
    Cause.TOO_WIDE: "it needs {count} machines, more than the pools' limits or names allow",
    Cause.NO_NAME: "every node that could run it is busy or out of service",
    Cause.HAS_ROOM: "there is room for it now; the scheduler has yet to start it",
    Cause.AWAITS_BOOT: "machines with room for it are booting",
    Cause.AWAITS_LAUNCH: "machines are to be launched for it",
    Cause.ADOPTED: "found at the provider as {instance}, with our tag",
    Cause.NEEDED: "needed again",
    Cause.LIFTED: "no longer so: {was}",
    Cause.PERSON: "taken out by a person: {words}",
    Cause.OPERATOR: "{command}, by {user}",
    Cause.RECIPE_CHANGED: "the recipe changed, and must prove itself",
    Cause.REQUEUED: "requeued when its node was taken out; free to run elsewhere now",
    Cause.WASTEFUL_JOB: "job {job} left its machines unused {count} times; it waits {wait}",
    Cause.DEADLY_JOB: "job {job} has lost {count} machines while running; it may be the cause",
    Cause.MASS_FAILURE: "many nodes of {pool} look sick at once; repair is stopped until they are fewer",
    Cause.STRANDED: "silent, and on no machine of ours; if it is dead, requeue its jobs and it will be removed",
    Cause.OVERDUE: "{count} of the machines have been {phase} for too long; see `nodeward status --nodes`",
    Cause.BLIND: "cannot read the scheduler, so nothing is launched or ended: {words}",
    Cause.SET_ASIDE: "{words}; the rest of the scheduler's answer is used",
    Cause.REFUSED: "the scheduler refuses changes: {words}",
    Cause.UNKNOWN_NAMES: "the scheduler does not show {count} of our nodes, such as {name}; run `nodeward check`",
    Cause.FOREIGN_NODE: "{name} is up on a machine that is not ours, or that its provider does not list; it is left "
    "alone, and counts toward the limits",
}
