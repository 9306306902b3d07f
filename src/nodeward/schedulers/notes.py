"""The words left on a closed node, and what they tell of who left them."""

from nodeward.core.ports.snapshot import DrainedBy, ReasonTag

MARKS = {
    ReasonTag.OURS: " [set by nodeward]",
    ReasonTag.HELD: " [hold set by nodeward]",
    ReasonTag.KEPT: " [failure hold set by nodeward]",
}
"""Each follows the words, because `sinfo -R` shows only the first 20 characters."""


def signed(words: str, mark: ReasonTag) -> str:
    return words + MARKS.get(mark, "")


def mark_of(note: str) -> ReasonTag:
    return next((mark for mark, signature in MARKS.items() if signature in note), ReasonTag.OURS)


def author(note: str, checkers: tuple[str, ...]) -> tuple[DrainedBy, str]:
    """Who wrote it, and its words without our mark. PERSON is anyone who left no sign."""
    if not note:
        return DrainedBy.NOBODY, ""
    if signature := next((signature for signature in MARKS.values() if signature in note), None):
        return DrainedBy.US, note.partition(signature)[0]
    return DrainedBy.CHECKER if note.startswith(checkers) else DrainedBy.PERSON, note
