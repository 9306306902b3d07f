"""The working copy that the rules of one pass write on."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from nodeward.core.model.events import Event, EventKind
from nodeward.core.model.machine import MOVES, Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool, Spec, TaskKind
from nodeward.core.model.state import JobState, NodeState, OfferingState, PoolState, ProviderState, State, Switches
from nodeward.core.ports.actions import Call, NodeAction, NodeOrder, Orders, Task
from nodeward.core.ports.snapshot import ReasonTag

Record = TypeVar("Record")

_BLANK_NODE = NodeState()
_BLANK_JOB = JobState()


class Draft:
    def __init__(self, state: State, spec: Spec, now: float) -> None:
        self.spec = spec
        self.policy = spec.policy
        self.now = now
        self.fleet = state.fleet
        self.roster = state.roster
        self.spend = state.spend
        self.spent: dict[str, float] | None = None
        self.machines = dict(state.machines)
        self.launches = dict(state.launches)
        self.nodes = dict(state.nodes)
        self.jobs = dict(state.jobs)
        self.alerts = dict(state.alerts)
        self.pools = _fitted(state.pools, spec.pools, PoolState(switches=state.fleet.switches))
        self.offerings = _fitted(state.offerings, spec.offerings, OfferingState())
        self.providers = _fitted(state.providers, spec.traits, ProviderState())

        self.gone: list[Machine] = []
        self.events: list[Event] = []
        self.calls: list[Call] = []
        self.first_reading = False
        """This pass has the first reading since the daemon started."""
        self.first_listed: set[str] = set()
        """Providers of which this pass has the first listing since the daemon started."""
        self.repeats: list[str] = []
        """The tokens of unanswered launches that may be sent again."""
        self.withdrawn_launches: list[str] = []
        self.withdrawn_endings: list[tuple[str, str]] = []
        self.addresses: dict[str, str] = {}
        self.job_starts: dict[str, float] = {}
        self.warnings: set[str] = set()
        self.cycle = False
        self.delays: dict[str, Reason] = {}
        """Why each wanted node got no machine in this pass."""
        self.sought: set[str] = set()
        """Pools that could run a job for which the planner found no room."""
        self.wake = math.inf
        self.billed: Counter[str] = Counter()
        self._steps: dict[tuple[NodeAction, str, ReasonTag], list[str]] = {}
        self._chores: dict[tuple[TaskKind, str, bool], dict[str, Machine]] = {}
        self._node_events: dict[tuple[EventKind, Reason, str | None], list[str]] = {}
        self._on_node: dict[str | None, list[str]] = {}
        self._by_instance: dict[tuple[str, str | None], str] | None = None
        """Built when it is first needed, which in most passes is never."""
        self._phases: set[Phase] = set()
        """Every phase that has had a machine in this pass. Most have none, and need no search."""
        for machine in self.machines.values():
            self._enter(machine)

    def due(self, moment: float) -> bool:
        """Whether `moment` has come. If not, there will be a pass when it does."""
        if moment > self.now:
            self.wake = min(self.wake, moment)
        return moment <= self.now

    def serial(self) -> str:
        self.fleet = replace(self.fleet, serial=self.fleet.serial + 1)
        return f"{self.fleet.epoch}-{self.fleet.serial}"

    # Machines.

    def in_phase(self, *phases: Phase) -> list[Machine]:
        if self._phases.isdisjoint(phases):
            return []
        return [machine for machine in self.machines.values() if machine.phase in phases]

    def machines_on(self, name: str) -> list[Machine]:
        ids = self._on_node.get(name)
        return [*map(self.machines.__getitem__, ids)] if ids else []

    def machine_at(self, provider: str, instance: str) -> Machine | None:
        if self._by_instance is None:
            self._by_instance = {(m.provider, m.instance): m.id for m in self.machines.values()}
        return self.machines.get(self._by_instance.get((provider, instance), ""))

    def add(self, machine: Machine) -> Machine:
        if offering := self.spec.offerings.get(machine.offering):
            machine = replace(machine, price=offering.price)
        self.machines[machine.id] = machine
        self._enter(machine)
        self._index_instance(machine)
        self._note_move(machine)
        return machine

    def _enter(self, machine: Machine) -> None:
        self.billed[machine.pool] += 1
        self._on_node.setdefault(machine.node, []).append(machine.id)
        self._phases.add(machine.phase)

    def _index_instance(self, machine: Machine) -> None:
        if self._by_instance is not None:
            self._by_instance[machine.provider, machine.instance] = machine.id

    def amend(self, machine: Machine, **fields: Any) -> Machine:
        old = self.machines[machine.id]
        if not _alters(old, fields):
            return old
        new = self.machines[machine.id] = replace(old, **fields)
        if new.instance != old.instance:
            self._index_instance(new)
        if new.node != old.node:
            self._on_node[old.node].remove(old.id)
            self._on_node.setdefault(new.node, []).append(new.id)
        return new

    def move(self, machine: Machine, phase: Phase, reason: Reason, **fields: Any) -> Machine:
        was = self.machines[machine.id].phase
        if phase not in MOVES[was]:
            raise ValueError(f"machine {machine.id} may not go from {was} to {phase}")
        deadline = self.deadline(machine.pool, phase)
        moved = self.amend(
            machine, phase=phase, reason=reason, since=self.now, deadline=deadline, resend_at=0.0, **fields
        )
        self._phases.add(phase)
        self._note_move(moved)
        if phase is Phase.GONE:
            self.gone.append(self.machines.pop(moved.id))
            self.billed[moved.pool] -= 1
            self._on_node[moved.node].remove(moved.id)
        return moved

    def fail(self, machine: Machine) -> Machine:
        """Its evidence is saved now, while the scheduler still shows the fault, and again before it ends."""
        self.send_on(TaskKind.EVIDENCE, machine)
        return self.amend(machine, failed=True)

    def is_fixed(self, machine: Machine) -> bool:
        return self.spec.traits[machine.provider].fixed_hardware

    def deadline(self, pool_name: str, phase: Phase) -> float | None:
        pool = self.spec.pools.get(pool_name)
        boot = pool.boot_timeout if pool else self.policy.end_limit
        limit = {
            Phase.REQUESTED: boot + self.policy.end_limit,
            Phase.BOOTING: boot,
            Phase.DRAINING: self.policy.drain_limit,
            Phase.HELD: self.policy.stray_hold,
            Phase.ENDING: self.policy.end_limit,
        }.get(phase)
        return None if limit is None else self.now + limit

    # Other records. A node or job with nothing to remember has none.

    def node(self, name: str) -> NodeState:
        return self.nodes.get(name, _BLANK_NODE)

    def set_node(self, name: str, **fields: Any) -> None:
        _set(self.nodes, name, _BLANK_NODE, fields)

    def job(self, job_id: str) -> JobState:
        return self.jobs.get(job_id, _BLANK_JOB)

    def set_job(self, job_id: str, **fields: Any) -> None:
        _set(self.jobs, job_id, _BLANK_JOB, fields)

    def set_pool(self, name: str, **fields: Any) -> None:
        self.pools[name] = replace(self.pools[name], **fields)

    def set_offering(self, key: str, **fields: Any) -> None:
        self.offerings[key] = replace(self.offerings[key], **fields)

    def set_provider(self, name: str, **fields: Any) -> None:
        self.providers[name] = replace(self.providers[name], **fields)

    def limit(self, pool: Pool) -> int:
        """The config's, or less if the provider allows less."""
        limits = [self.offerings[offering.key].limit for offering in pool.offerings]
        return pool.max if None in limits else min(pool.max, sum(filter(None, limits)))

    def minimum(self, pool: Pool) -> int:
        """The largest of the shifts that cover this moment, or else the pool's own."""
        if not pool.schedule:
            return pool.min
        moment = datetime.fromtimestamp(self.now, self.spec.zone)
        return max((shift.min for shift in pool.schedule if shift.covers(moment)), default=pool.min)

    def switches(self, pool: str) -> Switches:
        return self.pools[pool].switches if pool in self.pools else self.fleet.switches

    def owns(self, name: str) -> bool:
        return name in self.spec.pool_of or self.node(name).removed

    # What comes out.

    def note(self, kind: EventKind, reason: Reason, pool: str | None = None, job: str | None = None) -> None:
        self.events.append(Event(self.now, kind, reason, pool=pool, job=job))

    def note_node(self, kind: EventKind, reason: Reason, name: str) -> None:
        """Nodes that share a fate share one event."""
        pool = self.spec.pool_of.get(name)
        self._node_events.setdefault((kind, reason, pool.name if pool else None), []).append(name)

    def note_open(self, name: str) -> None:
        """Forgets why we closed it, if we had."""
        if was := self.node(name).closed:
            self.set_node(name, closed=None)
            self.note_node(EventKind.IN_SERVICE, Cause.LIFTED.because(was=was.text), name)

    def order(self, step: NodeAction, name: str, reason: str = "", mark: ReasonTag = ReasonTag.OURS) -> None:
        self._steps.setdefault((step, reason, mark), []).append(name)

    def ordered(self, step: NodeAction) -> set[str]:
        return {name for key, names in self._steps.items() if key[0] is step for name in names}

    def withdraw_orders(self, moot: Callable[[str], bool]) -> list[tuple[NodeAction, str]]:
        withdrawn = [(step, name) for (step, _, _), names in self._steps.items() for name in names if moot(name)]
        kept = {key: [name for name in names if not moot(name)] for key, names in self._steps.items()}
        self._steps = {key: names for key, names in kept.items() if names}
        return withdrawn

    def orders(self) -> Orders:
        steps = sorted(self._steps.items())
        nodes = tuple(NodeOrder(step, tuple(names), reason, mark) for (step, reason, mark), names in steps)
        return Orders(self.addresses, nodes, self.job_starts, tuple(sorted(self.warnings)), self.cycle)

    def send_on(self, errand: TaskKind, machine: Machine, *, awaited: bool = False) -> None:
        self._chores.setdefault((errand, machine.pool, awaited), {})[machine.id] = machine

    def chores(self) -> list[Task]:
        return [Task(errand, tuple(found.values()), awaited) for (errand, _, awaited), found in self._chores.items()]

    def all_events(self) -> list[Event]:
        return self.events + [
            Event(self.now, kind, reason, pool=pool, nodes=tuple(names))
            for (kind, reason, pool), names in self._node_events.items()
        ]

    def state(self) -> State:
        return State(
            fleet=self.fleet,
            roster=self.roster,
            spend=self.spend,
            machines=self.machines,
            launches=self.launches,
            nodes=self.nodes,
            jobs=self.jobs,
            pools=self.pools,
            offerings=self.offerings,
            providers=self.providers,
            alerts=self.alerts,
        )

    def _note_move(self, machine: Machine) -> None:
        nodes = (machine.node,) if machine.node else ()
        self.events.append(
            Event(self.now, machine.phase, machine.reason, machine.pool, nodes, machine.id, machine.for_job)
        )


def _fitted(records: Mapping[str, Record], keys: Iterable[str], blank: Record) -> dict[str, Record]:
    """One record for each key in the config, and no others."""
    return {key: records.get(key, blank) for key in keys}


def _alters(record: object, fields: dict[str, Any]) -> bool:
    """Not `any`, which takes twice as long, and this runs several times for each machine in each pass."""
    for name, value in fields.items():  # noqa: SIM110
        if getattr(record, name) != value:
            return True
    return False


def _set(table: dict[str, Any], key: str, blank: Any, fields: dict[str, Any]) -> None:
    old = table.get(key, blank)
    if _alters(old, fields):
        table[key] = replace(old, **fields)
        if table[key] == blank:
            del table[key]
