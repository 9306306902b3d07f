"""Replays the real transcripts on the stand-ins, which must exit, complain and list as the real servers did."""

import re

import pytest

from nodeward.schedulers.pbs import records
from nodeward.schedulers.pbs.openpbs import nodes as openpbs_nodes
from nodeward.schedulers.pbs.torque import output
from tests.pbs.site import STAND_INS
from tests.pbs.transcripts import printed, steps

JOB = ("job_state", "queue", "Job_Owner", "Hold_Types", "Rerunable", "schedselect", "node_exclusive", "exec_gpus")
ASKED = ("nodes", "nodect", "ncpus", "procs", "gres", "place")
NODE = ("state", "np", "gpus", "properties", "note", "comment", "used", "resources_assigned.ncpus")


def settle(pbs):
    for node in pbs.nodes.values():
        node.new_for = 0


def boot(*names):
    return lambda pbs: [settle(pbs), *(pbs.boot(name) for name in names)]


def crash(*names):
    return lambda pbs: [pbs.power_off(name) for name in names]


def unrecorded(*commands):
    return lambda pbs: [pbs.run(command) for command in commands]


def purge(pbs):
    pbs.jobs.clear()


def stop(pbs):
    pbs.stop_server()


def only(*kept):
    """Stands for steps that are left out, which deleted the other nodes."""
    return lambda pbs: [pbs.nodes.pop(name) for name in list(pbs.nodes) if name not in kept]


# What happened before a step that is not in the trimmed transcript itself.
BEFORE = {
    "torque": {
        25: [purge],
        49: [purge],
        61: [purge],
        73: [settle],
        76: [purge],
        164: [only("head", "node1", "node2"), boot("node1")],
        173: [boot("node2", "node3")],
        177: [settle],
        187: [purge],
        204: [purge],
        208: [purge],
        214: [purge],
        228: [purge],
        248: [unrecorded(["qmgr", "-c", "create node node3 np=4"]), settle],
        256: [crash("node1", "node2", "node3")],
        325: [stop],
        346: [lambda pbs: pbs.start_server(), only()],
    },
    "openpbs": {
        79: [purge],
        108: [only("node1", "node2"), boot("node1")],
        128: [boot("node2", "node3")],
        151: [lambda pbs: [pbs.jobs.pop(name) for name in list(pbs.jobs) if name != "60.head"]],
        171: [crash("node1", "node3")],
        172: [crash("node2")],
        226: [purge, only("node1"), boot("node1")],
        228: [stop],
        233: [lambda pbs: pbs.start_server()],
    },
}
# Kept for the parsers' tests. They show jobs that were submitted in bulk or with odd bytes, or need a real mom.
NOT_REPLAYED = {"torque": {121, 123, 125, 127, 129, 132, 186, 196, 257, 279}, "openpbs": {115, 116, 125, 143, 172, 227}}


def essence(kind, argv, text):
    """What the adapter relies on."""
    if argv[0] == "pbsnodes" and text:
        nodes = output.nodes(text) if kind == "torque" else openpbs_nodes.parse(text)
        return {n: ([node.get(key, "") for key in NODE], sorted(node["jobs"].split())) for n, node in nodes.items()}
    if argv[:2] == ["qstat", "-Q"]:
        queues = records.parse(text, r"Queue: (\S+)", "qstat")
        return {
            name: [queue.get(key) for key in ("queue_type", "started", "max_run", "max_user_run")]
            for name, queue in queues.items()
        }
    if argv[:2] == ["qstat", "-B"]:
        (server,) = records.parse(text, r"Server: (\S+)", "qstat").values()
        return server["scheduling"], server["query_other_jobs"]
    if argv[0] == "qstat" and text:
        jobs = dict(output.jobs(text).shown) if kind == "torque" else records.parse(text, r"Job Id: (\S+)", "qstat")
        return {
            name: (
                [job.get(key) for key in JOB],
                [job.get(f"Resource_List.{key}") for key in ASKED],
                re.findall(r"([^+/]+)/", job.get("exec_host", "")) if job["job_state"] != "C" else [],
            )
            for name, job in jobs.items()
        }
    return text


def test_the_stand_in_replies_as_the_real_server_did(kind):
    pbs = STAND_INS[kind]()
    pbs.new_for = float("inf")
    pbs.resolves = lambda name: name != "nosuchhost"
    wrong = {}
    for number, step in steps(kind).items():
        for event in BEFORE[kind].get(number, ()):
            event(pbs)
        if number in NOT_REPLAYED[kind]:
            continue
        argv = [word for word in step["argv"] if word not in ("-F", "json")]
        if argv[0] == "qsub" and not step["exit"]:
            pbs.next_id = int(re.match(r"\d+", step["stdout"])[0])
        code, out, errors = pbs.run(argv, step["user"])
        real = step["exit"], step["stderr"], essence(kind, argv, printed(kind, number))
        if (ours := (code, errors, essence(kind, argv, out))) != real:
            wrong[number] = f"{argv}\n  real: {real}\n  ours: {ours}"
    if wrong:
        pytest.fail("\n".join(f"{number}: {words}" for number, words in wrong.items()), pytrace=False)
