"""`nodeward demo`, run as a user would with its output sent to a file."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.demo.story import STORY, assert_told


@contextmanager
def demo(folder):
    command = [sys.executable, "-m", "nodeward", "demo"]
    plain = {key: value for key, value in os.environ.items() if key != "FORCE_COLOR"}
    environment = {**plain, "TMPDIR": str(folder), "COLUMNS": "80"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            yield run
        finally:
            run.terminate()


def left_behind(folder):
    found = list(folder.iterdir())
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if bytes(folder / "nodeward-demo-") in command_line.read_bytes():
                found.append(command_line.parent)
    return found


def test_the_demo_tells_its_whole_story_and_leaves_nothing(tmp_path, real_slurm):
    with demo(tmp_path) as run:
        told = run.communicate()[0]
    assert run.returncode == 0, told
    assert_told(told, "a real slurmd", *STORY, "The lab is gone")
    assert not left_behind(tmp_path)


def test_a_terminated_demo_takes_its_lab_down(tmp_path, real_slurm):
    with demo(tmp_path) as run:
        assert any("Submitted" in line for line in run.stdout)
        assert left_behind(tmp_path)
        run.terminate()
        rest = run.communicate()[0]
    assert run.returncode == 128 + signal.SIGTERM
    assert "Traceback" not in rest
    assert not left_behind(tmp_path)
