import re

import pytest

from nodeward.core.model.node import ReasonTag
from nodeward.core.ports.snapshot import RESTING, DrainedBy, Focus, Power, SchedulerFault, Service
from nodeward.daemon.loaded_config import LoadedConfig
from nodeward.schedulers.notes import SUFFIXES
from nodeward.schedulers.scheduler import SchedulerError
from nodeward.schedulers.slurm.parse.nodes import UNREADABLE, NodeParser
from nodeward.schedulers.slurm.parse.reasons import WORDINGS, classify, diagnose
from tests.cli.support import SAMPLES, pool

every_version = pytest.mark.parametrize("version", ["22.05", "24.11", "26.05"])


def parse(text, parser=None):
    return (parser or NodeParser()).parse(text, lambda name: True, {}).nodes


def one_line(version, sample):
    return (SAMPLES / version / f"node-{sample}.txt").read_text().rstrip("\n").replace("\n   ", " ") + "\n"


def node(state, reason="", stamp="root@100", rest="", parser=None):
    """A captured record, with its state and its free text replaced."""
    record = one_line("24.11", "powered-down").replace("IDLE+CLOUD+POWERED_DOWN", f"{state}+CLOUD").rstrip("\n")
    return parse(record + (f" Reason={reason} [{stamp}]" if reason else "") + rest + "\n", parser)["c1"]


CAPTURED = {
    "powered-down": {"power": Power.OFF, "open": True, "busy": False},
    "powering-up": {"power": Power.STARTING, "open": True, "busy": True, "responding": False},
    "not-responding": {"power": Power.UP, "open": True, "busy": True, "responding": False},
    "down-not-responding": {"service": Service.DOWN, "drained_by": DrainedBy.SCHEDULER, "fault": SchedulerFault.SILENT},
    "resume-timeout": {"power": Power.OFF, "drained_by": DrainedBy.SCHEDULER, "fault": SchedulerFault.NEVER_CAME},
    "invalid-reg": {
        "service": Service.DRAINED,
        "drained_by": DrainedBy.SCHEDULER,
        "fault": SchedulerFault.MISMATCH,
        "drain_flag": True,
    },
    "gres-count-changed": {"drained_by": DrainedBy.SCHEDULER, "fault": SchedulerFault.MISMATCH},
    "down-powering-down": {"power": Power.STOPPING, "service": Service.DOWN, "drain_flag": False},
    "power-down-asap": {"power": Power.LEAVING, "service": Service.DRAINED, "busy": True},
    "reason-comment": {"service": Service.DOWN, "drained_by": DrainedBy.PERSON, "reason": "two words [x] a=b"},
}


@every_version
@pytest.mark.parametrize("sample", CAPTURED)
def test_a_captured_node_reads_the_same_on_every_version(version, sample):
    (view,) = parse(one_line(version, sample)).values()
    assert {key: getattr(view, key) for key in CAPTURED[sample]} == CAPTURED[sample]


@every_version
def test_a_captured_list_gives_the_wanted_nodes_with_addresses_and_partitions(version):
    text = (SAMPLES / version / "nodes-oneliner.txt").read_text()
    listed = NodeParser().parse(text, {"c1", "c2", "c4", "g1"}.__contains__, {})
    assert listed.partitions == {"c1": "main", "c2": "main", "c4": "main", "g1": "gpu"}
    assert [view.address for view in listed.nodes.values()] == ["10.77.0.2", None, None, None]
    assert listed.nodes["c4"].reason == "two words [x] a=b"
    assert listed.nodes["g1"] is RESTING


def test_comments_that_imitate_fields_change_nothing_and_no_line_of_a_reason_is_lost():
    nodes = parse((SAMPLES / "22.05/nodes-free-text.txt").read_text())
    assert nodes["cpu-1"].open
    assert nodes["cpu-1"].last_busy > 0
    assert nodes["cpu-6"] is RESTING
    assert (nodes["cpu-7"].drained_by, nodes["cpu-7"].reason) == (
        DrainedBy.PERSON,
        "Not responding to ipmi, see ticket",
    )
    assert nodes["cpu-8"].reason == "first line second line"


