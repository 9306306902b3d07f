import contextlib
import os
import socket
import subprocess

import pytest

from nodeward.daemon.loaded_config import LoadedConfig
from tests.cli.support import pool

POWER_HOOKS = ("resume", "suspend", "resume-fail")
SLURMS_VARIABLES = {"SLURM_CONF": "/etc/slurm/slurm.conf", "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "cpu-[1-2]"}


class Hooks:
    def __init__(self, folder):
        self.folder = folder
        self.record = folder.path / "record"

    def render(self, script=None, pools=None):
        """With a script, each hook has a site program that records its call and then runs the script."""
        keys = []
        for hook in (*POWER_HOOKS, "prolog") if script is not None else ():
            program = self.folder.program(f"site/{hook}", f'echo {hook} "$@" >> {self.record}\n{script}')
            keys.append(f'site_{hook.replace("-", "_")} = "{program}"')
        self.folder.write(scheduler="\n".join(keys), pools=pools)
        for file in LoadedConfig.load(self.folder.config).scheduler.render():
            file.path.parent.mkdir(exist_ok=True)
            file.path.write_text(file.text)
            file.path.chmod(0o755)
        # A hook may not depend on the config.
        self.folder.config.unlink()

    def start(self, hook, *arguments, **options):
        return subprocess.Popen([self.folder.path / "etc" / hook, *arguments], env=SLURMS_VARIABLES, **options)

    def run(self, hook, *arguments, **options):
        return self.start(hook, *arguments, **options).wait(60)

    def calls(self):
        return self.record.read_text().splitlines() if self.record.exists() else []


@pytest.fixture
def hooks(folder):
    return Hooks(folder)


@pytest.fixture
def listener(folder):
    folder.socket.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(folder.socket))
        server.listen()
        server.settimeout(60)
        yield server


@pytest.mark.parametrize("hook", POWER_HOOKS)
def test_only_names_outside_our_pools_reach_the_sites_program_with_the_daemon_down(hooks, hook):
    hooks.render("exit 7")
    assert hooks.run(hook, "cpu-[3-6],old[08-10]") == 7
    assert hooks.calls() == [f"{hook} cpu-[5-6],old[08-10]"]


def test_the_sites_program_is_not_run_for_our_names_alone(hooks):
    hooks.render("exit 7", pools=pool(nodes="r[1-2]n[01-02]-ib") + pool("empty", ""))
    assert hooks.run("resume", "r1n01-ib,r2n02-ib") == 0
    assert hooks.calls() == []


def test_a_list_with_none_of_ours_and_slurms_variables_arrive_unchanged(hooks):
    hooks.render(f"echo $SLURM_CONF >> {hooks.record}")
    assert hooks.run("suspend", "old[1,3-4]", "features") == 0
    assert hooks.calls() == ["suspend old[1,3-4] features", "/etc/slurm/slurm.conf"]


def test_the_sites_program_runs_when_slurm_closes_the_standard_streams(hooks):
    hooks.render("exit 7")
    assert hooks.run("resume", "old1", preexec_fn=lambda: os.closerange(0, 3)) == 7


def test_the_sites_program_does_not_inherit_pythons_ignored_signals(hooks):
    hooks.render("kill -PIPE $$")
    assert hooks.run("resume", "old1") == -13


def test_a_site_program_that_cannot_run_fails_the_hook_and_is_named(hooks, capfd):
    hooks.render("")
    (hooks.folder.path / "site/resume").unlink()
    assert hooks.run("resume", "old1") == 1
    assert "site/resume: No such file" in capfd.readouterr().err


@pytest.mark.parametrize("hook", [*POWER_HOOKS, "prolog"])
def test_with_no_daemon_and_no_site_program_a_hook_succeeds_quietly(hooks, hook, capfd):
    hooks.render()
    assert hooks.run(hook, "cpu-1,old1") == 0
    assert capfd.readouterr() == ("", "")


def test_a_power_hook_wakes_the_daemon_and_needs_no_answer(hooks, listener):
    hooks.render()
    assert hooks.run("resume", "cpu-1") == 0
    with listener.accept()[0] as connection:
        assert connection.recv(4096).startswith(b"POST /v1/wake ")


def test_the_gate_passes_on_the_exit_code_of_the_sites_prolog(hooks):
    hooks.render("exit 3")
    assert hooks.run("prolog") == 3


def test_the_gate_gives_up_on_a_daemon_that_never_answers(hooks, listener):
    hooks.render("")
    assert hooks.run("prolog") == 0
    assert hooks.calls() == ["prolog"]


@pytest.mark.parametrize("fate", ["dies", "falls silent"])
def test_the_gate_names_its_job_and_outlives_a_daemon_that_fails_while_it_waits(hooks, listener, fate):
    hooks.render("")
    gate = hooks.start("prolog")
    with listener.accept()[0] as connection:
        assert connection.recv(4096).endswith(b"\r\n\r\n7 cpu-[1-2]")
        # On a loaded machine the gate may have given up already.
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n.")
        if fate == "dies":
            connection.close()
        assert gate.wait(60) == 0
    assert hooks.calls() == ["prolog"]
