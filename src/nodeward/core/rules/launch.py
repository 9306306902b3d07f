"""Requests machines for wanted nodes: in batches, under the canary, from the first offering that works."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.instances import Labels, LaunchRequest, Restart
from nodeward.core.model.machine import Machine, Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Offering, Pool
from nodeward.core.model.state import Launch, Want
from nodeward.core.ports.actions import LaunchCall
from nodeward.core.ports.snapshot import DrainedBy, Power, Snapshot
from nodeward.core.rules import arrivals, breaker, demand, offerings, refuse, supply


def apply(draft: Draft, snapshot: Snapshot, stuck: frozenset[str]) -> None:
    wants = {name: want for name, want in demand.unserved(draft).items() if name not in stuck}
    if not wants:
        return
    groups: dict[str, list[list[str]]] = {}
    for names in refuse.together(snapshot, wants):
        if obstacle := _obstacle(draft, snapshot, wants, names):
            draft.delays |= dict.fromkeys(names, obstacle.because())
        else:
            parts: dict[str, list[str]] = {}
            for name in names:
                parts.setdefault(draft.spec.pool_of[name].name, []).append(name)
            for pool, part in parts.items():
                groups.setdefault(pool, []).append(part)
    coming = demand.on_their_way(draft)
    counts = Counter(machine.pool for machine in coming)
    in_use = {machine.offering for machine in coming}
    for pool in groups:
        if wait := supply.surveying(draft, draft.spec.pools[pool]):
            _delay(draft, groups[pool], wait)
        else:
            _launch_pool(draft, draft.spec.pools[pool], arrivals.place(draft, pool, groups[pool]), counts[pool], in_use)


def request_of(draft: Draft, launch: Launch) -> LaunchRequest:
    offering = launch.offering
    labels = Labels(draft.spec.cluster_id, offering.pool, offering.key, launch.token, launch.recipe)
    return LaunchRequest(offering, labels, launch.nodes, launch.min_count, launch.restart)


def _delay(draft: Draft, groups: Iterable[list[str]], reason: Reason) -> None:
    draft.delays |= {name: reason for names in groups for name in names}


def _obstacle(draft: Draft, snapshot: Snapshot, wants: dict[str, Want], names: list[str]) -> Cause | None:
    """The scheduler must be listening for every node, and any earlier machine under these names be gone."""
    if not all(machine.restart for name in names for machine in draft.machines_on(name)):
        return Cause.NAME_IN_USE
    if not all(_expected(snapshot, name) for name in names):
        return Cause.UNEXPECTED
    if not all(draft.due(draft.node(name).retry_at) for name in names):
        return Cause.BACKING_OFF
    want = wants[names[0]]
    if want.probe:
        node = snapshot.nodes[names[0]]
        return None if want.jobs or (node.drain_flag and node.drained_by is DrainedBy.US) else Cause.UNEXPECTED
    # Jobs are read after nodes, so a job can be newer than the state shown for its other nodes.
    others = (name for job in want.jobs for name in snapshot.jobs[job].nodes if name in draft.spec.pool_of)
    return None if all(_begun(snapshot, name) for name in others) else Cause.UNEXPECTED


def _expected(snapshot: Snapshot, name: str) -> bool:
    if snapshot.hosts is not None:
        # An entry that an earlier machine left is bound to that machine's address.
        return name not in snapshot.hosts
    return name in snapshot.nodes and snapshot.nodes[name].power is Power.STARTING


def _begun(snapshot: Snapshot, name: str) -> bool:
    return name in snapshot.nodes and snapshot.nodes[name].power not in (Power.OFF, Power.ASKED)


def _launch_pool(draft: Draft, pool: Pool, groups: list[list[str]], coming: int, in_use: set[str]) -> None:
    room = breaker.canary_room(draft, pool, coming)
    singles: dict[Offering, list[str]] = {}
    canary = Cause.CANARY.because(count=draft.policy.canary)
    for place, names in enumerate(groups):
        offering = _choose(draft, pool, in_use)
        if offering is None or room <= 0:
            _delay(draft, groups[place:], canary if offering else Cause.BACKING_OFF.because())
            break
        _delay(draft, [names[room:]], canary)
        if len(names) == 1:
            singles.setdefault(offering, []).extend(names)
        else:
            _send(draft, offering, names[:room], min(len(names), room))
        in_use.add(offering.key)
        room -= min(len(names), room)
    for offering, names in singles.items():
        _send(draft, offering, names, 1)


def _choose(draft: Draft, pool: Pool, in_use: set[str]) -> Offering | None:
    """The first offering in service, or None while that one is backing off.

    One whose open breaker is due a try counts as in service for a single node or job.
    """
    for offering in pool.offerings:
        on_trial = offering.key not in in_use and offerings.may_probe(draft, offering)
        if on_trial or offerings.available(draft, offering):
            pause = max(draft.offerings[offering.key].retry_at, draft.providers[offering.provider].slow_until)
            return offering if draft.due(pause) else None
    return None


def _send(draft: Draft, offering: Offering, names: list[str], min_count: int) -> None:
    traits = draft.spec.traits[offering.provider]
    size = 1 if traits.fixed_hardware else traits.max_batch
    recipe = draft.pools[offering.pool].recipe
    for start in range(0, len(names), size):
        batch = tuple(names[start : start + size])
        token = f"{draft.spec.cluster_id[:16]}-{draft.serial()}"
        repaired = draft.machines_on(batch[0])
        restart = _hand_over(draft, batch[0])
        ids = tuple(_request(draft, offering, token, recipe, name).id for name in batch)
        for machine in repaired:
            # A repair takes its machine's place within the hourly budget, so it must cost no more.
            draft.amend(draft.machines[ids[0]], price=machine.price)
        launch = Launch(token, offering, recipe, ids, batch, min(min_count, len(batch)), draft.now, restart)
        draft.launches[token] = launch
        draft.calls.append(LaunchCall(offering.provider, request_of(draft, launch)))


def _hand_over(draft: Draft, name: str) -> Restart | None:
    """A repair is a new attempt on the same computer, and so a new machine."""
    for machine in draft.machines_on(name):
        draft.move(machine, Phase.GONE, Cause.RESTARTED.because(how=machine.restart))
        draft.set_node(name, restart=machine.restart)
    return draft.node(name).restart


def _request(draft: Draft, offering: Offering, token: str, recipe: str, name: str) -> Machine:
    want = draft.node(name).want
    assert want is not None
    if want.probe and want.jobs:
        draft.set_node(name, want=replace(want, probe=False))
    return draft.add(
        Machine(
            id=draft.serial(),
            pool=offering.pool,
            node=name,
            provider=offering.provider,
            offering=offering.key,
            token=token,
            recipe=recipe,
            phase=Phase.REQUESTED,
            reason=want.reason,
            since=draft.now,
            deadline=draft.deadline(offering.pool, Phase.REQUESTED),
            requested_at=draft.now,
            for_job=want.jobs[0] if want.jobs else None,
            probe=want.probe,
        )
    )
