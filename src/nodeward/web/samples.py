"""The chart's past. It is kept at three resolutions, with the gaps in which no sample was taken, and never grows."""

from collections import deque

from pydantic import BaseModel

from nodeward.daemon.reports.status import Json
from nodeward.web.census import Count

EVERY = 2.0
_GRAINS = {600: EVERY, 3600: 15.0, 86400: 300.0}
"""For each span that the chart can show, the time that one point stands for. Both are in seconds."""
_LONGEST_PAUSE = 30.0
"""A busy daemon may be late with a sample. After this many seconds without one, it was not working."""
_MOST_GAPS = 200


class Saved(BaseModel, allow_inf_nan=False):
    """The samples, in the form in which they outlast the daemon."""

    sampled_at: float | None = None
    gaps: list[tuple[float, float]] = []
    points: dict[int, list[tuple[float, Count]]] = {}


class Samples:
    def __init__(self) -> None:
        self._gaps: deque[tuple[float, float]] = deque(maxlen=_MOST_GAPS)
        self._sampled_at: float | None = None
        self._restored = False
        self._points: dict[int, deque[tuple[float, Count]]] = {
            span: deque(maxlen=round(span / step)) for span, step in _GRAINS.items()
        }

    def add(self, now: float, count: Count) -> None:
        """Add a sample. A point keeps its busiest one, so that a short burst still shows a day later."""
        self._note_gap(now)
        for span, step in _GRAINS.items():
            points, start = self._points[span], now - now % step
            while points and points[-1][0] > start:
                # The clock was set back.
                points.pop()
            if points and points[-1][0] == start:
                points[-1] = (start, max(count, points[-1][1], key=_height))
            else:
                points.append((start, count))

    def _note_gap(self, now: float) -> None:
        while self._gaps and self._gaps[-1][1] > now:
            self._gaps.pop()
        if self._sampled_at is not None and now - self._sampled_at > (0 if self._restored else _LONGEST_PAUSE):
            self._gaps.append((self._sampled_at, now))
        self._sampled_at, self._restored = now, False

    def series(self) -> list[Json]:
        gaps = list(self._gaps)
        return [
            {"span": span, "step": step, "points": [(at, *count) for at, count in self._points[span]], "gaps": gaps}
            for span, step in _GRAINS.items()
        ]

    def saved(self) -> Saved:
        points = {span: list(points) for span, points in self._points.items()}
        return Saved.model_construct(sampled_at=self._sampled_at, gaps=list(self._gaps), points=points)

    def restore(self, saved: Saved) -> None:
        """Take up an earlier daemon's samples, before any is added. The time until the next one is a gap."""
        self._gaps.extend(saved.gaps)
        for span, points in self._points.items():
            points.extend(saved.points.get(span, ()))
        self._sampled_at, self._restored = saved.sampled_at, True


def _height(count: Count) -> tuple[int, int]:
    return count.demand or 0, count.busy + count.idle + count.booting + count.other
