"""Gives the doctor's name for each fault that the scheduler shows, before the rules see it."""

from dataclasses import replace

from nodeward.core.model.spec import Pool, Spec
from nodeward.core.ports.snapshot import DrainedBy, NodeView, Snapshot
from nodeward.doctor.reasons import diagnose


def diagnosed(snapshot: Snapshot, spec: Spec) -> Snapshot:
    faulty = {name: node for name, node in snapshot.active.items() if node.drained_by is DrainedBy.SCHEDULER}
    if not faulty:
        return snapshot
    named = {name: _named(node, spec.pool_of.get(name)) for name, node in faulty.items()}
    return replace(snapshot, nodes={**snapshot.nodes, **named})


def _named(node: NodeView, pool: Pool | None) -> NodeView:
    found = diagnose(node.reason)
    if found is None:
        return node
    # The second figure is what the machine reported.
    healthy = found.cause == "gres-count-changed" and pool is not None and found.figures[1:2] == (pool.shape.gpus,)
    return replace(node, diagnosis=found.cause, stale_gres_count=healthy)
