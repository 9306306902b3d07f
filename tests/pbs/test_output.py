"""The adapters on what real servers printed."""

import pytest

from nodeward.core.ports.requests import Chunk, Placement, amounts
from nodeward.core.ports.snapshot import DrainedBy, Stage
from nodeward.schedulers.pbs import records
from nodeward.schedulers.pbs.torque import output
from nodeward.schedulers.scheduler import SchedulerError
from tests.pbs.transcripts import printed, steps

torque = pytest.mark.parametrize("kind", ["torque"])
openpbs = pytest.mark.parametrize("kind", ["openpbs"])
SHARED = "access for other queues"


def read(site, **replies):
    """With the given texts in place of the stand-in's own replies."""
    roles = {"pbsnodes": "nodes", "qstat -f": "jobs", "qstat -Q": "queues", "qselect": "selected"}

    def replace(argv, reply):
        role = roles.get(argv[0]) or roles.get(" ".join(argv[:2]))
        return (0, replies[role], "") if role in replies else reply

    site.relay.spoil = replace
    return site.read()


def part(pieces, *tags, hosts=None, **needs):
    return Chunk(amounts(needs), pieces, frozenset(frozenset([tag]) for tag in tags), hosts and frozenset([hosts]))


def way(job):
    (only,) = job.placements
    return Placement(only.chunks, only.scatter, only.exclusive)


def causes(reading):
    return {name.partition(".")[0]: job.reason.cause for name, job in reading.jobs.items() if job.reason}


@torque
def test_torques_requests_mean_what_pbs_sched_makes_of_them(bare):
    reading = read(bare, jobs=printed("torque", 108), queues=printed("torque", 111))
    one = Placement((part(1, cpus=1),))
    expected = {
        40: one,
        41: Placement((part(2, cpus=3), part(3, cpus=6)), scatter=True),
        42: one,
        44: Placement((part(2, cpus=2, gpus=1),), scatter=True),
        45: Placement((part(1, cpus=1, gpus=2),)),
        46: one,
        47: Placement((part(2, cpus=2),), scatter=True),
        48: Placement((part(1, hosts="node1", cpus=2), part(1, hosts="node2", cpus=1)), scatter=True),
        49: Placement(
            (part(2, "property fast", "property ssd", cpus=2), part(1, "property bigmem", cpus=1)), scatter=True
        ),
        50: one,
        51: Placement(one.chunks, exclusive=True),
        52: one,
    }
    assert {number: way(reading.jobs[f"{number}.head"]) for number in expected} == expected
    assert causes(reading).items() >= {
        ("43", "impossible"),
        ("54", "job-held"),
        ("55", "deferred"),
        ("57", "queue-stopped"),
        ("59", "queue-stopped"),
        ("62", "dependent"),
    }
    first = reading.jobs["40.head"]
    assert first.placements is reading.jobs["58.head"].placements
    assert first.user == "alice"
    assert reading.jobs["41.head"].placements[0].draws == (("resources_available.nodect of queue batch", 5),)


@torque
def test_under_maui_they_mean_what_they_say(bare):
    bare.configure('placed_by = "maui"')
    reading = read(bare, jobs=printed("torque", 108), queues=printed("torque", 111))
    expected = {
        42: Placement((part(1, cpus=4),)),
        43: Placement((part(6, cpus=1),)),
        46: Placement((part(1, cpus=1, gpus=2),)),
        47: Placement((part(2, cpus=2, memory=2048),), scatter=True),
        50: Placement((part(1, "property fast", cpus=1),)),
    }
    assert {number: reading.jobs[f"{number}.head"].placements[0] for number in expected} == expected


@torque
def test_torques_nodes_under_load(bare):
    reading = read(bare, jobs=printed("torque", 196), nodes=printed("torque", 197), queues=printed("torque", 111))
    free = {name: host.capacity and dict(host.capacity.free) for name, host in reading.hosts.items()}
    assert free["head"] is None
    assert [(free[name]["cpus"], free[name].get("gpus")) for name in ("node1", "node2", "node3")] == [
        (2, None),
        (2, 1),
        (3, None),
    ]
    assert reading.hosts["node2"].capacity.tags == {"property fast", "property ssd"}
    assert set(reading.jobs["103.head"].nodes) == {"node1", "node2", "node3"}
    assert reading.allowances["max_user_run of queue limited for user alice"] == 0


@torque
def test_the_offline_of_a_new_torque_node_is_nobodys_drain(bare):
    hosts = read(bare, nodes=printed("torque", 137)).hosts
    assert (hosts["node1"].closed, hosts["node1"].responding, hosts["head"].closed) == (False, False, True)


@torque
def test_an_offline_node_with_no_mom_does_not_answer_though_a_restart_has_cleared_its_down(bare):
    node = "<Data><Node><name>head</name><state>offline</state><np>40</np><note>placeholder</note></Node></Data>\n"
    assert not read(bare, nodes=node).hosts["head"].responding
    assert not any("has a mom" in finding.summary for finding in bare.adapter.check())


@torque
@pytest.mark.parametrize("number", [121, 123, 125, 127, 129, 132])
def test_no_text_in_a_job_spoils_torques_xml(kind, number):
    answer = output.jobs(printed(kind, number).encode(errors="surrogateescape").decode(errors="replace"))
    ((_, job),) = answer.shown
    assert answer.sound
    assert (job["job_state"], job["Resource_List.nodes"]) == ("H", "1")


