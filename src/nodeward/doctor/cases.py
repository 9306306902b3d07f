"""Groups observations into one case for each root cause, with its consequences folded under it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from nodeward.doctor import messages, sequels
from nodeward.doctor.evidence import HOST, NO_YEAR, NOBODY, Evidence, Observation, Sure, Variant, is_after
from nodeward.doctor.inputs.pasted import MENTIONED
from nodeward.doctor.report import brief
from nodeward.doctor.rules import launches, starts

Seen = dict[str, list[Observation]]
"""Observations by node."""

LAUNCH = ("quota", "no-capacity")
SILENCING = (*messages.HANDSHAKE, "name-resolution", "gres-device-missing", "gres-config", *starts.OF_SLURMD)
"""The causes that keep a slurmd from being heard."""
_VAGUE = (messages.REFUSED, messages.DROPPED, "daemon-stopped", "controller-unreachable")
REGISTRATION = (
    *("gres-device-missing", "gres-count-changed", "gres-count-low", "gres-type-mismatch", "gres-cores"),
    *("gres-unreadable", "low-memory", "low-cpus", "low-tmp-disk", "node-description", "invalid-registration"),
)
DRAINING = ("prolog-failed", "epilog-failed", "job-setup-failed", "spool-full", "unkillable-step")
SILENCE = ("not-responding", "resume-timeout", "reboot-timeout")
_BOOTS = ("resume-timeout", "reboot-timeout", "unexpected-reboot")
_CONSEQUENCES = {
    messages.REFUSED: messages.HANDSHAKE,
    messages.DROPPED: (*messages.HANDSHAKE, messages.REFUSED),
    "accounting-unreachable": ("database-failed", *messages.HANDSHAKE),
    "launch-timeout": messages.HANDSHAKE,
    "launch-failed": launches.CAUSES,
    "controller-unreachable": (
        *messages.HANDSHAKE,
        "name-resolution",
        messages.REFUSED,
        *starts.OF_SLURMCTLD,
        "conf-error",
        "daemon-stopped",
    ),
    "invalid-registration": (*REGISTRATION[:-1], "gres-config", "conf-mismatch"),
    "gres-count-low": ("gres-device-missing", "gres-config"),
    "resume-timeout": (*LAUNCH, *SILENCING, "power-saving-off", messages.REFUSED),
    "reboot-timeout": SILENCING,
    "not-responding": (*SILENCING, *LAUNCH, *_BOOTS, "unkillable-step", *_VAGUE),
}
"""For each consequence, the causes that explain it, the likeliest first."""
_SOON = timedelta(minutes=15)
"""Three times the stock SlurmdTimeout."""
_WITHIN_A_BOOT = timedelta(minutes=70)
_SAME_EXCHANGE = timedelta(minutes=2)
_NEVER_CONNECTED = re.compile(r"Connection (?:refused|timed out)|No route to host|Network is unreachable")
_SAME_INCIDENT = timedelta(days=1)
_FEW_PINGS = 2
"""A node that missed no more pings than this, was never set DOWN and answered again, is no finding."""


@dataclass
class Case:
    cause: str
    seen: Seen
    folded: dict[str, Seen] = field(default_factory=dict)
    """The observations of this cause's consequences, by cause."""
    addresses: list[str] = field(default_factory=list)
    """Peers that could not be matched to a name."""
    guessed: bool = False
    """Some nodes are named only because they fell silent at the same time."""

    @property
    def nodes(self) -> list[str]:
        names = {name for seen in (self.seen, *self.folded.values()) for name in seen if name}
        return sorted(names, key=_natural)

    @property
    def observations(self) -> list[Observation]:
        """Return the case's own observations: the surest first, and among equals the newest first."""
        unique = {id(seen): seen for group in self.seen.values() for seen in group}
        return sorted(unique.values(), key=lambda seen: (-seen.sure, -seen.place))

    def about(self, node: str) -> Iterator[Observation]:
        for seen in (self.seen, *self.folded.values()):
            yield from seen.get(node, ())


def _natural(name: str) -> tuple[str, int, str]:
    return name.rstrip("0123456789"), len(name), name


def node_of(evidence: Evidence, key: str) -> str:
    """Return the node that a host name or an address belongs to. An unknown address keeps its HOST mark."""
    if not key.startswith(HOST):
        return key
    host = key[1:]
    is_address = re.fullmatch(r"[\d.]+", host)
    short = host if is_address else host.partition(".")[0]
    for name in (host, short):
        if evidence.knows(name):
            return name
    if short.upper() == "ALL":
        return NOBODY
    controllers = re.split(
        r"[(),]", ",".join(map(evidence.conf.get, ("slurmctldhost", "controlmachine", "controladdr")))
    )
    if {host, short} & {*evidence.controllers, *controllers, "localhost", "127.0.0.1", "0.0.0.0"}:
        return NOBODY
    return evidence.addresses.get(host) or evidence.addresses.get(short) or (key if is_address else short)