def test_a_reason_inside_a_comment_is_no_reason():
    assert node("IDLE+DRAIN", rest=" Comment=x Reason=Prolog error [root@1]").drained_by is DrainedBy.NOBODY


@pytest.mark.parametrize(
    ("reason", "fault"),
    [
        ("Prolog error", SchedulerFault.OTHER),
        ("Kill task failed", SchedulerFault.OTHER),
        ("Kill task failed (JobId=12 StepId=batch)", SchedulerFault.OTHER),
        ("Failed to set node feature(s): 'a,b'", SchedulerFault.OTHER),
        ("Node unexpectedly rebooted : Not responding", SchedulerFault.OTHER),
        ("Low socket*core*thread count, Low CPUs", SchedulerFault.MISMATCH),
        ("Low RealMemory (reported:900 < 90.00% of configured:4096), Low TmpDisk", SchedulerFault.MISMATCH),
        ("gres/gpu:a100 count too low (1 < 2)", SchedulerFault.MISMATCH),
        ("gres/gpu type (t4) reported but not configured", SchedulerFault.MISMATCH),
        ("Job step not running", SchedulerFault.OTHER),
        ("Job step not running (JobId=12 StepId=extern)", SchedulerFault.OTHER),
        ("Cannot collect energy data.", SchedulerFault.OTHER),
        ("Invalid KNL modes", SchedulerFault.OTHER),
        ("Node not found by capmc", SchedulerFault.OTHER),
        ("gres/gpu:a100 count too low (0 < 2)gres/shard:a100 count too low (0 < 2)", SchedulerFault.MISMATCH),
        ("gres/gpu type (t4) reported but not configuredgres/mps:t4 count too low (0 < 2)", SchedulerFault.MISMATCH),
        ("reboot requested : reboot issued : reboot timed out", SchedulerFault.NEVER_CAME),
        ("Reboot ASAP : reboot issued : reboot timed out", SchedulerFault.NEVER_CAME),
        ("Bad core count", SchedulerFault.MISMATCH),
        ("Failed to set topology 'a:b'", SchedulerFault.MISMATCH),
        ("RestrictedCoresPerGPU=2 but no gpus on node c1", SchedulerFault.MISMATCH),
        (
            "gres/gpu GRES core specification 0-1,4 for node c1 doesn't match socket boundaries. "
            "(Socket 0 is cores 0-3)",
            SchedulerFault.MISMATCH,
        ),
    ],
)
def test_slurms_own_reasons_are_faults(reason, fault):
    view = node("DOWN", reason)
    assert (view.drained_by, view.fault) == (DrainedBy.SCHEDULER, fault)


@pytest.mark.parametrize(
    "reason",
    [
        "Prolog error, looking into it",
        "saw Kill task failed",
        "Kill task failed (ask Ana)",
        "Low RealMemory (DIMM 3)",
        "Not responding [ana@example.org] is on it",
        "Not responding : keep for the vendor",
        "Failed to set topology, keep it up",
        "Job step not running, keep it for Ana",
        "saw Cannot collect energy data.",
        "reboot requested",
        "reboot requested : reboot issued : reboot complete",
        "new kernel : reboot issued : reboot timed out",
    ],
)
def test_a_person_who_quotes_slurm_is_still_a_person(reason):
    view = node("DOWN", reason)
    assert (view.drained_by, view.reason) == (DrainedBy.PERSON, reason)


def test_a_persons_second_line_under_slurms_words_is_kept():
    view = node("IDLE+DRAIN", "Prolog error", rest="        see ticket 7 Comment=x")
    assert (view.drained_by, view.reason) == (DrainedBy.PERSON, "Prolog error see ticket 7")


