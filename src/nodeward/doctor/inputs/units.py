"""Turns the head of `systemctl status` into one line, which is then read like a line of a log."""

import re

_HEAD = re.compile(r"(?:\S{1,3} )?(?P<unit>[\w@.-]{1,200}\.service)(?: - .*)?")
_LOADED = re.compile(r"Loaded: \w+ \(\S{0,200}/(?P<unit>[\w@.-]++)[;)]")
_OURS = re.compile(r"(?:slurm(?:d|ctld|dbd)?|munge)\.service")
_FIELD = re.compile(
    r"(?:Loaded|Drop-In|Active|Condition|Assert|Docs|Process|Main PID|Tasks|Memory|Mem peak|CPU|CGroup|Duration"
    r"|Invocation|Status): |\W{0,8}(?:Condition|Assert)\w+=|[├└|`][─-]"
)
_TELLING = re.compile(
    r"Active: |Loaded: (?:masked|not-found|bad-setting)|.{0,8}Condition\w+=|.*\(code=\w+, (?!status=0/)"
)


def condensed(text: str) -> str:
    """Return the text with the fields of each Slurm or munge unit on one line, which starts with the unit's name."""
    if "Active: " not in text:
        return text
    lines: list[str] = []
    unit, place = "", -1
    for line in text.split("\n"):
        field = line.strip()[:1000]
        if named := _HEAD.fullmatch(field) or _LOADED.match(field):
            unit, place = named["unit"] if _OURS.fullmatch(named["unit"]) else "", -1
        elif not (unit and _FIELD.match(field)):
            lines.append(line)
        elif _TELLING.match(field) and (place < 0 or (field.startswith("Active: ") and "Active: " in lines[place])):
            place = len(lines)
            lines += [f"{unit}: {field}", ""]
        elif _TELLING.match(field) and len(lines[place]) < 1000:
            lines[place] += f"; {field.lstrip('├└─|`- ')}"
    return "\n".join(lines)
