"""The words left on a closed node, and what they tell of who left them."""

from nodeward.core.ports.snapshot import DrainedBy, ReasonTag

SUFFIXES = {
    ReasonTag.OURS: " [set by nodeward]",
    ReasonTag.HELD: " [hold set by nodeward]",
    ReasonTag.KEPT: " [failure hold set by nodeward]",
}
"""Each follows the words, because `sinfo -R` shows only the first 20 characters."""


def signed(reason: str, tag: ReasonTag) -> str:
    return reason + SUFFIXES.get(tag, "")


def tag_of(note: str) -> ReasonTag:
    return next((tag for tag, suffix in SUFFIXES.items() if suffix in note), ReasonTag.OURS)


def author(note: str, checkers: tuple[str, ...]) -> tuple[DrainedBy, str]:
    """Who wrote it, and its words without our mark. PERSON is anyone who left no sign."""
    if not note:
        return DrainedBy.NOBODY, ""
    if suffix := next((suffix for suffix in SUFFIXES.values() if suffix in note), None):
        return DrainedBy.US, note.partition(suffix)[0]
    return DrainedBy.CHECKER if note.startswith(checkers) else DrainedBy.PERSON, note
