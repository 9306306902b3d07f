"""The operator's commands while the config file is broken, and `nodeward reload`."""

import json
import os
import pwd
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from nodeward.cli.client import Client, socket_path, whereabouts
from nodeward.config import file
from nodeward.core.problem import BadInput
from tests.cli.support import NODEWARD, new_folder, pool, refusal
from tests.service.support import status
from tests.waiting import eventually
from tests.web.test_port import free_port

# Nearly every case runs the command several times.
pytestmark = pytest.mark.slow

LEGIBLE = {
    "at the end": lambda text: text + "[[[",
    "at the top": lambda text: "[[[\n" + text,
    "an open string above": lambda text: 'x = """\n' + text,
    "a table above": lambda text: "[oops]\n" + text,
    "no closing quote": lambda text: text.replace('/state"', "/state"),
    "curly quotes": lambda text: text.replace('"', "\u201d"),
    "a colon": lambda text: text.replace("state_dir =", "state_dir:"),
    "a misspelt key": lambda text: text.replace("state_dir", "state_dri"),
    "given twice": lambda text: text.replace("[scheduler]", 'state_dir = "/other"\n[scheduler]'),
    "a wrong socket": lambda text: "socket = 5\n" + text,
    "a broken first table": lambda text: text.replace("[scheduler]", "[scheduler"),
    "a wrong value": lambda text: text.replace("cpus = 4", 'cpus = "many"'),
    "an unknown key": lambda text: "maxx = 1\n" + text,
}
LOST = {
    "empty": lambda text: "",
    "not text": lambda text: "\0" * 99,
    "the line is gone": lambda text: text.replace("state_dir", "#"),
    "another folder": lambda text: text.replace('/state"', '/moved"'),
}


@pytest.fixture(scope="module")
def daemon():
    with new_folder() as folder:
        folder.install_slurm()
        folder.write(top=f"[web]\nport = {free_port()}")
        process = subprocess.Popen([*NODEWARD, "run", "--config", folder.config])
        try:
            eventually(lambda: (status(folder) or {}).get("read_at") and (folder.path / "state/web.token").exists())
            yield folder, process, folder.config.read_text()
        finally:
            process.kill()
            process.wait()


@pytest.fixture
def running(daemon):
    folder, process, good = daemon
    yield folder
    folder.config.write_text(good)
    assert process.poll() is None


@pytest.mark.parametrize("how", LEGIBLE)
def test_the_state_is_found_from_the_lines_that_can_be_read(folder, how):
    folder.state_file.parent.mkdir()
    folder.state_file.touch()
    folder.config.write_text(LEGIBLE[how](folder.config.read_text()))
    assert whereabouts(folder.config).socket_path == folder.socket


def test_the_default_place_is_not_guessed_for_a_file_whose_own_place_is_illegible(folder):
    folder.edit(f'"{folder.path}/state"', "state")
    assert file.salvage(folder.config) is None
    with pytest.raises(BadInput, match="not valid TOML"):
        socket_path(folder.config)


@pytest.mark.parametrize("how", [*LEGIBLE, *LOST, "deleted"])
def test_a_running_daemon_is_reached_whatever_became_of_its_config(running, how):
    if how == "deleted":
        running.config.unlink()
    else:
        running.config.write_text((LEGIBLE | LOST)[how](running.config.read_text()))
    assert socket_path(running.config) == running.socket
    assert Client.of(running.config).get("/v1/status")["cluster"] == "test"


def test_each_kind_of_command_works_after_a_syntax_error(running):
    address = running.json("web")["address"]
    running.config.write_text(running.config.read_text() + "[[[")
    commands = ("stop --force", "hold cpu-1", "why cpu", "events", f"backup {running.path}/backup.db")
    assert [running.run(*words.split()).stderr for words in commands] == [""] * len(commands)
    assert running.json("status")["pools"][0]["stopped"]
    assert running.json("web")["address"] == address


def test_another_user_who_takes_the_locators_name_is_not_believed(folder):
    # Only root can become another user.
    uid = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else os.geteuid()
    script = (
        "import os, socket, sys; os.setuid(int(sys.argv[1])); server = socket.socket(socket.AF_UNIX)\n"
        "server.bind('\\0' + sys.argv[2]); server.listen(); print(flush=True)\n"
        'server.accept()[0].send(b\'{"state_dir": "/theirs"}\')'
    )
    command = [sys.executable, "-c", script, str(uid), file.locator_address(folder.config)[1:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as other:
        other.stdout.readline()
        found = whereabouts(folder.config).state_dir
    assert found == (Path("/theirs") if uid == os.geteuid() else folder.path / "state")


def test_a_daemon_starts_although_the_locators_name_is_taken(folder):
    folder.install_slurm()
    with socket.socket(socket.AF_UNIX) as taken:
        taken.bind(file.locator_address(folder.config))
        with subprocess.Popen([*NODEWARD, "run", "--config", folder.config]) as process:
            try:
                eventually(lambda: (status(folder) or {}).get("read_at"))
            finally:
                process.terminate()
    assert process.returncode == 0


def test_reload_says_whether_the_config_was_accepted(running):
    running.edit("cpus = 4", "cpus = 4\nmaxx = 2")
    assert "did you mean 'max'?" in refusal(running.run("reload"), 1)
    running.edit("maxx = 2", "[[[")
    done = running.run("reload", "--json")
    assert (done.returncode, json.loads(done.stdout)["accepted"]) == (1, False)
    assert "not valid TOML" in json.loads(done.stdout)["error"]
    running.edit("[[[", "max = 2")
    assert running.json("reload") == {"accepted": True, "config": str(running.config), "error": None, "notes": []}
    assert status(running)["pools"][0]["max"] == 2
    running.edit("cpu-[1-4]", "cpu-[1-5]")
    done = running.run("reload")
    assert done.returncode == 0 and "run `nodeward apply`" in done.stdout


def test_a_reload_does_not_advise_a_write_over_a_sites_file(running):
    (running.path / "etc").mkdir()
    (running.path / "etc/slurm.conf").write_text("ClusterName=theirs\n")
    running.config.write_text(running.config.read_text() + pool("more", "more-1"))
    (note,) = running.json("reload")["notes"]
    assert "etc/slurm.conf" in note and "--write" not in note
