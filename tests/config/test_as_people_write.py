import codecs

import pytest

from nodeward.config import file, hostlist, values
from tests.cli.support import pool

SAVED = {
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16 with CRLF": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_config_reads_the_same_however_it_was_saved(folder, way):
    folder.write(top="# Z\u00fcrich " + "." * 80)
    plain = file.read(folder.config)
    folder.config.write_bytes(SAVED[way](folder.config.read_text(encoding="utf-8")))
    assert file.read(folder.config) == plain


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (90, ["90s", "90", 90, 90.0, " 90 Seconds ", "1.5m", "1m30s", "00:01:30"]),
        (300, ["5m", "5 min", "5 mins.", "5 MINUTES"]),
        (5400, ["1h30m", "1h 30m", "1 hour, 30 minutes", "1 hour and 30 minutes", "1:30:00"]),
        (129600, ["1d12h", "1-12:00:00"]),
        (0.25, ["250ms", ".25s"]),
    ],
)
def test_durations_read_as_people_type_them(seconds, spellings):
    assert [values.duration(spelling) for spelling in spellings] == [seconds] * len(spellings)


@pytest.mark.parametrize("value", ["", "5:00", "1h30", "1,5h", "-5m", "5 months", -1, True, float("nan"), "999999d"])
def test_a_duration_that_could_be_misread_is_refused(value):
    with pytest.raises(ValueError, match=r"not a duration|over the limit"):
        values.duration(value)


def test_a_clock_time_without_quotes_is_a_duration(folder):
    folder.write(pools=pool(extra="idle = 00:05:00"))
    assert file.read(folder.config).pools["cpu"].idle == 300


@pytest.mark.parametrize(
    ("value", "megabytes"),
    [("16GB", 16384), ("16 GiB", 16384), ("16g", 16384), ("15.5G", 15872), (15500, 15500), ("1TB", 1024**2)],
)
def test_sizes_read_as_schedulers_count_them(value, megabytes):
    assert values.megabytes(value) == megabytes


@pytest.mark.parametrize("value", ["", "15,500MB", "16 000", "-1G", 15.5, True, "1" + " " * 200 + "PB"])
def test_a_size_that_could_be_misread_is_refused(value):
    with pytest.raises(ValueError, match="not a size"):
        values.megabytes(value)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("a[1-2, 5], b c", "a1 a2 a5 b c"),
        ("n[08-10]", "n08 n09 n10"),
        ("r[1-2]n[1-2]-ib", "r1n1-ib r1n2-ib r2n1-ib r2n2-ib"),
        ("a[1-2],a2", "a1 a2"),
    ],
)
def test_host_lists_give_each_name_once(text, names):
    assert hostlist.expand(text) == tuple(names.split())


def test_a_range_may_outgrow_its_padding_as_slurm_prints_it():
    assert hostlist.expand("n[09-100]") == ("n09", *(f"n{number}" for number in range(10, 101)))
