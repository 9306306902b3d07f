import csv
import json
import sqlite3
from contextlib import closing

import pytest

from tests.waiting import wait_for

FORMULA = '=HYPERLINK("x","<b>y</b>")'


def test_a_small_budget_stops_launches_loses_no_job_and_survives_a_restart(lab):
    offerings = 'pools.cpu.offerings = [{ provider = "lab", zone = "1", price = 36.0 }]'
    cluster = lab(config=f"{offerings}\npools.cpu.budget = {{ hourly = 80.0, monthly = 1000.0 }}")
    running = [cluster.submit("--exclusive", f"--account={FORMULA}", until="first") for _ in range(2)]
    cluster.wait_running(*running)
    late = cluster.submit()
    wait_for(lambda: "hourly budget of 80.00 USD for pool cpu" in cluster.nodeward("why", late), "the hourly limit")

    def spent():
        return json.loads(cluster.nodeward("cost", "--json"))["spending"][0]["this_month"]

    cluster.reload("monthly = 1000.0", f"monthly = {spent() + 0.1:.2f}")
    wait_for(lambda: len(cluster.events("draining", "monthly-budget")) == 2, "the month to be spent")
    wait_for(lambda: len(cluster.reasons()) == 8, "every name to be closed")
    cluster.finish("first")
    assert [job["restarts"] for job in cluster.wait_completed(*running)] == [0, 0]
    wait_for(lambda: not cluster.status()["machines"], "the machines to go")
    before = json.loads(cluster.nodeward("cost", "--json"))
    cluster.nodeward("backup", str(cluster.folder / "backup.db"))
    cluster.lab.ask("kill-daemon")
    cluster.lab.ask("start-daemon")
    wait_for(lambda: "monthly budget" in cluster.lab.run("nodeward", "why", late).stdout, "the daemon to be back")
    after = json.loads(cluster.nodeward("cost", "--json"))
    assert (after["total"], after["spending"]) == (before["total"], before["spending"])
    assert len(cluster.machines()) == 2

    total = after["total"]
    assert abs(total["cost"] - after["spending"][0]["this_month"]) < 0.001
    assert total["job_ms"] + total["idle_ms"] + total["boot_ms"] == total["machine_ms"] and total["job_ms"]
    rows = list(csv.DictReader(cluster.nodeward("cost", "--csv", "--by", "account,user").splitlines()))
    assert {row["account"].lower() for row in rows} == {"", f"'{FORMULA}".replace('"', "'").lower()}
    assert "estimate (USD)" in cluster.nodeward("cost")
    with closing(sqlite3.connect(cluster.folder / "backup.db")) as backup:
        assert backup.execute("SELECT sum(millis) FROM usage").fetchone()[0] == total["machine_ms"]

    cluster.reload("hourly = 80.0\nmonthly = ", "monthly = 100")
    cluster.wait_completed(late)


@pytest.mark.newer_slurm
@pytest.mark.parametrize("lab", ["site"], indirect=True)
def test_with_one_accounts_budget_spent_anothers_job_gets_its_machine(lab):
    cluster = lab(config="accounts.research.budget = { monthly = 0.0001 }")
    spent = ("-p", "cpu", "--exclusive", "--account=research")
    running = cluster.submit(*spent, until="first")
    wait_for(lambda: cluster.events("alert", "account-budget"), "the budget to be spent")
    cluster.wait_running(running)
    late = cluster.submit(*spent)
    array = cluster.run("sbatch", "--parsable", "-o", "/dev/null", *spent, "--array=1-20", "--wrap=true").strip()

    # The first list is longer than squeue prints by default, and scontrol does not take the second as squeue prints it.
    lists = (",".join(str(n * n) for n in range(1, 31)), "1-59:2")
    throttled = [
        cluster.run("sbatch", "--parsable", "-o", "/dev/null", *spent, f"--array={tasks}%2", "--wrap=true").strip()
        for tasks in lists
    ]

    def waiting():
        return cluster.run("squeue", "-h", "-r", "-t", "PD", "-A", "research", "-O", "Reason,RestartCnt").split()

    def starts():
        return cluster.run("squeue", "-h", "-r", "-j", ",".join(throttled), "-O", "Reason,RestartCnt").split()

    # `squeue -r` leaves out some tasks of both lists, so the rows cannot be counted.
    wait_for(lambda: set(starts()[::2]) == {"BeginTime"}, "the throttled arrays to be put off")
    assert starts()[1::2].count("1") <= 20
    assert "for account research is spent" in cluster.nodeward("why", f"{throttled[0]}_900")
    cluster.run("scancel", *throttled)
    wait_for(lambda: waiting()[::2] == ["BeginTime"] * 21, "the account's jobs to be put off")
    other = cluster.submit("-p", "cpu", "--exclusive", "--account=small")
    assert cluster.wait_completed(other)[0]["restarts"] == 0
    cluster.finish("first")
    assert cluster.wait_completed(running)[0]["restarts"] == 0
    wait_for(lambda: not cluster.status()["machines"], "the machines to go")
    assert len(cluster.machines()) == 2 and waiting()[::2] == ["BeginTime"] * 21 and set(waiting()[1::2]) <= {"0", "1"}
    for job in (late, f"{array}_20"):
        assert "for account research is spent" in cluster.nodeward("why", job)
    assert "account-budget" in [problem["cause"] for problem in cluster.status()["problems"]]

    report = json.loads(cluster.nodeward("cost", "--json", "--by", "job,partition,qos,account"))
    rows = {row["job"]: row for row in report["rows"]}
    assert [rows[running][key] for key in ("partition", "qos", "account")] == ["cpu", "normal", "research"]
    assert rows[other]["caused_boot_ms"] and rows[other]["caused_idle_ms"] and not rows[other]["boot_ms"]
    assert sum(row["full_ms"] for row in report["rows"]) == report["total"]["machine_ms"]
    assert report["accounts"][0]["this_month"] == pytest.approx(rows[running]["full_cost"], abs=2e-6)
    assert "Account research has spent" in cluster.nodeward("cost", "--by", "job")

    cluster.reload("monthly = 0.0001", "monthly = 100")
    cluster.wait_completed(late)
    wait_for(lambda: not cluster.run("squeue", "-h"), "the array to run")
    assert not cluster.events("breaker-opened") and not cluster.status()["problems"]
    assert "no longer so" not in cluster.log("nodeward.log") and " gone: " not in cluster.log("nodeward.log")


def test_a_requeued_job_that_no_longer_fits_its_partition_raises_an_alert_until_it_does(lab):
    cluster = lab()
    job = cluster.submit("--exclusive", "--time=10", until="it fits")
    cluster.wait_running(job)
    cluster.run("scontrol", "update", "partition=cpu", "maxtime=5")
    cluster.fault("crash", node=cluster.running()[0]["node"])
    wait_for(lambda: cluster.events("alert", "requeued-blocked"), "the alert")
    status = cluster.lab.run("nodeward", "status")
    assert status.returncode == 1 and f"job {job} was requeued" in status.stdout
    assert "PartitionTimeLimit" in status.stdout
    cluster.finish("it fits")
    cluster.run("scontrol", "update", "partition=cpu", "maxtime=20")
    cluster.wait_completed(job)
    assert not cluster.status()["problems"]
