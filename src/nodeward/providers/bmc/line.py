"""Whose turn it is at one BMC."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary

from nodeward.plugin import Failure, Restart
from nodeward.providers.bmc.protocol import Bmc, Power


@dataclass(frozen=True)
class _Reading:
    began: float
    ended: float
    answer: Power | Failure


class Line:
    """Gives one BMC one command at a time, in order of asking, and shares each reading with all who wait for one.

    A failure is shared only among the callers of one `Bmc` object. Another may have other settings, such as the
    corrected password or `ca_file` of a reload, and so must try for itself.
    """

    def __init__(self) -> None:
        self.changing = threading.Lock()
        """Held for a whole power change. Readings do not need it."""
        self.ending = threading.Lock()
        self.last_launch: tuple[str, Restart | None] | None = None
        """The token and kind of the last that succeeded, so that a repeat of it restarts nothing."""
        self._power: _Reading | None = None
        self._failures: WeakKeyDictionary[Bmc, _Reading] = WeakKeyDictionary()
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._free_at = 0.0
        self._busy_since: float | None = None

    def last(self, bmc: Bmc) -> _Reading | None:
        """Returns the later of the last power state that anyone read and the last failure of `bmc`."""
        readings = filter(None, (self._failures.get(bmc), self._power))
        return max(readings, key=lambda reading: reading.began, default=None)

    def since(self, bmc: Bmc, moment: float) -> Power | Failure | None:
        last = self.last(bmc)
        return last.answer if last and last.began >= moment else None

    def busy_for(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    @contextmanager
    def turn(self, spacing: float, needless: Callable[[], object] = lambda: False) -> Iterator[bool]:
        """Yields False, with no turn taken, if the command became needless while it waited."""
        ticket = object()
        with self._changed:
            self._queue.append(ticket)
            while (needed := not needless()) and (self._queue[0] is not ticket or time.monotonic() < self._free_at):
                self._changed.wait(self._free_at - time.monotonic() if self._queue[0] is ticket else None)
            if needed:
                self._busy_since = time.monotonic()
                self._changed.notify_all()
        try:
            yield needed
        finally:
            with self._changed:
                if needed:
                    self._busy_since, self._free_at = None, time.monotonic() + spacing
                self._queue.remove(ticket)
                self._changed.notify_all()

    def read(self, bmc: Bmc, since: float, spacing: float, ask: Callable[[], Power | Failure]) -> Power | Failure:
        """Asks only if nobody else has begun to since that moment."""
        with self.turn(spacing, lambda: self.since(bmc, since)) as needed:
            if needed:
                began = time.monotonic()
                answer = ask()
                reading = _Reading(began, time.monotonic(), answer)
                if isinstance(answer, Failure):
                    self._failures[bmc] = reading
                else:
                    self._power = reading
            last = self.last(bmc)
            assert last
            return last.answer

    def await_reading(self, bmc: Bmc, moment: float, patience: float) -> None:
        """Returns when there is one that began after `moment`, or when a command has outlasted `patience`."""
        with self._changed:
            while self.since(bmc, moment) is None and (left := patience - self.busy_for()) > 0:
                self._changed.wait(left)


_LINES: WeakValueDictionary[Hashable, Line] = WeakValueDictionary()
"""A reload makes a new provider while the old one's calls run on. Without a line in common, an old shutdown
could miss the moment that its computer was off, and cut the power of the next job."""


def line_to(target: Hashable) -> Line:
    return _LINES.setdefault(target, Line())
