"""Grid Engine's numbers, ranges and patterns. What cannot be read raises ValueError."""

import math
import re
from collections.abc import Callable, Iterator

MEGABYTE = 1024**2
_UNITS = {"": 1} | {
    letter: base**power for base, row in ((1000, "kmgt"), (1024, "KMGT")) for power, letter in enumerate(row, 1)
}
_WORDS = {"infinity": math.inf, "true": 1.0, "false": 0.0}
_DEEPEST = 50
_TRUE = frozenset([""])


def number(text: str) -> float:
    """Return the value of a count, a truth value, a time in seconds or a size in bytes."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"\d*:\d*:\d*", text):
        return sum(float(part or 0) * size for part, size in zip(text.split(":"), (3600, 60, 1), strict=True))
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", text):
        return int(text, 16)
    if found := re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)([kmgtKMGT]?)", text):
        return float(found[1]) * _UNITS[found[2]]
    raise ValueError(f"{text[:40]!r} is not a number")


def rounded_up(text: str) -> float:
    """Return the most that a size can be which qhost has printed to three places."""
    return number(text) + (_UNITS[text[-1]] / 2000 if re.fullmatch(r"\d+\.\d{3}[KMGT]", text) else 0)


def ranges(text: str) -> Iterator[range]:
    """Yield the ranges in a list of tasks or slots, such as `1-4:1,8,13-20:2`."""
    for part in text.split(","):
        found = re.fullmatch(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", part.strip())
        if not found:
            raise ValueError(f"{text[:40]!r} is not a range")
        yield range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))


def words(text: str) -> tuple[str, ...]:
    """Return the items of a list in qconf's output."""
    return tuple(word for word in re.split(r"[\s,]+", text) if word and word.upper() != "NONE")


def pairs(text: str) -> dict[str, str]:
    found = (part.partition("=") for part in text.split(","))
    return {name.strip(): value.strip() for name, equals, value in found if equals}


def holds(expression: str, test: Callable[[str], bool]) -> bool:
    """Return whether patterns joined by `|`, `&`, `!` and brackets are true, given a test for one pattern."""
    return bool(select(expression, _TRUE, lambda pattern: _TRUE if test(pattern) else frozenset()))


def _tokens(expression: str) -> list[str]:
    if expression.rfind("[") > expression.rfind("]"):
        # The time that these take, here and in fnmatch, grows with the square of their number.
        raise ValueError(f"{expression[:40]!r} has a [ that is not closed")
    return re.findall(r"[|&!()]|(?:\[[^\]]*\]|[^|&!()\s])+", expression)


def select(expression: str, whole: frozenset[str], pick: Callable[[str], frozenset[str]]) -> frozenset[str]:
    """Return the part of a whole that an expression of patterns means, given the part that one pattern means."""
    tokens = _tokens(expression)[::-1]

    def take(token: str) -> bool:
        return tokens[-1:] == [token] and bool(tokens.pop())

    def either(depth: int) -> frozenset[str]:
        results = [both(depth)]
        while take("|"):
            results.append(both(depth))
        return results[0].union(*results[1:])

    def both(depth: int) -> frozenset[str]:
        result = one(depth)
        while take("&"):
            result &= one(depth)
        return result

    def one(depth: int) -> frozenset[str]:
        if depth < _DEEPEST and tokens and tokens[-1] not in ("|", "&", ")"):
            if take("!"):
                return whole - one(depth + 1)
            if not take("("):
                return pick(tokens.pop())
            result = either(depth + 1)
            if take(")"):
                return result
        raise ValueError(f"{expression[:40]!r} is not an expression")

    result = either(0)
    if tokens:
        raise ValueError(f"{expression[:40]!r} is not an expression")
    return result
