"""What `nodeward plan --json` prints. Its keys are public: add to them, never take away."""

import time
from collections.abc import Iterable

from nodeward.core.draft import Draft
from nodeward.core.model.state import Fleet, ProviderState, State
from nodeward.core.planner.plan import Plan
from nodeward.core.planner.supply import Tier
from nodeward.core.ports.snapshot import Focus, Snapshot
from nodeward.core.problem import BadInput
from nodeward.core.rules import hosts, planning, supply, waiting
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.reports.status import Json, reason_of, stamp


def plan(loaded: LoadedConfig, state: State, snapshot: Snapshot, now: float, unrecorded: Iterable[str] = ()) -> Json:
    """A stop or pause is named, and the plan is what would happen without it.

    `unrecorded` has the pool of each machine that the state lacks.
    """
    if snapshot.hosts is None:
        raise BadInput("Slurm chooses the nodes for its jobs itself, so there is no plan; see `nodeward status`")
    draft = Draft(state, loaded.spec, now)
    draft.billed.update(unrecorded)
    made = planning.look(draft, snapshot, ignore_switches=True)
    switches = ((name, supply.switched_off(draft, pool)) for name, pool in loaded.spec.pools.items())
    return {
        "read_at": stamp(snapshot.at),
        "launches": _launches(made),
        "switched_off": [{"pool": name, "reason": reason_of(reason)} for name, reason in switches if reason],
        "jobs": [_job(wait) for wait in waiting.waits(draft, snapshot, made)],
    }


def without_daemon(loaded: LoadedConfig) -> Json:
    """From the scheduler alone. Each of our hosts that it lists counts as a machine."""
    snapshot, now = loaded.scheduler.read(Focus()), time.time()
    listed = [loaded.spec.pool_of[name].name for name in snapshot.hosts or () if name in loaded.spec.pool_of]
    state = State(
        Fleet("", now, loaded.config.id), providers=dict.fromkeys(loaded.providers, ProviderState(surveyed=True))
    )
    return plan(loaded, state, hosts.interpret(Draft(state, loaded.spec, now), snapshot), now, listed)


def _launches(made: Plan) -> list[Json]:
    return [
        {"pool": batch.pool, "node": name, "jobs": list(dict.fromkeys(job.id for job in work))}
        for batch, name, work in made.work([Tier.NEW])
    ]


def _job(wait: waiting.Wait) -> Json:
    return {
        "id": wait.job.id,
        "tasks": wait.job.count,
        "tasks_with_room": wait.placed,
        "reason": reason_of(wait.reason),
        "nodes": {tier.name.lower(): list(dict.fromkeys(wait.nodes.get(tier, ()))) for tier in Tier},
    }
