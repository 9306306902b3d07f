"""The job of `nodeward test`. qstat forgets a job that has ended and accounting may be off, so qsub waits for it."""

import os
import pwd
import re
import secrets

from nodeward.core.model.reasons import one_line
from nodeward.core.problem import Problem
from nodeward.schedulers.gridengine import offers
from nodeward.schedulers.gridengine.cell import Queue
from nodeward.schedulers.gridengine.commands import GridEngineCommands
from nodeward.schedulers.gridengine.offers import CellConfig
from nodeward.schedulers.gridengine.reader import Reader
from nodeward.schedulers.scheduler import JobProgress, SchedulerError, TrialJob
from nodeward.schedulers.submission import RUN_TIME, Submission

_MEMORY = "256M"


class GridEngineTrialJob(TrialJob):
    def __init__(self, commands: GridEngineCommands, reader: Reader, pool: str) -> None:
        commands.find("qsub")
        config = reader.config()
        self._commands, self._reader, self._timeout = commands, reader, config.settings.table.timeout
        self._queue = _queue(config, pool)
        self._needs = _needs(config, pool, self._queue)
        self._name = f"nodeward-test-{secrets.token_hex(6)}"
        self._qsub: Submission | None = None
        self._id = ""

    def submit(self, node: str, limit: float) -> str:
        # A -q in the site's default requests is added to ours, so the host is asked for as a resource too.
        needs = ",".join(f"{name}={value}" for name, value in (self._needs | {"hostname": node}).items())
        arguments = [
            *("-sync", "y", "-N", self._name, "-r", "n", "-m", "n"),
            *("-hard", "-q", f"{self._queue.name}@{node}", "-l", needs),
            # The node need not share our folders.
            *("-wd", "/", "-o", "/dev/null", "-j", "y", "-b", "y", "-shell", "no", "/bin/true"),
        ]
        self._qsub = Submission(self._commands, arguments)
        self._id = self._qsub.job_id(self._timeout, lambda: self._detail("job_number"))
        return self._id

    def poll(self) -> JobProgress:
        assert self._qsub
        if (code := self._qsub.code) is not None:
            self._qsub.close()
            # It also exits 0 for a job that was deleted.
            ran = not code and f"Job {self._id} exited with exit code 0." in self._qsub.printed
            return JobProgress(self._qsub.message, succeeded=ran, failed=not ran)
        shown = self._reader.listing("-s", "prs")
        running = (row for instances in shown.hosts.values() for instance in instances for row in instance.rows)
        state = next((row.state for row in (*shown.pending, *running) if row.number == self._id), None)
        if state and "E" in state:
            return JobProgress(f"in state {state}: {self._detail('error reason') or 'no reason given'}", failed=True)
        return JobProgress(f"in state {state}" if state else "no longer listed, and qsub has not heard how it ended")

    def _detail(self, key: str) -> str:
        found = re.search(rf"(?m)^{key}[ \d]*: *(.*)", self._commands.attempt("qstat", "-j", self._name).out)
        return one_line(found[1]) if found else ""

    def cancel(self) -> None:
        """Delete the job by name, since a qsub that timed out may still have made it."""
        if self._qsub is None:
            return
        self._qsub.close()
        try:
            reply = self._commands.attempt("qdel", self._name)
            if reply.code and "does not exist" not in reply.out + reply.errors:
                raise reply.refusal()
        except SchedulerError as error:
            raise SchedulerError(f"{error}; run `qdel {self._name}`") from None


def _queue(config: CellConfig, pool: str) -> Queue:
    """Return a queue that takes the test's job, and prefer one that the pool names."""
    cell, group, user = config.cell, config.settings.group(pool), pwd.getpwuid(os.geteuid()).pw_name
    queues = cell.queues_over(cell.groups_over(group))
    usable = [q for q in queues if q.slots and q.has("qtype", "BATCH") and cell.admits(q.access, user, "")]
    if not usable:
        raise Problem(
            f"no queue on {group} takes a batch job from {user} with no project; "
            "see `nodeward check`, or run this as an operator who may use one"
        )
    return min(usable, key=lambda queue: queue.name not in config.settings.pools[pool].queues)


def _needs(config: CellConfig, pool: str, queue: Queue) -> dict[str, str]:
    """Return what the job asks for: a GPU if the pool has any, and each FORCED resource, as every job must."""
    cell, table = config.cell, config.settings.table
    offered = {"h_rt": RUN_TIME, table.memory_resource: _MEMORY}
    offered |= {**offers.given(config.settings, config.spec.pools[pool], cell), **queue.complex_values}
    needs = {}
    for name, value in offered.items():
        one = cell.complexes.get(name)
        if one and name != "slots" and (one.requestable == "FORCED" or name == table.gpu_resource):
            needs[name] = (_MEMORY if one.type == "MEMORY" else "1") if one.counted else value
    return needs
