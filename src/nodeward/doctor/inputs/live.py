"""Reads the running Slurm cluster, and keeps only what is still true of it. Every command here only reads."""

import io
import os
import re
import shutil
import socket
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from nodeward.core.problem import BadInput
from nodeward.doctor import cases, messages
from nodeward.doctor.checks import controllers, gres
from nodeward.doctor.evidence import HOST, NOBODY, Evidence, ListedNode, Observation, Sure, Variant, quoted
from nodeward.doctor.inputs import daemons, jobs, listings, reading
from nodeward.doctor.inputs.origin import Origin
from nodeward.doctor.report import counted
from nodeward.doctor.rules import starts
from nodeward.schedulers.commands import Commands
from nodeward.schedulers.presence import SLURM_CONFS
from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.slurm.parse import scontrol
from nodeward.schedulers.slurm.parse.conf_file import ConfLine
from nodeward.schedulers.slurm.setup import differences
from nodeward.schedulers.slurm.setup.changes import RECONFIGURE_RESTARTS

_TIMEOUT = 60.0
_CONTROLLER_TAIL = 64 << 20
_NODE_TAIL = 256 << 10
_NODE_LOGS = 200
_NEXT_PING = timedelta(minutes=1)
_RECENT = timedelta(minutes=10)
_BEFORE_THE_REASON = timedelta(hours=1)
_OF_NO_NODE = (*messages.HANDSHAKE, "name-resolution", "quota", "no-capacity", "accounting-unreachable")
_OF_A_STOPPED_CONTROLLER = (*starts.CAUSES, "daemon-stopped")
_UNSETTLED = frozenset({"NOT_RESPONDING", "POWERING_UP", "UNKNOWN", "REBOOT"})


class NoSlurm(BadInput):
    """This host is not part of a Slurm cluster."""


def _commands() -> Commands:
    reshaping = ("SCONTROL_", "SQUEUE_", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(reshaping)}
    return Commands(None, environment | {"LC_ALL": "C"}, _TIMEOUT, "Slurm's client commands")


def read(evidence: Evidence) -> list[str]:
    """Read the live cluster into the evidence, and return a name for each source that was read. Raises NoSlurm."""
    hint = "run this on the cluster's controller, or give it logs and listings: nodeward doctor FILE..."
    if not shutil.which("scontrol"):
        raise NoSlurm(f"there is no Slurm here: scontrol is not on PATH; {hint}")
    commands = _commands()
    known = [Path(path) for path in (os.environ.get("SLURM_CONF"), *SLURM_CONFS) if path]
    if os.environ.get("SLURM_CONF") and not os.path.lexists(known[0]):
        raise NoSlurm(f"there is no Slurm here: SLURM_CONF names {known[0]}, which does not exist; {hint}")
    running, failure = _ask(commands, "show", "config")
    if re.search("configuration source|Unable to process configuration", failure) and not any(
        map(os.path.exists, known)
    ):
        raise NoSlurm(f"there is no Slurm here: scontrol finds no slurm.conf; {hint}")
    settings = scontrol.configuration(running)
    if "slurm_conf" in settings:
        known.insert(bool(os.environ.get("SLURM_CONF")), Path(settings["slurm_conf"]))
    done = _config(evidence, next((path for path in known if os.access(path, os.R_OK)), None), settings)
    if not failure:
        listing, failure = _ask(commands, "--all", "show", "nodes")
        for record in scontrol.records(listing):
            listings.read_node(evidence, record)
    # scontrol ends with a fatal error over its own config or plugins, before it asks anything of slurmctld.
    never_asked = "fatal: " in failure and "Unable to contact" not in failure
    if failure and not never_asked:
        _unreachable(evidence, failure)
    elif not failure:
        done.insert(0, f"Slurm {settings.get('slurm_version', '')} with {counted(len(evidence.shown), 'node')}")
        _compare_nodes(evidence, scontrol.Running.parse(settings, listing, ""))
        jobs.read_live(evidence, commands)
    controllers.check(evidence, settings)
    done += _this_host(evidence, commands)
    done += _logs(evidence, commands, settings)
    _drop_just_resumed(evidence, datetime.now())
    _note_unknown_errors(evidence, datetime.now())
    _keep_current(evidence, datetime.now(), answered=not failure)
    if never_asked:
        evidence.observations.pop(messages.UNKNOWN_ERROR, None)
        evidence.note("scontrol cannot run here, so the daemons and the nodes were not checked.")
        _read_failure(evidence, failure)
    elif not failure:
        daemons.ask(evidence, commands.environment, settings)
    return done


def _ask(commands: Commands, *arguments: str) -> tuple[str, str]:
    """Run scontrol, and return its output and its error message. One of the two is empty."""
    try:
        reply = commands.attempt("scontrol", *arguments)
    except SchedulerError as error:
        return "", str(error)
    return (reply.out, "") if not reply.code else ("", reply.errors.strip() or str(reply.refusal()))


