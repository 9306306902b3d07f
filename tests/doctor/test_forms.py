"""The same evidence, as tools print it and as people send it."""

import gzip
import html
import quopri
import textwrap
from email.message import EmailMessage

import pytest

from nodeward.doctor import examine, limits
from tests.doctor.support import AT, SAMPLES, causes, diagnose, log, named
from tests.shared import shared

STORY = f"""\
Dear list,

node7 keeps draining. I thought it was "Kill task failed" again, but no:

[admin@head ~]$ sinfo -lR
Mon Jun 02 10:05:00 2025
REASON               USER         TIMESTAMP           STATE  NODELIST
gres/gpu count repor slurm(64030) 2025-06-02T10:00:00 inval  tall-gpu-node-[07-08]
new fan              root(0)      2025-06-01T09:00:00 drain  n9

$ scontrol show node m1
NodeName=m1 Arch=x86_64 CoresPerSocket=8
   CPUAlloc=0 CPUTot=16 CPULoad=0.01
   OS=Linux 5.14.0-427.13.1.el9_4.x86_64 #1 SMP PREEMPT_DYNAMIC Wed May 1 19:11:28 UTC 2024
   RealMemory=64000 AllocMem=0 FreeMem=61000 Sockets=2 Boards=1
   State=IDLE+DRAIN+INVALID_REG ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A

   Reason=Low RealMemory (reported:63800 < 100.00% of configured:64000) [slurm@2025-06-02T09:00:00]

{AT}error: Node tall-gpu-node-07 appears to have a different slurm.conf than the slurmctld.  This could cause issues.
{AT}validate_node_specs: Node tall-cpu-node-3 unexpectedly rebooted boot_time=1748858000 last response=1748857000

Thanks
"""
PROLOG = "error: [job 1] prolog failed status=1:0"
ANSWER = {
    "gres-count-low": "tall-gpu-node-07,tall-gpu-node-08",
    "low-memory": "m1",
    "unexpected-reboot": "tall-cpu-node-3",
    "conf-mismatch": "tall-gpu-node-07",
}


def wrap(text, width):
    lines = (textwrap.wrap(line, width, break_on_hyphens=False) or [""] for line in text.split("\n"))
    return "\n".join(piece for pieces in lines for piece in pieces)


def as_html(text):
    return "<html><body>" + html.escape(text).replace("  ", " &nbsp;").replace("\n", "<br>\n") + "</body></html>"


def as_mime(text, cte):
    mail = EmailMessage()
    mail["Subject"] = "help"
    mail.set_content(text, cte=cte)
    mail.add_alternative(as_html(text), subtype="html")
    return mail.as_string()


def cut(text, width):
    return "\n".join(
        "\n".join(line[at : at + width] for at in range(0, len(line), width)) if line.startswith(AT) else line
        for line in text.split("\n")
    )


