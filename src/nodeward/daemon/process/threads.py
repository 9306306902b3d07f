"""Ways to wait that keep the loop free."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import ParamSpec, TypeVar

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class _ThreadEach(Executor):
    """Runs each call on a thread of its own, so that one that hangs starves no pool and does not delay the exit."""

    def submit(
        self, work: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(work(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="in_thread", daemon=True).start()
        return future


_THREADS = _ThreadEach()


async def in_thread(work: Callable[[], Result]) -> Result:
    """Run blocking work off the event loop. The simulator's event loop runs it in a step of its own instead."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work)


async def until(event: asyncio.Event, timeout: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(max(timeout, 0.0)):
            await event.wait()
    return event.is_set()
