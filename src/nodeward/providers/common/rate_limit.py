"""Rate limits, as token buckets."""

import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from nodeward.plugin import ErrorClass, ProviderError

_LONGEST_SLEEP = 30.0


class Rate(NamedTuple):
    burst: int
    per_second: float


class TokenBucket:
    """A token bucket, kept as the time at which it will be full again.

    Each call names the rate, because a reload may change it.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._full_at = 0.0
        self._lock = threading.Lock()

    def take(self, rate: Rate, count: int = 1, *, max_wait: float = math.inf) -> float:
        """Take tokens, and return the seconds to wait before using them. None is taken if that is over `max_wait`."""
        with self._lock:
            now = self._clock()
            full_at = max(self._full_at, now) + count / rate.per_second
            wait = max(0.0, full_at - now - rate.burst / rate.per_second)
            if wait <= max_wait:
                self._full_at = full_at
        return wait

    def give_back(self, rate: Rate, count: int) -> None:
        with self._lock:
            self._full_at -= count / rate.per_second


class ApiLimit:
    """Keeps a provider's threads within one of the cloud's published limits."""

    def __init__(self, name: str, rate: Rate) -> None:
        self._name, self._rate = name, rate
        self._bucket = TokenBucket(time.monotonic)

    def take(self, count: int = 1) -> None:
        """Sleep until the limit allows the call. A long wait raises instead, since the core may change its mind."""
        wait = self._bucket.take(self._rate, count, max_wait=_LONGEST_SLEEP)
        if wait > _LONGEST_SLEEP:
            rate = f"{self._rate.burst} at once, then {self._rate.per_second:g} a second"
            raise ProviderError(ErrorClass.THROTTLED, f"keeping to {self._name}: {rate}")
        time.sleep(wait)

    def give_back(self, count: int) -> None:
        self._bucket.give_back(self._rate, count)
