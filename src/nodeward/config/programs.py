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
class Ran:
    output: str
    complaint: str | None
    """Why it counts as failed, ending with its own last words; None if it succeeded."""
    cut_short: bool = False
    """It was killed, or printed too much, so `output` may be only a part."""


def run(words: Sequence[str], timeout: float, *, text: str = "", variables: Mapping[str, str] | None = None) -> Ran:
    """At the timeout it is killed with all that it started.

    Its streams are files and not pipes, so a child that it leaves behind holds nothing up.
    """
    with contextlib.ExitStack() as files:
        try:
            given, output, errors = (files.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            given.write(text.encode())
            given.seek(0)
            environment = {**os.environ, **(variables or {})}
            process = subprocess.Popen(
                words, stdin=given, stdout=output, stderr=errors, env=environment, start_new_session=True
            )
        except OSError as error:
            # On a full disk, closing tries the write again, and its error would take the place of this one.
            with contextlib.suppress(OSError):
                files.close()
            raise NotStarted(f"cannot run {words[0]}: {error.strerror}") from None
        try:
            failure = f"exited with {code}" if (code := process.wait(timeout)) else None
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            failure = f"did not finish in {span(timeout)}"
        if output.seek(0, os.SEEK_END) > MAX_OUTPUT:
            return Ran("", f"{words[0]} printed more than the limit of {MAX_OUTPUT // 1024**2} MB", cut_short=True)
        last_words = one_line(_tail(errors, 300) or _tail(output, 300))
        complaint = failure and f"{words[0]} {failure}" + (f": {last_words}" if last_words else "")
        return Ran(_tail(output, MAX_OUTPUT), complaint, cut_short=process.returncode < 0)


def _tail(file: IO[bytes], size: int) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.read(size).decode(errors="replace").strip()
