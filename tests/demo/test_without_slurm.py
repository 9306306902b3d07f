"""The demo where a lab cannot be had. Each lack is a real one, made in namespaces of the test's own."""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from nodeward.demo.simulated import SimulatedCluster
from nodeward.demo.story import Story
from nodeward.lab.layout import search_path
from nodeward.sim import promises
from tests.demo.story import STORY, assert_told

DEMO = (sys.executable, "-m", "nodeward", "demo")
SIMULATED = ("This is a simulated cluster", "no web page", *STORY, "That was the simulated cluster")
# A user with no mapping may make no further namespace.
DENIED = ("unshare", "--user")
HIDE = 'for path in $HIDDEN; do mount --bind /dev/null "$path"; done; exec "$@"'
needs_user_namespaces = pytest.mark.skipif(
    subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode != 0,
    reason="the lack is made in a user namespace",
)


def run(*command, **environment):
    plain = {key: value for key, value in os.environ.items() if key != "FORCE_COLOR"} | {"COLUMNS": "80"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, env=plain | environment, text=True, **pipes)
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_without(programs, *command, **environment):
    found = (shutil.which(program, path=folder) for program in programs for folder in search_path().split(os.pathsep))
    hidden = " ".join({os.path.realpath(path) for path in found if path})
    return run("unshare", "--map-root-user", "--mount", "sh", "-ec", HIDE, "-", *command, HIDDEN=hidden, **environment)


@pytest.fixture
def script(tmp_path):
    """scripts/demo, with the environment that runs this test in place of a new one."""
    for name in ("demo", "setup.sh"):
        shutil.copy(Path(__file__).parents[2] / "scripts" / name, tmp_path)
    with (tmp_path / "setup.sh").open("a") as setup:
        setup.write(f"need_venv() {{ PATH={tmp_path}:{Path(sys.executable).parent}:$PATH; }}\n")
    return tmp_path / "demo"


def test_the_simulated_cluster_can_be_chosen_and_leaves_nothing(tmp_path):
    told = run(*DEMO, "--simulated", TMPDIR=str(tmp_path))
    assert_told(told, *SIMULATED)
    assert "cannot be had" not in told
    assert not list(tmp_path.iterdir())


def test_the_simulated_story_keeps_every_promise_and_says_what_happened_to_it():
    class Listener(list):
        step, say, show = lambda *_: nullcontext(), list.append, lambda *_: None

    cluster, heard = SimulatedCluster(pause=0), Listener()
    cluster.world.provider.boot = 7.0
    Story(cluster, heard).tell()
    assert "The breaker closes: a probe joined after 7s." in heard
    assert promises.broken(cluster.world.settle()) == {}


@needs_user_namespaces
def test_without_slurm_it_names_the_package_and_simulates():
    told = run_without(["slurmctld"], *DEMO)
    assert_told(told, "Real Slurm cannot be had: .* apt-get install .*slurmctld", *SIMULATED)


@needs_user_namespaces
def test_the_script_simulates_when_slurm_cannot_be_installed(script):
    told = run_without(["slurmctld", "apt-get"], script)
    assert_told(told, "there is no apt-get here", "Real Slurm cannot be had", *SIMULATED)


@needs_user_namespaces
def test_the_script_simulates_when_namespaces_are_denied_and_sudo_refuses(script, real_slurm):
    sudo = script.with_name("sudo")
    sudo.write_text("#!/bin/sh\necho 'sudo: a password is required' >&2\nexit 1\n")
    sudo.chmod(0o755)
    told = run(*DENIED, script)
    assert_told(told, "a password is required", "needs namespaces, which are denied here .* use sudo", *SIMULATED)
