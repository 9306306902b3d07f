"""One finding for each root cause, and fixes in an order that works."""

import pytest

from nodeward.core.model.node import ReasonTag
from nodeward.schedulers.notes import signed
from tests.doctor.support import causes, commands, diagnose, log

KEY = "error: Munge decode failed: Invalid credential"
LATE = "error: Munge decode failed: Expired credential"
CHANGED = "error: Setting node g1 state to INVAL with reason:gres/gpu count changed and jobs are using them (0 != 2)"
LOW = "error: Setting node g1 state to INVAL with reason:gres/gpu count reported lower than configured (0 < 2)"


def refused(peer):
    return f"error: slurm_unpack_received_msg: [[{peer}]:4242] Protocol authentication error"


def silent(nodes):
    return f"error: Nodes {nodes} not responding, setting DOWN"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (
            log(KEY, refused("a1"), LATE, refused("b1"), silent("a1,b1,c1")),
            {"auth-key": "a1", "clock-skew": "b1", "not-responding": "c1"},
        ),
        (log(KEY, silent("a[1-2]")), {"auth-key": "a1,a2"}),
        (log(KEY) + log(silent("a1")).replace("T10", "T18"), {"auth-key": "", "not-responding": "a1"}),
        (log(KEY, refused("10.0.0.5")) + "NodeName=a[4-5] NodeAddr=10.0.0.[4-5]\n", {"auth-key": "a5"}),
        (
            log(KEY) + "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\np up infinite 2 down* a[1-2]",
            {"auth-key": "a1,a2"},
        ),
        (
            "Jun  2 10:00:00 head munged[1]: Invalid credential\nJun  2 10:00:00 head slurmctld[2]: " + KEY,
            {"auth-key": ""},
        ),
        (
            log(silent("g1")) + "Jun  2 09:55:00 g1 slurmd[1]: fatal: can't stat gres.conf file /dev/nvidia0: No",
            {"gres-device-missing": "g1"},
        ),
        (log(silent("a1"), "Node a1 unexpectedly rebooted"), {"unexpected-reboot": "a1"}),
        (log('error: Unable to resolve "a1"', silent("a1")), {"name-resolution": "a1"}),
        (
            log('error: Unable to resolve "a1"').replace("-06-", "-01-") + log(silent("a1")),
            {"name-resolution": "a1", "not-responding": "a1"},
        ),
        ("An error occurred (VcpuLimitExceeded)\n" + log("node a1 not resumed by ResumeTimeout(60)"), {"quota": "a1"}),
        (log(LOW, CHANGED), {"gres-count-changed": "g1"}),
        (log(CHANGED, LOW), {"gres-count-low": "g1"}),
        (log(LOW, "gres/gpu: Count changed on node g1 (0 != 2)"), {"gres-count-low": "g1"}),
        (log("error: Nodes a1 not responding", "Node a1 now responding"), {}),
        (log("error: Nodes a1 not responding", "Node a1 now responding") * 5, {"not-responding": "a1"}),
        (log("error: Waiting for gres.conf file /dev/nvidia0", "gres.conf file /dev/nvidia0 now exists"), {}),
        (
            log(
                "error: unpack_header: protocol_version 8448 not supported",
                "error: slurm_receive_msg [10.0.0.1:4242]: Message receive failure",
            ),
            {"version-mismatch": ""},
        ),
    ],
)
def test_consequences_fold_under_their_cause_and_nothing_else_does(text, answer):
    assert causes(text) == answer


def test_the_gpu_fix_waits_for_jobs_then_rereads_then_waits_for_a_valid_registration_then_resumes():
    gpu, mismatch = diagnose(log("error: Node g2 appears to have a different slurm.conf", CHANGED))
    words = ["squeue", "reconfigure", "INVALID_REG", "nodename=g1 state=resume"]
    assert [word in step for word, step in zip(words, commands(gpu), strict=True)] == [True] * 4
    assert "mismatch on g2" in gpu.summary
    assert "gres-count-changed" in mismatch.summary


def test_a_node_with_two_faults_is_resumed_once_after_both_fixes():
    first, second = diagnose(log("error: Setting node a1 state to INVAL with reason:Low CPUs, Low RealMemory"))
    assert not any("resume" in step or "INVALID_REG" in step for step in commands(first))
    assert commands(second)[-1] == "scontrol update nodename=a1 state=resume"


def test_no_fix_resumes_a_node_that_a_person_drained():
    (finding,) = diagnose(log("error: Node a1 has low cpu count (1 < 2)") + "NODELIST STATE REASON\na1 drain new board")
    assert not any("resume" in step for step in finding.fix)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("wrong munge key: no", "auth-key"),
        ("memory 8192 < 16384 MB: less", "low-memory"),
        ("GPUs 0 < 2: x", "gres-count-low"),
    ],
)
def test_a_machine_that_nodeward_holds_is_named_for_its_cause_and_left_to_nodeward(words, cause):
    (finding,) = diagnose(f"NODELIST STATE REASON\na1 drain~ {signed(words, ReasonTag.KEPT)}")
    assert (finding.cause, commands(finding)) == (cause, ["nodeward logs a1", "nodeward release a1"])


def test_the_key_is_sent_only_to_a_node_that_slurm_knows():
    (finding,) = diagnose(log(KEY, refused("a1"), KEY, refused("stranger1")) + "NodeName=a1 CPUs=1\n")
    assert [step for step in finding.fix if "scp" in step] == ["scp -p /etc/munge/munge.key a1:/etc/munge/munge.key"]


