"""The hooks that commit ac3eed6 rendered. hook.txt is their text, less the interpreter and the last line."""

import subprocess
import sys
from pathlib import Path

import pytest

from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.schedulers import rendered
from nodeward.schedulers.slurm.setup.survey import survey
from tests.cli.support import CLUSTER_ID, new_folder


@pytest.fixture
def folder():
    with new_folder() as made:
        site = made.program("site", f'echo "$1" >> {made.path}/calls')
        made.write(scheduler=f'site_resume = "{site}"')
        made.install_slurm()
        rendered.write(scheduler(made).render(), CLUSTER_ID)
        text = Path(__file__).with_name("hook.txt").read_text().replace("@PYTHON@", sys.executable)
        calls = dict.fromkeys(("suspend", "resume-fail"), f"power('{made.socket}', '', '')")
        calls |= {"resume": f"power('{made.socket}', 'cpu-[1-4]', '{site}')", "prolog": f"gate('{made.socket}', '')"}
        for name, call in calls.items():
            (made.path / "etc" / name).write_text(text.replace("@CALL@", call))
        yield made


def scheduler(folder):
    return LoadedConfig.load(folder.config).scheduler


def about_hooks(folder):
    return [f.problem for f in scheduler(folder).check() if "out of date" in f.summary or "earlier" in f.summary]


def test_they_still_run_and_check_only_advises_new_ones(folder):
    subprocess.run([folder.path / "etc/resume", "cpu-[4-5]"], check=True)
    assert (folder.path / "calls").read_text() == "cpu-5\n"
    assert about_hooks(folder) == [False]
    rendered.write(scheduler(folder).render(), CLUSTER_ID)
    assert about_hooks(folder) == []


def test_one_with_other_settings_is_out_of_date(folder):
    folder.edit("site_resume", "site_suspend")
    assert about_hooks(folder) == [True]


def test_init_finds_the_sites_program_behind_them(folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{folder.path}/bin:/usr/bin:/bin")
    assert {s.key: s.value for s in survey().settings}["site_resume"] == f"{folder.path}/site"
