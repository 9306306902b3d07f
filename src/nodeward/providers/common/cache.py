"""A cache of a cloud's answers."""

import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from nodeward.plugin import ErrorClass, ProviderError

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Keeps answers for `life` seconds. It keeps config errors too, or a missing template would cost many calls."""

    def __init__(self, life: float, error_life: float) -> None:
        self._life, self._error_life = life, error_life
        self._answers: dict[Hashable, tuple[float, Value | ProviderError]] = {}

    def get(self, key: Hashable, ask: Callable[[], Value], *, allow_stale: bool = False) -> Value:
        until, answer = self._answers.get(key, (0.0, None))
        fresh = time.monotonic() < until
        if isinstance(answer, ProviderError):
            if fresh and not allow_stale:
                raise ProviderError(answer.failure.kind, answer.failure.words)
        elif answer is not None and (fresh or allow_stale):
            return answer
        try:
            value = ask()
        except ProviderError as error:
            if error.failure.kind is ErrorClass.CONFIG:
                self._answers[key] = (time.monotonic() + self._error_life, error)
            raise
        self._answers[key] = (time.monotonic() + self._life, value)
        return value
