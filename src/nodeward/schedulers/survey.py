"""What `nodeward init` learns of a cluster. All of it is the site's text, and none is to be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodeward.core.model.spec import Shape


@dataclass(frozen=True)
class Setting:
    """A key of the `[scheduler]` table."""

    key: str
    value: str
    why: str


@dataclass(frozen=True)
class Group:
    """Nodes of the site that are alike."""

    nodes: Sequence[str]
    shape: Shape
    queues: Sequence[str] = ()
    """The nodes' queues or partitions."""
    lines: Sequence[str] = ()
    """Where the site defines them, for a person who hands them over."""


@dataclass(frozen=True)
class Survey:
    cluster: str = ""
    settings: Sequence[Setting] = ()
    groups: Sequence[Group] = ()
    taken: frozenset[str] = frozenset()
    """Names of nodes and of queues, which a suggested pool must not use."""
    warnings: Sequence[str] = ()
