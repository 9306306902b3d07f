"""One computer: the queue of commands to its BMC, and the steps of a power change, each of which is read back."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary

from nodeward.core.model.reasons import span
from nodeward.plugin import ErrorClass, Failure, ProviderError, Restart
from nodeward.providers.bmc.protocol import Bmc, Power, Switch
from nodeward.providers.bmc.settings import BmcTable

_SHORTEST_READ_BACK = 0.1


@dataclass(frozen=True)
class _Reading:
    began: float
    ended: float
    answer: Power | Failure


class CommandQueue:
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
        self._waiting: deque[object] = deque()
        self._free_at = 0.0
        self._busy_since: float | None = None

    def last(self, bmc: Bmc) -> _Reading | None:
        """Return the later of the last power state that anyone read and the last failure of `bmc`."""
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
        """Yield False, with no turn taken, if the command became needless while it waited."""
        ticket = object()
        with self._changed:
            self._waiting.append(ticket)
            while (needed := not needless()) and (self._waiting[0] is not ticket or time.monotonic() < self._free_at):
                self._changed.wait(self._free_at - time.monotonic() if self._waiting[0] is ticket else None)
            if needed:
                self._busy_since = time.monotonic()
                self._changed.notify_all()
        try:
            yield needed
        finally:
            with self._changed:
                if needed:
                    self._busy_since, self._free_at = None, time.monotonic() + spacing
                self._waiting.remove(ticket)
                self._changed.notify_all()

    def read(self, bmc: Bmc, since: float, spacing: float, ask: Callable[[], Power | Failure]) -> Power | Failure:
        """Return the BMC's power state. Ask the BMC only if no other thread has begun to ask after `since`."""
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
        """Wait for a reading that began after `moment`, or until a command has outlasted `patience`."""
        with self._changed:
            while self.since(bmc, moment) is None and (left := patience - self.busy_for()) > 0:
                self._changed.wait(left)


_QUEUES: WeakValueDictionary[Hashable, CommandQueue] = WeakValueDictionary()
"""A reload makes a new provider while the old one's calls run on. Without a line in common, an old shutdown
could miss the moment that its computer was off, and cut the power of the next job."""


def _queue_for(target: Hashable) -> CommandQueue:
    return _QUEUES.setdefault(target, CommandQueue())