def _read_failure(evidence: Evidence, failure: str) -> None:
    stamp = datetime.now().isoformat(timespec="seconds")
    reading.text(evidence, [f"[{stamp}] {line}\n" for line in failure.split("\n")[:50]], Origin("scontrol"))


def _unreachable(evidence: Evidence, failure: str) -> None:
    _read_failure(evidence, failure)
    evidence.observations.pop("controller-unreachable", None)
    evidence.see(Observation("controller-unreachable", "scontrol", quoted(failure.split("\n")[-1]), Sure.LOW))


def _config(evidence: Evidence, path: Path | None, running: dict[str, str]) -> list[str]:
    evidence.version = scontrol.version(running)
    if scontrol.has_drifted(running):
        line = f"scontrol show config: HASH_VAL = {running['hash_val']}"
        evidence.see(Observation("conf-mismatch", "hash", quoted(line), variant=Variant.FILE_CHANGED))
    evidence.controllers.update(
        name
        for key, value in running.items()
        if key.startswith("slurmctldhost")
        for name in re.findall(r"[\w.-]+", value)
    )
    if not path:
        evidence.note("slurm.conf cannot be read here, so it was not checked.")
        return []
    files = [file for file in (path, path.with_name("gres.conf")) if os.access(file, os.R_OK)]
    for file in files:
        reading.ConfLoader(evidence).read(file)
    if not evidence.conf.gres:
        # A controller often has an empty one, while each node has its own.
        evidence.conf.has_gres_file = False
    return list(map(str, files))


def _compare_nodes(evidence: Evidence, running: scontrol.Running) -> None:
    """Note what it would cost to have slurmctld read its files as they now are."""
    conf = evidence.conf
    if conf.nodes and not conf.partial and scontrol.has_drifted(running.config):
        defined = {name: line.values for name, line in conf.nodes.items()}
        partitions = {line.values["partitionname"] for line in conf.partitions}
        evidence.endangered = tuple(differences.endangered(running.nodes, defined, partitions))
        evidence.nodes_compared = True
    removed = any(name not in conf.nodes for name in evidence.endangered)
    evidence.needs_restart = evidence.version < RECONFIGURE_RESTARTS and (removed or _has_new_nodes(evidence))


def _has_new_nodes(evidence: Evidence) -> bool:
    hidden = ("FUTURE",) if evidence.conf.has("privatedata", "cloud") else ("FUTURE", "CLOUD")
    absent = (line for name, line in evidence.conf.nodes.items() if name not in evidence.shown)
    return any(line.values.get("state", "").upper() not in hidden for line in absent)


def _this_host(evidence: Evidence, commands: Commands) -> list[str]:
    """Check this host's hardware, if it is a node. No other node's hardware can be seen from here."""
    host, nodes = socket.gethostname().partition(".")[0], evidence.conf.nodes
    node = host if host in nodes else evidence.addresses.get(host, "")
    if node not in nodes:
        return []
    gres.devices(evidence, node, os.path.exists)
    try:
        printed = commands.run("slurmd", "-C")
    except SchedulerError as error:
        evidence.note(f"This host's hardware was not checked: {error}")
        return []
    for line in printed.split("\n"):
        if line.startswith("NodeName="):
            evidence.hardware[node] = ConfLine.parse(line)
    return ["slurmd -C"]


def _logs(evidence: Evidence, commands: Commands, running: dict[str, str]) -> list[str]:
    paths = {key: running.get(key) or evidence.conf.get(key) for key in ("slurmctldlogfile", "slurmdlogfile")}
    done = []
    if _tail(evidence, paths["slurmctldlogfile"], _CONTROLLER_TAIL, Origin("slurmctld")):
        done.append(paths["slurmctldlogfile"])
    elif _journal(evidence, commands):
        done.append("slurmctld's journal")
    else:
        evidence.note(
            "slurmctld's log cannot be read here, so some causes cannot be seen. Run this as root on the controller."
        )
    pattern, host = paths["slurmdlogfile"], socket.gethostname().partition(".")[0]
    # Only with the node's name in it can a path be another node's, on a shared disk.
    sick = [name for name, shown in evidence.shown.items() if _is_sick(shown) and ("%" in pattern or name == host)]
    logs = sum(
        _tail(evidence, re.sub("%[nh]", name, pattern), _NODE_TAIL, Origin("slurmd", name))
        for name in sick[:_NODE_LOGS]
    )
    return [*done, *([f"the slurmd logs of {logs} of the nodes"] if logs else [])]


