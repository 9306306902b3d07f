"""The chart's past. It is kept in memory, at three resolutions, and never grows."""

from collections import deque

from nodeward.daemon.reports.status import Json
from nodeward.web.census import Count

EVERY = 2.0
_GRAINS = {600: EVERY, 3600: 15.0, 86400: 300.0}
"""For each span that the chart can show, the time that one point stands for. Both are in seconds."""


class Samples:
    def __init__(self) -> None:
        self._points: dict[int, deque[tuple[float, Count]]] = {
            span: deque(maxlen=round(span / step)) for span, step in _GRAINS.items()
        }

    def add(self, now: float, count: Count) -> None:
        """Add a sample. A point keeps its busiest one, so that a short burst still shows a day later."""
        for span, step in _GRAINS.items():
            points, start = self._points[span], now - now % step
            while points and points[-1][0] > start:
                # The clock was set back.
                points.pop()
            if points and points[-1][0] == start:
                points[-1] = (start, max(count, points[-1][1], key=_height))
            else:
                points.append((start, count))

    def series(self) -> list[Json]:
        return [
            {"span": span, "step": step, "points": [(at, *count) for at, count in self._points[span]]}
            for span, step in _GRAINS.items()
        ]


def _height(count: Count) -> tuple[int, int]:
    return count.demand or 0, count.busy + count.idle + count.booting + count.other
