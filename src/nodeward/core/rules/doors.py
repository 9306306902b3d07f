"""Opens and closes nodes in the scheduler, ordering only what the reading shows to be lacking."""

from functools import cached_property

from nodeward.core.draft import Draft
from nodeward.core.model.events import EventKind
from nodeward.core.model.reasons import Reason
from nodeward.core.ports.actions import NodeAction
from nodeward.core.ports.snapshot import DrainedBy, Power, ReasonTag, Service, Snapshot, Stage
from nodeward.core.rules import jobs


class Doors:
    def __init__(self, draft: Draft, snapshot: Snapshot) -> None:
        self.draft = draft
        self.snapshot = snapshot

    def open(self, name: str) -> None:
        node = self.snapshot.nodes[name]
        if not node.open or node.power is Power.STOPPING or node.needs_resume:
            self.draft.order(NodeAction.OPEN, name)
        else:
            self.draft.note_open(name)

    def close(
        self,
        name: str,
        step: NodeAction,
        reason: Reason,
        *,
        mark: ReasonTag = ReasonTag.OURS,
        finished: bool = False,
        seal: bool = False,
    ) -> None:
        """`finished` says that a power-down has nothing to wait for, although the node has a machine.

        `seal` says that the node must stay out of service even if its machine joins.
        """
        draft, node = self.draft, self.snapshot.nodes[name]
        held = mark is not ReasonTag.OURS
        if draft.node(name).closed != reason:
            draft.set_node(name, closed=reason)
            draft.note_node(EventKind.OUT_OF_SERVICE, reason, name)
        closed = (
            node.service is Service.DOWN
            if step is NodeAction.DOWN
            else node.drain_flag
            if held or seal
            else not node.open
        )
        # Finishing a power-down opens the node for an instant, so it is left to time out while a job waits.
        settle = node.power is Power.STOPPING and (held or finished or not draft.machines_on(name))
        if settle and not self._sought(name):
            draft.order(NodeAction.SETTLE, name)
        elif closed and node.drained_by is DrainedBy.US and (node.reason, node.mark) == (reason.text, mark):
            return
        draft.order(step, name, reason.text, mark)
        if step is NodeAction.DOWN:
            jobs.expect_requeue(draft, self.snapshot.jobs_on(name))

    def power_off(self, name: str) -> None:
        if self.snapshot.nodes[name].power in (Power.STARTING, Power.UP):
            self.draft.order(NodeAction.POWER_OFF, name)

    def _sought(self, name: str) -> bool:
        pool = self.draft.spec.pool_of.get(name)
        return pool is None or pool.name in self._pools_with_pending_jobs

    @cached_property
    def _pools_with_pending_jobs(self) -> frozenset[str]:
        unplaced = (job for job in self.snapshot.jobs.values() if job.pending or job.stage is Stage.FINISHING)
        return frozenset(pool for job in unplaced for pool in job.pools)
