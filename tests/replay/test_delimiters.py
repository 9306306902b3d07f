"""sacct's output with the delimiter inside its fields, and with other delimiters."""

import random
from datetime import UTC

import pytest

from nodeward.replay import sacct, source, workload
from nodeward.replay.trace import Flaw, Row
from tests.replay.support import START, cluster_of, config_text, swf_row
from tests.shared import shared

MIDNIGHT = "2026-01-01T00:00:00"
DELIMITERS = ["|", "|#", "||", "^|^", " | ", ",", ";", "\t", " ", ":", "-", "@", "§", "\x1f", "__SEP__", "xx", "|_"]
FREE_TEXT = ["JobName", "Constraints", "Comment", "WorkDir", "SubmitLine", "ColumnOfALaterSlurm"]


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "trace").write_text("".join(f"{line}\n" for line in lines))
        return source.read(tmp_path / "trace", UTC)

    return read


def counts(trace):
    return {flaw: tally.count for flaw, tally in trace.left_out.items()}


def test_a_bar_in_one_of_two_free_columns_is_read(read):
    trace = read("Constraints|ElapsedRaw|JobID|JobName|NCPUS|Submit", f"intel|amd|3600|2|a|b|8|{MIDNIGHT}")
    assert (trace.rows, counts(trace)) == ([Row(START, 2, 3600, 8)], {})


def test_a_row_that_could_be_two_different_jobs_is_counted_as_ambiguous(read):
    header = "Submit|Constraints|NNodes|NCPUS|ElapsedRaw|JobName"
    trace = read(header, f"{MIDNIGHT}||1|4|3600|align", f"{MIDNIGHT}|32|64|1|4|3600|align")
    assert (trace.rows, counts(trace)) == ([Row(START, 2, 3600, 4, 1)], {Flaw.AMBIGUOUS: 1})
    assert "--delimiter" in trace.notes[1]


def test_a_bar_in_a_name_of_the_site_is_read_if_nothing_else_explains_it(read):
    assert read("Submit|Partition|NCPUS|ElapsedRaw", f"{MIDNIGHT}|a|b|4|60").rows[0].partition == "a|b"


def test_a_line_of_nothing_but_delimiters_and_numbers_is_ambiguous(read):
    rows = (f"{MIDNIGHT}|{'|'.join(map(str, range(1, count)))}" for count in (5, 900, 50_000))
    assert counts(read("Submit|JobName|NCPUS|ElapsedRaw|Comment", *rows)) == {Flaw.AMBIGUOUS: 2}


def random_job(dice, line, delimiter, words):
    """A job's cells as sacct prints them, and the row that they mean."""
    nodes, minute, runtime, gpus = dice.randint(1, 4), dice.randrange(60), dice.randint(1, 3599), dice.randrange(3)
    cpus, partition = nodes * dice.choice((1, 8, 64)), dice.choice(("cpu", "gpu-a100", "long_2"))
    hosts = dice.choice(("n1", "cpu-[1-3,7]", "a1,b[01-02]"))
    cells = {
        "JobID": dice.choice((f"{line}", f"{line}_3", f"{line}+1")),
        "Submit": f"2026-01-01T00:{minute:02}:00",
        "ElapsedRaw": f"{runtime}",
        "Elapsed": f"00:{runtime // 60:02}:{runtime % 60:02}",
        "NCPUS": f"{cpus}",
        "NNodes": f"{nodes}",
        "AllocTRES": f"billing={cpus},cpu={cpus},{f'gres/gpu={gpus},' * bool(gpus)}mem=2G,node={nodes}",
        "Partition": partition,
        "NodeList": hosts,
        "State": dice.choice(("COMPLETED", "CANCELLED by 1000")),
        "ExitCode": "0:0",
        "MaxRSS": "",
        "Account": "physics",
    }
    for name in FREE_TEXT:
        cells[name] = dice.choice((delimiter, "|")).join(dice.choices(words, k=dice.choice((1, 1, 1, 2, 3))))
    return cells, Row(START + 60 * minute, line, runtime, cpus, nodes, 2048, gpus, partition, hosts)


