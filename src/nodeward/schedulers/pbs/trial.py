"""The job of `nodeward test`."""

import pwd
import secrets
from abc import abstractmethod

from nodeward.core.model.reasons import one_line
from nodeward.core.problem import Problem
from nodeward.schedulers.pbs.adapter import Pbs
from nodeward.schedulers.pbs.records import Record
from nodeward.schedulers.pbs.settings import own_user
from nodeward.schedulers.scheduler import JobProgress, SchedulerError, TrialJob
from nodeward.schedulers.submission import RUN_TIME, Submission

_SCRIPT = "#!/bin/sh\n#PBS -m n\nexit 0\n"


class _PbsTrialJob(TrialJob):
    def __init__(self, pbs: Pbs, pool: str, queue: str | None = None) -> None:
        pbs.commands.find("qsub")
        server = pbs.commands.server().attributes
        if not (queue or server.get("default_queue")):
            raise Problem("the server has no default_queue for the test's job; set one with qmgr")
        self._pbs, self._gpu, self._user = pbs, bool(pbs.spec.pools[pool].shape.gpus), _submitter(pbs, server)
        self._queue = ["-q", queue] if queue else []
        # Older servers take 15 characters at most.
        self._name = f"nodeward-{secrets.token_hex(3)}"
        self._qsub: Submission | None = None
        self._id = ""

    @abstractmethod
    def _request(self, node: str) -> list[str]: ...

    def submit(self, node: str, limit: float) -> str:
        arguments = ["-N", self._name, "-r", "n", "-o", "/dev/null", "-j", "oe", "-l", f"walltime={RUN_TIME}"]
        self._qsub = Submission(
            self._pbs.commands, [*arguments, *self._queue, *self._request(node)], _SCRIPT, self._user
        )
        self._id = self._qsub.job_id(self._pbs.settings.timeout)
        return self._id

    def _record(self) -> Record | None:
        return next(iter(self._pbs.list_jobs([self._id]).values()), None)

    def cancel(self) -> None:
        if self._qsub is None:
            return
        self._qsub.close()
        try:
            # A qsub that timed out may still have made the job.
            listed = self._pbs.list_jobs([self._id] if self._id else [])
            ours = [key for key, job in listed.items() if job.get("Job_Name") == self._name]
            if left := [key for key in ours if listed[key].get("job_state") not in ("C", "E")]:
                self._pbs.on_jobs("qdel", *left)
        except SchedulerError as error:
            raise SchedulerError(f"{error}; delete the job named {self._name} with qdel") from None


class TorqueTrialJob(_PbsTrialJob):
    def _request(self, node: str) -> list[str]:
        return ["-l", f"nodes={node}:ppn=1{':gpus=1' * self._gpu}"]

    def poll(self) -> JobProgress:
        assert self._qsub
        job = self._record()
        if job and job.get("job_state") != "C":
            return _unfinished(job)
        self._qsub.close()
        if job is None:
            message = "Torque no longer lists it, so how it ended is not known; set the server's keep_completed to 60"
            return JobProgress(message, failed=True)
        status = job.get("exit_status")
        message = f"ended with exit status {one_line(status)}" if status else "ended without having run"
        return JobProgress(message, succeeded=status == "0", failed=status != "0")


class OpenPbsTrialJob(_PbsTrialJob):
    """A job that qsub waits for and exits with, since with job history off an ended job leaves no trace."""

    def _request(self, node: str) -> list[str]:
        return ["-W", "block=true", "-l", f"select=1:ncpus=1:host={node.partition('.')[0]}{':ngpus=1' * self._gpu}"]

    def poll(self) -> JobProgress:
        assert self._qsub
        if (code := self._qsub.code) is not None:
            self._qsub.close()
            return JobProgress(f"ended: {self._qsub.message}", succeeded=not code, failed=bool(code))
        job = self._record()
        return _unfinished(job) if job else JobProgress("no longer listed, and qsub has not heard how it ended")


def _unfinished(job: Record) -> JobProgress:
    """Return the progress of a job that has not ended. The server holds one that failed to start too often."""
    state, comment = job.get("job_state", "?"), job.get("comment")
    return JobProgress(one_line(f"in state {state}" + (f" ({comment})" if comment else "")), failed=state == "H")


def _submitter(pbs: Pbs, server: Record) -> str:
    """Return the user whom root must become, if any. The server takes root's jobs only if `acl_roots` says so."""
    roots = [entry.strip().partition("@")[0] for entry in server.get("acl_roots", "").split(",")]
    if own_user() != "root" or "root" in roots:
        return ""
    try:
        if pwd.getpwnam(pbs.settings.manager).pw_uid:
            return pbs.settings.manager
    except KeyError:
        raise Problem(f"scheduler.user is {pbs.settings.manager}, and this host has no such user") from None
    raise Problem(
        f"{pbs.product} takes no job from root; run this as an operator who may submit jobs, "
        "or set scheduler.user to the daemon's user"
    )
