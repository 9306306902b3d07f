"""The log: one line for each event, and nothing while nothing happens."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nodeward.config import hostlist
from nodeward.core.model.events import Event, EventKind
from nodeward.core.model.state import State

if TYPE_CHECKING:
    # The commands use `subject`, and need not load the rules for it.
    from nodeward.core.decide import Decision

log = logging.getLogger("nodeward")


def subject(nodes: Sequence[str], job: str | None, pool: str | None) -> str:
    """Return what an event is about: its nodes, or else its job, its pool or the cluster."""
    if nodes:
        return hostlist.fold(nodes) if nodes[1:] else nodes[0]
    return f"job {job}" if job else f"pool {pool}" if pool else "cluster"


def write(before: State, decision: "Decision") -> None:
    blind = decision.state.fleet.blind
    if blind and not before.fleet.blind:
        log.warning("%s", blind.reason.text)
    elif before.fleet.blind and not blind:
        log.info("the scheduler answers again")
    for event in decision.events:
        level = logging.WARNING if event.kind is EventKind.ALERT else logging.INFO
        if log.isEnabledFor(level):
            about = subject(event.nodes, event.job, event.pool)
            log.log(level, "%s %s: %s", about, event.kind, event.reason.text, extra={"facts": _facts(event)})


def _facts(event: Event) -> dict[str, object]:
    """Return the fields that an event's line has in the JSON log."""
    about = {"pool": event.pool, "nodes": event.nodes, "machine": event.machine, "job": event.job}
    return {"kind": event.kind, "cause": event.reason.cause} | {key: value for key, value in about.items() if value}
