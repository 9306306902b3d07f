"""What OpenStack's refusals and faults mean."""

from typing import Any

from nodeward.core.model.reasons import one_line
from nodeward.plugin import ErrorClass, Failure, ProviderError

_SIGNS = {
    ErrorClass.CAPACITY: ("no valid host", "no fixed ip addresses available", "no more ip addresses available"),
    ErrorClass.QUOTA: ("quota exceeded", "maximum number of ports exceeded", "exceeds allowed", "limitexceeded"),
    ErrorClass.CONFIG: ("is unacceptable", "disk is too small", "memory is too small", "disk is smaller than"),
}


class Refusal(ProviderError):
    """An answer with an HTTP error status."""

    def __init__(self, service: str, status: int, body: Any, *, unclear: ErrorClass) -> None:
        """`unclear` is the class of an answer that does not say whether the call took effect."""
        words = _message(body) or "no reason was given"
        super().__init__(_class_of(status, words, unclear), f"{words} ({service}, HTTP {status})")
        self.status = status


def of_fault(words: str) -> Failure:
    """Nova gives every fault the code 500, so only its words tell them apart."""
    return Failure(_by_words(words) or ErrorClass.TRANSIENT, one_line(words))


def _class_of(status: int, words: str, unclear: ErrorClass) -> ErrorClass:
    if status >= 500 or status == 408:
        return unclear
    if kind := _by_words(words):
        return kind
    if status in (413, 429):
        return ErrorClass.THROTTLED
    return ErrorClass.TRANSIENT if status == 409 and "is locked" not in words else ErrorClass.CONFIG


def _by_words(words: str) -> ErrorClass | None:
    return next((kind for kind, signs in _SIGNS.items() if any(sign in words.lower() for sign in signs)), None)


def _message(body: Any) -> str:
    """Each service wraps its message under a key of its own."""
    parts = [body, *body.values()] if isinstance(body, dict) else []
    return one_line(next((str(part["message"]) for part in parts if isinstance(part, dict) and "message" in part), ""))
