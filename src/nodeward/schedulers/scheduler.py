"""What the daemon and the commands need of any scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from nodeward.config.values import Table, Wait
from nodeward.core.ports.actions import Orders
from nodeward.core.ports.snapshot import Focus, Snapshot
from nodeward.core.problem import Problem


class SchedulerError(Problem):
    """The scheduler did not answer, or did not answer in full."""


class SchedulerTable(Table):
    poll: Wait = 5.0
    """Time between readings when nothing is changing."""
    busy_poll: Wait = 0.25
    """Time between readings while nodes start or stop. It stretches when readings are slow."""
    timeout: Wait = 30.0
    """The longest that one of the scheduler's commands may take."""
    stale_after: Wait = 15.0
    """A reading that took longer than this is not acted on."""


@dataclass(frozen=True)
class RenderedFile:
    path: Path
    text: str
    program: bool = False


class Reload(StrEnum):
    """What makes a scheduler take a change."""

    RECONFIGURE = "reconfigure"
    RESTART = "restart"


@dataclass(frozen=True)
class Edit:
    """A change to a site's file, for a person to make."""

    path: Path
    line: int | None
    """Where `old` begins. None adds `new` at the end."""
    old: str | None
    new: str | None
    """None removes `old`."""


@dataclass(frozen=True)
class Finding:
    summary: str
    fix: str
    problem: bool = True
    """False for advice: things work without it."""
    edits: tuple[Edit, ...] = ()
    needs: Reload | None = None
    scripted: bool = False
    """The set-up script that `render` writes mends it."""
    of_a_host: bool = False
    """A host's own state shows it, so `doctor` finds it without asking for a check."""


@dataclass(frozen=True)
class Timers:
    """The scheduler's own power timers, for nodes that have the same."""

    nodes: str
    ours: bool
    seconds: dict[str, int | None]
    """By the scheduler's name for each. None is never."""


@dataclass(frozen=True)
class JobProgress:
    message: str
    """The job's state, as the scheduler puts it."""
    succeeded: bool = False
    failed: bool = False


class TrialJob(ABC):
    """One trivial job for `nodeward test`. Each method may raise SchedulerError."""

    @abstractmethod
    def submit(self, node: str, limit: float) -> str:
        """Pins it to a node that is up, and returns its id. Nobody will wait for it longer than `limit`."""

    @abstractmethod
    def poll(self) -> JobProgress: ...

    @abstractmethod
    def cancel(self) -> None:
        """Also called if `submit` raised, or the job has ended."""


class Scheduler(ABC):
    """Methods block, and are called from one thread at a time."""

    settings: SchedulerTable
    max_gates = 0
    gate_limit: float = float("inf")
    """The longest that a gate may wait without the scheduler failing its job."""

    @abstractmethod
    def succeed(self, earlier: "Scheduler") -> None:
        """Takes over what the adapter of the config before a reload had learnt."""

    @abstractmethod
    def require_commands(self) -> None:
        """Raises a Problem if the scheduler's programs are not installed."""

    @abstractmethod
    def read(self, focus: Focus) -> Snapshot:
        """Raises SchedulerError if an answer is cut short. A single record that cannot be read is set aside."""

    @abstractmethod
    def apply(self, orders: Orders, seen: Snapshot) -> None:
        """Makes what changes it can, then raises SchedulerError if any was refused."""

    @abstractmethod
    def describe(self, nodes: Collection[str]) -> Mapping[str, str]:
        """Returns each node and its jobs as text for a person to read, from a few commands for all of them.

        This and `check` may be called beside the others.
        """

    @abstractmethod
    def render(self) -> list[RenderedFile]: ...

    @abstractmethod
    def check(self) -> list[Finding]:
        """Compares the running scheduler with what the config needs. Changes nothing."""

    def render_obstacle(self) -> Finding | None:
        """Says why `render --write` must refuse, if a file that is not ours is in its way."""
        return None

    def caveats(self) -> list[Finding]:
        """Settings that the rendered files cannot honour in full. They never stop the daemon."""
        return []

    def timers(self) -> list[Timers]:
        """As they are once our lines are in force. Only a scheduler that saves power has any."""
        return []

    def trial_job(self, pool: str) -> TrialJob:
        """Submits nothing yet. It is asked for first, so that no machine is launched for a job that cannot be had."""
        raise Problem("`nodeward test` cannot submit a job to this scheduler; submit one to the pool by hand")