class Computer:
    def __init__(self, bmc: Bmc, table: BmcTable, change_slots: threading.Semaphore) -> None:
        self.bmc = bmc
        self.queue = _queue_for(table.target(bmc.node))
        self.retrying = False
        self._table = table
        self._change_slots = change_slots
        self._retry_wait = 0.0
        self._shutdown_refused = False

    def is_responsive(self) -> bool:
        last, patience = self.queue.last(self.bmc), self._table.listing_wait
        prompt = last is None or (isinstance(last.answer, Power) and last.ended - last.began <= patience)
        return prompt and self.queue.busy_for() < patience

    def is_due(self) -> bool:
        last = self.queue.last(self.bmc)
        return not self.retrying and last is not None and time.monotonic() >= last.ended + self._retry_wait

    def watch(self, since: float, slot: threading.Semaphore) -> None:
        try:
            self._read(since, self.bmc.power)
            longer = min(max(2 * self._retry_wait, self._table.busy_poll), self._table.max_retry)
            self._retry_wait = 0.0 if self.is_responsive() else longer
        finally:
            self.retrying = False
            slot.release()

    def seen(self, since: float) -> Power | Failure:
        if answer := self.queue.since(self.bmc, since):
            return answer
        if (last := self.queue.last(self.bmc)) and isinstance(last.answer, Failure):
            return last.answer
        message = f"is unreachable or slow: no answer within listing_wait ({self._table.listing_wait:g}s)"
        return self.bmc.error(ErrorClass.TRANSIENT, message).failure

    def power_on(self, restart: Restart | None, token: str) -> None:
        with self._changing():
            power = self._power()
            launch = (token, restart)
            if self.queue.last_launch == launch:
                restart = None
            if power is Power.FALLING and restart is None:
                power = self._await(Power.OFF, "finish powering off")
            if power is not Power.OFF and restart is Restart.POWER_CYCLE:
                power = self._change(Switch.OFF, Power.OFF)
            if power is Power.OFF:
                self._change(Switch.ON, Power.ON)
            elif restart is Restart.REBOOT:
                # The power is on whether or not a reset happened, so reading it back settles no doubt.
                self._send(Switch.RESET)
                self._await(Power.ON, "come back on after a reset")
            elif power is not Power.ON:
                self._await(Power.ON, "finish powering on")
            self.queue.last_launch = launch

    def power_off(self) -> None:
        # A repeat must not queue: by its turn, the computer could be on again for another job.
        if not self.queue.ending.acquire(blocking=False):
            return
        try:
            with self._changing():
                if self._power() is not Power.OFF and not self._shut_down():
                    self._change(Switch.OFF, Power.OFF)
        finally:
            self.queue.ending.release()

    def event_log(self) -> str | None:
        with self.queue.turn(self._table.spacing), self._change_slots:
            return self.bmc.event_log()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        if not self.queue.changing.acquire(timeout=self._table.power_wait):
            raise self.bmc.error(ErrorClass.TRANSIENT, "is still busy with an earlier power change")
        try:
            yield
        finally:
            self.queue.changing.release()

    def _shut_down(self) -> bool:
        if not self._table.graceful_wait:
            return False
        try:
            self._send(Switch.SHUT_DOWN)
        except ProviderError as error:
            # A busy BMC gets a second chance. One stuck in its self-test stays busy, and must still go off.
            if error.failure.kind is ErrorClass.TRANSIENT and not self._shutdown_refused:
                self._shutdown_refused = True
                raise
            if error.failure.kind is ErrorClass.CONFIG:
                # It has no graceful way, and waiting would not give it one.
                return False
        self._shutdown_refused = False
        answer = self._follow(Power.OFF, self._table.graceful_wait)
        if isinstance(answer, Failure):
            raise ProviderError(answer.kind, answer.words)
        return answer is Power.OFF

    def _change(self, switch: Switch, wanted: Power) -> Power:
        try:
            self._send(switch)
        except ProviderError as error:
            # A lost answer, or a refusal that may mean "already so": the power itself will tell.
            if error.failure.kind is not ErrorClass.UNKNOWN:
                raise
            if self._follow(wanted, self._table.power_wait) is not wanted:
                raise
            return wanted
        return self._await(wanted, f"carry out the {switch} that it accepted")

    def _await(self, wanted: Power, what: str) -> Power:
        answer = self._follow(wanted, self._table.power_wait)
        if isinstance(answer, Failure):
            raise ProviderError(ErrorClass.UNKNOWN, answer.words)
        if answer is not wanted:
            message = f"did not {what} in {span(self._table.power_wait)}; the computer is {answer}"
            raise self.bmc.error(ErrorClass.UNKNOWN, message)
        return answer

    def _follow(self, wanted: Power, limit: float) -> Power | Failure:
        """Poll for the wanted power, and return the last answer.

        BMCs often drop out while the power changes, so polling goes on. A refused password ends it, to avoid a lockout.
        """
        deadline = time.monotonic() + limit
        while True:
            answer = self._read(time.monotonic(), self._read_back)
            refused = isinstance(answer, Failure) and answer.kind is ErrorClass.CONFIG
            if answer is wanted or refused or time.monotonic() >= deadline:
                return answer
            time.sleep(_SHORTEST_READ_BACK)

    def _send(self, switch: Switch) -> None:
        with self.queue.turn(self._table.spacing), self._change_slots:
            self.bmc.switch(switch)

    def _power(self) -> Power:
        answer = self._read(time.monotonic(), self._read_back)
        if isinstance(answer, Failure):
            # Nothing has been changed yet, so nothing is in doubt.
            raise ProviderError(
                ErrorClass.TRANSIENT if answer.kind is ErrorClass.UNKNOWN else answer.kind, answer.words
            )
        return answer

    def _read_back(self) -> Power:
        with self._change_slots:
            return self.bmc.power()

    def _read(self, since: float, read: Callable[[], Power]) -> Power | Failure:
        return self.queue.read(self.bmc, since, self._table.spacing, lambda: self._answer(read))

    def _answer(self, read: Callable[[], Power]) -> Power | Failure:
        try:
            return read()
        except ProviderError as error:
            return error.failure
        except Exception as error:
            # One odd BMC must not hang the listing. Only the type is told, since the text could hold anything.
            return self.bmc.error(ErrorClass.UNKNOWN, f"could not be read ({type(error).__name__})").failure
