"""Everything that one pass is told."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from nodeward.core.model.clock import Boot
from nodeward.core.model.instances import Failure, LaunchResult, Listing, Message
from nodeward.core.model.spec import Spec, TaskKind
from nodeward.core.ports.actions import Queued
from nodeward.core.ports.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Unknown:
    """A reading or listing that failed, or came too late to trust."""

    words: str


@dataclass(frozen=True, slots=True)
class Restarted:
    """The daemon has just started: no call that was under way will be answered."""

    epoch: str = ""
    from_copy: bool = False
    """The state file is not the one that the last daemon wrote."""


@dataclass(frozen=True, slots=True)
class Launched:
    token: str
    result: LaunchResult


@dataclass(frozen=True, slots=True)
class CallFailed:
    """A call to name or end instances failed."""

    provider: str
    instances: tuple[str, ...]
    failure: Failure


@dataclass(frozen=True, slots=True)
class EndAccepted:
    """Only after this does a machine's absence from a listing mean that it has ended."""

    provider: str
    instances: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class OrdersSent:
    refusal: str | None


@dataclass(frozen=True, slots=True)
class AgentEnrolled:
    """Ignored unless the machine still has the key that this `replaces`, which is none at its first boot."""

    machine: str
    key: str
    host_key: str | None = None
    replaces: str | None = None


@dataclass(frozen=True, slots=True)
class AgentFailed:
    """A check on the machine failed, so it will not join."""

    machine: str
    words: str


@dataclass(frozen=True, slots=True)
class AgentRestarted:
    """An agent that had reported a failed check runs its checks again, and will say so if one still fails."""

    machine: str


@dataclass(frozen=True, slots=True)
class TaskDone:
    errand: TaskKind
    machines: tuple[str, ...]
    complaint: str | None = None


@dataclass(frozen=True, slots=True)
class QueueMessages:
    provider: str
    messages: tuple[Message, ...]


class Verb(StrEnum):
    START = "start"
    STOP = "stop"
    PAUSE = "pause"
    RESUME = "resume"
    RETRY = "retry"
    HOLD = "hold"
    RELEASE = "release"
    REPLACE = "replace"
    TEST = "test"


@dataclass(frozen=True, slots=True)
class Command:
    verb: Verb
    user: str
    pool: str | None = None
    force: bool = False
    launches: bool = True
    endings: bool = True
    nodes: tuple[str, ...] = ()
    words: str = ""
    """Why nodes are held, or the id of a test."""
    duration: float | None = None
    """How long they are, or the longest that the test may last."""
    batch: int = 1
    """How many are replaced at a time, in each pool."""
    cancel: bool = False


Input = (
    Restarted
    | Launched
    | CallFailed
    | EndAccepted
    | OrdersSent
    | AgentEnrolled
    | AgentFailed
    | AgentRestarted
    | TaskDone
    | QueueMessages
    | Command
)


@dataclass(frozen=True)
class PassInput:
    spec: Spec
    news: tuple[Input, ...] = ()
    scheduler: Snapshot | Unknown | None = None
    """None when this pass did not look."""
    listings: Mapping[str, Listing | Unknown] = field(default_factory=dict)
    """Each is shown once, beside a reading that began after the listing had finished.

    So a node that joined on a machine which the listing calls gone is never taken for its successor.
    """
    queued: Queued = field(default_factory=Queued)
    boot: Boot | None = None
    """None where the clock cannot step."""
