"""Money: what each pool spends, and when a budget stops it. The cluster's own budget goes by the name ""."""

import math
from collections import defaultdict
from collections.abc import Iterator

from nodeward.core.draft import Draft
from nodeward.core.model.calendar import month_start
from nodeward.core.model.machine import Machine
from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.model.spec import Budget
from nodeward.core.model.state import Spend

CLUSTER = ""
_WARN = 0.8
_CALM = 0.7
"""An hourly warning lasts until the rate is below this share, so that each machine does not raise it afresh."""
_SLACK = 1e-9


def reprice(draft: Draft) -> None:
    """A machine keeps the price that it was made at. One that had none takes its offering's when that gets one."""
    prices = {key: offering.price for key, offering in draft.spec.offerings.items() if offering.price is not None}
    for machine in [m for m in draft.machines.values() if m.price is None and m.offering in prices] if prices else ():
        draft.amend(machine, price=prices[machine.offering])


def settle(draft: Draft) -> None:
    """Adds the machines that went in this pass to the month. A live one's share is worked out when it is needed."""
    if not draft.gone:
        return
    start, kept = month_start(draft.now, draft.spec.zone), draft.spend
    if costs := [(machine.pool, cost) for machine in draft.gone if (cost := _cost(machine, start, draft.now))]:
        gone = _gone(kept, start)
        for pool, cost in costs:
            gone[pool] += cost
        last = (kept.last_month, kept.last_gone) if _same(kept.month, start) else (kept.month, kept.gone)
        draft.spend = Spend(start, dict(gone), *last)


def _gone(kept: Spend, start: float) -> defaultdict[str, float]:
    months = ((kept.month, kept.gone), (kept.last_month, kept.last_gone))
    return defaultdict(float, next((gone for month, gone in months if _same(month, start)), {}))


def _same(month: float, other: float) -> bool:
    """A change of time zone moves a month's start by up to 26 hours."""
    return abs(month - other) < 2 * 86400


def _cost(machine: Machine, start: float, now: float) -> float:
    if machine.price is None or machine.launched_at is None:
        return 0.0
    return machine.price * max(0.0, now - max(start, machine.launched_at)) / 3600


def spent(draft: Draft) -> dict[str, float]:
    """This month so far, by pool. It is worked out once in a pass, before `settle`."""
    if draft.spent is None:
        start = month_start(draft.now, draft.spec.zone)
        found = _gone(draft.spend, start)
        for machine in [*draft.machines.values(), *draft.gone]:
            found[machine.pool] += _cost(machine, start, draft.now)
        draft.spent = {**found, CLUSTER: sum(found.values())}
    return draft.spent


def rates(draft: Draft) -> defaultdict[str, float]:
    """For one hour of every machine that may be billed, by pool."""
    found = defaultdict[str, float](float)
    for machine in draft.machines.values():
        found[machine.pool] += machine.price or 0.0
    found[CLUSTER] = sum(found.values())
    return found


def exhausted(draft: Draft, pool: str) -> Reason | None:
    for name, budget in draft.spec.budgets.items():
        if name in (pool, CLUSTER) and budget.monthly is not None and spent(draft).get(name, 0.0) >= budget.monthly:
            return Cause.MONTHLY_BUDGET.because(whose=_whose(name), limit=money(draft, budget.monthly))
    return None


def affordable(budget: Budget, rate: float, price: float) -> float:
    """How many more machines the hourly limit allows."""
    if budget.hourly is None or price <= 0:
        return math.inf
    return math.floor((budget.hourly - rate) / price + _SLACK)


def hourly_limit(draft: Draft, name: str, budget: Budget) -> Reason:
    return Cause.HOURLY_BUDGET.because(whose=_whose(name), limit=money(draft, budget.hourly or 0.0))


def alerts(draft: Draft) -> Iterator[tuple[str, Reason]]:
    budgets = draft.spec.budgets
    rate = rates(draft) if budgets else {}
    for name, budget in budgets.items():
        whose, so_far = _whose(name), spent(draft).get(name, 0.0)
        if budget.monthly is not None and so_far >= _WARN * budget.monthly:
            # The warning stands once the budget is spent, or a receiver would be told that it had ended.
            causes = (Cause.BUDGET_WARNING, Cause.MONTHLY_BUDGET)[: 1 + (so_far >= budget.monthly)]
            limit = money(draft, budget.monthly)
            yield from ((f"{c}:{name}", c.because(whose=whose, period="monthly", limit=limit)) for c in causes)
        key = f"hourly-budget:{name}"
        if budget.hourly and rate.get(name, 0.0) + _SLACK >= (_CALM if key in draft.alerts else _WARN) * budget.hourly:
            yield key, Cause.BUDGET_WARNING.because(whose=whose, period="hourly", limit=money(draft, budget.hourly))


def _whose(name: str) -> str:
    return f"pool {name}" if name else "the cluster"


def money(draft: Draft, amount: float) -> str:
    figure = f"{amount:,.2f}" if amount >= 1 or round(amount, 2) == amount else f"{amount:.3g}"
    return f"{figure} {draft.spec.currency}"