@pytest.mark.parametrize("delimiter", DELIMITERS)
def test_each_row_is_read_rightly_or_counted_and_most_are_read(delimiter):
    dice, right, total = random.Random(delimiter), 0, 0
    words = ["", "align", "a b", "32", "4", "cpu", '"', '"x', MIDNIGHT, "cpu=2", "00:10", "COMPLETED", "1.batch", "ی"]
    for _ in range(12):
        jobs = [random_job(dice, line, delimiter, words) for line in range(2, 27)]
        names = ["JobID", "Submit", "NCPUS", "NNodes", "AllocTRES", "Partition", "NodeList"]
        names += [dice.choice(("Elapsed", "ElapsedRaw")), *dice.sample(("State", "ExitCode", "MaxRSS", "Account"), 2)]
        names += dice.sample(FREE_TEXT, dice.randint(0, 3))
        dice.shuffle(names)
        end = dice.choice(("", delimiter))
        lines = [delimiter.join(names), *(delimiter.join(cells[name] for name in names) for cells, _ in jobs)]
        trace = sacct_trace([f"{line}{end}\n" for line in lines])
        assert [lines[row.line - 1] for row in trace.rows if row != jobs[row.line - 2][1]] == [], lines[0]
        assert counts(trace).keys() <= {Flaw.AMBIGUOUS}, lines[0]
        assert len(trace.rows) + sum(counts(trace).values()) == len(jobs)
        right, total = right + len(trace.rows), total + len(jobs)
    assert right > total * (0.5 if delimiter in ",:- " else 0.8)


def sacct_trace(lines):
    return sacct.read(lines[0], sacct.delimiter_of(lines[0]), enumerate(lines[1:], start=2), UTC)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["Submit|ElapsedRaw|NCPUS", f"{MIDNIGHT}|60|4"], "no AllocTRES column"),
        (["Submit|ElapsedRaw|AllocTRES", f"{MIDNIGHT}|60|cpu=4"], "AccountingStorageTRES=gres/gpu"),
        ([swf_row(0, 60, 4)], "Standard Workload Format has no GPU data"),
        (["Submit|ElapsedRaw|AllocTRES", f"{MIDNIGHT}|60|cpu=4", f"{MIDNIGHT}|60|cpu=4,gres/gpu=1"], None),
    ],
)
def test_a_history_with_no_gpu_data_gets_a_warning(read, lines, words):
    assert [words in note for note in read(*lines).notes if "GPU" in note] == [True] * bool(words)


@pytest.mark.parametrize(
    ("columns", "cells", "words"),
    [
        ("Partition", ("cpu", "onprem"), "1 (in partition onprem), with 75.0% of the CPU time"),
        ("Partition|NodeList", ("cpu|cpu-[1-2]", "cpu|cpu-1,s1"), "1 (in partition cpu), with 75.0%"),
        ("Partition|NodeList", ("cpu|cpu-1", "onprem|s[1-"), "1 (in partition onprem)"),
        ("Partition|NodeList", ("cpu|cpu-1", "all|cpu-2"), None),
        ("Partition", ("cpu", "cpu"), None),
    ],
)
def test_jobs_that_ran_on_the_sites_own_nodes_get_a_warning(read, columns, cells, words):
    trace = read(f"Submit|ElapsedRaw|NCPUS|{columns}", f"{MIDNIGHT}|60|1|{cells[0]}", f"{MIDNIGHT}|60|3|{cells[1]}")
    assert len(workload.arrivals(trace, cluster_of(config_text()))) == 2
    assert [words in note for note in trace.notes if "own nodes" in note] == [True] * bool(words)


def test_with_no_config_the_warning_names_the_partitions(read):
    trace = read("Submit|ElapsedRaw|NCPUS|Partition", f"{MIDNIGHT}|60|1|cloud", f"{MIDNIGHT}|60|3|onprem")
    workload.arrivals(trace, workload.derived(trace.rows, 120))
    assert "all 2 partitions (cloud, onprem)" in trace.notes[-1]


@pytest.mark.parametrize(
    ("name", "jobs", "left_out"),
    [
        ("sacct-bar-in-constraints.txt", [(3600, 8)] * 3, {}),
        ("sacct-bar-shifts-numbers.txt", [(3600, 4)], {Flaw.AMBIGUOUS: 1}),
        ("sacct-two-char-delimiter.txt", [(3600, 8)] * 2, {}),
    ],
)
def test_the_shared_inputs(name, jobs, left_out):
    trace = source.read(shared(f"faults/inputs/{name}"), UTC)
    assert ([(row.runtime, row.cpus) for row in trace.rows], counts(trace)) == (jobs, left_out)
