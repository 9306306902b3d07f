"""Asks `why` of a daemon on another host, and checks who answered."""

import secrets
import socket
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from nodeward.core.model.reasons import one_line
from nodeward.core.problem import BadInput, Problem
from nodeward.daemon.login import munge, wire
from nodeward.daemon.login.wire import Answer, Question, Refusal, Reply, Request

_CONNECT_TIMEOUT = 5.0
_TIMEOUT = 30.0
_REFUSALS = {
    Refusal.UNREADABLE: "it cannot read the question; ask your administrator for the same nodeward on both hosts",
    Refusal.OTHER_USER: (
        "it runs neither as root nor as a SlurmUser that this host could learn of. If slurmctld does not answer, try "
        "again later; otherwise ask your administrator to run it as one of them"
    ),
    Refusal.NO_MUNGE: "munge does not work on that host; tell your administrator",
    Refusal.WRONG_TIME: "its clock and this host's are too far apart for munge; tell your administrator",
    Refusal.REJECTED: "munge there rejects your credential; ask your administrator if both hosts have the same key",
    Refusal.BUSY: "you have too many questions open; wait for those, and ask again",
}
_IMPROPER = "what answers there is not this cluster's nodeward, or is another version; tell your administrator"


class Unreachable(Problem):
    """Nothing listens at any of the addresses."""


class _NoAnswer(Problem):
    """Something listens at an address, and gave no answer that can be believed."""


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class LoginClient:
    def __init__(self, addresses: Sequence[Address], daemon_users: Collection[int]) -> None:
        self._addresses = addresses
        self._daemon_users = daemon_users

    def why(self, subject: str, asked_at: float | None) -> Any:
        """Return the report of the first daemon that answers. Further questions go to that one."""
        if len(subject) > wire.LONGEST_SUBJECT:
            raise BadInput(f"a job, node or pool has a name of at most {wire.LONGEST_SUBJECT} characters")
        unreachable, failures = [], []
        for address in self._addresses:
            question = Question(why=one_line(subject), nonce=secrets.token_hex(16), asked_at=asked_at)
            try:
                answer = self._checked(_exchange(address, self._request(question)), question)
            except Unreachable as error:
                unreachable.append(f"{address} ({error})")
            except _NoAnswer as error:
                failures.append(f"nodeward at {address} gave no answer: {error}")
            else:
                if answer.error is not None:
                    raise (BadInput if answer.bad_input else Problem)(answer.error)
                self._addresses = [address]
                return answer.report
        if failures:
            raise Problem(failures[0])
        raise Unreachable(
            f"nodeward does not answer at {' or '.join(unreachable)}. Ask your administrator: the daemon must be "
            "running, its config must have a [login] table, and this host must be able to reach that port"
        )

    def _request(self, question: Question) -> Request:
        payload = question.model_dump_json().encode()
        try:
            return Request(credentials={user: munge.encode(payload, user) for user in self._daemon_users})
        except munge.Unavailable as error:
            raise munge.Unavailable(
                f"munge must prove who you are, and it does not work on this host ({error}). Tell your administrator. "
                "On a cluster without munge, as with Slurm's auth/slurm, `nodeward why` works only on the daemon's host"
            ) from None

    def _checked(self, reply: Reply, question: Question) -> Answer:
        if reply.refusal:
            raise _NoAnswer(_REFUSALS[reply.refusal])
        try:
            decoded = munge.decode(reply.credential)
            answer = Answer.model_validate_json(decoded.payload)
        except (munge.Rejected, ValueError):
            raise _NoAnswer(_IMPROPER) from None
        if decoded.maker.uid not in self._daemon_users or answer.nonce != question.nonce:
            raise _NoAnswer(_IMPROPER)
        return answer


def _exchange(address: Address, request: Request) -> Reply:
    try:
        connection = socket.create_connection((address.host, address.port), _CONNECT_TIMEOUT)
    except (OSError, UnicodeError) as error:
        raise Unreachable(getattr(error, "strerror", None) or str(error)) from None
    deadline, data = time.monotonic() + _TIMEOUT, b""
    try:
        with connection:
            connection.sendall(wire.line(request))
            while not data.endswith(b"\n") and len(data) <= wire.LARGEST_REPLY:
                connection.settimeout(max(deadline - time.monotonic(), 0.001))
                if not (more := connection.recv(65536)):
                    raise ConnectionResetError(0, "it closed the connection")
                data += more
        return Reply.model_validate_json(data)
    except OSError as error:
        raise _NoAnswer(f"{error.strerror or error}; try again, and tell your administrator if this goes on") from None
    except ValueError:
        raise _NoAnswer(_IMPROPER) from None
