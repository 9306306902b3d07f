"""The text that `qstat -f`, `pbsnodes` and `qmgr` print, and the values in it."""

import calendar
import functools
import re
import time

from nodeward.schedulers.scheduler import SchedulerError

Record = dict[str, str]
"""An object's attributes, with resources spelt as in `Resource_List.ncpus`."""
FLAW = "flaw in the record"
"""The key under which a job's record says why only a part of it could be read. No attribute has such a name."""

_ATTRIBUTE = re.compile(r"^ +(\S+) = (.*)$", re.MULTILINE)
_SIZE = re.compile(r"(\d{1,20})([kmgtp]?)([bw]?)", re.IGNORECASE | re.ASCII)
_NUMBER = re.compile(r"\d{1,20}(\.\d{0,20})?|\.\d{1,20}", re.ASCII)


class Unreadable(ValueError):
    """One job's request makes no sense to us. The others are not affected."""


def parse(text: str, heading: str, program: str) -> dict[str, Record]:
    """Return the records in the text, by name. `heading` matches a record's first line, and captures its name."""
    if not text.strip():
        return {}
    # Long values are folded with a line break and a tab.
    before, *pieces = re.split(rf"(?m)^{heading}\n", text.replace("\n\t", ""))
    if not pieces or not text.endswith("\n\n") or _ATTRIBUTE.search(before):
        raise cut_off(program)
    return {name: dict(_ATTRIBUTE.findall(body)) for name, body in zip(pieces[::2], pieces[1::2], strict=True)}


def cut_off(program: str) -> SchedulerError:
    return SchedulerError(f"the answer of {program} is cut off, or in a form that is not known")


def under(record: Record, prefix: str) -> Record:
    prefix += "."
    return {key[len(prefix) :]: value for key, value in record.items() if key.startswith(prefix)}


def is_true(value: str | None) -> bool:
    return (value or "").lower() in ("true", "t", "y", "1")


def whole(value: str | None) -> int | None:
    return int(value) if value and re.fullmatch(r"-?\d{1,20}", value, re.ASCII) else None


def megabytes(value: str) -> float:
    if not (found := _SIZE.fullmatch(value)):
        raise Unreadable(f"{value} is not a size")
    digits, scale, unit = (part.lower() for part in found.groups())
    return int(digits) * (8 if unit == "w" else 1) * 1024.0 ** (" kmgtp".index(scale or " ") - 2)


def amount(value: str | None, *, size: bool = False) -> float | None:
    """Return a number, a size in megabytes, or None for anything else. With `size`, a bare number is bytes."""
    if value and not size and _NUMBER.fullmatch(value):
        return float(value)
    return megabytes(value) if value and _SIZE.fullmatch(value) else None


@functools.lru_cache(maxsize=4096)
def moment(value: str | None) -> float | None:
    """Return a time as an epoch. Torque prints epochs, and OpenPBS its client's local time, which we set to UTC."""
    if (epoch := whole(value)) is not None:
        return epoch
    try:
        return calendar.timegm(time.strptime(value or "", "%a %b %d %H:%M:%S %Y"))
    except ValueError:
        return None


def shown(name: str, record: Record) -> str:
    """Return the record as text for a person, without a job's variables and arguments, which may hold secrets."""
    private = ("Variable_List", "Submit_arguments", "submit_args", "argument_list")
    return "".join([f"{name}\n", *(f"    {key} = {value}\n" for key, value in record.items() if key not in private)])
