"""Makes and reads munge credentials, with munge's own commands."""

import os
import re
import subprocess
from dataclasses import dataclass

from nodeward.core.model.reasons import one_line, span
from nodeward.core.problem import Problem
from nodeward.daemon.api.access import Caller

_TIMEOUT = 10.0
_NO_MUNGED = (6, 7)
"""The exit codes for a munged that cannot be reached or does not answer."""
_WRONG_TIME = (15, 16)
"""The exit codes for a credential that has expired, or was made in the future."""
_DECODED = re.compile(rb"UID:[^\n]*\((\d+)\)\nGID:[^\n]*\((\d+)\)\n\n(.*)", re.DOTALL)


class Unavailable(Problem):
    """munge does not work on this host."""


class Rejected(Problem):
    """munge works, and does not accept the credential."""


class WrongTime(Rejected):
    pass


@dataclass(frozen=True)
class Decoded:
    maker: Caller
    payload: bytes


def encode(payload: bytes, reader: int) -> str:
    """Return a credential of this process's user that holds the payload, and that only the user `reader` can decode."""
    done = _run(["munge", f"--restrict-uid={reader}"], payload)
    if done.returncode:
        raise Unavailable(_complaint(done))
    return done.stdout.decode(errors="replace").strip()


def decode(credential: str) -> Decoded:
    """Return who made a credential, and its payload. munge accepts each credential only once."""
    done = _run(["unmunge", "--keys=UID,GID"], credential.encode(errors="replace"))
    if done.returncode in _NO_MUNGED:
        raise Unavailable(_complaint(done))
    found = _DECODED.fullmatch(done.stdout)
    if done.returncode or not found:
        raise (WrongTime if done.returncode in _WRONG_TIME else Rejected)(_complaint(done))
    return Decoded(Caller(int(found[1]), int(found[2])), found[3])


def _run(command: list[str], given: bytes) -> subprocess.CompletedProcess[bytes]:
    """Run one of munge's commands. What it is given goes to its input, since any user can read its arguments."""
    try:
        environment = {**os.environ, "LC_ALL": "C"}
        return subprocess.run(command, input=given, capture_output=True, env=environment, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{command[0]} gave no answer in {span(_TIMEOUT)}") from None
    except OSError as error:
        raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from None


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return one_line(done.stderr.decode(errors="replace")) or f"{done.args[0]} exited with {done.returncode}"