def gather(evidence: Evidence) -> dict[str, Case]:
    cases = {}
    for cause, by_node in evidence.observations.items():
        if not cause.startswith("(") and by_node:
            case = cases[cause] = Case(cause, {})
            for key, observations in by_node.items():
                node = node_of(evidence, key)
                if node.startswith(HOST):
                    case.addresses.append(node[1:])
                case.seen.setdefault(NOBODY if node.startswith(HOST) else node, []).extend(observations)
    if "resume-timeout" not in cases and (failed := evidence.of(messages.RESUME_FAILED)):
        cases["power-program-failed"] = Case("power-program-failed", {NOBODY: list(failed)})
    _drop_mentions(cases)
    _drop_mended_accounting(evidence, cases)
    _fold_sequels(cases)
    _drop_what_passed(evidence, cases)
    _settle_gpu_counts(cases)
    _settle_prologs(cases)
    for consequence, causes in _CONSEQUENCES.items():
        if consequence in cases:
            possible = [cases[cause] for cause in causes if _may_explain(cases.get(cause), consequence)]
            if consequence == "controller-unreachable" and down_beside_another(evidence, cases[consequence]):
                # The other controller answers, so the caller's key, clock and config are fine.
                possible = [case for case in possible if case.cause in (*starts.OF_SLURMCTLD, "daemon-stopped")]
            _fold(cases[consequence], [case for case in possible if _same_connection(case, cases[consequence])])
    if vague := cases.get("out-of-service"):
        named = {node for case in cases.values() if case is not vague for node in case.nodes} | evidence.admin_drained
        vague.seen = {node: seen for node, seen in vague.seen.items() if node not in named}
        _fold(vague, [case for case in cases.values() if case.cause in (*SILENCING, *REGISTRATION, *DRAINING)])
    return {cause: case for cause, case in cases.items() if case.seen}


def down_beside_another(evidence: Evidence, case: Case) -> list[str]:
    """Return the controllers that `scontrol ping` shows as DOWN while it shows another as UP."""
    down = dict.fromkeys(seen.detail for seen in case.observations if seen.variant is Variant.OF_A_PING)
    return list(down) if any(seen.detail not in down for seen in evidence.of(messages.CONTROLLER_UP)) else []


def _may_explain(case: Case | None, consequence: str) -> bool:
    """Return whether a case can explain a consequence. A failed start explains only its own daemon's silence."""
    if case is None or case.cause not in (*starts.CAUSES, "daemon-stopped"):
        return case is not None
    programs = {seen.program for node in case.seen for seen in case.about(node)}
    if consequence == "controller-unreachable":
        return "slurmctld" in programs or (case.cause in starts.OF_SLURMCTLD and "slurmd" not in programs)
    return consequence not in SILENCE or "slurmd" in programs or not programs & {"slurmctld", "slurmdbd"}


def _same_connection(case: Case, consequence: Case) -> bool:
    """Return whether a failed handshake can be why a daemon gave no answer. For other pairs of cases, return True."""
    if case.cause not in messages.HANDSHAKE or not consequence.cause.endswith("-unreachable"):
        return True
    of_slurmdbd = any(seen.program == "slurmdbd" for seen in case.observations)
    if any(_NEVER_CONNECTED.search(seen.line) for seen in consequence.observations):
        # No key is shown before there is a connection. But a daemon may not start without munged.
        return case.cause == "munge-down" and (of_slurmdbd or consequence.cause == "controller-unreachable")
    if consequence.cause == "controller-unreachable":
        return True
    close = _close_in_time(consequence.observations, case.observations, _SAME_EXCHANGE)
    return close is not False and (of_slurmdbd or not case.nodes)


def _drop_mentions(cases: dict[str, Case]) -> None:
    """Drop reasons that were only mentioned in somebody's sentence, if there is any better evidence."""
    if any(seen.wording != MENTIONED for case in cases.values() for seen in case.observations):
        for case in cases.values():
            kept = [seen for seen in case.seen.pop(NOBODY, ()) if seen.wording != MENTIONED or seen.figures]
            if kept:
                case.seen[NOBODY] = kept


