"""What of a backup still holds when it is put back."""

from dataclasses import replace

from nodeward.core.draft import Draft
from nodeward.core.model.calendar import month_start
from nodeward.core.model.spec import Spec
from nodeward.core.model.state import Fleet, PoolState, Spend, State
from nodeward.core.rules import budgets


def restored(backup: State, spec: Spec, epoch: str, now: float) -> State:
    """Machines and nodes have moved on since, so they are learnt afresh, as after a lost state file.

    Its own machines would pass for twins of their successors, and its serial would repeat launch tokens.
    """
    old = backup.fleet
    if old.backed_up_at is None:
        return backup
    spent = budgets.spent(Draft(backup, spec, old.backed_up_at))
    by_pool = {pool: cost for pool, cost in spent.items() if pool != budgets.CLUSTER}
    # An old order to end busy machines must not reach today's jobs.
    pools = {name: PoolState(replace(pool.switches, forced=False)) for name, pool in backup.pools.items()}
    return State(
        Fleet(epoch, now, old.cluster_id, switches=replace(old.switches, forced=False)),
        spend=Spend(month_start(old.backed_up_at, spec.zone), by_pool),
        pools=pools,
        alerts=backup.alerts,
    )
