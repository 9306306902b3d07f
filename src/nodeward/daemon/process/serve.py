"""Starts the daemon, and stops it on a signal. Stopping it ends no machine."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine

from nodeward.daemon.agents.service import Agents
from nodeward.daemon.alerts.sender import AlertSender
from nodeward.daemon.api.listener import Listener, start_locator
from nodeward.daemon.api.routes import Api
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.loop.daemon import Daemon
from nodeward.daemon.loop.reload import Reloads
from nodeward.daemon.loop.scheduler_loop import SchedulerLoop
from nodeward.daemon.process.systemd import Systemd
from nodeward.daemon.process.threads import keep_collecting_garbage, tune_interpreter
from nodeward.daemon.store import files
from nodeward.daemon.store.lock import FolderLock
from nodeward.daemon.store.protocol import Lock, Store
from nodeward.daemon.store.sqlite import SqliteStore

log = logging.getLogger("nodeward")
Beside = Callable[[Daemon], Coroutine[None, None, None]]
"""Work from a layer above, which runs for as long as the daemon does."""


def serve(loaded: LoadedConfig, beside: Beside, *, dry: bool = False) -> None:
    loaded.scheduler.require_commands()
    lock = FolderLock(loaded.config.state_dir)
    path = loaded.config.state_dir / files.STATE_FILE
    asyncio.run(_serve(loaded, SqliteStore(files.dry_run_copy(path) if dry else path), lock, beside, dry))


async def _serve(loaded: LoadedConfig, store: Store, lock: Lock, beside: Beside, dry: bool) -> None:
    daemon = Daemon(loaded, store, lock, dry=dry)
    scheduler_loop = SchedulerLoop(daemon)
    reloads = Reloads(daemon, scheduler_loop)
    systemd, stop = Systemd(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, reloads.ask)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    agents = Agents(daemon)
    if dry:
        log.info("this is a dry run: nothing is launched, ended or changed")
    else:
        await agents.listen()
    listener = Listener(loaded.config.socket_path, Api(daemon, reloads).application())
    await listener.start()
    locator = await start_locator(loaded)
    nodes, machines = len(loaded.spec.names), len(daemon.state.machines)
    log.info("watching %d nodes of %s, with %d machines", nodes, loaded.config.cluster, machines)
    for caveat in loaded.scheduler.caveats():
        log.warning("%s; %s", caveat.summary, caveat.fix)
    tune_interpreter()
    systemd.notify("READY=1")
    work = [daemon.run(), scheduler_loop.run(), reloads.run(), stop.wait(), listener.run()]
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