def _drop_what_passed(evidence: Evidence, cases: dict[str, Case]) -> None:
    for cause in ("not-responding", "gres-device-missing"):
        passed = []
        for key, observations in evidence.observations.get(cause, {}).items():
            back = evidence.of(messages.BACK, key)
            slight = all(seen.logged and seen.sure < Sure.HIGH and seen.count <= _FEW_PINGS for seen in observations)
            if slight and all(any(is_after(later, seen) for later in back) for seen in observations):
                node = node_of(evidence, key)
                if len(cases[cause].seen.get(node, ())) == len(observations):
                    del cases[cause].seen[node]
                    passed.append(node or "A node")
        if passed:
            what = (
                "missed a ping and then answered" if cause == "not-responding" else "waited for a GPU, which appeared"
            )
            evidence.note(f"{brief(sorted(passed, key=_natural))} {what}.")


def _drop_mended_accounting(evidence: Evidence, cases: dict[str, Case]) -> None:
    case, back = cases.get("accounting-unreachable"), evidence.of(messages.ACCOUNTING_BACK)
    if case and any(all(is_after(later, seen) for seen in case.observations) for later in back):
        del cases[case.cause]
        evidence.note("slurmdbd could not be reached for a time, and then answered.")


def _fold_sequels(cases: dict[str, Case]) -> None:
    """Move each line that only reports the end of a failure to the case of the line that gives its cause."""
    moves = sequels.moves({cause: case.seen for cause, case in cases.items()})
    for node, seen, cause in moves:
        source = cases[seen.cause].seen
        source[node].remove(seen)
        if not source[node]:
            del source[node]
        cases[cause].folded.setdefault(seen.cause, {}).setdefault(node, []).append(seen)


def _move(source: Case, node: str, target: Case) -> None:
    target.folded.setdefault(source.cause, {}).setdefault(node, []).extend(source.seen.pop(node))
    for cause, seen in source.folded.items():
        if node in seen:
            target.folded.setdefault(cause, {}).setdefault(node, []).extend(seen.pop(node))


def _settle_gpu_counts(cases: dict[str, Case]) -> None:
    """Choose between a changed and a low GPU count. Slurm logs every change, but only a refused one is the fault."""
    causes = ("gres-count-changed", "gres-count-low", "gres-device-missing")
    changed, low, missing = (cases.get(cause, Case(cause, {})) for cause in causes)
    for node, seen in list(changed.seen.items()):
        refused = [one for one in seen if one.sure is Sure.HIGH]
        lows = low.seen.get(node, [])
        if lows and any(all(is_after(one, other) for other in lows) for one in refused):
            _move(low, node, changed)
        elif lows or (node in missing.seen and not refused):
            _move(changed, node, low if lows else missing)


def _settle_prologs(cases: dict[str, Case]) -> None:
    """Move an unsure prolog failure to the cause that the node's reason shows. slurmctld logs them all alike."""
    prolog = cases.get("prolog-failed", Case("prolog-failed", {}))
    for other in filter(None, map(cases.get, ("job-setup-failed", "epilog-failed", "controller-prolog-failed"))):
        for node, seen in list(prolog.seen.items()):
            if node in other.seen and all(one.sure < Sure.HIGH for one in seen):
                _move(prolog, node, other)


def _fold(consequence: Case, causes: list[Case]) -> None:
    causes = [case for case in causes if case.seen]
    named = {case.cause: set(case.nodes) for case in causes}
    unnamed = [case for case in causes if NOBODY in case.seen and (not named[case.cause] or case.addresses)]
    spans = {case.cause: case.observations[:50] for case in causes}
    alone = len({seen.line for seen in consequence.observations}) == 1 or len(consequence.seen) == 1
    for node, seen in list(consequence.seen.items()):
        window = _WITHIN_A_BOOT if consequence.cause == "resume-timeout" else _SOON
        same = (
            case
            for case in causes
            if node in named[case.cause] and _close_in_time(seen, list(case.about(node)), _SAME_INCIDENT) is not False
        )
        if found := next(same, None):
            _move(consequence, node, found)
            continue
        for case in unnamed if node else causes:
            close = _close_in_time(seen, spans[case.cause], window)
            if close or (close is None and (alone or not node or case.cause in LAUNCH)):
                case.guessed |= bool(node) and consequence.cause in (*SILENCE, "out-of-service")
                case.addresses += consequence.addresses if not node else []
                _move(consequence, node, case)
                break


def _close_in_time(these: list[Observation], those: list[Observation], window: timedelta) -> bool | None:
    """Return whether the two lists were seen at about the same time, or None if the times are not known."""
    spans = [[(seen.first or seen.last, seen.last) for seen in side[:50] if seen.last] for side in (these, those)]
    if not all(spans):
        return None
    return any(_overlap(one, other, window) for one in spans[0] for other in spans[1])


def _overlap(one: tuple[datetime, datetime], other: tuple[datetime, datetime], window: timedelta) -> bool:
    times = [*one, *other]
    if any(time.year == NO_YEAR for time in times):
        times = [time.replace(year=NO_YEAR) for time in times]
    return times[0] - times[3] <= window and times[2] - times[1] <= window
