"""Converts records from format 2 to format 3.

Format 2 told why a machine drains or is held, and why a node needs a machine, only by the cause of a reason. Format 3
has a typed field for each. The names here are those on the disk, and must not follow later changes in the code.
"""

import json
from typing import Any

Body = dict[str, Any]

_RENAMED = {
    "machines": {"errands": "tasks", "errands_until": "tasks_until"},
    "nodes": {"want": "demand", "drain": "admin_drain", "renewal": "replacement", "misfit": "mismatch"},
    "jobs": {"choosy": "needs_empty_host"},
    "pools": {"trial": "test"},
    "providers": {"surveyed": "reconciled"},
}
_SAME_DRAINS = (
    *("idle", "given-back", "replaced", "stopped", "removed", "forced", "reclaimed", "released", "recount", "probe"),
    *("never-joined", "joined-wrong", "check-failed", "faulty", "silent", "lost", "powered-off", "stray"),
)
_DRAINS = {cause: cause for cause in _SAME_DRAINS} | {
    "pool-limit": "over-limit",
    "cluster-limit": "over-limit",
    "monthly-budget": "budget-spent",
    "tested": "retired",
    "arrived": "stray",
}
"""The kind of drain for each cause. With any other cause the machine is unusable."""
_HOLDS = {"held": "operator", "kept": "failed", "stray": "stray", "arrived": "unnamed"}
_TAGS = {"held": 2, "kept": 3}


def convert(table: str, text: str) -> str:
    renamed = _RENAMED.get(table, {})
    body = {renamed.get(key, key): value for key, value in json.loads(text).items()}
    if table == "machines":
        _machine(body)
    elif table == "nodes":
        _node(body)
    elif table == "offerings" and body.get("error"):
        body["error_class"] = body["error"]["cause"]
    return json.dumps(body, separators=(",", ":"))


def _machine(body: Body) -> None:
    phase, cause = body["phase"], body["reason"]["cause"]
    evict, restart = body.pop("evict", False), body.pop("restart", None)
    if phase in ("draining", "ending"):
        body["drain"] = {"kind": _DRAINS.get(cause, "unusable"), "evict": evict, "restart": restart}
    elif phase == "held":
        body["hold"] = {"kind": _HOLDS.get(cause, "operator"), "evict": evict}
    body["found_booting"] = (phase, cause) == ("booting", "adopted")
    body.pop("recheck_at", None)
    if message := body.pop("complaint", None):
        source, recheck_at = ("after-join", body["since"]) if message.startswith("after_join: ") else ("agent", None)
        body["failed_check"] = {"source": source, "message": message, "recheck_at": recheck_at}
    if message := body.pop("impaired", None):
        body["provider_fault"] = {"source": "provider", "message": message}


def _node(body: Body) -> None:
    if demand := body.get("demand"):
        demand["kind"] = demand["reason"]["cause"]
    if reason := body.get("closed"):
        body["closed"] = {"reason": reason, "tag": _TAGS.get(reason["cause"], 1)}
    if drain := body.get("admin_drain"):
        drain["message"] = drain.pop("words")
    if hold := body.get("hold"):
        hold["kind"] = "failed" if hold.pop("failed", False) else "operator"
