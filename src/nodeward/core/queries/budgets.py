"""What each pool spends in an hour, and when a budget stops it."""

import math
from collections import defaultdict

from nodeward.core.cluster import WHOLE_CLUSTER, Cluster
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Budget

ROUNDING = 1e-9


def rates(cluster: Cluster) -> defaultdict[str, float]:
    """Return the price of one hour of every machine that may be billed, by pool and for the whole cluster."""
    found = defaultdict[str, float](float)
    for machine in cluster.machines.values():
        found[machine.pool] += machine.price or 0.0
    found[WHOLE_CLUSTER] = sum(found.values())
    return found


def exhausted(cluster: Cluster, pool: str) -> Reason | None:
    """Return the monthly budget of the pool or the cluster that is spent, if one is."""
    for name, budget in cluster.spec.budgets.items():
        applies = name in (pool, WHOLE_CLUSTER)
        if applies and budget.monthly is not None and cluster.spent.get(name, 0.0) >= budget.monthly:
            return explain(cluster, Cause.MONTHLY_BUDGET, name, "monthly", budget.monthly)
    return None


def affordable(budget: Budget, rate: float, price: float) -> float:
    """Return how many more machines at this price the hourly budget allows."""
    if budget.hourly is None or price <= 0:
        return math.inf
    return math.floor((budget.hourly - rate) / price + ROUNDING)


def explain(cluster: Cluster, cause: Cause, name: str, period: str, limit: float) -> Reason:
    """Return a reason that names the budget of a pool, or of the whole cluster."""
    figure = f"{limit:,.2f}" if limit >= 1 or round(limit, 2) == limit else f"{limit:.3g}"
    whose = f"pool {name}" if name else "the cluster"
    return cause.because(whose=whose, period=period, limit=f"{figure} {cluster.spec.currency}")
