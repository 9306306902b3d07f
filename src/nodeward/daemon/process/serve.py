"""Starts the daemon, keeps systemd informed, and stops on a signal. Stopping ends no machine."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Callable, Coroutine

from nodeward.daemon.agents.service import Agents
from nodeward.daemon.alerts.sender import AlertSender
from nodeward.daemon.api.listener import ApiListener, start_locator
from nodeward.daemon.api.routes import Api
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.login.service import LoginPort
from nodeward.daemon.loop.daemon import Daemon
from nodeward.daemon.loop.reload import Reloader
from nodeward.daemon.loop.scheduler_loop import SchedulerLoop
from nodeward.daemon.process.threads import keep_collecting_garbage, tune_interpreter
from nodeward.daemon.store import files
from nodeward.daemon.store.lock import FolderLock
from nodeward.daemon.store.protocol import Lock, Store
from nodeward.daemon.store.sqlite import SqliteStore

log = logging.getLogger("nodeward")
Beside = Callable[[Daemon], Coroutine[None, None, None]]
"""Work from a layer above, which runs for as long as the daemon does."""
_FEEDS_IN_A_PERIOD = 4


def serve(loaded: LoadedConfig, beside: Beside, *, dry: bool = False) -> None:
    loaded.scheduler.require_commands()
    lock = FolderLock(loaded.config.state_dir)
    path = loaded.config.state_dir / files.STATE_FILE
    asyncio.run(_serve(loaded, SqliteStore(files.dry_run_copy(path) if dry else path), lock, beside, dry))


async def _serve(loaded: LoadedConfig, store: Store, lock: Lock, beside: Beside, dry: bool) -> None:
    daemon = Daemon(loaded, store, lock, dry=dry)
    scheduler_loop = SchedulerLoop(daemon)
    reloader = Reloader(daemon, scheduler_loop)
    systemd, stop = Systemd(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, reloader.ask)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    agents = Agents(daemon)
    if dry:
        log.info("this is a dry run: nothing is launched, ended or changed")
    else:
        await agents.listen()
    listener = ApiListener(loaded.config.socket_path, Api(daemon, reloader).application())
    await listener.start()
    locator = await start_locator(loaded)
    nodes, machines = len(loaded.spec.names), len(daemon.state.machines)
    log.info("watching %d nodes of %s, with %d machines", nodes, loaded.config.cluster, machines)
    for caveat in loaded.scheduler.caveats():
        log.warning("%s; %s", caveat.summary, caveat.fix)
    tune_interpreter()
    systemd.notify("READY=1")
    work = [daemon.run(), scheduler_loop.run(), reloader.run(), stop.wait(), listener.run(), LoginPort(daemon).run()]
    work += [systemd.keep_feeding(lambda: daemon.progress.verdict()), keep_collecting_garbage(scheduler_loop.under_way)]
    work += [] if dry else [agents.run(), AlertSender(daemon).run()]
    tasks = [asyncio.create_task(part) for part in (*work, beside(daemon))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
        systemd.notify("STOPPING=1")
        log.info("stopping; the machines keep running")
    finally:
        for task in tasks:
            task.cancel()
        if locator:
            locator.close()
        await listener.close()


class Systemd:
    """Tells systemd that the daemon is ready and alive, as in sd_notify(3). Outside a service it does nothing."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no site program speaks in the daemon's name.
        address, period, pid = (os.environ.pop(key, "") for key in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"))
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = period.isdecimal() and pid in ("", str(os.getpid()))
        self._period = int(period) / 1e6 if watched else 0.0

    def notify(self, message: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    async def keep_feeding(self, verdict: Callable[[], tuple[bool, str]]) -> None:
        if not self._period:
            await asyncio.Event().wait()
        was_healthy = True
        while True:
            healthy, message = verdict()
            if healthy:
                self.notify("WATCHDOG=1")
            elif was_healthy:
                log.error("%s; systemd will restart the daemon unless it moves on", message)
            was_healthy = healthy
            await asyncio.sleep(self._period / _FEEDS_IN_A_PERIOD)
