"""Nothing left to try: releases the jobs that can be requeued, and keeps the others waiting a while."""

from collections import Counter

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Pool
from nodeward.core.model.state import Want
from nodeward.core.ports.snapshot import Snapshot
from nodeward.core.rules import demand, hardware, jobs, standing, supply


def apply(draft: Draft, snapshot: Snapshot) -> frozenset[str]:
    """Returns the nodes that are still wanted and must not be launched."""
    wants = demand.unserved(draft)
    if not wants:
        return frozenset()
    blockers = {name: supply.blocker(draft, pool) for name, pool in draft.spec.pools.items()}
    room = supply.Room(draft)
    stuck: set[str] = set()
    for names in together(snapshot, wants):
        reason = _blocked(draft, wants, names, blockers) or _over_limit(draft, names, room)
        if reason:
            draft.delays |= dict.fromkeys(names, reason)
            stuck.update(name for name in names if not _give_up(draft, snapshot, name, wants[name], reason))
    return frozenset(stuck)


def together(snapshot: Snapshot, wants: dict[str, Want]) -> list[list[str]]:
    """Groups the nodes that must all get a machine or none: those of one multi-node job."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for name, want in wants.items():
        wide = next((job for job in want.jobs if job in snapshot.jobs and len(snapshot.jobs[job].nodes) > 1), None)
        gang = "" if want.probe else want.gang or wide
        groups.setdefault((not gang, gang or name), []).append(name)
    return list(groups.values())


def _blocked(
    draft: Draft, wants: dict[str, Want], names: list[str], blockers: dict[str, Reason | None]
) -> Reason | None:
    for name in names:
        pool = draft.spec.pool_of[name]
        want = wants[name]
        if reason := hardware.blocker(draft, name):
            return reason
        probing = want.probe and want.reason.cause is not Cause.RECOUNT
        if probing and standing.probe_possible(draft, pool) and not supply.switched_off(draft, pool):
            continue
        if want.probe and want.jobs:
            draft.set_node(name, want=Want(want.reason, want.since, want.jobs, fragile=want.fragile))
        if reason := blockers[pool.name]:
            return reason
    return None


def _over_limit(draft: Draft, names: list[str], room: supply.Room) -> Reason | None:
    needed = Counter(draft.spec.pool_of[name].name for name in names if not supply.has_place(draft, name))
    taken: list[tuple[Pool, int]] = []
    for pool_name, count in needed.items():
        pool = draft.spec.pools[pool_name]
        if room.left(pool) < count:
            reason = room.limit(pool)
            for earlier, places in taken:
                room.take(earlier, -places)
            return reason
        room.take(pool, count)
        taken.append((pool, count))
    return None


def _give_up(draft: Draft, snapshot: Snapshot, name: str, want: Want, reason: Reason) -> bool:
    pool = draft.spec.pool_of[name]
    patient = jobs.would_die(snapshot, name) and not draft.switches(pool.name).forced
    if patient and not draft.due(want.since + pool.patience):
        return False
    draft.set_node(name, want=None)
    for job in want.jobs:
        if draft.job(job).refused_at != draft.now:
            draft.set_job(job, refused_at=draft.now)
            draft.note(EventKind.JOB_REFUSED, reason, pool=pool.name, job=job)
    return True