@pytest.mark.parametrize(("sent", "words"), [("01:00:09", "9 hours behind"), ("10:12:00", "12 minutes ahead")])
def test_the_skew_is_measured_from_its_own_pair_of_times(sent, words):
    times = (f"ENCODED: Mon Jun 02 {sent} 2025", "DECODED: Mon Jun 02 10:00:00 2025")
    blank = ("ENCODED: Thu Jan 01 00:00:00 1970", "DECODED: Thu Jan 01 00:00:00 1970")
    _, skew = diagnose(log(LATE, *times, KEY, *blank))
    assert words in skew.summary


def test_what_cannot_be_decided_says_so_and_names_what_to_collect():
    for text in (log("node a1 not resumed by ResumeTimeout(60)"), "NODELIST REASON\ng1 gres/gpu:a100 count"):
        (finding,) = diagnose(text)
        assert finding.confidence == "low"
        assert "Collect" in finding.summary


@pytest.mark.parametrize("words", ["DIMM swap, keep it out", "ticket 44: Low RealMemory"])
def test_no_fix_resumes_a_node_that_the_log_shows_a_person_draining(words):
    low = "error: Node a1 has low real_memory size (1000 < 1024)"
    drained = (low, f"update_node: node a1 reason set to: {words}")
    (finding,) = diagnose(log(*drained))
    assert not any("state=resume" in step for step in commands(finding)) and "person" in finding.summary
    (finding,) = diagnose(log(*drained, "update_node: node a1 state set to IDLE", low))
    assert commands(finding)[-1] == "scontrol update nodename=a1 state=resume"


def test_a_node_that_cannot_resolve_its_controller_is_asked_for_that_name():
    (finding,) = diagnose(
        'Feb 03 10:11:12 a1 slurmd[8]: error: slurm_set_addr: Unable to resolve "head1"\n'
        "Feb 03 10:11:12 a1 slurmd[8]: error: Unable to establish control machine address\n"
        f"Feb 03 10:16:12 head1 slurmctld[9]: {silent('a1')}\n"
    )
    assert (finding.nodes, finding.confidence) == (("a1",), "high")
    assert "ssh a1 getent hosts head1" in finding.fix


NO_DBD = (
    "error: slurm_persist_conn_open_without_init: failed to open persistent connection to host:ctl1:6819: "
    "Connection refused",
    "error: Sending PersistInit msg: Connection refused",
)
DBD_FAILS = "error: Sending PersistInit msg: Protocol authentication error"
QUEUED = "error: agent queue filling (5000), MaxDBDMsgs=10000, RESTART SLURMDBD NOW"


@pytest.mark.parametrize(
    ("text", "apart"),
    [
        (log(KEY, refused("s2"), *NO_DBD), True),
        (log(KEY, *NO_DBD), True),
        (log(KEY, refused("s2"), QUEUED), True),
        (log(KEY) + log(QUEUED).replace(":00:00", ":10:00"), True),
        (log(KEY, QUEUED), False),
        (log(KEY, DBD_FAILS), False),
    ],
)
def test_a_key_explains_trouble_with_slurmdbd_only_if_it_could_be_that_connections(text, apart):
    found = {finding.cause: finding for finding in diagnose(text)}
    assert found.keys() == {"auth-key", *["accounting-unreachable"] * apart}
    assert not any("Connection refused" in line for line in found["auth-key"].evidence)


def set_down(name, state, started):
    return (
        f"NodeName={name} CPUTot=1 State={state} SlurmdStartTime=2025-06-02T{started}:00 "
        "Reason=Not responding [slurm@2025-06-02T10:00:00]\n"
    )


def test_a_node_whose_slurmd_came_back_after_it_was_set_down_needs_only_a_resume():
    back = set_down("a1", "DOWN", "10:05")
    (finding,) = diagnose(back)
    assert commands(finding) == ["scontrol update nodename=a1 state=resume"] and "not last" not in finding.summary
    for silent_one in (set_down("a2", "DOWN+NOT_RESPONDING", "10:05"), set_down("a2", "DOWN", "09:00")):
        (finding,) = diagnose(back + silent_one)
        first, *_, last = commands(finding)
        assert (first, last) == tuple(f"scontrol update nodename={node} state=resume" for node in ("a1", "a2"))
        assert "ssh a2 date -u" in finding.fix


@pytest.mark.parametrize(
    "held", ["NODELIST STATE REASON\nc1 drain~ {}\n", log("update_node: node c1 reason set to: {}")]
)
def test_a_held_machine_is_left_to_nodeward_while_another_node_is_sent_the_key(held):
    others = log(KEY, refused("s2")) + "NodeName=s2,c1 CPUs=1\n"
    (finding,) = diagnose(others + held.format(signed("wrong munge key: no", ReasonTag.KEPT)))
    assert [step for step in commands(finding) if "c1" in step] == ["nodeward logs c1", "nodeward release c1"]
    assert "scp -p /etc/munge/munge.key s2:/etc/munge/munge.key" in finding.fix


def test_the_header_of_an_empty_list_of_reasons_is_a_healthy_cluster():
    assert causes("REASON               USER      TIMESTAMP           NODELIST\n") == {}
