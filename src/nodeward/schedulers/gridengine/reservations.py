"""Finds the hosts that advance reservations hold.

Unlike qstat, qrstat escapes nothing: a reservation's name, account, resources and mail addresses stand in its XML as
their owner typed them. So its answers are searched line by line, and never given to an XML parser.
"""

import re
from collections import Counter

from nodeward.schedulers.gridengine.commands import GridEngineCommands
from nodeward.schedulers.scheduler import SchedulerError

_ID = re.compile(r"^ *<id>(\d+)</id>$", re.MULTILINE)
"""A reservation's id in the summary. There a user's only text is the name, which cannot hold a line break."""
_GRANTED = re.compile(r'<granted_slots +queue_instance="[^"@]*@([^"]*)"')


class Reservations:
    def __init__(self, commands: GridEngineCommands) -> None:
        self._commands = commands
        self._known: tuple[list[str], set[str]] = [], set()

    def hosts(self) -> set[str]:
        """Return the hosts as the cell spells them. A reservation's hosts never change, so they are remembered."""
        ids = _ID.findall(_whole(self._commands.run("qrstat", "-xml", "-u", "*")))
        if ids != self._known[0]:
            self._known = ids, self._granted(ids) if ids else set()
        return self._known[1]

    def _granted(self, ids: list[str]) -> set[str]:
        """Return the hosts granted to these reservations. Markup that the plain answer also has is a user's text."""
        reply = self._commands.attempt("qrstat", "-xml", "-ar", ",".join(ids))
        # It exits 1 for a reservation that has just ended, and still shows the others.
        if reply.code and "<ar_unknown>" not in reply.out:
            raise reply.refusal()
        plain = self._commands.attempt("qrstat", "-ar", ",".join(ids)).out
        if "<granted_slots" in plain and (half := len(ids) // 2):
            # Each imitation is judged with only its own reservation, so that it cannot cancel another's host.
            return self._granted(ids[:half]) | self._granted(ids[half:])
        return set(Counter(_GRANTED.findall(_whole(reply.out))) - Counter(_GRANTED.findall(plain)))


def _whole(text: str) -> str:
    if not re.search(r"(</qrstat>|<qrstat\b[^<>]*/>)\Z", text.rstrip()):
        raise SchedulerError("qrstat's answer is cut off, or is not the XML that was asked for")
    return text
