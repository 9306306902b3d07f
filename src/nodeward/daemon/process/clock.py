"""The host's two clocks. The simulator gives the daemon its own."""

import time
from pathlib import Path

_AN_INSTANT = 0.05


class Clock:
    def wall(self) -> float:
        """Return the time of day, which an administrator or a time server may step in either direction."""
        return time.time()

    def monotonic(self) -> float:
        """Return the seconds since the host booted. They never step."""
        return time.monotonic()

    def both(self) -> tuple[float, float]:
        """Return the monotonic time and the time of day at one instant. A pause between them would pass for a step."""
        while True:
            before, wall = self.monotonic(), self.wall()
            if self.monotonic() - before < _AN_INSTANT:
                return before, wall

    def boot(self) -> str:
        """Return an id that changes whenever the host boots, and so whenever the monotonic clock starts again."""
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
