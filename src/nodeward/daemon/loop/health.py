"""Whether the daemon's loop still turns. A restart cures nothing else, so nothing else counts."""

import time

from nodeward.core.model.reasons import span
from nodeward.daemon.loop.daemon import Daemon


def verdict(daemon: Daemon) -> tuple[bool, str]:
    progress, now = daemon.progress, time.monotonic()
    if progress.late(now):
        return False, f"the loop has stalled: it has been {progress.doing} for {span(now - progress.since)}"
    return True, "ok"
