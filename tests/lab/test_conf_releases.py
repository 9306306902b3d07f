"""Compares doctor's table of what Slurm refuses with the installed slurmctld."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from nodeward.doctor import conf_values, examine
from nodeward.doctor.conf_keys import KEYS, Takes

pytestmark = pytest.mark.newer_slurm
HEAD = "ClusterName=a\nSlurmctldHost=localhost\n"
LINES = [
    *(f"{key}={'1' if value == '*' else value}" for key, value, _, _ in conf_values.REMOVED_VALUES),
    *("FastSchedule=1", "CacheGroups=0", "SuspendExcStates=down", "GetEnvTimeout=2", "SlurmctldLogFile="),
    *("KillWait=70000", "KillWait=-1", "KillWait=0x10", "KillWait=1k", "KillWait=3 WaitTime=4", "KilWait=3"),
    *("DefMemPerCPU=2G", "DefMemPerCPU=2k", "MaxMemPerNode=UNLIMITED", "SuspendTime=NONE", "CgroupAutomount=yes"),
    *(f"NodeName=n {pair}" for pair in ("RealMemory=%MEMORY%", "RealMemory=", "CPUs=1.5", "KillWait=2", "cpus=2")),
    *(f"PartitionName=p {pair}" for pair in ("MaxTime=2days", "MaxTime=1-00:00:00", "State=IDLE", "Default=Y")),
    *("PartitionName=p MaxNodes=UNLIMITED", "PartitionName=p PowerDownOnIdle=YES"),
    "SelectType=select/linear\nTopologyPlugin=topology/tree",
]


@pytest.fixture(scope="module")
def release(real_slurm):
    printed = subprocess.run(["slurmctld", "-V"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"(\d+)\.(\d+)", printed).groups()))


def parsed(path):
    """Return slurmctld's output. For want of its plugins it exits just after the parser, and opens no port."""
    path.write_text(f"{path.read_text()}\nPluginDir={path.parent}\n")
    done = subprocess.run(
        ["slurmctld", "-D"], env=os.environ | {"SLURM_CONF": str(path)}, capture_output=True, text=True, timeout=60
    )
    assert done.returncode
    return done.stdout + done.stderr


def test_the_parser_knows_the_same_keys_and_wants_the_same_numbers(release, tmp_path):
    starts = {"": "", "nodename": "NodeName=n ", "partitionname": "PartitionName=p "}
    table, slurm = {}, {}
    for (kind, name), key in KEYS.items():
        if name in ("nodename", "partitionname"):
            continue
        known = key.added <= release < (key.removed or (99,))
        # The last line is never reached or never accepted, so slurmctld goes no further than the parser.
        (tmp_path / "slurm.conf").write_text(f"{starts[kind]}{key.name}=7x\nTheEnd=1")
        said = parsed(tmp_path / "slurm.conf")
        stray = f"unrecognized key: {key.name}" in said
        table[kind, name] = known, known and key.takes is not Takes.TEXT
        slurm[kind, name] = not stray, bool(re.search("not a valid (?:number|option)", said))
        if key.takes is Takes.TEXT:
            # A few keys took numbers in only some releases, and doctor lets any value pass for those.
            slurm[kind, name] = not stray, False
    assert table == slurm


def test_doctor_and_slurmctld_refuse_the_same_lines(release, tmp_path):
    (tmp_path / "version").write_text(f"SLURM_VERSION = {conf_values.spelled(release)}.1\nHASH_VAL = Match\n")
    doctor, slurm = {}, {}
    for line in LINES:
        (tmp_path / "slurm.conf").write_text(f"{HEAD}{line}\n")
        report = examine.files([str(tmp_path / name) for name in ("slurm.conf", "version")])
        doctor[line] = "conf-error" in [finding.cause for finding in report.findings]
        slurm[line] = not re.search(
            r"(?i)(?:cannot|couldn't) (?:find|create) .*(?:plugin|context)", parsed(tmp_path / "slurm.conf")
        )
    assert doctor == slurm
    assert 0 < sum(slurm.values()) < len(LINES)


def test_a_plugin_is_installed_only_in_the_releases_that_have_it(release):
    (folder,) = (path.parent for path in Path("/usr/lib").glob("*/slurm*/select_cons_tres.so"))
    installed = {path.stem for path in folder.glob("*.so")}
    # The others need libraries or hardware that a build may lack.
    always_built = ("select/cons_res", "topology/3d_torus", "topology/hypercube")
    for _, plugin, removed, _ in conf_values.REMOVED_PLUGINS:
        if release >= removed or plugin in always_built:
            assert (plugin.replace("/", "_") in installed) == (release < removed), plugin
    for _, plugin, added in conf_values.ADDED_PLUGINS:
        assert (plugin.replace("/", "_") in installed) == (release >= added), plugin
