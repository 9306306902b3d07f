"""The daemon's state, and the pass that changes it: decide, commit, then hand out the calls."""

import asyncio
import contextlib
import logging
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from nodeward.core.decide import Decision, LastPass, decide
from nodeward.core.model.clock import Boot, shifted
from nodeward.core.model.instances import LaunchRequest, Listing, Message
from nodeward.core.model.reasons import span
from nodeward.core.ports.actions import Queued
from nodeward.core.ports.inputs import Input, PassInput, QueueMessages, Restarted, Unknown
from nodeward.core.ports.snapshot import Snapshot
from nodeward.core.problem import Problem
from nodeward.core.restore import restored
from nodeward.core.rules import reclaim
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.daemon.loop import event_log
from nodeward.daemon.loop.counters import Counters
from nodeward.daemon.loop.dry_run import DryRun
from nodeward.daemon.loop.progress import LoopProgress
from nodeward.daemon.loop.prolog_gates import Gates
from nodeward.daemon.loop.provider_worker import ProviderWorker
from nodeward.daemon.loop.task_runner import TaskRunner, before_launch
from nodeward.daemon.meter import Heading, Meter, still_booting, totals
from nodeward.daemon.process.clock import Clock
from nodeward.daemon.process.threads import in_thread
from nodeward.daemon.store.protocol import Lock, Store

log = logging.getLogger("nodeward")
_PRUNE_EVERY = 600.0


@dataclass(frozen=True)
class Look:
    """One reading of the scheduler, with the listings that had finished before it."""

    began: float
    """By the monotonic clock."""
    seen: Snapshot | Unknown
    listings: Mapping[str, Listing | Unknown]


class _RuleFailed(Problem):
    """A pass raised an error before anything was saved."""


