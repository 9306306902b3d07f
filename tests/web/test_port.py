"""The web port of a real daemon: its token, its guards, and how it follows the config."""

import json
import os
import select
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from nodeward.web.service import MOST_CONNECTIONS
from tests.cli.support import NODEWARD, refusal
from tests.waiting import eventually
from tests.web.support import free_port, get, listens


@contextmanager
def started(folder, *arguments, log="log"):
    environment = {**os.environ, "NODEWARD_CONFIG": str(folder.config)}
    with (folder.path / log).open("w") as output:
        # A shell has its background jobs ignore SIGINT, and a child would inherit that.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        command = [*NODEWARD, *arguments]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, preexec_fn=heed)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def configure(folder, port, more=""):
    folder.install_slurm()
    folder.write(top=f"[web]\nport = {port}\n{more}")
    return f"http://127.0.0.1:{port}/"


def test_only_the_token_shows_private_things_and_only_our_names_are_answered(folder):
    address = configure(folder, free_port(), 'names = ["hpc.example.org"]')
    assert "no token" in refusal(folder.run("web"), 1)
    with started(folder, "run"):
        eventually(lambda: listens(address))
        printed, file = folder.json("web"), folder.path / "state/web.token"
        token = printed["token"]
        assert printed["address"] == f"{address}#token={token}"
        assert file.stat().st_mode & 0o777 == 0o600

        for route in ("/api/month", "/api/node?name=cpu-1", "/api/logs?name=cpu-1", "/api/jobs?find=1"):
            assert [get(address, route, token=wrong)[0] for wrong in (None, token[:-1], "é")] == [401] * 3
        assert get(address, "/api/node?name=cpu-1", token=token)[0] == 200
        assert json.loads(get(address, "/api/month", token=token)[1])["estimate"]
        assert "not a node" in get(address, "/api/node?name=nobody", token=token)[1]
        assert "not a node's name" in get(address, "/api/logs?name=../..", token=token)[1]
        whole, bare = (json.loads(get(address, "/api/overview", token=given)[1]) for given in (token, "wrong"))
        assert whole.keys() - bare.keys() == {"jobs", "events", "spending", "out_of_service"}

        assert [get(address, route)[0] for route in ("/", "/metrics", "/healthz", "/static/..")] == [200, 200, 200, 404]
        assert get(address, "/")[2]["Content-Security-Policy"].startswith("default-src 'none'")
        assert get(address, "/api/overview", token=token, method="POST")[0] == 405
        hosts = {"localhost:1": 200, "[::1]:1": 200, "HPC.example.org": 200, "127.0.0.1.example.org": 421, "": 421}
        assert {host: get(address, "/api/overview", Host=host)[0] for host in hosts} == hosts

        file.chmod(0o644)
        eventually(lambda: get(address, "/api/month", token=token)[0] == 401)
        assert get(address, "/api/month", token=folder.json("web")["token"])[0] == 200
    assert token not in (folder.path / "log").read_text()


def test_a_taken_port_is_a_problem_until_it_is_free_and_reloads_move_or_close_the_port(folder):
    def troubles():
        done = folder.run("status", "--json")
        return done.stdout and [p["text"] for p in json.loads(done.stdout)["problems"] if p["cause"] == "daemon-web"]

    squatter = socket.create_server(("127.0.0.1", 0))
    first = configure(folder, squatter.getsockname()[1])
    with squatter, started(folder, "run") as daemon:
        assert "Address already in use" in eventually(troubles)[0]
        assert "Address already in use" in refusal(folder.run("web"), 1)
        squatter.close()
        eventually(lambda: troubles() == [])
        assert get(first, "/healthz")[0] == 200

        second = configure(folder, free_port())
        daemon.send_signal(signal.SIGHUP)
        eventually(lambda: listens(second))
        assert not listens(first)

        folder.write()
        daemon.send_signal(signal.SIGHUP)
        eventually(lambda: not listens(second))
        assert "the page is off" in refusal(folder.run("web"), 1)
        assert daemon.poll() is None
    assert (folder.path / "log").read_text().count("Address already in use") == 1


def test_idle_connections_make_room_for_new_ones(folder):
    port = free_port()
    address = configure(folder, port)
    with started(folder, "run"), ExitStack() as held:
        eventually(lambda: listens(address))
        idle = [
            held.enter_context(socket.create_connection(("127.0.0.1", port), 60)) for _ in range(MOST_CONNECTIONS + 1)
        ]
        eventually(lambda: get(address, "/healthz")[0] == 200 and select.select(idle[:1], [], [], 0)[0])
        assert idle[0].recv(1) == b""


@pytest.mark.slow
def test_status_watch_waits_for_the_daemon_and_follows_changes_until_ctrl_c(folder):
    folder.install_slurm()
    seen = (folder.path / "seen").read_text
    with started(folder, "status", "--watch", log="seen") as watcher:
        eventually(lambda: "the daemon is not running" in seen())
        with started(folder, "run"):
            eventually(lambda: "jobs waiting" in seen())
            assert "paused" not in seen()
            folder.run("pause")
            eventually(lambda: "paused" in seen())
        watcher.send_signal(signal.SIGINT)
        assert watcher.wait(60) == 0
