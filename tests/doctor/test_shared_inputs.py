"""The inputs in the shared folder that doctor once got wrong."""

import pytest

from nodeward.doctor import examine
from tests.doctor.support import named
from tests.shared import shared

ANSWERS = {
    "start-cgroup-plugin-missing.log": ({"plugin-missing": ""}, ["cgroup/v2"]),
    "start-cgroup-no-dbus.log": ({"cgroup-failed": ""}, ["dbus", "IgnoreSystemd=yes"]),
    "start-configless-fetch.log": ({"config-fetch-failed": "larch-04"}, ["systemctl restart slurmd"]),
    "unit-condition-not-met.txt": ({"unit-not-started": "larch-09"}, ["slurm.conf was absent"]),
    "fatal-duplicate-node.log": ({"conf-error": "larch-01,larch-02"}, []),
    "fatal-two-different.log": ({"folder-unusable": "", "plugin-missing": ""}, ["munge"]),
    "launch-timeout-on-node.txt": ({"launch-timeout": "larch-04"}, ["munge key first"]),
    "launch-spank-epilog.log": ({"spank-failed": "larch-06"}, ["lacks permission"]),
    "launch-held-not-prolog.txt": ({"launch-failed": ""}, ["Collect slurmd's log"]),
    "manager-reason-in-log.log": ({"health-check-failed": "larch-dy-3,larch-dy-4"}, ["ParallelCluster"]),
    "job-limit-scontrol.txt": ({"job-never-starts": ""}, ["Job 4410 can never start", "above its association's"]),
    "job-partition-down-squeue.txt": ({"partition-down": ""}, ["Job 77", "partition main is down"]),
    "sinfo-reboot-pending.txt": ({}, ["Note: larch-[01-08]: out of service for a requested reboot"]),
    "sinfo-headerless-columns.txt": ({"out-of-service": "larch-02"}, []),
    "removed-fastschedule.conf": ({"conf-error": ""}, ["FastSchedule=2 was removed"]),
    "unfilled-placeholder.conf": ({"conf-error": ""}, ["RealMemory=%MEMORY% is not a number"]),
    "gridengine-qmaster-refused.txt": ({"controller-unreachable": ""}, ["no qmaster listens"]),
    "pbs-another-mom.txt": ({"daemon-already-running": ""}, ["holds the lock"]),
}
"""For each file: its causes with their nodes, and words that the report must have."""


@pytest.mark.parametrize("name", ANSWERS)
def test_each_input_gives_its_answer(name):
    report = examine.files([str(shared(f"faults/inputs/{name}"))])
    causes, phrases = ANSWERS[name]
    told = " ".join(report.as_text().split())
    assert (named(report.findings), [phrase for phrase in phrases if phrase not in told]) == (causes, [])
