"""`check` and `doctor` read slurm.conf alike."""

import pytest

from nodeward.core.problem import BadInput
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


def nested(folder, depth):
    for level in range(depth):
        (folder / f"{level}.conf").write_text(f"Include {level + 1}.conf\n")
    (folder / f"{depth}.conf").write_text("Z=9\n")
    return folder / "0.conf"


@pytest.mark.parametrize("read", [as_check_reads, as_doctor_reads])
def test_includes_are_followed_32_deep(tmp_path, read):
    assert read(nested(tmp_path, 32)) == {"z": "9"}


def test_deeper_includes_are_listed_by_check_and_refused_by_doctor(tmp_path):
    (error,) = conf_file.read(nested(tmp_path, 33)).errors
    assert "over 32 includes deep" in error
    with pytest.raises(BadInput, match="deeper than the limit of 32"):
        as_doctor_reads(tmp_path / "0.conf")


@pytest.mark.parametrize(
    ("listed", "nodes"), [("a,x", "a x"), ("all", "a b c"), ("bigs", "a c"), ("every,x", "a b c x"), ("", "")]
)
def test_a_list_of_nodes_may_name_all_or_a_node_set(listed, nodes):
    node_sets = {"bigs": {"feature": "big", "nodes": "c"}, "every": {"nodes": "ALL"}}
    assert conf_file.members(listed, node_sets, {"a": "new,big", "b": "bigger", "c": ""}) == set(nodes.split())
