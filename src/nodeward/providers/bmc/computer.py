"""One computer: the steps of a power change, each read back, and when its BMC is worth asking."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nodeward.core.model.reasons import span
from nodeward.plugin import ErrorClass, Failure, ProviderError, Restart
from nodeward.providers.bmc.line import line_to
from nodeward.providers.bmc.protocol import Bmc, Power, Switch
from nodeward.providers.bmc.settings import BmcTable

_SHORTEST_READ_BACK = 0.1


class Computer:
    def __init__(self, bmc: Bmc, table: BmcTable, orders: threading.Semaphore) -> None:
        self.bmc = bmc
        self.line = line_to(table.target(bmc.node))
        self.retrying = False
        self._table = table
        self._orders = orders
        self._retry_wait = 0.0
        self._shutdown_refused = False

    def is_sound(self) -> bool:
        last, patience = self.line.last(self.bmc), self._table.listing_wait
        prompt = last is None or (isinstance(last.answer, Power) and last.ended - last.began <= patience)
        return prompt and self.line.busy_for() < patience

    def is_due(self) -> bool:
        last = self.line.last(self.bmc)
        return not self.retrying and last is not None and time.monotonic() >= last.ended + self._retry_wait

    def watch(self, since: float, place: threading.Semaphore) -> None:
        try:
            self._read(since, self.bmc.power)
            longer = min(max(2 * self._retry_wait, self._table.busy_poll), self._table.max_retry)
            self._retry_wait = 0.0 if self.is_sound() else longer
        finally:
            self.retrying = False
            place.release()

    def seen(self, since: float) -> Power | Failure:
        if answer := self.line.since(self.bmc, since):
            return answer
        if (last := self.line.last(self.bmc)) and isinstance(last.answer, Failure):
            return last.answer
        words = f"is unreachable or slow: no answer within listing_wait ({self._table.listing_wait:g}s)"
        return self.bmc.error(ErrorClass.TRANSIENT, words).failure

    def power_on(self, restart: Restart | None, token: str) -> None:
        with self._changing():
            power = self._power()
            launch = (token, restart)
            if self.line.last_launch == launch:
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
            self.line.last_launch = launch

    def power_off(self) -> None:
        # A repeat must not queue: by its turn, the computer could be on again for another job.
        if not self.line.ending.acquire(blocking=False):
            return
        try:
            with self._changing():
                if self._power() is not Power.OFF and not self._shut_down():
                    self._change(Switch.OFF, Power.OFF)
        finally:
            self.line.ending.release()

    def event_log(self) -> str | None:
        with self.line.turn(self._table.spacing), self._orders:
            return self.bmc.event_log()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        if not self.line.changing.acquire(timeout=self._table.power_wait):
            raise self.bmc.error(ErrorClass.TRANSIENT, "is still busy with an earlier power change")
        try:
            yield
        finally:
            self.line.changing.release()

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
            words = f"did not {what} in {span(self._table.power_wait)}; the computer is {answer}"
            raise self.bmc.error(ErrorClass.UNKNOWN, words)
        return answer

    def _follow(self, wanted: Power, limit: float) -> Power | Failure:
        """The last answer. BMCs often drop out while the power changes, but a refused password could lock us out."""
        deadline = time.monotonic() + limit
        while True:
            answer = self._read(time.monotonic(), self._ordered_read)
            refused = isinstance(answer, Failure) and answer.kind is ErrorClass.CONFIG
            if answer is wanted or refused or time.monotonic() >= deadline:
                return answer
            time.sleep(_SHORTEST_READ_BACK)

    def _send(self, switch: Switch) -> None:
        with self.line.turn(self._table.spacing), self._orders:
            self.bmc.switch(switch)

    def _power(self) -> Power:
        answer = self._read(time.monotonic(), self._ordered_read)
        if isinstance(answer, Failure):
            # Nothing has been changed yet, so nothing is in doubt.
            raise ProviderError(
                ErrorClass.TRANSIENT if answer.kind is ErrorClass.UNKNOWN else answer.kind, answer.words
            )
        return answer

    def _ordered_read(self) -> Power:
        with self._orders:
            return self.bmc.power()

    def _read(self, since: float, read: Callable[[], Power]) -> Power | Failure:
        return self.line.read(self.bmc, since, self._table.spacing, lambda: self._answer(read))

    def _answer(self, read: Callable[[], Power]) -> Power | Failure:
        try:
            return read()
        except ProviderError as error:
            return error.failure
        except Exception as error:
            # One odd BMC must not hang the listing. Only the type is told, since the text could hold anything.
            return self.bmc.error(ErrorClass.UNKNOWN, f"could not be read ({type(error).__name__})").failure
