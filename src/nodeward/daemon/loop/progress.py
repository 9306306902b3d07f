"""Where the loop is, and by when it should have moved on."""

import time
from dataclasses import dataclass, field

from nodeward.core.ports.actions import Orders

_GRACE = 120.0
"""For any step, beyond what it is known to wait for. A pass over 10,000 machines takes seconds."""
COMMANDS_IN_A_CALL = 10
"""One call to a scheduler is several commands, and each may use its whole timeout."""


@dataclass(frozen=True)
class LoopProgress:
    doing: str
    may_wait: float = 0.0
    since: float = field(default_factory=time.monotonic)

    def late(self, now: float) -> bool:
        return now - self.since > self.may_wait + _GRACE


def commands_for(orders: Orders) -> int:
    """Some changes take a command for each node or job, so a wide order to a slow scheduler is long, and no stall."""
    named = sum(len(order.nodes) for order in orders.nodes)
    named += len(orders.addresses) + len(orders.job_starts) + len(orders.warnings)
    return COMMANDS_IN_A_CALL * (1 + len(orders.nodes)) + named
