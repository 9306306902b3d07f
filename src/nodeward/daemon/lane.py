"""All calls to one provider. Each has a lane of its own, so a slow one delays no other."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from nodeward.core.actions import Call, EndCall, LaunchCall
from nodeward.core.instances import ErrorClass, Failure, LaunchRequest, LaunchResult, Listing, Message
from nodeward.core.reasons import span
from nodeward.core.view import CallFailed, EndAccepted, Launched, News, Unknown
from nodeward.daemon.clock import Clock
from nodeward.daemon.waiting import in_thread, until
from nodeward.plugin import Provider, ProviderError

Result = TypeVar("Result")
Hear = Callable[[Sequence[Message]], Awaitable[Sequence[str]]]
log = logging.getLogger("nodeward")
_QUEUE_RETRY = 10.0
_LONGEST_BACKOFF = 60.0


class Lane:
    def __init__(
        self,
        provider: Provider,
        prepare: Callable[[LaunchRequest], LaunchRequest],
        tell: Callable[[News], None],
        hear: Hear | None,
        show: Callable[[Listing | Unknown, bool], None],
        veto: Callable[[LaunchRequest], Failure | None] = lambda request: None,
        clock: Clock | None = None,
    ) -> None:
        """`show` gets each listing, and whether it is worth a pass at once.

        `hear` gets messages, and returns the handles of those that may be deleted.
        `veto` is asked at the last moment, since a launch may wait long for its turn.
        """
        self.provider = provider
        self._clock = clock or Clock()
        self._prepare = prepare
        self._tell = tell
        self._show = show
        self._watched = False
        self._look = asyncio.Event()
        self._slots = asyncio.Semaphore(provider.traits.calls_at_once)
        self._next_launch = 0.0
        self._next_turn = 0.0
        self._endings: dict[str, asyncio.Task[None]] = {}
        self._veto = veto
        self._tasks = {asyncio.create_task(self._keep_listing())}
        if hear:
            self._tasks.add(asyncio.create_task(self._keep_hearing(hear)))

    def watch(self, watched: bool) -> None:
        if watched and not self._watched:
            self._look.set()
        self._watched = watched

    def look_now(self) -> None:
        self._look.set()

    def submit(self, call: Call) -> None:
        if isinstance(call, EndCall):
            # Fixed hardware keeps its id, so an end that outlasted its twin could cut the next boot short.
            self._endings = {key: task for key, task in self._endings.items() if not task.done()}
            call = EndCall(call.provider, tuple(key for key in call.instances if key not in self._endings))
            if not call.instances:
                return
        task = asyncio.create_task(self._carry_out(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if isinstance(call, EndCall):
            self._endings |= dict.fromkeys(call.instances, task)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _launch(self, request: LaunchRequest) -> LaunchResult | Failure:
        provider = self.provider
        try:
            prepared = await in_thread(lambda: self._prepare(request))
        except ProviderError as error:
            return error.failure
        except Exception as error:
            return Failure(ErrorClass.CONFIG, f"the launch could not be prepared: {error}")
        if provider.traits.fixed_hardware:
            await asyncio.gather(*(self._endings[name] for name in request.nodes if name in self._endings))
        start = max(self._next_launch, self._clock.monotonic())
        self._next_launch = start + provider.traits.launch_interval
        await asyncio.sleep(start - self._clock.monotonic())
        async with self._slots:
            await self._turn()
            return self._veto(request) or await self._guarded(lambda: provider.launch(prepared))

    async def _carry_out(self, call: Call) -> None:
        provider = self.provider
        if isinstance(call, LaunchCall):
            result = await self._launch(call.request)
            launched = LaunchResult(failure=result) if isinstance(result, Failure) else result
            self._tell(Launched(call.request.labels.token, launched))
            return
        async with self._slots:
            await self._turn()
            if isinstance(call, EndCall):
                instances, failure = call.instances, await self._guarded(lambda: provider.end(call.instances))
            else:
                instances, failure = tuple(call.names), await self._guarded(lambda: provider.name(call.names))
            if failure:
                self._tell(CallFailed(call.provider, instances, failure))
            elif isinstance(call, EndCall):
                self._tell(EndAccepted(call.provider, instances))

    async def _turn(self) -> None:
        """A token bucket, kept as the time at which it will be full again."""
        traits, now = self.provider.traits, self._clock.monotonic()
        self._next_turn = max(self._next_turn, now) + 1 / traits.calls_per_second
        await asyncio.sleep(max(0.0, self._next_turn - now - traits.call_burst / traits.calls_per_second))

    async def _guarded(self, work: Callable[[], Result]) -> Result | Failure:
        limit = self.provider.traits.call_timeout
        try:
            async with asyncio.timeout(limit):
                return await in_thread(work)
        except ProviderError as error:
            return error.failure
        except TimeoutError:
            return Failure(ErrorClass.UNKNOWN, f"no answer in {span(limit)}")
        except Exception as error:
            log.debug("a provider raised an unexpected error", exc_info=True)
            return Failure(ErrorClass.UNKNOWN, f"{type(error).__name__}: {error}")

    async def _keep_listing(self) -> None:
        last: Listing | None = None
        backoff = 0.0
        while True:
            self._look.clear()
            result = await self._guarded(self._list)
            traits = self.provider.traits
            failed = isinstance(result, Failure)
            listing = None if isinstance(result, Failure) else result
            # Off the loop, since comparing 10,000 instances would keep a hook waiting.
            urgent = self._watched or await in_thread(partial(_differ, last, listing))
            self._show(Unknown(result.words) if isinstance(result, Failure) else result, urgent or self._watched)
            last = listing
            backoff = (
                min(max(2 * backoff, traits.busy_poll), _LONGEST_BACKOFF, 4 * traits.quiet_poll) if failed else 0.0
            )
            await asyncio.sleep(max(traits.busy_poll, backoff))
            if not self._watched:
                await until(self._look, traits.quiet_poll - traits.busy_poll)

    async def _keep_hearing(self, hear: Hear) -> None:
        """A queue that fails costs only speed, and the warnings that come by no other way."""
        complaint = None
        while True:
            failure = await self._hear_once(hear) if self.provider.traits.has_messages else None
            if failure and failure.words != complaint:
                log.warning("cannot use a provider's queue, so warnings of interruptions are missed: %s", failure.words)
            complaint = failure.words if failure else None
            if failure or not self.provider.traits.has_messages:
                await asyncio.sleep(_QUEUE_RETRY)

    async def _hear_once(self, hear: Hear) -> Failure | None:
        provider = self.provider
        messages = await self._guarded(provider.messages)
        if isinstance(messages, Failure):
            return messages
        if not messages:
            return None
        self.look_now()
        handles = await hear(messages)
        return await self._guarded(lambda: provider.acknowledge(handles)) if handles else None

    def _list(self) -> Listing:
        provider, at = self.provider, self._clock.wall()
        instances = tuple(provider.instances())
        recipes = {}
        for offering in provider.offerings:
            # One missing template must not blind every pool. Its launches will say what is wrong.
            with contextlib.suppress(ProviderError):
                recipes[offering.key] = provider.recipe(offering)
        limits = {o.key: limit for o in provider.offerings if (limit := provider.limit(o)) is not None}
        return Listing(at, instances, recipes, limits)


def _differ(old: Listing | None, new: Listing | None) -> bool:
    if old is None or new is None:
        return old is not new
    return (set(old.instances), old.recipes, old.limits) != (set(new.instances), new.recipes, new.limits)
