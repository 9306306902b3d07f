"""Compares what doctor says of waiting jobs with a real queue."""

import json

from nodeward.doctor import examine
from tests.waiting import wait_for


def test_only_a_job_that_can_never_start_is_a_finding_on_the_live_cluster(lab):
    cluster = lab()

    def submit(*flags):
        return cluster.run("sbatch", "--parsable", "-o", "/dev/null", *flags, "--wrap", "true").strip()

    def doctor():
        return json.loads(cluster.lab.run("nodeward", "doctor", "--json").stdout)

    held, later = submit("--hold"), submit("--begin=now+1day")
    report = doctor()
    assert report["findings"] == []
    assert any(note.startswith(f"Job {held} cannot start until") for note in report["notes"])
    cluster.run("scontrol", "update", "partition=cpu", "maxtime=5")
    long = submit("-t", "10")
    wait_for(lambda: "PartitionTimeLimit" in cluster.run("squeue", "-j", long), "the scheduler to look at the job")
    (finding,) = doctor()["findings"]
    assert (finding["cause"], finding["fix"][0]) == ("job-never-starts", f"scontrol show job {long}")
    for command in ("squeue", "squeue -l", "squeue -h", "scontrol show job", "scontrol -o show job"):
        (cluster.folder / "pasted").write_text(cluster.run(*command.split()))
        summaries = {one.cause: one.summary for one in examine.files([str(cluster.folder / "pasted")]).findings}
        assert summaries["job-never-starts"] == finding["summary"], command
        assert summaries["job-blocked"].startswith(f"Job {held} "), command
    cluster.run("scancel", held, later, long)
