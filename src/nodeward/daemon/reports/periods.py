"""The period of a report, from what an operator typed."""

import re
from datetime import datetime, tzinfo

from nodeward.config.values import duration
from nodeward.core.model.calendar import month_start
from nodeward.core.problem import BadInput


def period(month: str | None, since: str | None, until: str | None, zone: tzinfo, now: float) -> tuple[float, float]:
    """Return the start and end of the period. With nothing given, it is this month so far."""
    if month and (since or until):
        raise BadInput("--month is a whole period; leave out --since and --until")
    if month:
        return _month(month, zone)
    end = _moment("--until", until, zone, now) if until else now
    start = _moment("--since", since, zone, now) if since else month_start(end - 0.001, zone)
    if start >= end:
        raise BadInput("the period ends before it starts; give a --since that is earlier than --until, and than now")
    return start, end


def local(moment: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(moment, zone).isoformat(timespec="seconds")


def _month(text: str, zone: tzinfo) -> tuple[float, float]:
    found = re.fullmatch(r"(2\d\d\d)[-/](0?[1-9]|1[0-2])", text.strip())
    if not found:
        raise BadInput(f"--month: {text!r} is not a month; write it like 2026-11")
    year, month = int(found[1]), int(found[2])
    following = datetime(year + month // 12, month % 12 + 1, 1, tzinfo=zone)
    return datetime(year, month, 1, tzinfo=zone).timestamp(), following.timestamp()


def _moment(flag: str, text: str, zone: tzinfo, now: float) -> float:
    try:
        if re.match(r"2\d{3}-\d", text.strip()):
            moment = datetime.fromisoformat(text.strip())
            return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
        return now - duration(text)
    except (ValueError, OverflowError):
        raise BadInput(f"{flag}: {text!r} is not a time; write it like 2026-11-01, 2026-11-01T08:30 or 7d") from None
