"""Sets Python up so that the loop answers hooks while a pass runs on another thread."""

import asyncio
import gc
import sys

_SWITCH_INTERVAL = 0.001
"""The loop waits this long for a busy thread after each of its system calls. Python's default is 5 ms."""
_COLLECT_EVERY = 10.0
_NEVER = 2**31 - 1


def tune() -> None:
    """A full collection of garbage stops every thread, and a large pass would set off several."""
    sys.setswitchinterval(_SWITCH_INTERVAL)
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    gc.collect()
    gc.freeze()


async def keep_collecting(round_under_way: asyncio.Lock) -> None:
    """Makes the full collections that `tune` has turned off, between two rounds."""
    while True:
        await asyncio.sleep(_COLLECT_EVERY)
        async with round_under_way:
            gc.collect()
