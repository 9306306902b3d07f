"""Follows the daemon's alerts, and delivers their starts and ends. The loop never waits for it."""

import asyncio
import logging
import time
from functools import partial

from nodeward.config.own_files import ForeignFile
from nodeward.daemon.alerts import receivers, saved
from nodeward.daemon.alerts.outbox import Alert, Message, Outbox
from nodeward.daemon.alerts.receivers import Rejected, Undelivered
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.loop import health
from nodeward.daemon.loop.daemon import Daemon
from nodeward.daemon.process.threads import in_thread, until

log = logging.getLogger("nodeward")
_WAYS = ("webhook", "command")
_LOOK_EVERY = 1.0
"""For what no pass announces, such as that there are no more passes."""
_LONGEST_WAIT = 300.0
_SETTLING = 3.0
"""How long after a start the daemon may take to meet its own troubles again, such as a port that is taken."""


class AlertSender:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._folder = daemon.loaded.config.state_dir
        self._outboxes = saved.load(self._folder)
        self._queued = {way: asyncio.Event() for way in _WAYS}
        self._loaded: LoadedConfig | None = None
        self._one_save = asyncio.Lock()
        self._unsaved = False
        self._began = time.monotonic()
        self._queued_at: dict[str, float] = {}
        """By message id, on the monotonic clock. A message from before a restart counts from the restart."""

    async def run(self) -> None:
        await self._look()
        await asyncio.gather(self._keep_looking(), *map(self._keep_sending, _WAYS))

    async def _keep_looking(self) -> None:
        while True:
            await until(self._daemon.passed, _LOOK_EVERY)
            self._daemon.passed.clear()
            await self._look()

    async def _look(self) -> None:
        if self._loaded is not self._daemon.loaded:
            await self._fit(self._daemon.loaded)
        now = time.time()
        alerts = self._standing(now)
        passed = self._daemon.counters.passes
        settled = passed and time.monotonic() > self._began + _SETTLING
        for way, outbox in self._outboxes.items():
            # That a receiver is dead is news only to the other one.
            its = {key: alert for key, alert in alerts.items() if key != f"daemon:alert-{way}"}
            unsure = {
                key: old
                for key, old in outbox.standing.items()
                if not (settled if key.startswith("daemon:") else passed)
            }
            if outbox.follow(unsure | its, now):
                self._unsaved = True
                self._queued[way].set()
            for message in outbox.trim():
                self._drop(way, message, "too many wait")
        waiting = (message.id for outbox in self._outboxes.values() for message in outbox.queue)
        self._queued_at = {key: self._queued_at.get(key, time.monotonic()) for key in waiting}
        await self._save()

    def _standing(self, now: float) -> dict[str, Alert]:
        daemon = self._daemon
        healthy, words = health.verdict(daemon)
        own = daemon.troubles | ({} if healthy else {"stalled": words})
        # Until the first pass they are as the state file had them, and that may be an old backup.
        found = daemon.state.alerts if daemon.counters.passes else {}
        alerts = {key: Alert(a.reason.cause, a.reason.text, a.since) for key, a in found.items()}
        return alerts | {f"daemon:{kind}": Alert(f"daemon-{kind}", text, now) for kind, text in own.items()}

    async def _fit(self, loaded: LoadedConfig) -> None:
        """At the start and after a reload, so that a bad file is found before the night when it is needed."""
        self._loaded, table = loaded, loaded.config.alerts
        ways = [way for way, given in zip(_WAYS, (table.webhook_file, table.command), strict=True) if given]
        self._unsaved |= self._outboxes.keys() != set(ways)
        self._outboxes = {way: self._outboxes.get(way, Outbox()) for way in ways}
        for way in _WAYS:
            if not self._outboxes.get(way, Outbox()).queue:
                self._daemon.troubles.pop(f"alert-{way}", None)
        try:
            if table.webhook_file:
                await in_thread(partial(receivers.webhook_url, table.webhook_file))
        except Undelivered as error:
            self._complain("webhook", error)

    async def _keep_sending(self, way: str) -> None:
        """In order, so that no end arrives before its start."""
        wait = 0.0
        while True:
            self._queued[way].clear()
            outbox = self._outboxes.get(way)
            if not (outbox and outbox.queue):
                await self._queued[way].wait()
            elif await self._settle(way, outbox.queue[0], outbox):
                wait = 0.0
                self._unsaved = True
                await self._save()
            else:
                wait = min(2 * wait or self._daemon.loaded.config.alerts.retry, _LONGEST_WAIT)
                await asyncio.sleep(wait)

    async def _settle(self, way: str, message: Message, outbox: Outbox) -> bool:
        """Makes one try, and returns whether the message has left the queue."""
        config = self._daemon.loaded.config
        table = config.alerts
        try:
            if way == "webhook" and table.webhook_file:
                await receivers.post(table.webhook_file, config.cluster, message, table.timeout)
            elif way == "command" and table.command:
                await receivers.run(table.command, config.cluster, message, table.timeout)
        except Undelivered as error:
            self._daemon.counters.failed_sends += 1
            self._complain(way, error)
            waited = time.monotonic() - self._queued_at.get(message.id, time.monotonic())
            if not isinstance(error, Rejected) and waited < table.give_up_after:
                return False
            self._drop(way, message, str(error))
        else:
            if self._daemon.troubles.pop(f"alert-{way}", None):
                log.info("alerts reach the %s again", way)
        outbox.remove(message)
        return True

    def _complain(self, way: str, error: Undelivered) -> None:
        """Anyone may read a trouble, and a command's last words may hold a secret, so those go only to the log."""
        if f"alert-{way}" not in self._daemon.troubles:
            log.error("alerts cannot be delivered: %s", error)
        self._daemon.troubles[f"alert-{way}"] = f"alerts do not reach the {way}; the daemon's log says why"

    def _drop(self, way: str, message: Message, why: str) -> None:
        self._daemon.counters.dropped_alerts += 1
        words = receivers.sentence(self._daemon.loaded.config.cluster, message)
        log.error("gave up a message for the %s (%s): %s", way, why, words)

    async def _save(self) -> None:
        async with self._one_save:
            if self._unsaved:
                self._unsaved = False
                try:
                    await in_thread(partial(saved.write, self._folder, saved.encoded(self._outboxes)))
                except ForeignFile as error:
                    log.warning("%s", error)
                except OSError:
                    # A full disk is one of the things to report, so delivery goes on from memory.
                    self._unsaved = True
