"""nodeward's node agent. Usage: python3 agent.py SETTINGS.json

It proves itself to the daemon, writes the site's files, checks the node, starts the scheduler's daemon and keeps
reporting. This one file is all of it: it needs Python 3.9 and nothing else.
"""

from __future__ import annotations

import base64
import contextlib
import fcntl
import glob
import hashlib
import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PROTOCOL = 1
LOG_TAIL = 16 * 1024
"""Bytes of each log in a report."""
_MAX_REPLY = 16 * 1024 * 1024
_TIMEOUT = 15.0
_LONGEST_RETRY = 5.0
_MAX_LOG = 1024 * 1024
_IDLE_FLAGS = {"IDLE", "CLOUD", "NOT_RESPONDING"}
"""Any other flag means a job, a drain, a reservation, a reboot, or something that we do not know."""


class Failed(Exception):
    """The essence comes first: `sinfo -R` shows 20 characters."""


class Unheard(Exception):
    pass


def write(path: Path, data: bytes, mode: int = 0o600, owner: str | None = None, group: str | None = None) -> None:
    """Whole or not at all, and never open to others on the way."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if owner or group:
                # By descriptor, since the folder may belong to a user who could swap the name for a link.
                chown: Any = shutil.chown
                chown(file.fileno(), owner, group)
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def tail(path: Path, size: int = LOG_TAIL) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size).decode(errors="replace")
    except OSError as error:
        return f"cannot read {path}: {error.strerror}\n"


def running(name: str) -> bool:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (process / "comm").read_bytes()[:-1] == name.encode()[:15]:
                words = (process / "cmdline").read_bytes().split(b"\0")
                # A zombie has no words, and Slurm keeps one `slurmstepd infinity` that belongs to no job.
                if words[0] and words[1:2] != [b"infinity"]:
                    return True
    return False


class Node:
    """This computer, and what the daemon has told it to be."""

    def __init__(self, folder: Path, orders: dict[str, Any]) -> None:
        self.folder = folder
        self.orders = orders

    def run(self, command: Sequence[str], what: str = "") -> str:
        """Its output is a file and not a pipe, so a daemon that it leaves behind holds nothing up."""
        facts = {key: self.orders[key] for key in ("node", "pool", "scheduler")}
        words = [re.sub(r"\{(node|pool|scheduler)\}", lambda found: facts[found[1]], word) for word in command]
        variables = {**os.environ, **{f"NODEWARD_{key.upper()}": value for key, value in facts.items()}}
        what, limit, path = what or Path(words[0]).name, self.orders["command_timeout"], self.folder / "output"
        try:
            path.unlink(missing_ok=True)
            path.touch(mode=0o600)
            with path.open("wb") as file:
                process = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=variables, start_new_session=True
                )
        except OSError as error:
            raise Failed(f"{what}: cannot run {words[0]}: {error.strerror}") from None
        try:
            failure = f"exit {process.returncode}" if process.wait(limit) else ""
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(1)
            failure = f"no end in {limit:g}s"
        output = tail(path).strip()
        if failure:
            log(self.folder, f"{' '.join(words)}: {failure}\n{output[-4000:]}".strip())
            last = output.rpartition("\n")[2][:200]
            raise Failed(f"{what}: {last} ({failure})" if last else f"{what}: {failure}")
        return output

    def set_up(self, files: list[dict[str, Any]]) -> None:
        facts = "".join(f"NODEWARD_{key.upper()}={self.orders[key]}\n" for key in ("node", "pool", "scheduler"))
        write(self.folder / "environment", facts.encode())
        if self.orders["set_hostname"] and socket.gethostname().partition(".")[0] != self.orders["node"]:
            try:
                socket.sethostname(self.orders["node"])
            except OSError as error:
                raise Failed(f"cannot set the host name: {error.strerror}") from None
        for file in files:
            path = Path(file["path"])
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                write(path, base64.b64decode(file["data"]), int(file["mode"], 8), file["owner"], file["group"])
            except (OSError, LookupError) as error:
                raise Failed(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
        for command in self.orders["prepare"]:
            self.run(command)

    def check(self, clock: float) -> None:
        """`clock` is the daemon's time less our monotonic time."""
        self._check_size()
        deadline = time.monotonic() + self.orders["settle"]
        while fault := self._clock_fault(clock) or self._mount_fault() or self._gpu_fault():
            if time.monotonic() >= deadline:
                raise Failed(fault)
            time.sleep(0.5)
        for command in self.orders["checks"]:
            self.run(command)

    def _check_size(self) -> None:
        cpus = len(re.findall(r"^processor\b", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        if cpus < self.orders["cpus"]:
            raise Failed(f"CPUs {cpus} < {self.orders['cpus']}: fewer than the pool's `cpus`")
        memory = int(Path("/proc/meminfo").read_text().partition("MemTotal:")[2].split()[0]) // 1024
        if memory < self.orders["memory"]:
            raise Failed(f"memory {memory} < {self.orders['memory']} MB: less than the pool's `memory`")

    def _gpu_fault(self) -> str:
        found = len(glob.glob(self.orders["gpu_files"]))  # noqa: PTH207 (Path.glob takes no full path)
        wanted = self.orders["gpus"]
        return f"GPUs {found} < {wanted}: counting {self.orders['gpu_files']}" if found < wanted else ""

    def _clock_fault(self, clock: float) -> str:
        skew, limit = time.time() - time.monotonic() - clock, self.orders["max_clock_skew"]
        words = f"clock {abs(skew):.0f}s {'ahead' if skew > 0 else 'behind'}: the limit is {limit:g}s"
        return words if abs(skew) > limit else ""

    def _mount_fault(self) -> str:
        for path in self.orders["mounts"]:
            faults: list[str] = []
            # A look at a dead file server never returns.
            look = threading.Thread(target=_look_at_mount, args=(path, faults), daemon=True)
            look.start()
            look.join(self.orders["command_timeout"])
            if look.is_alive() or faults:
                return faults[0] if faults else f"mount hangs: {path}"
        return ""

    def reason_to_stay(self) -> str:
        """Empty only when the computer and the scheduler both show an idle node in service."""
        looks = {"slurm": self._use_in_slurm, "gridengine": self._use_in_grid_engine}
        look = looks.get(self.orders.get("scheduler_kind", "slurm"))
        try:
            if running(self.orders["job_process"]):
                return "a job's process is running"
            return look(self.orders["node"]) if look else "cannot ask this scheduler whether the node is in use"
        except (Failed, OSError) as error:
            return f"cannot tell whether the node is in use ({error})"

    def _use_in_slurm(self, name: str) -> str:
        programs = self.orders["slurm_bin_dir"]
        shown = self.run([f"{programs}/scontrol", "show", "node", name])
        state = re.search(r"^\s*State=(\S+)", shown, re.MULTILINE)
        flags = set(state[1].rstrip("*").split("+")) if state else set()
        if "IDLE" not in flags or not flags <= _IDLE_FLAGS:
            return f"the node's state is {state[1] if state else 'unknown'}"
        # A suspended job leaves its node looking idle.
        if self.run([f"{programs}/squeue", "--all", "--local", "--noheader", "--format=%i", f"--nodelist={name}"]):
            return "the scheduler has a job here"
        return ""

    def _use_in_grid_engine(self, name: str) -> str:
        """A parallel job holds slots on hosts where it has no process yet."""
        shown = self.run(
            [f"{self.orders['gridengine_bin_dir']}/qstat", "-xml", "-f", "-u", "*", "-s", "rs", "-q", f"*@{name}"]
        )
        if "<job_list" in shown or re.search(r"<slots_(used|resv)>(?!0<)", shown):
            return "the scheduler has a job here"
        # Only the end of a long answer is kept.
        if not (shown.startswith("<?xml") and "<Queue-List>" in shown and shown.endswith("</job_info>")):
            return "the node's state is unknown"
        states = (state for state in re.findall(r"<state>(.*?)</state>", shown) if state.strip("au"))
        return next((f"the node's state is {state}" for state in states), "")


def _look_at_mount(path: str, faults: list[str]) -> None:
    try:
        # Opening it also wakes an automounter.
        os.scandir(path).close()
        real = re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", os.path.realpath(path))
        mounted = [line.split(" ") for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()]
        if not any(fields[1] == real and fields[2] != "autofs" for fields in mounted):
            faults.append(f"not mounted: {path}")
        os.statvfs(path)
    except OSError as error:
        faults.append(f"not mounted: {path} ({error.strerror})")


def log(folder: Path, words: str) -> None:
    line = f"{time.strftime('%Y-%m-%dT%H:%M:%S')} nodeward-agent: {words}\n"
    path = folder / "agent.log"
    with contextlib.suppress(OSError):
        print(line, end="", file=sys.stderr, flush=True)
    with contextlib.suppress(OSError):
        path.touch(mode=0o600)
        with path.open("ab") as file:
            file.write(line.encode(errors="replace"))
        if path.stat().st_size > _MAX_LOG:
            write(path, tail(path).encode())


def exchange(settings: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    """One line of JSON each way. Nothing is sent until the certificate has proved to be the pinned one."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    where = (settings["address"], settings["port"])
    try:
        with socket.create_connection(where, _TIMEOUT) as plain, context.wrap_socket(plain) as connection:
            if hashlib.sha256(connection.getpeercert(True) or b"").hexdigest() != settings["certificate"]:
                raise Unheard(f"{where[0]}:{where[1]} shows the wrong certificate, so nothing was sent to it")
            connection.sendall(json.dumps({"protocol": PROTOCOL, **request}).encode() + b"\n")
            with connection.makefile("rb") as replies:
                return dict(json.loads(replies.readline(_MAX_REPLY)))
    except (OSError, ValueError, TypeError) as error:
        raise Unheard(f"no answer from the daemon at {where[0]}:{where[1]}: {error}") from None


class Agent:
    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._settings = settings
        self._folder = folder
        self._heard_at = time.monotonic()
        self._said: dict[str, str] = {}
        self._logs_sent = ""
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._memory: dict[str, Any] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._memory = json.loads((folder / "memory.json").read_text())
        # A key that came with a copied disk is known to other machines.
        owner = hashlib.sha256(settings["token"].encode()).hexdigest()
        if self._memory.get("owner") != owner:
            self._memory = {"owner": owner, "key": os.urandom(32).hex()}
            # On the disk before it is sent, since the token works only once.
            self._save()

    @property
    def _node(self) -> Node:
        return Node(self._folder, self._memory["orders"])

    def live(self) -> None:
        # An agent that is restarted must not rewrite files or restart munge under running jobs.
        if self._memory.get("started") != self._boot:
            self._remember(stopped=False)
            self._join()
        while self._beat():
            time.sleep(self._node.orders["heartbeat"])

    def _join(self) -> None:
        reply = self._insist("join", token=self._settings["token"])
        clock = reply["time"] - time.monotonic()
        node = self._node
        self._say("join", f"this machine is {node.orders['node']}")
        try:
            if reply.get("failure"):
                raise Failed(reply["failure"])
            node.set_up(reply["files"])
            node.check(clock)
            self._check_munge(node)
            self._say("join", "all checks passed; starting the scheduler's daemon")
            node.run(node.orders["start"], "cannot start")
            self._remember(started=self._boot)
            self._await_joining(node)
        except Exception as error:
            words = str(error) if isinstance(error, Failed) else f"agent error: {error!r}"
            self._say("join", f"failed: {words}")
            self._insist("fail", words=words[:500])

    def _check_munge(self, node: Node) -> None:
        """With the wrong key slurmd runs but never registers, and some versions log nothing about it."""
        if node.orders["check_munge"] and (munge := shutil.which("munge")):
            credential = node.run([munge, "--no-input"])
            if self._insist("beat", credential=credential[:2000]).get("wrong_key"):
                raise Failed("wrong munge key: the daemon's host rejects this node's credentials")

    def _await_joining(self, node: Node) -> None:
        name, pause, missing = node.orders["scheduler_process"], 0.5, 0
        while True:
            time.sleep(min(pause, node.orders["heartbeat"]))
            reply = self._ask("beat")
            if reply and not reply["booting"]:
                return
            # Twice, since a service may be between two of its processes.
            missing = 0 if running(name) else missing + 1
            if missing > 1:
                last = tail(Path(node.orders["scheduler_log"])).strip().rpartition("\n")[2]
                raise Failed(f"{name} died: {last}")
            if self._overdue():
                return
            pause = min(2 * pause, _LONGEST_RETRY)

    def _beat(self) -> bool:
        """False once the machine is shutting down."""
        self._ask("beat")
        try:
            self._start_again()
            return not (self._overdue() and self._shut_down())
        except (Failed, OSError) as error:
            self._say("dead man", f"staying up: {error}")
            return True

    def _overdue(self) -> bool:
        limit = self._node.orders["dead_man"]
        return limit is not None and time.monotonic() - self._heard_at > limit

    def _shut_down(self) -> bool:
        node = self._node
        if self._memory.get("keep") or self._memory.get("started") != self._boot:
            raise Failed("the node was held, drained or failed when the daemon last spoke")
        if reason := node.reason_to_stay():
            raise Failed(reason)
        self._remember(stopped=True)
        try:
            node.run(node.orders["stop"], "cannot stop")
            if running(node.orders["scheduler_process"]):
                raise Failed("the scheduler's daemon did not stop")
            # No job can start now, but one may have come since the first look.
            self._ask("beat")
            if reason := node.reason_to_stay() if self._overdue() else "the daemon is back":
                raise Failed(reason)
            self._say("dead man", "nothing heard from the daemon, and the node is idle: shutting down")
            node.run(node.orders["shutdown"], "cannot shut down")
        except (Failed, OSError):
            # A whole new wait, so that a lasting fault does not stop and start the scheduler's daemon on every beat.
            self._heard_at = time.monotonic()
            self._start_again()
            raise
        return True

    def _start_again(self) -> None:
        if self._memory.get("stopped"):
            self._node.run(self._node.orders["start"], "cannot start")
            self._remember(stopped=False)

    def _insist(self, verb: str, **facts: str) -> dict[str, Any]:
        """A refusal may pass too: the daemon learns some machines' addresses only from its next listing."""
        pause = 0.2
        while not (reply := self._ask(verb, **facts)):
            time.sleep(pause * (0.5 + os.urandom(1)[0] / 510))
            pause = min(1.5 * pause, _LONGEST_RETRY)
        return reply

    def _ask(self, verb: str, **facts: str) -> dict[str, Any] | None:
        logs = f"==> agent <==\n{tail(self._folder / 'agent.log')}"
        if orders := self._memory.get("orders"):
            logs += f"\n==> {orders['scheduler_log']} <==\n{tail(Path(orders['scheduler_log']))}"
        request = {"verb": verb, "key": self._memory["key"], "ticket": self._memory.get("ticket", ""), **facts}
        request["host_key"] = " ".join(tail(Path(self._settings["host_key"]), 2000).split()[:2])
        request["logs"] = "" if logs == self._logs_sent else logs
        try:
            reply = exchange(self._settings, request)
        except Unheard as error:
            self._say("daemon", str(error))
            return None
        # Even a refusal shows that the daemon is there to end this machine.
        self._heard_at = time.monotonic()
        if "refused" in reply:
            self._say("daemon", f"the daemon refused: {reply['refused']}")
            return None
        self._say("daemon", "the daemon answers")
        self._logs_sent = logs if reply["has_logs"] else ""
        self._remember(ticket=reply["ticket"], orders=reply["orders"], keep=reply["keep"])
        return reply

    def _remember(self, **facts: object) -> None:
        if any(self._memory.get(key) != value for key, value in facts.items()):
            self._memory.update(facts)
            try:
                self._save()
            except OSError as error:
                self._say("disk", f"cannot write in {self._folder}: {error.strerror}")

    def _save(self) -> None:
        write(self._folder / "memory.json", json.dumps(self._memory).encode())

    def _say(self, subject: str, words: str) -> None:
        if self._said.get(subject) != words:
            self._said[subject] = words
            log(self._folder, words)


def main(arguments: Sequence[str]) -> None:
    if len(arguments) != 1:
        sys.exit("usage: agent.py SETTINGS.json; `nodeward render --agent image` prints both files")
    path = Path(arguments[0]).absolute()
    try:
        settings = json.loads(path.read_text())
        settings = {key: settings[key] for key in ("address", "port", "certificate", "token", "host_key")}
        fcntl.flock(os.open(path.parent, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        agent = Agent(settings, path.parent)
    except BlockingIOError:
        sys.exit(f"another agent is running on {path.parent}; stop it first")
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"cannot use {path} ({error!r}); run as root, with the file from `nodeward render --agent image`")
    agent.live()


if __name__ == "__main__":
    main(sys.argv[1:])
