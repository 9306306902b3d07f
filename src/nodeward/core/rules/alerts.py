"""What needs a person: one alert for each cause, with an event when it starts and one when it ends."""

from collections import Counter
from collections.abc import Iterator
from itertools import filterfalse

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.machine import Phase
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.state import Trouble
from nodeward.core.ports.snapshot import Snapshot
from nodeward.core.rules import budgets, omissions, outage, supply

_BLIP = 30.0
"""A scheduler or provider that is away for less than this is restarting, not broken."""
_FLICKER = 10.0
_OF_A_POOL = (
    *("breaker", "offering", "mass-failure", "held", "unreachable", "stranded"),
    *(Cause.HOURLY_BUDGET, Cause.MONTHLY_BUDGET, Cause.BUDGET_WARNING),
)
_NEEDS_SIGHT = (Cause.UNKNOWN_NAMES, Cause.FOREIGN_NODE, Cause.CONF_MISMATCH, Cause.SET_ASIDE)

Found = Iterator[tuple[str, Reason]]


def apply(draft: Draft, snapshot: Snapshot | None) -> None:
    found = dict([*_connections(draft), *_pools(draft), *_machines(draft), *_nodes(draft), *_jobs(draft)])
    found.update([*budgets.alerts(draft), *omissions.alerts(draft)])
    if snapshot:
        found.update(_names(draft, snapshot))
        found.update({"scheduler:config": Cause.CONF_MISMATCH.because()} if snapshot.drifted else {})
        if snapshot.set_aside:
            more = f" (and {len(snapshot.set_aside) - 1} more records)" if snapshot.set_aside[1:] else ""
            found["scheduler:record"] = Cause.SET_ASIDE.because(words=snapshot.set_aside[0] + more)
    else:
        found.update((key, old.reason) for key, old in draft.alerts.items() if old.reason.cause in _NEEDS_SIGHT)
    for key in [key for key in draft.alerts if key not in found]:
        was = draft.alerts.pop(key).reason
        draft.note(EventKind.ALERT_ENDED, Cause.LIFTED.because(was=was.text), pool=pool_of(draft, key))
    for key, reason in found.items():
        old = draft.alerts.get(key)
        if old is None:
            draft.note(EventKind.ALERT, reason, pool=pool_of(draft, key))
        draft.alerts[key] = Trouble(old.since if old else draft.now, reason)


def pool_of(draft: Draft, key: str) -> str | None:
    """Keys are `kind:subject`, and a subject that belongs to a pool starts with its name."""
    kind, subject, *_ = key.split(":")
    return subject if kind in _OF_A_POOL and subject in draft.pools else None


def _connections(draft: Draft) -> Found:
    troubles = {"scheduler:read": draft.fleet.blind, "scheduler:write": draft.fleet.refused}
    troubles |= {f"provider:{name}": record.unlisted for name, record in draft.providers.items()}
    for key, trouble in troubles.items():
        if trouble and draft.due(trouble.since + _BLIP):
            yield key, trouble.reason


def _pools(draft: Draft) -> Found:
    for name, pool in draft.pools.items():
        if pool.breaker:
            yield f"breaker:{name}", pool.breaker.reason
        # Nodes that have just been resumed all look silent for a moment, so a change must last to count.
        lasted = draft.due(pool.mass_changed_at + min(_FLICKER, draft.policy.silent_grace / 2))
        if pool.mass_failure if lasted else f"mass-failure:{name}" in draft.alerts:
            yield f"mass-failure:{name}", Cause.MASS_FAILURE.because(pool=name)
    # A quota alert outlasts the rest, so that each new try does not end it and raise it again.
    lasting = 2 * draft.policy.quota_rest
    for key, offering in draft.offerings.items():
        if offering.breaker:
            yield f"offering:{key}", offering.breaker.reason
        elif offering.error and offering.error.cause is Cause.QUOTA and not draft.due(offering.error_at + lasting):
            yield f"offering:{key}", offering.error


def _machines(draft: Draft) -> Found:
    strays = [machine for machine in draft.in_phase(Phase.HELD) if machine.reason.cause is Cause.STRAY]
    if strays:
        more = f" (and {len(strays) - 1} more)" if strays[1:] else ""
        yield "machines:stray", Cause.STRAY.because(instance=f"{strays[0].instance}{more}")
    waiting = draft.in_phase(Phase.REQUESTED, Phase.DRAINING, Phase.ENDING)
    # Any other that is late in booting is dealt with by the pass that finds it so.
    waiting += [machine for machine in draft.in_phase(Phase.BOOTING) if draft.node(machine.node or "").drain]
    overdue = [machine.phase for machine in waiting if machine.deadline and draft.due(machine.deadline)]
    for phase, count in Counter(overdue).items() if overdue else ():
        yield f"machines:{phase}", Cause.OVERDUE.because(count=count, phase=phase)


def _nodes(draft: Draft) -> Found:
    """One alert for each pool and cause, which names the first node and counts the rest."""
    groups: dict[str, list[tuple[str, Reason]]] = {}
    for name, record in draft.nodes.items():
        pool = draft.spec.pool_of.get(name)
        # A cloud machine that is kept for a while needs nobody, and an outage has its own alert.
        lasting = pool and pool.fixed and not outage.under_way(draft, pool)
        if pool and record.hold and record.hold.failed and lasting:
            groups.setdefault(f"held:{pool.name}", []).append((name, record.hold.reason))
        if pool and record.silent_since and draft.due(record.silent_since + draft.policy.silent_grace + _BLIP):
            groups.setdefault(f"stranded:{pool.name}", []).append((name, Cause.STRANDED.because()))
        if pool and (reason := record.unreachable or (record.breaker and record.breaker.reason)):
            groups.setdefault(f"unreachable:{pool.name}", []).append((name, reason))
    for key, ((name, reason), *others) in groups.items():
        named = reason.text if reason.text.startswith(name) else f"{name}: {reason.text}"
        yield key, Reason(reason.cause, named + (f" (and {len(others)} more nodes)" if others else ""))


def _jobs(draft: Draft) -> Found:
    """One alert for them all: a bad array job is a thousand jobs."""
    deadly = {job: record.lost for job, record in draft.jobs.items() if record.lost >= draft.policy.lost_limit}
    if deadly:
        worst = max(deadly, key=deadly.__getitem__)
        reason = Cause.DEADLY_JOB.because(job=worst, count=deadly[worst])
        more = f" (and {len(deadly) - 1} more jobs)" if len(deadly) > 1 else ""
        yield "jobs:deadly", Reason(reason.cause, reason.text + more)


def _names(draft: Draft, snapshot: Snapshot) -> Found:
    if missing := [*filterfalse(snapshot.nodes.__contains__, draft.spec.names)]:
        yield "names:unknown", Cause.UNKNOWN_NAMES.because(count=len(missing), name=min(missing))
    for name, node in snapshot.active.items():
        if not node.responding or draft.machines_on(name):
            continue
        pool = draft.spec.pool_of.get(name)
        if node.up and node.open and not draft.node(name).dead and pool and supply.surveyed(draft, pool):
            yield "names:foreign", Cause.FOREIGN_NODE.because(name=name)
            return
