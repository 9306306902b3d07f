"""Failed starts and errors with no rule, as people paste them."""

import pytest

from nodeward.doctor import examine
from tests.doctor.support import AT, causes, commands, diagnose, log

HEAD = """[root@n3 ~]# systemctl status slurmd
* slurmd.service - Slurm node daemon
     Loaded: loaded (/lib/systemd/system/slurmd.service; enabled; vendor preset: enabled)
"""
FAILED = f"""{HEAD}     Active: failed (Result: exit-code) since Mon 2025-06-02 10:00:01 UTC; 3s ago
       Docs: man:slurmd(8)
    Process: 912 ExecStart=/usr/sbin/slurmd -D -s $SLURMD_OPTIONS (code=exited, status=1/FAILURE)
   Main PID: 912 (code=exited, status=1/FAILURE)

"""
ENDING = """Jun 02 10:00:01 n3 systemd[1]: slurmd.service: Main process exited, code=exited, status=1/FAILURE
Jun 02 10:00:01 n3 systemd[1]: slurmd.service: Failed with result 'exit-code'.
"""
CGROUP = (
    "error: cgroup namespace 'freezer' not mounted. aborting",
    "error: unable to create freezer cgroup namespace",
    "error: Couldn't load specified plugin name for proctrack/cgroup: Plugin init() callback failed",
    "error: cannot create proctrack context for proctrack/cgroup",
    "error: slurmd initialization failed",
)


def behind(prefix, lines=CGROUP):
    return "".join(f"{prefix}{line}\n" for line in lines)


PASTES = {
    "status": FAILED + behind("Jun 02 10:00:00 n3 slurmd[912]: slurmd: ") + ENDING,
    "status, prose and the log": f"It fails:\n\n{FAILED}{ENDING}\nAny ideas? Here is more.\n\n{log(*CGROUP)}",
    "compose": "mysql  | ready for connections\n" + behind("n3     | slurmd: ") + "n3 exited with code 1\n",
    "compose with Slurm's times": behind(f"n3  | {AT}"),
    "compose with its own times": behind("n3  | 2025-06-02T10:00:00.123456789Z slurmd: "),
    "kubectl": "root@n3:~# journalctl -u slurmd\n" + behind("[pod/slurm-n3/slurmd] 2025-06-02T10:00:00.1234Z "),
    "foreground": "root@n3:~# slurmd -D\n" + behind(""),
}


@pytest.mark.parametrize("form", PASTES)
def test_a_failed_start_is_one_finding_that_quotes_its_first_error(form):
    (finding,) = diagnose(PASTES[form])
    assert (finding.cause, finding.nodes) == ("cgroup-failed", ("n3",))
    assert "slurmd exited" in finding.summary
    assert "'freezer' not mounted. aborting" in finding.summary


def test_a_unit_is_a_finding_only_if_it_is_not_running():
    assert causes(FAILED) == {"daemon-stopped": "n3"}
    assert causes(f"{HEAD}     Active: inactive (dead)\n") == {"daemon-stopped": "n3"}
    assert causes(f"{HEAD}     Active: active (running) since Mon 2025-06-02 10:00:01 UTC; 3s ago\n") == {}
    assert causes(FAILED.replace("slurmd", "munge")) == {"munge-down": "n3"}
    assert causes(FAILED.replace("slurmd", "nginx") + log("all is well")) == {}


def test_a_death_with_no_rule_quotes_the_first_error_and_not_the_last():
    (finding,) = diagnose(log("error: the first thing", "error: a later thing", "error: slurmd initialization failed"))
    assert finding.cause == "daemon-stopped"
    assert 'The first error was: "the first thing"' in finding.summary
    assert len(finding.evidence) == 3


def test_different_fatal_errors_are_different_findings():
    found = diagnose(log("fatal: no disk 1", "fatal: no disk 2", "fatal: no luck", "fatal: no luck"))
    assert [finding.evidence for finding in found] == [
        (f"{AT}fatal: no disk 1",),
        (f"{AT}fatal: no disk 2",),
        (f"{AT}fatal: no luck [2 times]",),
    ]


def test_errors_with_no_rule_are_each_counted_and_no_other_finding_hides_them():
    lines = ("error: job 9 is odd", "error: job 10 is odd", "error: Prolog failed on node p1", "error: a new thing")
    prolog, unknown = diagnose(log(*lines))
    assert (prolog.cause, unknown.cause) == ("prolog-failed", "unknown-error")
    assert unknown.evidence == (f"{AT}error: job 10 is odd [2 times]", f"{AT}error: a new thing")


@pytest.mark.parametrize(
    "end",
    [
        "Jun  2 12:00:00 n3 slurmd[9]: error: slurmd initialization failed",
        "Jun  2 10:00:00 n4 slurmd[9]: error: slurmd initialization failed",
        "Jun  2 10:00:00 n3 systemd[1]: slurmdbd.service: Failed with result 'exit-code'.",
        "Jun  2 10:00:00 n3 slurmd[9]: fatal: something else",
    ],
)
def test_a_cause_does_not_explain_a_death_at_another_time_or_place_or_in_other_words(end):
    assert causes(f"Jun  2 10:00:00 n3 slurmd[9]: {CGROUP[0]}\n{end}\n").keys() == {"cgroup-failed", "daemon-stopped"}


def test_a_failed_start_explains_only_its_own_daemons_silence():
    unreachable = "sinfo: error: Unable to contact slurm controller (connect failure)\n"
    missing = ": error: Couldn't find the specified plugin name for auth/munge looking at all files\n"
    silent = "slurmctld: error: Nodes n1 not responding\n"
    assert causes(f"slurmctld{missing}{unreachable}{silent}").keys() == {"plugin-missing", "not-responding"}
    assert causes(f"slurmd{missing}{unreachable}").keys() == {"plugin-missing", "controller-unreachable"}


def test_a_crash_counts_only_below_a_daemons_command():
    assert causes("root@n3:~# slurmd -D\nSegmentation fault (core dumped)\n") == {"daemon-stopped": "n3"}
    assert causes("srun: job 4 has been allocated resources\nSegmentation fault (core dumped)\n") == {}


def test_a_harmless_error_is_not_blamed_for_a_death():
    (finding,) = diagnose(log("error: Configured MailProg is invalid", "error: slurmd initialization failed"))
    assert "do not say why" in finding.summary


@pytest.mark.parametrize("path", ["/etc", "/var/slurm/../../etc", "/var/slurm$(id)", "/var/slurm;id"])
def test_no_fix_changes_a_path_that_is_not_plainly_slurms(path):
    (finding,) = diagnose(log(f"fatal: Incorrect permissions on state save loc: {path}"))
    assert commands(finding) == ["systemctl restart slurmctld"]


def test_slurmdbd_that_answers_later_is_no_finding():
    refused = "error: slurm_persist_conn_open_without_init: failed to open persistent connection to db:6819: refused"
    back = "accounting_storage/slurmdbd: Registering slurmctld at port 6817 with slurmdbd"
    assert causes(log(refused, back)) == {}
    assert causes(log(back, refused)) == {"accounting-unreachable": ""}


def test_a_drain_in_the_log_gets_a_note(tmp_path):
    (tmp_path / "log").write_text(log("update_node: node c1 reason set to: a new fan"))
    assert examine.files([str(tmp_path / "log")]).notes == [
        'c1: the log shows a reason set by a person or a program, such as "a new fan".'
    ]
