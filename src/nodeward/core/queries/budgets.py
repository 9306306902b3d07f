"""What each pool spends in an hour, and when a budget stops a pool or an account."""

import math
from collections import defaultdict

from nodeward.core.cluster import WHOLE_CLUSTER, Cluster
from nodeward.core.model.node import Demand
from nodeward.core.model.payer import Payer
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


def of_account(cluster: Cluster, account: str) -> Reason | None:
    """Return the account's budget, if it is spent."""
    limit = cluster.spec.account_budgets.get(account)
    if limit is None or account not in cluster.fleet.spent_accounts:
        return None
    return explain_account(cluster, Cause.ACCOUNT_BUDGET, account, limit)


def account_spent(cluster: Cluster, job_id: str) -> bool:
    job = cluster.snapshot.jobs.get(job_id)
    return job is not None and job.account in cluster.fleet.spent_accounts


def payer(cluster: Cluster, demand: Demand) -> Payer | None:
    """Return the job that a machine for this demand is charged to."""
    job = cluster.snapshot.jobs.get(demand.jobs[0]) if demand.jobs else None
    return job.payer if job else None


def affordable(budget: Budget, rate: float, price: float) -> float:
    """Return how many more machines at this price the hourly budget allows."""
    if budget.hourly is None or price <= 0:
        return math.inf
    return math.floor((budget.hourly - rate) / price + ROUNDING)


def explain(cluster: Cluster, cause: Cause, name: str, period: str, limit: float) -> Reason:
    """Return a reason that names the budget of a pool, or of the whole cluster."""
    return _explain(cluster, cause, f"pool {name}" if name else "the cluster", period, limit)


def explain_account(cluster: Cluster, cause: Cause, account: str, limit: float) -> Reason:
    return _explain(cluster, cause, f"account {account}", "monthly", limit)


def _explain(cluster: Cluster, cause: Cause, whose: str, period: str, limit: float) -> Reason:
    figure = f"{limit:,.2f}" if limit >= 1 or round(limit, 2) == limit else f"{limit:.3g}"
    return cause.because(whose=whose, period=period, limit=f"{figure} {cluster.spec.currency}")
