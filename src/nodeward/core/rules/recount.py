"""Slurm remembers how many GPUs each name last reported, and refuses another count while a job holds one.

So after one bad boot, every healthy machine that a GPU job wakes under that name is drained, and the job is
requeued. The cure is one boot with no job. Until it has had one, the name takes no job.
"""

from nodeward.core.draft import Draft
from nodeward.core.model.machine import Machine
from nodeward.core.ports.snapshot import DrainedBy, NodeView, SchedulerFault, Snapshot


def notice(draft: Draft, snapshot: Snapshot) -> None:
    """Any misfit of a GPU node counts: the reason that would tell is not written on a node that is closed."""
    for name, node in snapshot.active.items() if snapshot.hosts is None else ():
        pool = draft.spec.pool_of.get(name)
        if pool and pool.shape.gpus and node.up and node.fault is SchedulerFault.MISMATCH:
            words = node.diagnosed if node.drained_by is DrainedBy.SCHEDULER else draft.node(name).misfit
            draft.set_node(name, recount=True, misfit=words)
        elif draft.node(name).recount and node.up and node.responding:
            draft.set_node(name, recount=False, misfit="")


def blameless(machine: Machine, node: NodeView) -> bool:
    """A machine that carried no job cannot have met the remembered count."""
    return node.stale_gres_count and not machine.probe
