"""No text of a user's changes what is read of another job."""

from xml.sax.saxutils import escape

import pytest

from nodeward.core.model.reasons import Cause
from nodeward.core.ports.snapshot import Stage
from tests import hostile

torque = pytest.mark.parametrize("kind", ["torque"])
_ASKED = {
    "torque": [f"Resource_List.{name}" for name in ("nodes", "mem", "pmem", "ncpus", "procs", "feature", "gres")],
    "openpbs": ["schedselect", "Resource_List.place", "Resource_List.ncpus", "Resource_List.mem"],
}
_FREE = ["Job_Name", "Account_Name", "Variable_List", "Output_Path", "project", "depend", "job_array_request"]
_REQUESTS = ("2:ppn=", "1:ncpus=", ":mem=", ":gpus=", "node1", "group=", ":host=", "gb")


def imitation(job):
    return f"<Job><Job_Id>{job}</Job_Id><job_state>R</job_state><exec_host>node2/0</exec_host></Job>"


def queue(site):
    """Returns a running job of alice's, a waiting one, and the reading that they make."""
    site.join("node1")
    running, waiting = site.submit_cpus(4), site.submit_cpus(4)
    return running, waiting, site.read()


def with_tags(site, names):
    """As in a routing queue, which keeps any name of a resource. Torque prints the name raw, and the value escaped."""

    def spoil(argv, reply):
        text = reply[1]
        for job, (name, value) in names.items():
            if (start := reply[1].find(f"<Job_Id>{job}<")) >= 0 and argv[:2] == ["qstat", "-f"]:
                own = reply[1][start : reply[1].index("</Resource_List>", start)]
                text = text.replace(own, f"{own}<{name}>{escape(value)}</{name}>", 1)
        return reply[0], text, reply[2]

    site.relay.spoil = spoil


@pytest.mark.parametrize("placed_by", ["", "maui"])
def test_no_value_forges_hides_or_changes_a_job(site, placed_by):
    site.configure('placed_by = "maui"' if placed_by and site.kind == "torque" else "")
    running, waiting, before = queue(site)
    forged = site.either(imitation(running), f"\n\nJob Id: {running}\n    job_state = F\n")
    texts = hostile.texts(placed_by, 150, forged, forged.replace(running, "999.head"), *_REQUESTS)
    theirs = [site.submit_cpus(4) for _ in texts]
    for number, (job, text) in enumerate(zip(theirs, texts, strict=True)):
        asked = _ASKED[site.kind][number % len(_ASKED[site.kind])]
        site.pbs.jobs[job].attributes |= dict.fromkeys([*_FREE, asked], text)
    reading = site.read()
    assert set(reading.jobs) == {running, waiting, *theirs}
    assert {job: reading.jobs[job] for job in before.jobs} == before.jobs
    assert all(reading.jobs[job].pending for job in theirs)
    assert reading.hosts == before.hosts and not reading.set_aside


@torque
def test_no_name_of_a_resource_forges_hides_or_changes_a_job(site):
    running, waiting, before = queue(site)
    theirs = site.submit_cpus(4)
    whole = (imitation(job) for job in (running, waiting, "999.head"))
    parts = ("a></a></Resource_List></Job>", "<Job><Job_Id", "Job_Id>", "</Data>", "<Resource_List><a", "exec_host")
    for name in hostile.texts(0, 40, *whole, *parts):
        with_tags(site, {theirs: (name, running)})
        reading = site.read()
        assert reading.jobs.pop(theirs).pending
        assert (reading.jobs, reading.hosts) == (before.jobs, before.hosts)


@torque
def test_a_job_that_imitates_a_hundred_others_costs_a_few_commands(site):
    queue(site)
    theirs = site.submit(user="bob")
    others = [site.submit_cpus(4) for _ in range(100)]
    with_tags(site, {theirs: ("a></a></Resource_List></Job>" + "".join(map(imitation, [theirs, *others])), "1")})
    site.relay.calls.clear()
    jobs = site.read().jobs
    assert {jobs[job].stage for job in others} == {Stage.WAITING}
    assert jobs[theirs].pending
    assert len(site.relay.calls) < 12


@torque
def test_a_job_with_a_malformed_record_is_named_and_keeps_its_hosts(site):
    running, waiting, _ = queue(site)
    with_tags(site, dict.fromkeys((running, waiting), ("a<b", "1")))
    reading = site.read()
    reason = reading.jobs[waiting].reason
    assert reason.cause is Cause.UNREADABLE and f"{waiting} of user 'alice'" in reason.text
    assert reading.jobs[running].nodes == ("node1",)
    assert f"{running} of user 'alice'" in reading.set_aside[0]


@pytest.mark.parametrize("kind", ["openpbs"])
def test_the_queue_of_a_users_reservation_is_asked_for_with_its_line_breaks_escaped(site):
    site.read()
    assert ["qstat", "-Q", "-f", "-w"] in site.relay.calls
