"""`check` and `doctor` read slurm.conf alike."""

import pytest

from nodeward.doctor.evidence import Evidence
from nodeward.doctor.inputs import reading
from nodeward.schedulers.slurm.parse import conf_file


def as_check_reads(path):
    return {key: value for line in conf_file.read(path).lines for key, value in line.values.items()}


def as_doctor_reads(path):
    evidence = Evidence()
    reading.ConfLoader(evidence).read(path)
    return {key: evidence.conf.get(key) for key in evidence.conf.settings}


@pytest.mark.parametrize("read", [as_check_reads, as_doctor_reads])
@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("A=1\\\n  B=2\\ # and\n  C=3\n", {"a": "1", "b": "2", "c": "3"}),
        ("A=1,\\\n    2\\", {"a": "1,2"}),
        ("\ufeffA=1\r\nB\xa0= 2\r\n", {"a": "1", "b": "2"}),
        ('A="x y"B+=2 # C=3\n', {"a": "x y", "b": "2"}),
        ("A= B=2\n", {"a": "", "b": "2"}),
        ("A= defer=1\nB = Defer=1\n", {"a": "defer=1", "b": "Defer=1"}),
        ("ClusterName=Genomics\nInclude %c.conf\n", {"clustername": "Genomics", "z": "9"}),
        ('  include "gen**.conf" # all of them\n', {"z": "9"}),
    ],
)
def test_a_file_as_people_write_it(tmp_path, read, text, values):
    (tmp_path / "genomics.conf").write_text("Z=9\n")
    (tmp_path / "slurm.conf").write_bytes(text.encode())
    assert read(tmp_path / "slurm.conf") == values