def _tail(evidence: Evidence, path: str, size: int, origin: Origin) -> bool:
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as stream:
            if stream.seek(max(0, os.fstat(stream.fileno()).st_size - size)):
                stream.readline(size)
            reading.log(evidence, stream, path, origin)
    except OSError:
        return False
    except BadInput as error:
        evidence.note(f"{error}; it was not read to its end.")
    return True


def _journal(evidence: Evidence, commands: Commands) -> bool:
    try:
        text = commands.run("journalctl", "--quiet", "--unit=slurmctld", "--output=short-iso", "--lines=50000")
    except SchedulerError:
        return False
    reading.log(evidence, io.BytesIO(text.encode()), "the journal", Origin("slurmctld"))
    return bool(text.strip())


def _is_sick(shown: ListedNode) -> bool:
    return shown.closed or (bool(shown.flags & _UNSETTLED) and not shown.off)


def _drop_just_resumed(evidence: Evidence, now: datetime) -> None:
    """Drop the silence of nodes that were just resumed. A resume sets NOT_RESPONDING until the next ping."""
    for node, resumes in evidence.observations.get(messages.RESUMED, {}).items():
        shown = evidence.shown.get(node)
        if shown and not shown.closed and any(seen.last and now - seen.last < _NEXT_PING for seen in resumes):
            evidence.observations.get("not-responding", {}).pop(node, None)


def _note_unknown_errors(evidence: Evidence, now: datetime) -> None:
    """Note the recent errors that have no rule. On a live cluster, the nodes' state says whether anything is wrong."""
    if recent := [seen for seen in evidence.of(messages.UNKNOWN_ERROR) if seen.last and seen.last > now - _RECENT]:
        evidence.note(
            f"In the last 10 minutes the log has {counted(len(recent), 'error')} that doctor has no rule for, such as: "
            f"{recent[-1].line} Give the log to doctor as a file to see them all."
        )


def _keep_current(evidence: Evidence, now: datetime, *, answered: bool) -> None:
    """Drop the logged faults that the nodes' present state shows to be over. A log remembers them long after."""
    reloaded = max((seen.place for seen in evidence.of(messages.RELOADED)), default=0)
    # If every node answers, an error that names no node ended when the last slurmd started.
    unheard = any(shown.flags & _UNSETTLED and not shown.off for shown in evidence.shown.values())
    started = (shown.started for shown in evidence.shown.values() if shown.started and not unheard)
    mended = max(started, default=datetime.min)
    for cause, by_node in list(evidence.observations.items()):
        if cause in (messages.ENCODED, messages.DECODED, messages.ACCOUNTING_BACK):
            continue
        named = {cases.node_of(evidence, key) for key in by_node} & evidence.shown.keys()
        kept = {}
        for key, observations in by_node.items():
            node = cases.node_of(evidence, key)
            stands = partial(_still_stands, evidence, node, reloaded, now, mended, answered)
            if current := tuple(seen for seen in observations if not seen.logged or stands(seen)):
                kept[key] = current
        # Lines that name nobody go with those that do.
        if named and not any(cases.node_of(evidence, key) for key in kept):
            kept = {key: own for key, old in kept.items() if (own := tuple(seen for seen in old if not seen.logged))}
        evidence.observations[cause] = kept


def _still_stands(
    evidence: Evidence, node: str, reloaded: int, now: datetime, mended: datetime, answered: bool, seen: Observation
) -> bool:
    """Return whether a logged fault is still true. `reloaded` is the place of slurmctld's last reload in the log."""
    shown, cause, at = evidence.shown.get(node), seen.cause, seen.last
    if at is None:
        return False
    if shown is None:
        if cause == "power-saving-off":
            return seen.place > reloaded - 200
        if cause == messages.UNKNOWN_ERROR:
            return not answered and at > now - _RECENT
        matters = cause in _OF_NO_NODE or (cause in _OF_A_STOPPED_CONTROLLER and not answered)
        # A look-up of no named host fails whenever a cloud node is off.
        matters &= cause != "name-resolution" or not answered or (node != NOBODY and not node.startswith(HOST))
        return matters and at > max(now - _RECENT, datetime.min if node else mended)
    started = shown.started or datetime.min
    if cause == "conf-mismatch":
        return not shown.off and at >= started and seen.place > reloaded
    if not _is_sick(shown) or node in evidence.admin_drained:
        return False
    if any(not other.logged for other in evidence.of(cause, node)):
        return at >= (shown.since or now) - _BEFORE_THE_REASON
    unheard = bool(shown.flags & _UNSETTLED) or shown.off
    since = max(started, (shown.since if shown.closed and shown.since else now) - _BEFORE_THE_REASON)
    explains = cause in (*cases.SILENCING, *cases.LAUNCH, messages.REFUSED, "daemon-stopped", "conf-error")
    booting = "POWERING_UP" in shown.flags and cause == "name-resolution"
    return unheard and explains and not booting and at >= since
