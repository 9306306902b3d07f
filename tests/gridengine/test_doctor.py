"""doctor, init and the trial job, on captured output; and with `test` and `why` on a real cell."""

import json
import os
import subprocess

import pytest

from nodeward.config import file
from nodeward.schedulers import presence
from tests.adoption.support import uncommented
from tests.gridengine.replay import Replay, sample
from tests.waiting import eventually, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def cell(folder, monkeypatch):
    """No config names it, so it has to be found."""
    replay = Replay(folder)
    (folder.path / "default/common").mkdir(parents=True)
    (folder.path / "default/common/act_qmaster").write_text("master\n")
    monkeypatch.setenv("PATH", f"{folder.path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("SGE_ROOT", str(folder.path))
    monkeypatch.setenv("SGE_CELL", "default")
    monkeypatch.delenv("SLURM_CONF", raising=False)
    return replay


def unconfigured(cell, *arguments):
    return cell.folder.run(*arguments, NODEWARD_CONFIG=str(cell.folder.path / "none.toml"))


def examined(cell):
    return json.loads(unconfigured(cell, "doctor", "--json").stdout)


def named(report):
    return {finding["cause"]: finding["nodes"] for finding in report["findings"]}


def test_each_cause_is_one_finding_and_a_persons_closure_is_a_note(cell):
    cell.show(listing=sample("qstat-f-states.xml").replace("QERROR", "QERROR\x9b2J\x1b[2J"))
    report = examined(cell)
    assert named(report) == {"queue-error": ["s7"], "queue-ambiguous": ["s8"]}
    assert "job 5's failure" in report["findings"][0]["evidence"][0]
    assert any(note.startswith("s10: silent, and disabled") for note in report["notes"])
    assert {"\x1b", "\x9b"}.isdisjoint(unconfigured(cell, "doctor").stdout)
    assert not any(call.startswith(("qmod", "qdel")) for call in cell.calls())
    subprocess.run(["sh", "-ec", "\n".join(report["findings"][0]["fix"])], check=True, timeout=60)
    assert cell.calls() == ["qmod -cq all.q@s7"]


@pytest.mark.parametrize(
    ("host", "silent"),
    [("f1", True), ("n1", True), ("n4", False), ("nodeward-cpu", False)],
    ids=["the site's", "a pool's that has reported", "booting", "a placeholder"],
)
def test_silence_is_a_fault_only_in_a_host_that_should_answer(cell, host, silent):
    cell.show(listing=sample("qstat-f-dead-host.xml").replace("@f1", f"@{host}"))
    cell.show(values=sample("qhost-j-q-F.xml").replace("'n4'", "'n9'"))
    assert named(examined(cell)).get("not-responding") == ([host] if silent else None)


def test_a_dead_qmaster_is_the_only_finding(cell):
    cell.program("qstat", "echo 'error: commlib error: got select error (Connection refused)' >&2; exit 1")
    assert named(cell.folder.json("doctor")) == {"controller-unreachable": []}


def test_a_config_adds_what_check_misses_and_a_broken_one_stops_nothing(cell):
    cell.edit("groups", "group_name @nodeward-cpu", "group_name @other")
    (finding,) = cell.folder.json("doctor")["findings"]
    assert "the cell has no host group @nodeward-cpu, for pool cpu" in finding["evidence"]
    assert any(step.startswith("nodeward render --write") for step in finding["fix"])
    cell.edit("groups", "group_name @other", "group_name @nodeward-cpu")
    cell.folder.edit("cpus = 4", "cpsu = 4")
    report = cell.folder.json("doctor")
    assert not report["findings"]
    assert "cpsu" in report["notes"][-1]


def test_a_pools_ambiguous_queue_is_not_also_missing_set_up(cell):
    cell.show(listing=sample("qstat-f-states.xml").replace("@s8", "@n1"))
    assert "all.q@n1 takes no job" in cell.folder.run("check").stdout
    findings = {finding["cause"]: finding for finding in cell.folder.json("doctor")["findings"]}
    assert findings["queue-ambiguous"]["nodes"] == ["n1"]
    assert "all.q@n1" not in str(findings.get("setup-missing"))


def test_slurm_comes_first_where_both_are_set_up(cell, monkeypatch):
    cell.program("scontrol", "")
    assert presence.instead_of_slurm().kind == "gridengine"
    monkeypatch.setenv("SLURM_CONF", str(cell.folder.config))
    assert presence.instead_of_slurm() is None


def test_init_finds_the_cell_and_counts_the_gpus_that_are_in_use(cell):
    sizes = {"num_proc": "8", "mem_total": "31.3G", "gpu": "1"}
    values = "".join(f"<resourcevalue name='{key}'>{value}</resourcevalue>" for key, value in sizes.items())
    job = (
        "<job_list><JB_job_number>1</JB_job_number><slots>1</slots><hard_request name='gpu'>1</hard_request></job_list>"
    )
    queue = f"<Queue-List><name>big@g1</name>{job}</Queue-List>"
    cell.show(
        values=f"<qhost><host name='g1'>{values}</host></qhost>",
        listing=f"<job_info><queue_info>{queue}</queue_info><job_info/></job_info>",
    )
    config = file.parse(uncommented(unconfigured(cell, "init", "--stdout").stdout))
    assert (config.scheduler["kind"], config.scheduler["root"]) == ("gridengine", str(cell.folder.path))
    assert (config.pools["cloud-big"].cpus, config.pools["cloud-big"].gpus) == (8, 2)


@pytest.mark.parametrize(
    ("words", "code", "passes"),
    [
        ("Job 7 exited with exit code 0.", 0, True),
        ("Job 7 exited with exit code 1.", 1, False),
        ("Unable to run job 7", 0, False),
    ],
)
def test_a_trial_job_passes_only_if_it_ran_and_exited_0(cell, words, code, passes):
    cell.program("qsub", f"echo 'Your job 7 (\"name\") has been submitted'; echo '{words}'; exit {code}")
    job = cell.scheduler.trial_job("cpu")
    assert job.submit("n1", 60) == "7"
    progress = eventually(lambda: (now := job.poll()) and (now.succeeded or now.failed) and now)
    assert (progress.succeeded, progress.failed) == (passes, not passes)


def test_on_a_real_cell_a_gpu_pool_is_tested_and_a_job_that_cannot_start_fails_it(lab):
    cluster = lab()
    assert json.loads(cluster.nodeward("doctor", "--json")) == {"findings": []}
    assert json.loads(cluster.nodeward("test", "gpu", "--json"))["ok"]
    assert "`nodeward test`" in cluster.nodeward("why", "gpu-1")

    # A prolog's exit code 100 puts the job, and not the queue, in an error state.
    (cluster.folder / "prolog").write_text("#!/bin/sh\nexit 100\n")
    (cluster.folder / "prolog").chmod(0o755)
    cluster.run("qconf", "-mattr", "queue", "prolog", str(cluster.folder / "prolog"), "all.q")
    result = json.loads(cluster.nodeward("test", "cpu", "--json"))
    assert (result["failure"]["step"], result["left"]) == ("job", [])
    assert "Eqw" in result["failure"]["text"]
    wait_for(lambda: not cluster.queued(), "the test's job to go")
    cluster.wait_at_rest()
