"""Whether the daemon's loop still turns. A restart cures nothing else, so nothing else counts."""

import time

from nodeward.core.model.reasons import span
from nodeward.daemon.loop.daemon import Daemon


def verdict(daemon: Daemon) -> tuple[bool, str]:
    pulse, now = daemon.pulse, time.monotonic()
    if pulse.late(now):
        return False, f"the loop has stalled: it has been {pulse.doing} for {span(now - pulse.since)}"
    return True, "ok"