@openpbs
def test_openpbs_chunks_and_places(site):
    reading = read(site, jobs=printed("openpbs", 52), queues=printed("openpbs", 56))
    one = part(1, SHARED, cpus=1)
    expected = {
        2: Placement((one,)),
        3: Placement((part(2, SHARED, cpus=4, gpus=1), part(3, SHARED, cpus=2, memory=2048)), scatter=True),
        4: Placement((part(1, SHARED, cpus=4),)),
        5: Placement((one,), scatter=True, exclusive=True),
        6: Placement((one,), exclusive=True),
        8: Placement((part(1, SHARED, cpus=1, memory=1024),)),
        9: Placement((part(2, SHARED, cpus=4),)),
        11: Placement((part(2, SHARED, cpus=2, memory=2048),), scatter=True),
        13: Placement((part(1, SHARED, hosts="node9", cpus=1),)),
        14: Placement((part(1, SHARED, "pool=big", "features=ssd", cpus=1),)),
    }
    assert {number: way(reading.jobs[f"{number}.head"]) for number in expected} == expected
    groups = [Placement((part(2, SHARED, f"pool={name}", cpus=1),), scatter=True) for name in ("small", "big")]
    assert list(reading.jobs["7.head"].placements) == groups
    assert (reading.jobs["18[].head"].count, reading.jobs["19[].head"].count) == (2, 4)
    assert causes(reading) == {
        "16": "job-held",
        "17": "deferred",
        "20": "queue-stopped",
        "22": "queue-stopped",
        "23": "dependent",
    }


@openpbs
def test_openpbs_nodes_under_load(site):
    hosts = read(site, nodes=printed("openpbs", 144)).hosts
    assert "cpus" not in dict(hosts["node1"].capacity.free) and hosts["node1"].last_busy == 1798188291
    assert dict(hosts["node2"].capacity.free) == {"cpus": 1, "gpus": 1, "memory": 8192}
    assert hosts["node2"].capacity.tags == {SHARED, "pool=big", "features=ssd", "features=ib", "arch=linux"} | {
        tag for tag in hosts["node2"].capacity.tags if tag.endswith(("=", "=False"))
    }
    assert [(host.busy, host.capacity.empty) for host in hosts.values()] == [
        (True, False),
        (True, False),
        (False, True),
    ]
    exclusive = read(site, nodes=printed("openpbs", 153)).hosts["node3"]
    assert exclusive.capacity.free == ()


@openpbs
def test_openpbs_text_with_an_array_at_work_and_a_job_that_breaks_the_json(bare):
    text = {step["step"]: step["stdout"] for step in steps("text").values()}

    def replace(argv, reply):
        key = {"qselect": "started", "pbsnodes": "nodes", "qmgr": "resources"}.get(argv[0])
        key = key or {"-B": "server", "-Q": "queues"}.get(argv[1]) or ("suspended task" if argv[3:] else "jobs")
        return 0, text[key], ""

    bare.relay.spoil = replace
    reading = bare.read()
    running = {name: job.nodes for name, job in reading.jobs.items() if job.stage is Stage.RUNNING}
    assert running == {"1.head": ("node1", "node2"), **{f"0[{task}].head": ("node1",) for task in (1, 2, 3)}}
    assert causes(reading) == {"0[]": "over-limit"}
    assert reading.hosts["node1"].reason.startswith("a; delete node node2, x=1 # it's")
    assert {"ssd=True", "f=a", "f=b"} <= reading.hosts["node1"].capacity.tags


def test_openpbs_text_and_json_have_the_same_attributes():
    from_json, from_text = (
        records.parse(printed("openpbs", n), r"Job Id: (\S+)", "qstat")["62.head"] for n in (115, 116)
    )
    assert from_text.pop("Variable_List") and from_text == {k: v for k, v in from_json.items() if "Variable" not in k}


def test_a_suspended_job_has_its_node_though_the_node_does_not_list_it(bare):
    jobs, nodes = (printed(bare.kind, number) for number in bare.either((199, 200), (146, 147)))
    reading = read(bare, jobs=jobs, nodes=nodes)
    (job,) = reading.jobs.values()
    assert (job.stage, job.nodes) == (Stage.RUNNING, ("node2",))
    assert job.id not in nodes.partition("<status>")[0]


def test_a_persons_note_comes_through(bare):
    host = read(bare, nodes=printed(bare.kind, bare.either(231, 155))).hosts["node2"]
    assert (host.closed, host.drained_by, host.reason) == (True, DrainedBy.PERSON, "idle: scale down <&'> 1")


def test_no_nodes_is_not_an_error_and_a_dead_server_is(bare):
    def with_reply(number, program):
        step = steps(bare.kind)[number]
        reply = step["exit"], step["stdout"], step["stderr"]
        bare.relay.spoil = lambda argv, own: reply if " ".join(argv).startswith(program) else own
        return bare.read()

    for number in bare.either((9, 346), (3,)):
        assert with_reply(number, "pbsnodes").hosts == {}
    for number, program in zip(bare.either((325, 326), (228, 229)), ("pbsnodes", "qstat -f"), strict=True):
        with pytest.raises(SchedulerError, match="onnect"):
            with_reply(number, program)
