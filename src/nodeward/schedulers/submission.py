"""A qsub that runs beside us. One that waits for its job is the only witness of how a forgotten job ended."""

import os
import pwd
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence

from nodeward.core.model.reasons import one_line, span
from nodeward.schedulers.commands import Commands, NoAnswer
from nodeward.schedulers.scheduler import SchedulerError

RUN_TIME = "00:02:00"
"""The trial job's own limit."""
_JOB_ID = re.compile(r"^(?:Your job )?(\d+(?:\.\S+)?)(?: .* has been submitted)?\n", re.MULTILINE)
_POLL = 0.2
_MOST_OUTPUT = 64 << 10


class Submission:
    def __init__(self, commands: Commands, arguments: Sequence[str], script: str = "", user: str = "") -> None:
        """Start qsub with the script as its input. Only root may name a `user` to run it as."""
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._final_output = ""
        account = pwd.getpwnam(user) if user else None
        own = {"HOME": account.pw_dir, "USER": user, "LOGNAME": user} if account else {}
        with tempfile.TemporaryFile() as source:
            source.write(script.encode())
            source.seek(0)
            try:
                self._process = subprocess.Popen(
                    [commands.find("qsub"), *arguments],
                    stdin=source,
                    stdout=self._output,
                    stderr=subprocess.STDOUT,
                    cwd="/",
                    env={**commands.environment, **own},
                    # Ctrl-C is for us, so that the job is cancelled in its turn.
                    start_new_session=True,
                    user=account.pw_uid if account else None,
                    group=account.pw_gid if account else None,
                    extra_groups=os.getgrouplist(user, account.pw_gid) if account else None,
                )
            except OSError as error:
                self._output.close()
                raise SchedulerError(f"cannot run qsub: {error.strerror}") from None

    @property
    def code(self) -> int | None:
        """The exit code of qsub, or None while it runs."""
        return self._process.poll()

    @property
    def printed(self) -> str:
        if self._output.closed:
            return self._final_output
        return os.pread(self._output.fileno(), _MOST_OUTPUT, 0).decode(errors="replace")

    @property
    def message(self) -> str:
        return one_line(_JOB_ID.sub("", self.printed).strip()[-300:]) or f"exit code {self.code}"

    def job_id(self, timeout: float, listed: Callable[[], str | None] = lambda: None) -> str:
        """Wait for the job's id. `listed` asks the scheduler, since a qsub may buffer the id until the job ends."""
        deadline = time.monotonic() + timeout
        while True:
            ended = self.code is not None
            if found := _JOB_ID.search(self.printed):
                return found[1]
            if ended:
                raise SchedulerError(f"qsub: {self.message.removeprefix('qsub: ')}")
            if known := listed():
                return known
            if time.monotonic() > deadline:
                raise NoAnswer(f"qsub gave no answer in {span(timeout)}")
            time.sleep(_POLL)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._final_output = self.printed
        self._output.close()
