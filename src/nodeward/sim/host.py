"""What the daemon's host gives it, simulated: its clocks, its state file, its lock and the site's own programs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nodeward.config.schema import HistoryTable
from nodeward.core.decide import Decision
from nodeward.core.model.spec import TaskKind
from nodeward.core.model.state import SINGLES, TABLES, Fleet, State, changes
from nodeward.core.ports.actions import Task
from nodeward.core.ports.inputs import Input, TaskDone
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.loop.task_runner import TaskRunner
from nodeward.daemon.meter import Meter
from nodeward.daemon.process.clock import Clock
from nodeward.daemon.store.lock import FolderLock
from nodeward.daemon.store.sqlite import Store

Disk = dict[tuple[str, str], Any]
"""A state file's records, by table and key."""


class SimClock(Clock):
    def __init__(self, true: Callable[[], float]) -> None:
        self.true = true
        """The world's time, which never steps."""
        self.skew = 0.0
        """How far the host's time of day has been stepped from that."""
        self._booted_at = 0.0

    def wall(self) -> float:
        return self.true() + self.skew

    def monotonic(self) -> float:
        return self.true() - self._booted_at

    def boot(self) -> str:
        return f"booted at {self._booted_at}"

    def reboot(self) -> None:
        self._booted_at = self.true()


class MemoryStore(Store):
    """Keeps what is committed and nothing else, so that a restart finds only that."""

    def __init__(self, committed: Callable[[Decision], None]) -> None:
        self.disk: Disk = {}
        self.is_copy = False
        self._committed = committed
        self._epochs = 0

    def load(self, cluster_id: str, now: float) -> State:
        if not self.disk:
            fresh = State(Fleet(self.new_epoch(), now, cluster_id))
            self.disk = {(change.table, change.key): change.record for change in changes(None, fresh)}
        fields: dict[str, Any] = {name: {} for name in TABLES}
        for (table, key), record in self.disk.items():
            if table in SINGLES:
                fields[table] = record
            else:
                fields[table][key] = record
        return State(**fields)

    def new_epoch(self) -> str:
        self._epochs += 1
        return f"life{self._epochs}x"

    def commit(self, decision: Decision, meter: Meter | None = None) -> None:
        for change in decision.changes:
            if change.record is None:
                del self.disk[change.table, change.key]
            else:
                self.disk[change.table, change.key] = change.record
        self.is_copy = False
        self._committed(decision)

    def meter(self, now: float) -> Meter:
        return Meter(now, now)

    def prune(self, limits: HistoryTable, now: float) -> bool:
        return False


class NoLock(FolderLock):
    """A story runs one daemon at a time, and has no folder to lock."""

    def __init__(self) -> None:
        pass

    def keep(self) -> None:
        pass


@dataclass
class Programs:
    """How the site's own programs and the saving of evidence behave, and what they were asked to do."""

    asked: list[Task] = field(default_factory=list)
    hanging: set[TaskKind] = field(default_factory=set)
    complaints: dict[TaskKind, str] = field(default_factory=dict)


class SimChores(TaskRunner):
    def __init__(self, programs: Programs, store: Store, tell: Callable[[Input], None]) -> None:
        self._programs, self._tell = programs, tell

    def start(self, loaded: LoadedConfig, chore: Task) -> None:
        programs = self._programs
        programs.asked.append(chore)
        if chore.awaited and chore.errand not in programs.hanging:
            machines = tuple(machine.id for machine in chore.machines)
            self._tell(TaskDone(chore.errand, machines, programs.complaints.get(chore.errand)))

    async def keep_tidy(self, loaded: Callable[[], LoadedConfig]) -> None:
        """There is no evidence to prune."""
