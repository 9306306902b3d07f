"""Counts since the daemon started, for the metrics."""

from collections import Counter
from dataclasses import dataclass, field

from nodeward.core.decide import Decision


@dataclass
class Counters:
    events: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By pool and kind."""
    passes: int = 0
    pass_seconds: float = 0.0
    failed_sends: int = 0
    dropped_alerts: int = 0

    def count(self, decision: Decision, took: float) -> None:
        self.passes += 1
        self.pass_seconds += took
        self.events.update((event.pool or "", event.kind) for event in decision.events)
