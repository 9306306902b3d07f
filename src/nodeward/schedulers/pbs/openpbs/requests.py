"""What an OpenPBS job asks for: its chunks, and how they are to be placed."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.ports.requests import Chunk, Placement, amounts
from nodeward.schedulers.pbs import records
from nodeward.schedulers.pbs.openpbs import nodes
from nodeward.schedulers.pbs.openpbs.resources import Resources, queue_tag, with_name
from nodeward.schedulers.pbs.records import Record, Unreadable

_KEYS = ("schedselect", "Resource_List.place", "queue", "reserve_ID")
_NEVER_MATCHED = ("mpiprocs", "ompthreads")
_PLACES = ("free", "pack", "scatter", "vscatter", "excl", "exclhost", "shared")
_QUOTED = r"""(?:"[^"]*"|'[^']*'|[^{}])+"""


@dataclass(frozen=True)
class OpenPbsRequests:
    resources: Resources
    ignored: Collection[str]
    offered: Collection[str]
    """Every tag that a host or a pool has."""
    name_of: Callable[[str], str]

    def key(self, job: Record) -> tuple[str | None, ...]:
        return tuple(map(job.get, _KEYS))

    def placements(self, job: Record) -> tuple[Placement, ...] | Reason:
        queue = job.get("queue", "")
        # The queue's name is no sign: a site may call an ordinary one R740 or M60.
        if job.get("reserve_ID"):
            return Cause.IN_RESERVATION.because(name=queue)
        # Unlike `select`, it has the defaults filled in.
        terms = _split(job.get("schedselect", ""), "+")
        if not terms:
            raise Unreadable("it has no schedselect, which only a manager is shown")
        access = frozenset([queue_tag(queue) if queue_tag(queue) in self.offered else queue_tag(None)])
        chunks = tuple(chunk for term in terms if (chunk := self._chunk(term, access)).pieces)
        if not chunks:
            raise Unreadable("it asks for no chunk at all")
        place, group = _place(job.get("Resource_List.place", "free"))
        if "pack" in place or group in ("host", "vnode"):
            chunks, group = (_summed(chunks),), None
        placement = Placement(
            chunks, not place.isdisjoint(("scatter", "vscatter")), not place.isdisjoint(("excl", "exclhost"))
        )
        if group is None:
            return (placement,)
        return tuple(_within(placement, tag) for tag in with_name(group, self.offered)) or (placement,)

    def _chunk(self, term: str, access: frozenset[str]) -> Chunk:
        words = _split(term, ":")
        count = records.whole(words.pop(0)) if words and "=" not in words[0] else 1
        if count is None or count < 0:
            raise Unreadable(f"{term} is not a chunk")
        needs: dict[str, float] = {}
        tags, hosts = {access}, None
        for word in words:
            name, given, value = word.partition("=")
            value = value.strip("\"'")
            if not given:
                raise Unreadable(f"{term} is not a chunk")
            if name in ("host", "vnode"):
                hosts = frozenset([self.name_of(nodes.parent(value))])
            elif name in _NEVER_MATCHED or name in self.ignored:
                continue
            elif self.resources.used_up(name):
                needs.update([self.resources.need(name, value)])
            else:
                tags.add(self.resources.choices(name, value, self.offered))
        return Chunk(amounts(needs), count, frozenset(tags), hosts)


def _split(text: str, separator: str) -> list[str]:
    return re.findall(_QUOTED.format(separator), text)


def _place(text: str) -> tuple[set[str], str | None]:
    words, group = set(), None
    for word in text.split(":"):
        if word.lower().startswith("group="):
            group = word.partition("=")[2]
        elif word.lower() in _PLACES:
            words.add(word.lower())
        else:
            raise Unreadable(f"place={text} is not understood")
    return words, group


def _summed(chunks: tuple[Chunk, ...]) -> Chunk:
    needs: Counter[str] = Counter()
    for chunk in chunks:
        needs.update({name: amount * chunk.pieces for name, amount in chunk.needs})
    named = [chunk.hosts for chunk in chunks if chunk.hosts is not None]
    tags = frozenset(choice for chunk in chunks for choice in chunk.tags)
    return Chunk(amounts(needs), 1, tags, frozenset.intersection(*named) if named else None)


def _within(placement: Placement, tag: str) -> Placement:
    return replace(
        placement, chunks=tuple(replace(chunk, tags=chunk.tags | {frozenset([tag])}) for chunk in placement.chunks)
    )