FORMS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "indented": lambda text: textwrap.indent(text, "    "),
    "quoted": lambda text: textwrap.indent(wrap(text, 66), ">> ", lambda _: True),
    "archive": lambda text: text.replace("@", " at "),
    "double spaced": lambda text: wrap(text, 72).replace("\n", "\n\n"),
    "no-break spaces": lambda text: text.replace("  ", "\xa0 "),
    "html": as_html,
    "html paragraphs": lambda text: "".join(
        f"<p class=x>{html.escape(line)}<o:p></o:p></p>\n" for line in text.split("\n")
    ),
    "html pre": lambda text: f"<style>p {{}}</style><pre>{html.escape(textwrap.indent(text, '> '))}</pre>",
    "quoted-printable": lambda text: quopri.encodestring(text.encode()).decode(),
    "mime": lambda text: as_mime(text, "quoted-printable"),
    "mime base64": lambda text: as_mime(text, "base64"),
    "colours": lambda text: text.replace("error:", "\x1b[1;31merror:\x1b[0m"),
    "terminal 42": lambda text: cut(text, 42),
    "terminal 60": lambda text: cut(text, 60),
    **{f"wrapped {width}": lambda text, width=width: wrap(text, width) for width in (40, 50, 60, 72)},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_mail_gives_the_same_findings_in_every_form(form):
    found = diagnose(FORMS[form](STORY))
    assert named(found) == ANSWER
    assert "63800" in next(finding.summary for finding in found if finding.cause == "low-memory")


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: data.decode().encode("utf-16"), b"\xef\xbb\xbf".__add__])
def test_packed_and_windows_files_are_read_whatever_their_name(tmp_path, pack):
    (tmp_path / "x").write_bytes(pack(STORY.encode()))
    assert named(examine.files([str(tmp_path / "x")]).findings) == ANSWER


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (
            "NODELIST NODES PARTITION STATE CPUS S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON\n"
            "a1 1 main* drained 8 2:4:1 100 0 1 (null) Low socket*core*thre\n"
            "a2 1 main* idle 8 2:4:1 100 0 1 (null) none\n"
            "a3 1 main* down* 8 2:4:1 100 0 1 (null) Not responding\n",
            {"low-cpus": "a1", "not-responding": "a3"},
        ),
        (
            "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\nmain* up infinite 2 down* a[1-2]\n"
            "main* up infinite 1 drain a3\nmain* up infinite 1 idle~ a4\nmain* up infinite 1 alloc# a5\n",
            {"not-responding": "a1,a2", "out-of-service": "a3"},
        ),
        ("Hi,\n\nThe slurmd log on gpu07 says:\n" + log(PROLOG), {"prolog-failed": "gpu07"}),
        (log("fine") + "and gpu07's slurmd.log:\n\n" + log(PROLOG), {"prolog-failed": "gpu07"}),
        ("[root@head1 ~]# uptime\n" + log(PROLOG), {"prolog-failed": ""}),
        ("[root@n1 ~]# slurmd -V\nslurm 23.02.1\n\nElsewhere I see\n" + log(PROLOG), {"prolog-failed": ""}),
        ("NODELIST REASON\nalpha Prolog error\n", {"prolog-failed": "alpha"}),
        ("REASON|NODELIST\nKill task failed|a[1,3]\n", {"unkillable-step": "a1,a3"}),
        ("NODELIST STATE REASON\ng1 drain gres/gpu count\nchanged and jobs\n", {"gres-count-changed": "g1"}),
        ("g1|drained|gres/gpu count too low (0 < 1)\n", {"gres-count-low": "g1"}),
        ("g1 drain Low RealMemory\ng2 idle none\n", {"low-memory": "g1"}),
        ("(Code:VcpuLimitExcee root 2025-06-02T10:00:00 q-dy-[1-2]\n", {"quota": "q-dy-1,q-dy-2"}),
        (
            "$ scontrol show node a1 | grep Reason\n  Reason=Epilog error [root@2025-06-02T10:00:00]",
            {"epilog-failed": "a1"},
        ),
        (
            "[root@g5 ~]# tail /var/log/slurmd.log\n" + log("error: [job 1] prolog failed status=1:0"),
            {"prolog-failed": "g5"},
        ),
        (
            "[root@head ~]# tail slurmctld.log\n" + log("error: Munge decode failed: Invalid credential"),
            {"auth-key": ""},
        ),
        ("NodeName=a1 CPUTot=1 State=IDLE+CLOUD Reason=Low RealMemory [root@2025-06-02T10:00:00]", {}),
        ("NodeName=a1 CPUTot=1 State=IDLE Comment=was State=DOWN Reason=Low CPUs", {}),
        ("HASH_VAL                = Different Ours=0x1 Slurmctld=0x2", {"conf-mismatch": ""}),
        (
            '{"nodes": [{"name": "a1", "state": ["IDLE", "DRAIN"], "reason": "Low CPUs"}, '
            '{"name": "a2", "state": "down", "state_flags": [], "reason": "Not responding"}]}',
            {"low-cpus": "a1", "not-responding": "a2"},
        ),
        (
            '{"sinfo": [{"node": {"state": ["DOWN"]}, "nodes": {"nodes": ["a1"]}, '
            '"reason": {"description": "ResumeTimeout reached"}}]}',
            {"resume-timeout": "a1"},
        ),
    ],
)
def test_listings(text, answer):
    assert causes(text) == answer


@pytest.mark.parametrize("version", ["22.05", "24.11", "26.05"])
def test_real_scontrol_output(version):
    found = {path.stem: list(causes(path.read_text())) for path in (SAMPLES / version).glob("node*.txt")}
    assert {name: causes for name, causes in found.items() if causes} == {
        "node-down-not-responding": ["not-responding"],
        "node-not-responding": ["not-responding"],
        "node-gres-count-changed": ["gres-count-changed"],
        "node-invalid-reg": ["gres-count-low"],
        "node-resume-timeout": ["resume-timeout"],
    }


def test_a_slurmd_log_is_of_the_node_in_its_name():
    assert causes(log("error: Security violation, ping RPC from uid 9"), "logs/slurmd-c12.log") == {
        "uid-mismatch": "c12"
    }


def test_a_big_log_counts_every_repeat_and_misses_no_rare_line_or_listing():
    filler = "".join(log(f"error: Nodes c{n % 3} not responding", f"_job_complete: JobId={n} done") for n in range(300))
    repeats = limits.BLOCK // len(filler) + 1
    rare = log("error: Node rare9 has low cpu count (1 < 2)")
    found = diagnose((filler * repeats + rare + "NODELIST REASON\nx1 Prolog error\n") + filler * repeats)
    assert named(found) == {"low-cpus": "rare9", "prolog-failed": "x1", "not-responding": "c0,c1,c2"}
    assert found[-1].evidence[0].endswith(f"[{200 * repeats:,} times]")


def test_the_shared_cases():
    folder = shared("doctor-cases")
    rows = [line.split("|") for line in (folder / "README.md").read_text().splitlines() if line[2:4].isdigit()]
    assert rows
    for _, number, answer, *_ in rows:
        (path,) = folder.glob(f"{number.strip()}-*")
        assert list(named(examine.files([str(path)]).findings)) == answer.split("`")[1::2], path.name
