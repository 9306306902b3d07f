"""Pairs the words of a message with what they mean."""

import re
from dataclasses import dataclass

from nodeward.doctor.report import Confidence
from nodeward.doctor.stated import Statement

HOST = r"(?P<host>[A-Za-z][\w.-]{0,200}+)"


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[str]
    """A group whose name starts with `host` names a node."""
    statement: Statement


def rule(
    pattern: str, cause: str, summary: str, *fix: str, confidence: Confidence = "high", symptom: bool = False
) -> Rule:
    first, *others = pattern.split("?P<host>")
    numbered = first + "".join(f"?P<host{place}>{rest}" for place, rest in enumerate(others))
    return Rule(re.compile(numbered, re.ASCII), Statement(cause, summary, fix, confidence, symptom))
