"""Describes one kind of log message. `doctor.messages` says how its pattern is applied."""

from dataclasses import dataclass
from enum import Enum, auto

from nodeward.doctor.evidence import Sure, Variant

HANDSHAKE = ("clock-skew", "auth-key", "munge-down", "uid-mismatch", "version-mismatch")
NODES = r"(?P<nodes>[\w.,\[\]-]++)"
ERROR = r"(?:error|fatal): .{0,200}?"
"""Leads words that also appear in debug lines."""


class About(Enum):
    """Which node a message concerns, if its words name none."""

    NOBODY = auto()
    WRITER = auto()
    """Only a node writes the message, so it is about the writer."""
    EITHER_END = auto()
    """A refused connection: the writer if that is a node, and otherwise the peer."""


@dataclass(frozen=True)
class LogMessage:
    keywords: str
    """Whole words, of which a line must have one for the pattern to be tried."""
    cause: str
    pattern: str
    sure: Sure = Sure.HIGH
    about: About = About.NOBODY
    closes: bool = False
    """The message shows that the node left service."""
    follows: bool = False
    """The message has many possible causes, so it takes the cause of the line just before, if there is one."""
    variant: Variant | None = None
    updates: bool = False
    """Slurm logs the message for `scontrol update`, so its reason may be a person's."""
    explained_by: tuple[str, ...] = ()
    """The message only reports a consequence, if one of these causes was logged with it."""
    varies: bool = False
    """The pattern fits many different errors, so lines with other words are kept apart."""
