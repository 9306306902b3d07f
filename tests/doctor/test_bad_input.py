import gzip
import io
import json
import random
import re
import subprocess
import sys

import pytest

from nodeward.core.problem import BadInput
from nodeward.doctor import examine, limits
from nodeward.doctor.evidence import Evidence
from nodeward.doctor.inputs import reading
from tests.doctor.support import SAMPLES, causes, commands, diagnose, log
from tests.doctor.test_config import HEAD, MEASURED, POWER
from tests.doctor.test_forms import FORMS, STORY
from tests.doctor.test_starts import PASTES
from tests.doctor.test_wordings import ROWS, stamped


def doctor(*arguments, text="", **options):
    command = [sys.executable, "-m", "nodeward", "doctor", *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=300, **options)


def test_findings_exit_with_1_in_the_public_shape():
    done = doctor("-", "--json", text=log("error: Nodes a1 not responding"))
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, list(finding)) == (1, ["cause", "nodes", "summary", "confidence", "evidence", "fix"])


def test_what_is_not_recognised_exits_with_2_and_is_never_called_well():
    done = doctor("-", "--json", text="Jun  2 10:00:00 web nginx[1]: error: fatal: no\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert "not recognised" in done.stderr


def test_a_host_without_slurm_is_told_so(tmp_path):
    done = doctor(env={"PATH": str(tmp_path)})
    assert done.returncode == 2
    assert "there is no Slurm here" in done.stderr


def test_unknown_errors_and_unknown_files_are_owned_up_to(tmp_path):
    (tmp_path / "a").write_text(log("error: something new"))
    (tmp_path / "slurm.conf").write_text("command sbatch --export=PATH\noption mem=* --mem-per-cpu $0\n")
    known, both = (examine.files([str(tmp_path / name) for name in names]) for names in (["a"], ["a", "slurm.conf"]))
    (tmp_path / "a").write_text(log("all is well"))
    quiet = examine.files([str(tmp_path / name) for name in ("a", "slurm.conf")])
    assert (known.exit_code, both.exit_code, quiet.exit_code) == (1, 1, 2)
    assert "1 error that doctor has no rule for" in known.as_text()
    assert "Not recognised" in both.as_text()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not recognised"),
        (b"ClusterName=a\nInclude other.conf\n", "include loop: input -> other.conf -> input"),
        (b"NodeName=n[1-1000000000] CPUs=1\n", "limit of 200,000 names"),
        (b"NodeName=a[1-999999999999]b[1-999999999999]\n", "limit of 200,000 names"),
        (log("error: Nodes n[1-1000000000] not responding").encode(), "limit of 200,000 names"),
        (b"NodeName=a[1-150000]\nNodeName=b[1-150000]\n", "limit of 200,000"),
        (random.Random(1).randbytes(5000), "binary file"),
        (gzip.compress(bytes(100_000)), "binary file"),
        (b"\xfd7zXZ\0", "xzcat"),
        (gzip.compress(STORY.encode())[:-30], "damaged gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_limit(tmp_path, data, words):
    (tmp_path / "input").write_bytes(data)
    (tmp_path / "other.conf").write_text("Include input\n")
    with pytest.raises(BadInput, match=words):
        examine.files([str(tmp_path / "input")])


def test_an_endless_line_is_refused_after_little_of_it():
    class Endless(io.RawIOBase):
        given = 0

        def read(self, size):
            self.given += size
            assert self.given < 4 * limits.LINE
            return b"x" * size

    with pytest.raises(BadInput, match="limit of 1,048,576 characters"):
        reading.read(Evidence(), Endless(), "-")


@pytest.mark.parametrize("piece", ["a", "a ", "<a ", "> ", "b=", "[", "gres/", "1", " "])
def test_a_very_long_line_hides_nothing_after_it(piece):
    lines = [
        start + piece * (200_000 // len(piece)) + "."
        for start in ("", "NodeName=a ", log("node a reason set to:")[:-1])
    ]
    assert causes("\n".join(lines) + "\n" + log("error: Nodes z1 not responding")) == {"not-responding": "z1"}


def test_memory_is_bounded_by_leaving_nodes_out_and_saying_so():
    evidence = Evidence()
    reading.text(evidence, [log("error: Nodes n[1-100000] not responding")], reading.Origin())
    assert len(evidence.observations["not-responding"]) == limits.OBSERVATIONS
    assert "left out" in evidence.notes[0]


def test_control_characters_reach_neither_the_text_nor_the_json(tmp_path):
    path = tmp_path / "a\x1b]0;x\x07.log"
    path.write_text(log("error: Nodes a1 not responding \x1b]0;title\x07\x9b2J\u202e\x08", *["fine"] * 20))
    report = examine.files([str(path)])
    assert "title" in report.as_text()
    assert report.as_text().replace("\n", "").isprintable()
    assert json.dumps(report.as_json(), ensure_ascii=False).isprintable()
    assert "\\u001b" not in json.dumps(report.as_json())


@pytest.mark.parametrize("name", ["a1;evil", "$(evil)", "`evil`", "a1'evil'", "-oEvil=1 x", "a1|evil", "a1&evil"])
def test_a_logs_words_never_become_part_of_a_command(name):
    lines = [re.sub(r"\b([a-z]\d|n07|r1n2)\b|nvidia\d", name, stamped(message)) for _, _, message in ROWS]
    settings = "".join(f"{key}=/x/{name}\n" for key in ("SlurmdLogFile", "SlurmUser", "SlurmdSpoolDir", "TmpFS"))
    steps = [step for finding in diagnose("\n".join([*lines, settings])) for step in commands(finding)]
    assert len(steps) > 10
    assert [step for step in steps if re.search(r"(?i)evil", step)] == []


def test_a_node_called_all_is_not_taken_for_every_node():
    (finding,) = diagnose(log("error: Prolog failed on node ALL"))
    assert not any("ALL" in step for step in finding.fix)


def test_every_fix_is_valid_shell():
    text = "\n".join(stamped(message) for _, _, message in ROWS) + "\n" + log("error: Prolog failed on node z[1-9]")
    script = "\n".join(step for finding in diagnose(text) for step in finding.fix)
    assert subprocess.run(["sh", "-n"], input=script, text=True, timeout=60).returncode == 0


SEEDS = [
    *PASTES.values(),
    *(form(STORY) for form in FORMS.values()),
    *("\n".join(stamped(message) for _, _, message in ROWS[at : at + 8]) for at in range(0, len(ROWS), 8)),
    *[HEAD + POWER + "SuspendTime=9\nNodeName=n2 Gres=gpu:a:2 RealMemory=99999\nName=gpu File=/dev/a[0-1] Count=2\n"]
    * 8,
    *[f"NodeName=n2 RealMemory=16000 Gres=gpu:1\n{MEASURED}UpTime=1\n"] * 4,
    (SAMPLES / "24.11/nodes-oneliner.txt").read_text(),
    '{"nodes": [{"name": "a1", "state": ["DOWN"], "reason": {"description": "Low CPUs"}, "address": "x"}]}',
]
PIECES = [
    *"[]()<>=:,-|\\\n \"'#0\x1b\0\u0663\xb2*",
    "9" * 30,
    "9" * 5000,
    "[1-",
    "\n\n",
    "&#0;",
    "NodeName=",
    "Include ",
]


def mutated(rng):
    text = rng.choice(SEEDS)
    for _ in range(rng.randint(1, 12)):
        at, other = rng.randrange(len(text) + 1), rng.choice(SEEDS)
        piece = rng.choice([rng.choice(PIECES), "", other[rng.randrange(len(other)) :][:80]])
        text = text[:at] + piece + text[at + rng.choice([0, 0, 1, 5, 40]) :]
    return text


@pytest.mark.parametrize("seed", range(2))
def test_mangled_input_gives_a_report_or_a_refusal_and_nothing_else(tmp_path, seed, rounds=150):
    rng, with_findings = random.Random(seed), 0
    for _ in range(rounds):
        (tmp_path / "input").write_text(mutated(rng))
        try:
            report = examine.files([str(tmp_path / "input")])
        except BadInput as error:
            assert str(error).isprintable()
            continue
        assert report.as_text().replace("\n", "").isprintable()
        assert all(re.fullmatch(r"\w[\w.-]*", node) for finding in report.findings for node in finding.nodes)
        with_findings += bool(report.findings)
    assert with_findings > rounds / 2
