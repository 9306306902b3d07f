import socket

import pytest

from nodeward.doctor import examine
from nodeward.doctor.checks import controllers
from nodeward.doctor.evidence import Evidence
from tests.doctor.support import diagnose, log

HERE = socket.gethostname()


def examined(*hosts, **programs):
    evidence = Evidence()
    settings = {f"slurmctldhost[{place}]": host for place, host in enumerate(hosts)}
    controllers.check(evidence, settings | {key.lower(): str(path) for key, path in programs.items()})
    return examine.conclude(evidence), evidence.notes


@pytest.mark.parametrize(
    ("text", "mode", "lack"),
    [
        (None, 0, "prolog does not exist"),
        ("#!/bin/sh\n", 0o644, "prolog is not an executable file"),
        ("#!/no/python -IS\n", 0o755, "/no/python, which runs"),
    ],
)
def test_a_controller_that_cannot_run_a_program_is_told_what_it_lacks(tmp_path, text, mode, lack):
    if text:
        (tmp_path / "prolog").write_text(text)
        (tmp_path / "prolog").chmod(mode)
    (finding,), _ = examined("ctl1", HERE, PrologSlurmctld=tmp_path / "prolog", ResumeProgram="/bin/sh")
    assert finding.cause == "controller-program-missing"
    assert lack in finding.summary and "ResumeProgram" not in finding.summary


def test_a_backup_that_cannot_be_seen_gets_a_note_and_a_login_host_needs_no_program():
    findings, (note,) = examined("ctl1(10.0.0.1)", "ctl2(10.0.0.2)", ResumeProgram="/no/resume")
    assert findings == []
    assert "`ssh ctl2 ls -lL /no/resume`" in note
    assert examined(HERE, ResumeProgram="/bin/sh") == ([], [])


def test_nodeward_is_said_to_have_taken_a_node_out_only_for_the_cause_in_its_reason():
    def summaries(reason):
        listed = f"NodeName=big-1 CPUTot=4 State=IDLE+DRAIN Reason={reason} [set by nodeward]\n"
        found = diagnose(log("error: Node big-1 appears to have a different slurm.conf than the slurmctld.") + listed)
        return {finding.cause: "nodeward has taken big-1" in finding.summary for finding in found}

    assert summaries("idle for 2m") == {"conf-mismatch": False}
    assert summaries("wrong munge key") == {"auth-key": True, "conf-mismatch": False}


def test_a_reconfigure_comes_with_a_warning_if_the_changed_file_could_not_be_compared_with_slurmctlds_nodes():
    (finding,) = diagnose("HASH_VAL                = Different Ours=0x1 Slurmctld=0x2\n")
    assert finding.fix[-1] == "scontrol reconfigure" and "restart slurmctld first" in finding.fix[-2]