def test_slurm_never_drains_for_silence_so_such_a_drain_is_a_persons():
    assert node("IDLE+DRAIN", "Not responding").drained_by is DrainedBy.PERSON


@pytest.mark.parametrize("added", ["ResumeTimeout reached", "Not responding"])
def test_words_that_slurm_appends_do_not_change_who_closed_a_node(added):
    theirs, ours = node("DOWN", f"bad disk : {added}"), node("DOWN", f"idle{SUFFIXES[ReasonTag.OURS]} : {added}")
    assert theirs.drained_by is DrainedBy.PERSON
    assert theirs.fault is not None
    assert (ours.drained_by, ours.reason) == (DrainedBy.US, "idle")


@pytest.mark.parametrize("leftover", ["bad disk", f"idle{SUFFIXES[ReasonTag.OURS]}"])
class TestAReasonLeftOverFromBeforeAResume:
    @pytest.fixture
    def parser(self, leftover):
        parser = NodeParser()
        view = node("IDLE", leftover, parser=parser)
        assert (view.open, view.drained_by, view.reason) == (True, DrainedBy.NOBODY, "")
        return parser

    def test_does_not_hide_that_the_node_fell_silent(self, parser, leftover):
        for _ in range(2):
            view = node("DOWN+NOT_RESPONDING", f"{leftover} : Not responding", "slurm@200", parser=parser)
            assert (view.drained_by, view.fault) == (DrainedBy.SCHEDULER, SchedulerFault.SILENT)

    def test_does_not_hide_it_where_slurm_appends_nothing(self, parser, leftover):
        assert node("DOWN+NOT_RESPONDING", leftover, parser=parser).fault is SchedulerFault.SILENT

    def test_does_not_hide_that_slurm_drained_the_node(self, parser, leftover):
        view = node("IDLE+DRAIN", leftover, parser=parser)
        assert (view.drained_by, view.fault) == (DrainedBy.SCHEDULER, SchedulerFault.OTHER)

    def test_does_not_make_a_requested_reboot_a_fault(self, parser, leftover):
        assert node("MIXED+DRAIN+REBOOT_REQUESTED", leftover, parser=parser).fault is None

    def test_does_not_hide_that_a_reboot_timed_out(self, parser, leftover):
        node("DOWN+REBOOT_ISSUED", f"{leftover} : reboot issued", "slurm@200", parser=parser)
        view = node("DOWN", f"{leftover} : reboot issued : reboot timed out", "slurm@300", parser=parser)
        assert (view.drained_by, view.fault) == (DrainedBy.SCHEDULER, SchedulerFault.NEVER_CAME)

    def test_does_not_take_a_new_drain_from_a_person_who_uses_the_same_words(self, parser, leftover):
        assert node("DOWN", "bad disk", "ana@200", parser=parser).drained_by is DrainedBy.PERSON
        assert node("DOWN", "bad disk : Not responding", "slurm@300", parser=parser).drained_by is DrainedBy.PERSON


@pytest.mark.parametrize(
    "spoil",
    [lambda text: "", lambda text: text[:-200], lambda text: "Usage\n"],
    ids=["empty", "cut short", "other text"],
)
def test_a_partial_list_is_an_error_and_never_a_shorter_list(spoil):
    with pytest.raises(SchedulerError):
        parse(spoil((SAMPLES / "24.11/nodes-oneliner.txt").read_text()))


@pytest.mark.parametrize(
    ("old", "new", "flaw"),
    [("\nNodeName=c3 ", "\nNodeName=c2 State=IDLE\nNodeName=c3 ", "c2 twice"), ("=c2 ", "=c2 State= ", "state for c2")],
)
def test_a_record_that_cannot_be_read_costs_only_its_own_node(old, new, flaw):
    text = (SAMPLES / "24.11/nodes-oneliner.txt").read_text()
    listed = NodeParser().parse(text.replace(old, new, 1), lambda name: True, {})
    assert listed.nodes == parse(text) | {"c2": UNREADABLE}
    assert flaw in listed.set_aside["c2"]


