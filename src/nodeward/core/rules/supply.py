"""What each pool is able and allowed to launch."""

import math
from collections import defaultdict
from collections.abc import Iterable

from nodeward.core.draft import Draft
from nodeward.core.model.machine import Machine
from nodeward.core.model.reasons import Cause, Reason, span
from nodeward.core.model.spec import Offering, Pool
from nodeward.core.ports.snapshot import Power, Snapshot
from nodeward.core.rules import arrivals, budgets, offerings


def count_unrecorded(draft: Draft, snapshot: Snapshot) -> None:
    """Count toward the limits our nodes that are in use with no machine. A false listing may hide ours behind them."""
    for name, node in snapshot.active.items():
        in_use = node.power is Power.UP and not draft.machines_on(name) and (node.responding or snapshot.busy(name))
        if in_use and (pool := draft.spec.pool_of.get(name)) and not draft.node(name).dead:
            draft.billed[pool.name] += 1


def switched_off(draft: Draft, pool: Pool) -> Reason | None:
    """By an operator, or by a budget that an operator set. Not even a probe is launched."""
    switches = draft.switches(pool.name)
    if switches.stopped:
        return Cause.STOPPED.because()
    return Cause.PAUSED.because() if switches.launches_paused else budgets.exhausted(draft, pool.name)


def blocker(draft: Draft, pool: Pool) -> Reason | None:
    """Why the pool has nothing left to try, if so."""
    return switched_off(draft, pool) or broken(draft, pool)


def holdup(draft: Draft, pool: Pool) -> Reason | None:
    """What people are told: a blocker, or the wait after a new state file, which closes no node and ends by itself."""
    return blocker(draft, pool) or (surveying(draft, pool) if draft.fleet.inherited else None)


def broken(draft: Draft, pool: Pool) -> Reason | None:
    breaker = draft.pools[pool.name].breaker
    return _unsurveyable(draft, pool) or (breaker.reason if breaker else None) or offerings.exhausted(draft, pool)


def surveyed(draft: Draft, pool: Pool) -> bool:
    """Until this holds, any of the pool's nodes may have a machine that we have not seen."""
    records = (draft.providers[offering.provider] for offering in pool.offerings)
    return all(record.surveyed and record.asked for record in records)


def surveying(draft: Draft, pool: Pool) -> Reason | None:
    if surveyed(draft, pool):
        return None
    lag = max(draft.spec.traits[offering.provider].listing_lag for offering in pool.offerings)
    return Cause.SURVEYING.because(lag=span(lag))


def _unsurveyable(draft: Draft, pool: Pool) -> Reason | None:
    for offering in pool.offerings:
        record = draft.providers[offering.provider]
        if record.unlisted and not record.surveyed:
            return record.unlisted.reason
    return None


def has_place(draft: Draft, name: str) -> bool:
    """Whether the name already counts toward the limits, so that its next machine needs no more room.

    A failed machine hands its place to its successor. A computer whose restart was refused or withdrawn is still on.
    """
    return bool(draft.machines_on(name) or draft.node(name).restart)


class Room:
    """What the limits leave, counting every machine that may be billed and every place promised."""

    def __init__(self, draft: Draft, promised: Iterable[str] = ()) -> None:
        self._draft = draft
        self._spec = draft.spec
        self._budgets = draft.spec.budgets
        self._rates = budgets.rates(draft) if self._budgets else defaultdict(float)
        pools = draft.spec.pools.items() if self._budgets else ()
        self._prices = {name: offerings.next_price(draft, pool) for name, pool in pools}
        self._limits = {name: draft.limit(pool) for name, pool in draft.spec.pools.items()}
        # A machine that waits for a name takes the place of the next launch, so it is not counted twice.
        self._used = defaultdict(int, draft.billed)
        for machine in arrivals.waiting(draft):
            self._used[machine.pool] -= 1
        self._total = sum(self._used.values())
        for name, record in draft.nodes.items():
            if record.restart and not draft.machines_on(name) and name in draft.spec.pool_of:
                self.take(draft.spec.pool_of[name])
        for name in promised:
            if not has_place(draft, name):
                self.take(draft.spec.pool_of[name])

    def take(self, pool: Pool, count: int = 1) -> None:
        self._used[pool.name] += count
        self._total += count
        for name in (pool.name, budgets.CLUSTER) if self._budgets else ():
            self._rates[name] += count * self._prices[pool.name]

    def give_back(self, machines: Iterable[Machine]) -> None:
        for machine in machines:
            self._used[machine.pool] -= 1
            self._total -= 1
            for name in (machine.pool, budgets.CLUSTER):
                self._rates[name] -= machine.price or 0.0

    def exceeded(self, offering: Offering) -> Reason | None:
        """Return a limit or hourly budget that the pool's machines, or the cluster's, are already past."""
        pool = offering.pool
        if self._used[pool] > self._limits[pool]:
            return Cause.POOL_LIMIT.because(max=self._limits[pool])
        if self.left_in_cluster() < 0:
            return Cause.CLUSTER_LIMIT.because(max=self._spec.max)
        for name in (pool, budgets.CLUSTER) if offering.price else ():
            if name in self._budgets and budgets.affordable(self._budgets[name], self._rates[name], 1.0) < 0:
                return budgets.hourly_limit(self._draft, name, self._budgets[name])
        return None

    def left(self, pool: Pool) -> int:
        return max(0, int(min(self._left_in_pool(pool), self.left_in_cluster(), *self._affordable(pool).values())))

    def limit(self, pool: Pool) -> Reason:
        """The limit that binds first."""
        for name, count in sorted(self._affordable(pool).items(), key=lambda item: item[1]):
            if count < min(self._left_in_pool(pool), self.left_in_cluster()):
                return budgets.hourly_limit(self._draft, name, self._budgets[name])
        if self.left_in_cluster() < self._left_in_pool(pool):
            return Cause.CLUSTER_LIMIT.because(max=self._spec.max)
        return Cause.POOL_LIMIT.because(max=self._limits[pool.name])

    def _affordable(self, pool: Pool) -> dict[str, float]:
        if not self._budgets:
            return {}
        binding = (name for name in (pool.name, budgets.CLUSTER) if name in self._budgets)
        price = self._prices[pool.name]
        return {name: budgets.affordable(self._budgets[name], self._rates[name], price) for name in binding}

    def _left_in_pool(self, pool: Pool) -> int:
        return self._limits[pool.name] - self._used[pool.name]

    def left_in_cluster(self) -> float:
        return math.inf if self._spec.max is None else self._spec.max - self._total

    def money_in_cluster(self) -> float:
        hourly = self._spec.budget.hourly
        return math.inf if hourly is None else hourly - self._rates[budgets.CLUSTER]
