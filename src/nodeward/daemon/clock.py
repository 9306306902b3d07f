"""The host's two clocks. The simulator gives the daemon its own."""

import time
from pathlib import Path


class Clock:
    def wall(self) -> float:
        """Return the time of day, which an administrator or a time server may step in either direction."""
        return time.time()

    def monotonic(self) -> float:
        """Return the seconds since the host booted. They never step."""
        return time.monotonic()

    def boot(self) -> str:
        """Return an id that changes whenever the host boots, and so whenever the monotonic clock starts again."""
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
