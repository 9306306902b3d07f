"""Turns the requests of one reading into the planner's ways, and the hosts' offers into its rooms.

A host has a tag for each condition that it meets, so the rooms are made after the ways.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import product

from nodeward.core.model.reasons import Cause, Reason
from nodeward.core.ports.requests import Capacity, Chunk, Placement, amounts
from nodeward.schedulers.gridengine import conditions
from nodeward.schedulers.gridengine.conditions import Choice, Conditions
from nodeward.schedulers.gridengine.listing import Request
from nodeward.schedulers.gridengine.offers import Offer, Offers, Seat, slots_in
from nodeward.schedulers.gridengine.quotas import Quota
from nodeward.schedulers.gridengine.usage import excludes, taken
from nodeward.schedulers.gridengine.values import holds, number, ranges, rounded_up

Seats = frozenset[Seat]
Outcome = tuple[Placement, ...] | Reason


@dataclass(frozen=True, slots=True)
class _Layout:
    pe: str
    pieces: int
    size: int
    """The slots of each piece."""
    scatter: bool = False


@dataclass(frozen=True, slots=True)
class _Place:
    """Where some pieces may go."""

    seats: Seats
    tags: frozenset[str]
    hosts: frozenset[str] | None


class Ways:
    def __init__(self, offers: Offers) -> None:
        self._offers = offers
        self._ground = offers.ground
        self._cell = offers.ground.cell
        self._fresh = frozenset(seat for offer in offers.fresh.values() for seat in offer.seats)
        self._open = self._fresh.union(*(offer.seats for offer in offers.live.values()))
        self._all = self._open.union(offers.stopped)
        self._meeting: dict[str, Seats] = {}
        self._tags: dict[Seat, set[str]] = {seat: set() for seat in self._all}
        self._tagged: set[str] = set()
        self._per_host: set[Quota] = set()
        self._known: dict[Request, Outcome] = {}
        self.allowances: dict[str, float] = {}

    def of(self, request: Request) -> Outcome:
        """Equal requests get the same object. A reason says why no machine would help."""
        if (outcome := self._known.get(request)) is None:
            try:
                outcome = self._outcome(request)
            except (ValueError, OverflowError) as error:
                outcome = Cause.UNREADABLE.because(words=error)
            self._known[request] = outcome
        return outcome

    def room(self, offer: Offer) -> Capacity:
        free = dict(offer.free)
        for quota in self._per_host:
            left = quota.size(offer.values) - self._offers.usage.of_quota.get((quota, offer.host), 0.0)
            free[quota.name] = self._ground.scaled(quota.resource, max(0.0, left))
        return Capacity(amounts(free), frozenset[str]().union(*(self._tags[seat] for seat in offer.seats)), offer.empty)

    def _outcome(self, request: Request) -> Outcome:
        layouts = list(self._layouts(request))
        if not layouts:
            words = f"the rule of parallel environment {request.pe} cannot make {request.pe_slots} slots"
            return Cause.IMPOSSIBLE.because(words=words)
        offers, host = self._offers, dict(request.resources).get("hostname")
        common = conditions.of_job(offers, request), offers.hosts.meant(host) if host else None
        masters = list(conditions.of_queues(offers, request.master_queues if request.pe else ()))
        ways: list[Placement] = []
        seats: set[Seat] = set()
        for layout, queues, master in product(layouts, conditions.of_queues(offers, request.queues), masters):
            choices = [common, (conditions.of_pe(offers, request, layout.pe), None)]
            rest = self._place(*choices, queues)
            # The master's queue need not be among those of the other slots.
            first = self._place(*choices, master) if request.pe and request.master_queues else rest
            seats |= first.seats
            ways += self._under_quotas(request, layout, first, rest)
        if seats.isdisjoint(self._fresh) and (stopped := seats.intersection(offers.stopped)):
            queue = min(seat.queue.name for seat in stopped)
            return Cause.QUEUE_STOPPED.because(words=f"queue {queue} is disabled or suspended")
        return tuple(dict.fromkeys(ways))

    def _layouts(self, request: Request) -> Iterator[_Layout]:
        """A range is planned for the fewest slots that it allows."""
        if not request.pe:
            yield _Layout("", 1, 1)
            return
        known = [pe for pe in self._cell.pes if holds(request.pe, partial(fnmatchcase, pe))]
        for pe in known or [request.pe]:
            rule = self._cell.pes.get(pe, {}).get("allocation_rule", "")
            step = max(1, int(rule)) if rule.isdecimal() else 1
            starts = ((math.ceil(max(1, span.start) / step) * step, span.stop) for span in ranges(request.pe_slots))
            if slots := min((start for start, stop in starts if start < stop), default=0):
                size = slots if rule == "$pe_slots" else step
                yield _Layout(pe, slots // size, size, scatter=rule.isdecimal())

    def _place(self, *choices: Choice) -> _Place:
        wanted: Conditions = {name: test for tests, _ in choices for name, test in tests.items()}
        for name in wanted.keys() - self._meeting.keys():
            self._meeting[name] = frozenset(filter(wanted[name], self._all))
        telling = sorted(name for name in wanted if len(self._meeting[name]) < len(self._all))
        seats = self._all.intersection(*(self._meeting[name] for name in telling))
        tags = {self._tag(name, self._meeting[name]) for name in telling}
        if len(telling) > 1 and len(self._cell.queues) > 1:
            # Each of a host's queues may meet some of them. It sorts last, so that a plainer lack is named first.
            tags.add(self._tag(f"way to have {' and '.join(telling)} in one queue", seats))
        named = [hosts for _, hosts in choices if hosts is not None]
        return _Place(seats, frozenset(tags), named[0].intersection(*named) if named else None)

    def _tag(self, name: str, seats: Iterable[Seat]) -> str:
        if name not in self._tagged:
            self._tagged.add(name)
            for seat in seats:
                self._tags[seat].add(name)
        return name

    def _under_quotas(self, request: Request, layout: _Layout, first: _Place, rest: _Place) -> Iterator[Placement]:
        """One way for each set of quotas that the job could fall under."""
        under: dict[tuple[Quota, ...], set[Seat]] = {}
        for seat in rest.seats & self._open:
            under.setdefault(self._ground.quotas.over(request, layout.pe, seat.queue.name, seat.rules), set()).add(seat)
        if len(under) > 1:
            for quotas in sorted(under, key=lambda quotas: (len(quotas), [quota.name for quota in quotas])):
                limits = " and ".join(quota.name for quota in quotas) or "no quota"
                whose = " ".join(filter(None, (request.user, request.project, layout.pe, *sorted(rest.tags))))
                tags = rest.tags | {self._tag(f"way to run under {limits} ({whose})", under[quotas])}
                narrowed = replace(rest, seats=frozenset(under[quotas]), tags=tags)
                yield self._way(request, layout, narrowed if first is rest else first, narrowed, quotas)
        if len(under) <= 1 or layout.pieces > 1:
            # A job that spreads over hosts with different quotas is charged in full to each.
            yield self._way(request, layout, first, rest, {quota for quotas in under for quota in quotas})

    def _way(
        self, request: Request, layout: _Layout, first: _Place, rest: _Place, quotas: Iterable[Quota]
    ) -> Placement:
        per_host = [quota for quota in quotas if quota.per_host]
        self._per_host.update(per_host)
        head = self._part(taken(self._cell, request, layout.size, first=True), first, per_host)
        tail = self._part(taken(self._cell, request, layout.size, first=False), rest, per_host)
        parts: tuple[Chunk, ...] = (head, replace(tail, pieces=layout.pieces - 1))
        if layout.pieces == 1 or head == tail:
            parts = (replace(head, pieces=layout.pieces),)
        whole = taken(self._cell, request, layout.pieces * layout.size, first=True)
        draws = {}
        for name, amount, left in self._limits(request, layout.pe, whole, quotas):
            self.allowances[name] = max(0.0, left)
            draws[name] = amount
        return Placement(parts, layout.scatter, excludes(self._cell, request), amounts(draws))

    def _part(self, shares: Mapping[str, float], place: _Place, quotas: Iterable[Quota]) -> Chunk:
        ground = self._ground
        needs = {ground.label(name): ground.scaled(name, amount) for name, amount in shares.items()}
        needs |= {quota.name: ground.scaled(quota.resource, shares.get(quota.resource, 0.0)) for quota in quotas}
        queues = {seat.queue.name for seat in place.seats}
        if len(queues) == 1 and len(self._cell.queues) > 1:
            needs[slots_in(queues.pop())] = shares["slots"]
        return Chunk(amounts(needs), 1, frozenset(frozenset([tag]) for tag in place.tags), place.hosts)

    def _limits(
        self, request: Request, pe: str, whole: Mapping[str, float], quotas: Iterable[Quota]
    ) -> Iterator[tuple[str, float, float]]:
        """The name of each limit on the whole cell, what the job would take of it, and what is left."""
        usage, shared = self._offers.usage, self._offers.shared
        for quota in quotas:
            if not quota.per_host:
                left = quota.size({}) - usage.of_quota.get((quota, ""), 0.0)
                yield quota.name, whole.get(quota.resource, 0.0), left
        for name in whole.keys() & shared.keys():
            yield f"the cell's {name}", whole[name], rounded_up(shared[name])
        if pe in self._cell.pes:
            left = number(self._cell.pes[pe].get("slots", "0")) - usage.of_pe[pe]
            yield f"the slots of parallel environment {pe}", whole["slots"], left
        if (most := self._cell.limit("maxujobs")) < math.inf:
            yield f"maxujobs for {request.user}", 1, most - usage.of_user[request.user]
