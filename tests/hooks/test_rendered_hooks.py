import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from nodeward.daemon.loaded_config import LoadedConfig
from tests.cli.support import pool

POWER_HOOKS = ("resume", "suspend", "resume-fail")
SLURMS_VARIABLES = {"SLURM_CONF": "/etc/slurm/slurm.conf", "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "cpu-[1-2]"}


class Hooks:
    def __init__(self, folder):
        self.folder = folder
        self.record = folder.path / "record"

    def render(self, script=None, pools=None, scheduler=""):
        """With a script, each hook has a site program that records its call and then runs the script."""
        keys = [scheduler]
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


@pytest.fixture(params=["missing", "broken"])
def no_python(request, hooks, monkeypatch):
    """Renders hooks for a host on which the configured Python does not work, and no other is on PATH."""
    python = hooks.folder.path / "tools/python"
    hooks.folder.program("tools/python" if request.param == "broken" else "tools/other", "exit 1")
    (hooks.folder.path / "tools/awk").symlink_to(shutil.which("awk"))
    monkeypatch.setitem(SLURMS_VARIABLES, "PATH", str(python.parent))
    return partial(hooks.render, scheduler=f'python = "{python}"')


def test_with_no_python_each_hook_succeeds_quietly(hooks, no_python, capfd):
    no_python()
    assert [hooks.run(hook, "cpu-1,old1") for hook in (*POWER_HOOKS, "prolog")] == [0] * 4
    assert capfd.readouterr() == ("", "")


def test_with_no_python_the_sites_programs_still_run_for_the_sites_names_alone(hooks, no_python, monkeypatch):
    monkeypatch.setitem(SLURMS_VARIABLES, "SLURM_RESUME_FILE", "/names/ours/too")
    pools = pool(nodes="cpu-[1-4,7]") + pool("rack", "r[1-2]n[08-10]-ib,z[09-10]")
    no_python('[ "$SLURM_RESUME_FILE" ] && exit 3; exit 7', pools)
    assert hooks.run("prolog") == 3
    assert hooks.run("resume", "cpu-[3-8,10-11],r1n09-ib,r3n09-ib,z[08-11],z9", "a b") == 7
    assert hooks.run("suspend", "cpu-[1-2],z10") == 0
    assert hooks.calls() == ["prolog", "resume cpu-[5-6],cpu-8,cpu-[10-11],r3n09-ib,z08,z11,z9 a b"]


def test_another_python_stands_in_for_a_missing_one(hooks, listener, monkeypatch):
    monkeypatch.setitem(SLURMS_VARIABLES, "PATH", str(Path(sys.executable).parent))
    hooks.render("", scheduler='python = "/no/python"')
    assert hooks.run("resume", "cpu-1") == 0
    with listener.accept()[0] as connection:
        assert connection.recv(4096).startswith(b"POST /v1/wake ")


@pytest.mark.parametrize(("every", "own"), [("all_nodes", "nodes"), ("all_nodes_resume", "nodes_resume")])
def test_the_resume_file_that_the_sites_program_reads_has_none_of_our_names(hooks, monkeypatch, every, own):
    listed, seen = hooks.folder.path / "listed", hooks.folder.path / "seen"
    jobs = [{"job_id": 1, own: "cpu-1"}, {"job_id": 2, own: "cpu-2,old1", "nodes_alloc": "cpu-[2-3],old[1-2]"}]
    listed.write_text(json.dumps({every: "cpu-[1-2],old1", "jobs": jobs}))
    monkeypatch.setitem(SLURMS_VARIABLES, "SLURM_RESUME_FILE", str(listed))
    hooks.render(f'cat "${{SLURM_RESUME_FILE-/dev/null}}" > {seen}')
    assert hooks.run("resume", "cpu-[1-2],old1") == 0
    left = {"job_id": 2, own: "old1", "nodes_alloc": "old[1-2]"}
    assert json.loads(seen.read_text()) == {every: "old1", "jobs": [left]}
    listed.write_text('["cpu-1"')
    assert (hooks.run("resume", "cpu-1,old1"), seen.read_text()) == (0, "")


def test_a_round_with_none_of_our_names_keeps_slurms_own_resume_file(hooks, monkeypatch):
    listed, seen = hooks.folder.path / "listed", hooks.folder.path / "seen"
    listed.write_bytes(b'{"all_nodes_resume": "old1", "jobs": [{"extra": "\xff", "nodes_resume": "old1"}]}')
    monkeypatch.setitem(SLURMS_VARIABLES, "SLURM_RESUME_FILE", str(listed))
    hooks.render(f'cat "${{SLURM_RESUME_FILE-/dev/null}}" > {seen}')
    assert (hooks.run("resume", "old1"), seen.read_bytes()) == (0, listed.read_bytes())


def test_one_users_text_does_not_cost_the_sites_program_its_resume_file(hooks, monkeypatch):
    listed, seen = hooks.folder.path / "listed", hooks.folder.path / "seen"
    listed.write_bytes(b'{"all_nodes_resume": "cpu-1,old1", "jobs": [{"extra": "\xff\t", "nodes_resume": "old1"}]}')
    monkeypatch.setitem(SLURMS_VARIABLES, "SLURM_RESUME_FILE", str(listed))
    hooks.render(f'cat "${{SLURM_RESUME_FILE-/dev/null}}" > {seen}')
    assert hooks.run("resume", "cpu-1,old1") == 0
    assert json.loads(seen.read_text())["all_nodes_resume"] == "old1"


def test_the_sites_program_runs_on_a_python_that_lacks_json(hooks, monkeypatch):
    hide = 'import sys; sys.modules["json"] = None; '
    script = f'code=$2; shift 2; exec {sys.executable} -ISc \'{hide}\'"$code" "$@"'
    python = hooks.folder.program("tools/python", script)
    monkeypatch.setitem(SLURMS_VARIABLES, "SLURM_RESUME_FILE", "/names/ours/too")
    hooks.render('[ -z "$SLURM_RESUME_FILE" ]', scheduler=f'python = "{python}"')
    assert (hooks.run("resume", "cpu-1,old1"), hooks.calls()) == (0, ["resume old1"])
