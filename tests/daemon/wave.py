"""A wave of failed machines, handed to the daemon's chores as its loop would hand them."""

import asyncio
import time
from types import SimpleNamespace

from nodeward.core.model.spec import TaskKind
from nodeward.core.ports.actions import Task
from nodeward.daemon.loop.task_runner import TaskRunner
from tests.waiting import finishing_threads


def fail(loaded, store, machines, *, passes, every, console):
    """Each pass fails its share and begins to end it. Returns the seconds that the work took after the last pass."""
    loaded = SimpleNamespace(config=loaded.config, scheduler=loaded.scheduler, providers={"lab": console})

    async def run():
        done = []
        chores = TaskRunner(store, done.append)
        for number in range(passes):
            await asyncio.sleep(every if number else 0)
            for awaited in (False, True):
                chores.start(loaded, Task(TaskKind.EVIDENCE, tuple(machines[number::passes]), awaited))
        last = time.monotonic()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)
        assert len(done) == len(machines)
        return last

    with finishing_threads():
        last = asyncio.run(run())
    return time.monotonic() - last


class Consoles:
    """A provider that only shows consoles, and notes which."""

    def __init__(self, takes=0.0):
        self.asked = []
        self._takes = takes

    def console(self, instance):
        self.asked.append(instance)
        time.sleep(self._takes)
        return f"{instance}: kernel panic"
