"""Opens and closes nodes in the scheduler, ordering only what the reading shows to be lacking."""

from functools import cached_property

from nodeward.core.actions import Step
from nodeward.core.draft import Draft
from nodeward.core.events import Kind
from nodeward.core.reading import Closer, Mark, Power, Reading, Service, Stage
from nodeward.core.reasons import Reason
from nodeward.core.rules import jobs


class Doors:
    def __init__(self, draft: Draft, reading: Reading) -> None:
        self.draft = draft
        self.reading = reading

    def open(self, name: str) -> None:
        node = self.reading.nodes[name]
        if not node.open or node.power is Power.STOPPING or node.overlooked:
            self.draft.order(Step.OPEN, name)
        else:
            self.draft.note_open(name)

    def close(
        self,
        name: str,
        step: Step,
        reason: Reason,
        *,
        mark: Mark = Mark.OURS,
        finished: bool = False,
        seal: bool = False,
    ) -> None:
        """`finished` says that a power-down has nothing to wait for, although the node has a machine.

        `seal` says that the node must stay out of service even if its machine joins.
        """
        draft, node = self.draft, self.reading.nodes[name]
        held = mark is not Mark.OURS
        if draft.node(name).closed != reason:
            draft.set_node(name, closed=reason)
            draft.note_node(Kind.OUT_OF_SERVICE, reason, name)
        closed = node.service is Service.DOWN if step is Step.DOWN else node.sealed if held or seal else not node.open
        # Finishing a power-down opens the node for an instant, so it is left to time out while a job waits.
        settle = node.power is Power.STOPPING and (held or finished or not draft.machines_on(name))
        if settle and not self._sought(name):
            draft.order(Step.SETTLE, name)
        elif closed and node.closer is Closer.US and (node.reason, node.mark) == (reason.text, mark):
            return
        draft.order(step, name, reason.text, mark)
        if step is Step.DOWN:
            jobs.expect_requeue(draft, self.reading.jobs_on(name))

    def power_off(self, name: str) -> None:
        if self.reading.nodes[name].power in (Power.STARTING, Power.UP):
            self.draft.order(Step.POWER_OFF, name)

    def _sought(self, name: str) -> bool:
        pool = self.draft.spec.pool_of.get(name)
        return pool is None or pool.name in self._pools_with_pending_jobs

    @cached_property
    def _pools_with_pending_jobs(self) -> frozenset[str]:
        unplaced = (job for job in self.reading.jobs.values() if job.pending or job.stage is Stage.FINISHING)
        return frozenset(pool for job in unplaced for pool in job.pools)