@pytest.mark.parametrize(
    ("reason", "drained_by"),
    [
        ("NHC: check_ps_service failed", DrainedBy.CHECKER),
        ("health: fan", DrainedBy.CHECKER),
        ("ask NHC: why", DrainedBy.PERSON),
    ],
)
def test_a_checkers_drain_is_known_by_its_prefix(reason, drained_by):
    assert classify(reason, down=False, checkers=("NHC:", "health:"))[0] is drained_by


@pytest.mark.parametrize("reason", [wording.start.replace("*", "gpu") for wording in WORDINGS if not wording.fault])
def test_a_wording_that_no_supported_slurm_writes_is_a_persons_although_doctor_can_name_it(reason):
    view = node("IDLE+DRAIN", reason)
    assert (view.drained_by, view.fault, view.diagnosis) == (DrainedBy.PERSON, None, "")
    assert diagnose(reason) is not None


@pytest.mark.parametrize(
    ("reason", "diagnosis", "stale"),
    [
        ("gres/gpu count changed and jobs are using them (0 != 2)", "gres-count-changed", True),
        ("gres/gpu count changed and jobs are using them (2 != 1)", "gres-count-changed", False),
        ("gres/gpu count too low (1 < 2)", "gres-count-low", False),
        ("saw gres/gpu count changed and jobs are using them (0 != 2)", "", False),
    ],
)
def test_the_adapter_names_a_fault_and_knows_a_stale_gpu_count(folder, reason, diagnosis, stale):
    folder.write(pools=pool(nodes="cpu-[1-8]", extra="gpus = 2"))
    folder.install_slurm(
        nodes=lambda text: text.replace("Reason=Not responding to ipmi, see ticket", f"Reason={reason}")
    )
    view = LoadedConfig.load(folder.config).scheduler.read(Focus()).nodes["cpu-7"]
    assert (view.reason, view.diagnosis, view.stale_gres_count) == (reason, diagnosis, stale)


@pytest.mark.parametrize(
    ("flags", "stamp", "drained_by"),
    [
        ("+INVALID_REG", "root@1000", DrainedBy.SCHEDULER),
        ("+INVALID_REG", "root@999", DrainedBy.PERSON),
        ("+INVALID_REG", "root@1010", DrainedBy.PERSON),
        ("+INVALID_REG", "ana@1000", DrainedBy.PERSON),
        ("", "root@1000", DrainedBy.PERSON),
    ],
)
def test_any_words_that_slurm_gave_for_an_invalid_registration_are_a_mismatch(folder, flags, stamp, drained_by):
    record = one_line("26.05", "powered-down").replace("=c1 ", "=cpu-1 ").rstrip("\n")
    record = record.replace("IDLE+CLOUD+POWERED_DOWN", f"IDLE+CLOUD+DRAIN{flags}")
    record = re.sub(r"SlurmdStartTime=\S+", "SlurmdStartTime=1000", record)
    folder.write(pools=pool(nodes="cpu-1"))
    folder.install_slurm(nodes=lambda text: f"{record} Reason=Low flux [{stamp}]\n")
    view = LoadedConfig.load(folder.config).scheduler.read(Focus()).nodes["cpu-1"]
    assert (view.drained_by, view.fault is SchedulerFault.MISMATCH) == (drained_by, drained_by is DrainedBy.SCHEDULER)


def test_a_node_that_is_off_and_blocked_by_a_topology_is_at_rest():
    assert node("IDLE+BLOCKED+POWERED_DOWN") is RESTING


def test_a_persons_drain_shows_when_slurm_will_lift_it():
    record = one_line("24.11", "reason-comment")
    assert [view.resume_at for view in parse(record).values()] == [None]
    timed = record.replace("ResumeAfterTime=None", "ResumeAfterTime=1798194101")
    assert [view.resume_at for view in parse(timed).values()] == [1798194101]