class Daemon:
    def __init__(
        self,
        loaded: LoadedConfig,
        store: Store,
        lock: Lock,
        *,
        dry: bool = False,
        clock: Clock | None = None,
        chores: Callable[[Store, Callable[[Input], None]], TaskRunner] = TaskRunner,
    ) -> None:
        self.clock = clock or Clock()
        now = self.clock.wall()
        self.loaded = loaded
        self.store = store
        self.state = restored(store.load(loaded.config.id, now), loaded.spec, store.new_epoch(), now)
        self._meter = store.meter(now)
        loaded.require_fit(self.state)
        self.state = replace(self.state, fleet=replace(self.state.fleet, cluster_id=loaded.config.id))
        self.last_pass: LastPass | None = None
        """Of the last pass that had a good reading."""
        self.dry_run = DryRun() if dry else None
        self.troubles: dict[str, str] = {}
        """The daemon's own, by kind: a refused config, a rule that failed, or a state file that cannot be written."""
        self.gates = Gates()
        self.read_from = float("-inf")
        """When the last reading that has had its pass began, on the monotonic clock."""
        self.progress = LoopProgress("starting")
        self.counters = Counters()
        self.passed = asyncio.Event()
        """Set by each pass, for the courier of alerts to clear."""
        self.woken = asyncio.Event()
        """Set by whatever calls for a reading soon."""
        self._chores = chores(store, self._tell)
        self._lock = lock
        self._boot_id = self.clock.boot()
        copied = store.is_copy and bool(self.state.roster.names) and not dry
        self._start: tuple[Input, ...] = (Restarted(store.new_epoch(), from_copy=copied),)
        """It is part of every pass until one is committed."""
        self._news: list[Input] = []
        self._unsaved: list[Input] = []
        """News that could not be saved. It is tried again with the next pass, and calls for none by itself."""
        self._set_aside: list[Input] = []
        """News that a rule fails on. It is tried again apart from the rest."""
        self._sound = asyncio.Event()
        """Cleared by a pass that fails, until one with a reading succeeds."""
        self._awaited: list[tuple[Input, asyncio.Future[None]]] = []
        self._listings: dict[str, Listing | Unknown] = {}
        self._workers: dict[str, ProviderWorker] = {}
        self._one_pass = asyncio.Lock()
        self._heard = asyncio.Event()

    @property
    def snapshot(self) -> Snapshot | None:
        return self.last_pass.snapshot if self.last_pass else None

    async def run(self) -> None:
        """All but the readings, which `Rounds` brings."""
        self._fit_workers()
        try:
            await asyncio.gather(
                self._hear_news(),
                self._keep_pruning(),
                *([] if self.dry_run else [self._chores.keep_tidy(lambda: self.loaded)]),
            )
        finally:
            self.gates.review(Unknown("stopping"))
            for worker in self._workers.values():
                worker.close()

    def wake(self) -> None:
        self.woken.set()

    async def commit(self, news: Input) -> None:
        """Returns once its effect is on the disk and in `state`. Raises a Problem if it could not be saved."""
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._awaited.append((news, done))
        self._heard.set()
        await done

    def take_listings(self) -> Mapping[str, Listing | Unknown]:
        listings, self._listings = self._listings, {}
        return listings

    def tell_next_pass(self, news: Input) -> None:
        self._news.append(news)

    async def move_to(self, loaded: LoadedConfig) -> None:
        """Raises a Problem if the site does not fit the state. No reading may be under way."""
        async with self._one_pass:
            loaded.require_fit(self.state)
            # Before anything is swapped, so that a plugin that raises leaves the old site whole.
            for name in sorted(loaded.providers.keys() & self._workers.keys()):
                loaded.providers[name].succeed(self._workers[name].provider)
            loaded.scheduler.succeed(self.loaded.scheduler)
            self.loaded = loaded.following(self.loaded, self.state)
            self._listings = {}
            self._fit_workers()
            # Before any queued call can begin, so that the new limits bind it.
            await self._pass(None)

    def _tell(self, news: Input) -> None:
        self._news.append(news)
        self._heard.set()

    def _show(self, provider: str, listing: Listing | Unknown, urgent: bool) -> None:
        self._listings[provider] = listing
        if urgent:
            self.wake()

    async def _hear_news(self) -> None:
        """Commits outcomes and commands at once, even while the scheduler does not answer."""
        while True:
            await self._heard.wait()
            self._heard.clear()
            if self._news or self._awaited:
                await self.make_pass(None)
            self.wake()

    async def make_pass(self, look: Look | None) -> Decision | None:
        """Returns None if nothing was committed."""
        async with self._one_pass:
            return await self._pass(look)

    async def _pass(self, look: Look | None) -> Decision | None:
        """Make one pass with all the news. If a rule fails, commit whatever of the news can be, piece by piece."""
        news, self._news = [*self._unsaved, *self._news], []
        awaited, self._awaited, self._unsaved = self._awaited, [], []
        try:
            decision = await self._commit(look, [*news, *(item for item, _ in awaited)])
        except _RuleFailed as error:
            self._sound.clear()
            self.set_trouble("rules", error)
            # So that an operator can still stop the fleet, and one outcome that a rule fails on holds up no other.
            self._set_aside += [item for item in news if await self._commit_alone(item)]
            for item, done in awaited:
                _answer([(item, done)], await self._commit_alone(item))
            return None
        except Problem as error:
            # Nothing that was not committed is done. The outcomes wait for the next pass.
            self._sound.clear()
            self._unsaved = news
            self.set_trouble("state", error)
            _answer(awaited, error)
            return None
        _answer(awaited, None)
        if look:
            self._sound.set()
            # One at a time, so that many of them do not slow the loop.
            retried, self._set_aside = self._set_aside[:1], self._set_aside[1:]
            self._set_aside += [item for item in retried if await self._commit_alone(item)]
            if isinstance(look.seen, Snapshot) and not self._set_aside:
                self.set_trouble("rules", None)
        return decision

    async def _commit_alone(self, item: Input) -> Problem | None:
        """Make a pass with this news and no other. Return why it could not be committed, if so."""
        try:
            await self._commit(None, [item])
        except Problem as error:
            return error
        return None

    @contextlib.asynccontextmanager
    async def _between_passes(self) -> AsyncIterator[None]:
        """Let a queued call begin. While passes fail, nothing checks such calls again, so they wait."""
        while True:
            await self._sound.wait()
            async with self._one_pass:
                if self._sound.is_set():
                    yield
                    return

    async def _commit(self, look: Look | None, news: Sequence[Input]) -> Decision:
        """Decide, save, and hand out the calls. The caller holds `_one_pass`."""
        began, now = self.clock.both()
        view = self._view(look, news, Boot(self._boot_id, now - began), began)
        decision = await in_thread(partial(self._decide_and_save, view, now))
        self._start = ()
        self.set_trouble("state", None)
        self.counters.count(decision, self.clock.monotonic() - began)
        self.state = decision.state
        self.passed.set()
        self.last_pass = decision.last_pass or self.last_pass
        for name, worker in self._workers.items():
            worker.withdraw(decision.withdrawn.launches, (key for at, key in decision.withdrawn.endings if at == name))
            worker.watch(name in decision.watch)
        for call in decision.calls:
            self._workers[call.provider].submit(call)
        for chore in decision.chores:
            self._chores.start(self.loaded, chore)
        return decision

    def _view(self, look: Look | None, news: Sequence[Input], boot: Boot, began: float) -> PassInput:
        """Readings and listings are timed by the monotonic clock, so that a step while they run does not age them."""
        queued = Queued(
            tuple(token for worker in self._workers.values() for token in worker.queued_launches),
            tuple((name, key) for name, worker in self._workers.items() for key in worker.queued_endings),
        )
        view = PassInput(self.loaded.spec, (*self._start, *news), queued=queued, boot=boot)
        if look is None:
            return view
        seen, age = look.seen, began - look.began
        if isinstance(seen, Snapshot):
            stale = age > self.loaded.scheduler.settings.stale_after
            too_long = Unknown(f"the last reading took {span(age)}, too long to trust")
            seen = too_long if stale else replace(seen, at=boot.at + look.began)
        listings = {
            name: replace(listing, at=boot.at + listing.at) if isinstance(listing, Listing) else listing
            for name, listing in look.listings.items()
        }
        return replace(view, scheduler=seen, listings=listings)

    def _decide_and_save(self, view: PassInput, now: float) -> Decision:
        self._lock.keep()
        try:
            decision, meter = self._decide(view, now)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}, line {place.lineno}"
            if "rules" not in self.troubles:
                log.exception("a rule failed")
            raise _RuleFailed(
                f"a pass failed on a bug in nodeward ({type(error).__name__} in {where}) and changed nothing, so "
                "machines may not be launched or ended. The daemon's log has the traceback; please report it"
            ) from None
        due = meter.due(decision)
        self.store.commit(decision, meter if due else None)
        self._meter = meter.saved() if due else meter
        event_log.write(self.state, decision)
        return decision

    def _decide(self, view: PassInput, now: float) -> tuple[Decision, Meter]:
        decision = decide(self.state, view, now)
        if self.dry_run:
            decision = self.dry_run.withhold(self.state, decision, view.spec, now)
        before, meter = self.state, self._meter
        if step := decision.clock_step:
            before, meter = shifted(before, step), shifted(meter, step)
        return decision, meter.after(before, self.snapshot, decision, now)

    async def usage(self, since: float, until: float) -> Counter[Heading]:
        """Return the machine time in a period, up to the last pass."""
        with contextlib.ExitStack() as stack:
            # The saved and the unsaved time are taken between the same two passes, so none is counted twice.
            async with self._one_pass:
                read = stack.enter_context(self.store.usage_snapshot())
                unsaved = self._meter.unsaved + still_booting(self.state.machines, self._meter.until)
            return await asyncio.to_thread(lambda: totals(chain(read(since, until), unsaved.items()), since, until))

    async def _keep_pruning(self) -> None:
        offset = self.clock.wall() - self.clock.monotonic()
        while True:
            more = False
            # A clock that steps forward must not age the history.
            now = min(self.clock.wall(), self.clock.monotonic() + offset)
            async with self._one_pass:
                # A state file that cannot be written is reported by the next pass.
                with contextlib.suppress(Problem):
                    more = await in_thread(partial(self.store.prune, self.loaded.config.history, now))
            await asyncio.sleep(1.0 if more else _PRUNE_EVERY)

    def _fit_workers(self) -> None:
        for name in self._workers.keys() - self.loaded.providers.keys():
            self._workers.pop(name).close()
        for name, provider in self.loaded.providers.items():
            if worker := self._workers.get(name):
                worker.provider = provider
                worker.look_now()
            else:
                # Even to receive a message changes a queue.
                hear, show = None if self.dry_run else partial(self._hear, name), partial(self._show, name)
                self._workers[name] = ProviderWorker(
                    provider, self._prepare, self._tell, hear, show, self._between_passes, self.clock
                )

    async def _hear(self, provider: str, messages: Sequence[Message]) -> list[str]:
        try:
            await self.commit(QueueMessages(provider, tuple(messages)))
        except Problem:
            return []
        known = reclaim.by_instance(self.state.machines, provider)
        return [message.handle for message in messages if reclaim.settled(message, known)]

    def _prepare(self, request: LaunchRequest) -> LaunchRequest:
        loaded = self.loaded
        before_launch(loaded, request)
        return replace(request, user_data=loaded.user_data(request))

    def set_trouble(self, kind: str, error: Problem | None) -> None:
        if error is None:
            if self.troubles.pop(kind, None) and kind == "state":
                log.info("the state file can be written again")
        elif self.troubles.get(kind) != str(error):
            self.troubles[kind] = str(error)
            log.error("%s", error)


def _answer(awaited: list[tuple[Input, asyncio.Future[None]]], error: Problem | None) -> None:
    for _, done in awaited:
        if done.cancelled():
            continue
        if error:
            done.set_exception(error)
        else:
            done.set_result(None)
