"""Slurm's ResumeProgram, SuspendProgram, ResumeFailProgram and PrologSlurmctld.

A hook only hints: the daemon polls for the truth. So whatever goes wrong on our side is ignored, and
the site's own program always runs. Start-up time matters, which is why so little is imported.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys

_HINT_WAIT = 0.03
_FIRST_WORD_WAIT = 0.5
_HEARTBEAT_WAIT = 3.0
"""The daemon writes to a waiting gate every second. Longer silence means that it is stuck."""
_NODE_LISTS = ("all_nodes", "nodes", "all_nodes_resume", "nodes_resume", "nodes_alloc")
"""The host lists in SLURM_RESUME_FILE. The first two are those of Slurm 22.05."""
_SPARE_DESCRIPTOR = 100
"""Above those that a shell script uses."""


def power(socket_path: str, ours: str, site_program: str) -> None:
    _call(socket_path, "/v1/wake", "", _HINT_WAIT, _HINT_WAIT)
    if site_program and len(sys.argv) > 1:
        names = expand(sys.argv[1])
        mine = set(expand(ours))
        theirs = [name for name in names if name not in mine]
        if theirs:
            if theirs != names and "SLURM_RESUME_FILE" in os.environ:
                _rewrite_resume_file(mine)
            _become(site_program, [sys.argv[1] if theirs == names else fold(theirs), *sys.argv[2:]])


def _rewrite_resume_file(mine: set[str]) -> None:
    """Take our names out of the JSON file in which Slurm lists this round's nodes and jobs."""

    def without_ours(record: dict[str, object]) -> dict[str, object]:
        lists = {key: expand(text) for key, text in record.items() if key in _NODE_LISTS and isinstance(text, str)}
        mixed = {key: names for key, names in lists.items() if not mine.isdisjoint(names)}
        return record | {key: fold([name for name in names if name not in mine]) for key, names in mixed.items()}

    # If it cannot be rewritten, no file is safer than one that would have our nodes started twice.
    path = os.environ.pop("SLURM_RESUME_FILE")
    try:
        # A minimal Python may lack these.
        import json
        import tempfile

        with os.fdopen(os.open(path, os.O_RDONLY), "rb") as original:
            # The file quotes users' text, which may hold any bytes.
            listed = json.loads(original.read().decode(errors="replace"), strict=False)
        jobs = map(without_ours, listed["jobs"])
        kept = without_ours(listed) | {"jobs": [job for job in jobs if job.get("nodes_resume", job.get("nodes"))]}
        if kept != listed:
            with tempfile.TemporaryFile("w") as copy:
                json.dump(kept, copy)
                # The site's program inherits this process's id and this descriptor, and the file ends with it.
                path = f"/proc/{os.getpid()}/fd/{os.dup2(copy.fileno(), _SPARE_DESCRIPTOR)}"
    except (ImportError, OSError, ValueError, LookupError, TypeError, AttributeError):
        return
    os.environ["SLURM_RESUME_FILE"] = path


def gate(socket_path: str, site_program: str) -> None:
    """Slurm looks at a starting job again when this exits, instead of at its next 30 s tick."""
    job, nodes = os.environ.get("SLURM_JOB_ID", ""), os.environ.get("SLURM_JOB_NODELIST", "")
    _call(socket_path, "/v1/gate", f"{job} {nodes}", _FIRST_WORD_WAIT, _HEARTBEAT_WAIT)
    if site_program:
        _become(site_program, sys.argv[1:])


def _call(socket_path: str, route: str, text: str, first_wait: float, later_wait: float) -> None:
    try:
        body = text.encode()
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            connection.settimeout(first_wait)
            connection.connect(socket_path)
            connection.sendall(f"POST {route} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
            while connection.recv(4096):
                connection.settimeout(later_wait)
        finally:
            connection.close()
    except (OSError, ValueError):
        return


def _become(program: str, arguments: list[str]) -> None:
    """The site's program takes this process's place, so Slurm gets its exit code."""
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    try:
        os.execv(program, [program, *arguments])
    except OSError as error:
        sys.exit(f"nodeward hook: cannot run {program}: {error.strerror}")


def expand(hostlist: str) -> list[str]:
    names: list[str] = []
    stems = [""]
    for piece in hostlist.split("]"):
        text, bracket, ranges = piece.partition("[")
        first, *others = text.split(",")
        stems = [stem + first for stem in stems]
        for other in others:
            names += stems
            stems = [other]
        if bracket:
            numbers = [number for part in ranges.split(",") for number in _numbers(part)]
            stems = [stem + number for stem in stems for number in numbers]
    return [name for name in names + stems if name]


def _numbers(part: str) -> list[str]:
    low, _, high = part.partition("-")
    return [str(number).zfill(len(low)) for number in range(int(low), int(high or low) + 1)]


def fold(names: list[str]) -> str:
    """Joins runs of numbered names, since one argument may hold no more than 128 KiB."""
    runs: list[tuple[str, str, str]] = []
    for name in names:
        stem = name.rstrip("0123456789")
        number = name[len(stem) :]
        last_stem, low, high = runs[-1] if runs else ("", "", "")
        if number and high and stem == last_stem and number == str(int(high) + 1).zfill(len(low)):
            runs[-1] = (stem, low, number)
        else:
            runs.append((stem, number, number))
    return ",".join(stem + low if low == high else f"{stem}[{low}-{high}]" for stem, low, high in runs)
