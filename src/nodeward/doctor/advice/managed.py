"""Nodes that nodeward's daemon took out. It owns their state, so a fix goes through it and not through scontrol."""

from nodeward.core.ports.snapshot import ReasonTag
from nodeward.doctor import steps
from nodeward.doctor.advice.context import Advice, Context
from nodeward.doctor.report import brief
from nodeward.doctor.steps import say
from nodeward.schedulers.notes import MARKS

_OF_THE_CLOUD = ("quota", "no-capacity")


def amended(context: Context, advice: Advice) -> Advice:
    shown = context.evidence.shown
    closed = {node: shown[node].reason for node in context.nodes if node in shown and shown[node].closed}
    held = [node for node, reason in closed.items() if MARKS[ReasonTag.KEPT] in reason]
    ours = [node for node, reason in closed.items() if MARKS[ReasonTag.OURS] in reason]
    if not held and not ours:
        return advice
    summary = f"{advice.summary} nodeward has taken {brief([*held, *ours])} out of service for this."
    if context.case.cause in _OF_THE_CLOUD:
        return Advice(summary, [*advice.fix, say("nodeward tries again by itself, or at `nodeward retry POOL`.")])
    fix = [
        *steps.each(held[:1], lambda node: f"nodeward logs {node}"),
        say("If new machines would have the same fault, correct the image, or the pool in nodeward's config."),
        *(f"nodeward release {names}" for names in steps.lists(held)),
        *([say("nodeward puts the nodes back by itself; `nodeward why NODE` says when.")] if ours else []),
    ]
    others = len(held) + len(ours) < len(context.nodes)
    return Advice(summary, [*(advice.fix if others else []), *fix], advice.sure)
