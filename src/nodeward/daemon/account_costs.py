"""What each account has cost this month: a running sum of the meter's time, which the budgets are judged by."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nodeward.daemon.meter import HOUR_MS, UsageRow, millis, share_within

MONTH_AT_MOST = 32 * 86400.0


@dataclass(frozen=True)
class AccountCosts:
    month: float
    """When the month began."""
    by_account: Mapping[str, float] = field(default_factory=dict)

    def plus(self, rows: Iterable[UsageRow]) -> "AccountCosts":
        start, costs = millis(self.month), defaultdict(float, self.by_account)
        for (first, last, heading), time in rows:
            if heading.account and heading.price:
                costs[heading.account] += heading.price * share_within(first, last, time, start, last) / HOUR_MS
        return AccountCosts(self.month, dict(costs))
