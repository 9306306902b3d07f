"""Torque's XML. It escapes markup but prints control characters raw, so no XML parser would take it.

It escapes only values. The name of a resource that the server does not know, which a routing queue accepts from any
user, becomes a tag as it was typed, and can imitate whole jobs. A name is printed twice, to open its element and to
close it, so an imitation always leaves a record that is malformed or an id that is repeated.
"""

import html
import re
from collections import Counter
from dataclasses import dataclass

from nodeward.schedulers.pbs import records
from nodeward.schedulers.pbs.records import Record

_LEAF = re.compile(r"<([\w.]+)>([^<]*)</\1>")
_GROUP = re.compile(r"<(Resource_List|resources_used|req_information)>(.*?)</\1>", re.DOTALL)
_JOB_ON_NODE = re.compile(r"/([^,\s]+)")
_JOB_ID = re.compile(r"<Job_Id>([^<\s]+)</Job_Id>")
_ELEMENT = re.compile(r"<([\w.-]+)>[^<]*</\1>|<[\w.-]+/>")
_AFTER_JOB = re.compile(r"\s*</Job>\s*(</Data>\s*(<\?xml[^<>]*>\s*)?(<Data>\s*)?)?")
_DEEPEST = 4
_MALFORMED = "is malformed, perhaps by markup in the name of a resource"


@dataclass(frozen=True)
class Jobs:
    shown: list[tuple[str, Record]]
    """Each id with its record, in the order printed."""
    sound: bool
    """Nothing in the answer could be an imitation."""

    @property
    def repeated(self) -> set[str]:
        return {name for name, times in Counter(name for name, _ in self.shown).items() if times > 1}


def jobs(text: str) -> Jobs:
    if not text.rstrip().endswith(("</Data>", "<Data/>")):
        raise records.cut_off("qstat")
    bodies = text.split("<Job>")[1:]
    shown = []
    for body in bodies:
        if named := _JOB_ID.match(body):
            record = _record(body)
            del record["Job_Id"]
            shown.append((named[1], record if _well_formed(body) else record | {records.FLAW: _MALFORMED}))
    distinct = {name for name, record in shown if records.FLAW not in record}
    return Jobs(shown, sound=len(distinct) == len(bodies))


def _well_formed(body: str) -> bool:
    for _ in range(_DEEPEST):
        body = _ELEMENT.sub("", body)
        if _AFTER_JOB.fullmatch(body):
            return True
    return False


def nodes(text: str) -> dict[str, Record]:
    """Return the nodes, with `jobs` as ids between spaces, and `used` as the number of slots that they take."""
    if not text.rstrip().endswith(("</Data>", "<Data/>")) or text.count("<Node>") != text.count("</Node>"):
        raise records.cut_off("pbsnodes")
    found = {node.pop("name", ""): node for node in map(_record, text.split("<Node>")[1:])}
    if "" in found:
        raise records.cut_off("pbsnodes")
    for node in found.values():
        listed = node.get("jobs", "")
        node["jobs"] = " ".join(dict.fromkeys(_JOB_ON_NODE.findall(listed)))
        node["used"] = str(count(_JOB_ON_NODE.sub("", listed)))
    return found


def count(ranges: str) -> int:
    """Return how many numbers there are in `0-1,3`."""
    return sum(int(last or first) - int(first) + 1 for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges))


def _record(body: str) -> Record:
    """Return the attributes. The first of each counts: the server prints a job's own before any that a user names."""
    record: Record = {}
    places = [("", _GROUP.sub("", body)), *((f"{group}.", inside) for group, inside in _GROUP.findall(body))]
    for prefix, inside in places:
        for tag, value in _LEAF.findall(inside):
            if tag != "Variable_List":
                record.setdefault(prefix + tag, html.unescape(value))
    return record
