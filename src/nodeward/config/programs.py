"""Runs a program that the config names."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from nodeward.core.model.reasons import one_line, span

MAX_OUTPUT = 64 * 1024 * 1024


class NotStarted(Exception):
    """The program did not run at all, so it had no effect."""


@dataclass(frozen=True)
class Result:
    output: str
    error: str | None
    """Why it counts as failed, ending with its own last argv; None if it succeeded."""
    cut_short: bool = False
    """The program was killed, or printed too much, so `output` may be only a part."""


def run(argv: Sequence[str], timeout: float, *, text: str = "", variables: Mapping[str, str] | None = None) -> Result:
    """Run a program and return its result. At the timeout, kill it with all that it started.

    Its streams are files and not pipes, so a child that it leaves behind holds nothing up.
    """
    with contextlib.ExitStack() as files:
        try:
            given, output, errors = (files.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            given.write(text.encode())
            given.seek(0)
            environment = {**os.environ, **(variables or {})}
            process = subprocess.Popen(
                argv, stdin=given, stdout=output, stderr=errors, env=environment, start_new_session=True
            )
        except OSError as error:
            # On a full disk, closing tries the write again, and its error would take the place of this one.
            with contextlib.suppress(OSError):
                files.close()
            raise NotStarted(f"cannot run {argv[0]}: {error.strerror}") from None
        try:
            failure = f"exited with {code}" if (code := process.wait(timeout)) else None
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            failure = f"did not finish in {span(timeout)}"
        if output.seek(0, os.SEEK_END) > MAX_OUTPUT:
            return Result("", f"{argv[0]} printed more than the limit of {MAX_OUTPUT // 1024**2} MB", cut_short=True)
        last_output = one_line(_tail(errors, 300) or _tail(output, 300))
        message = failure and f"{argv[0]} {failure}" + (f": {last_output}" if last_output else "")
        return Result(_tail(output, MAX_OUTPUT), message, cut_short=process.returncode < 0)


def _tail(file: IO[bytes], size: int) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.read(size).decode(errors="replace").strip()
