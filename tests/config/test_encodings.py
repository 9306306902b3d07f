"""The config, a log and a trace each give the same text, however they were saved."""

import codecs
import gzip
import io
import subprocess
import sys
from datetime import UTC

import pytest

from nodeward.config import file
from nodeward.core.problem import BadInput
from nodeward.doctor.inputs import decoding
from nodeward.replay import source as trace_source

UNICODE = {
    "UTF-8": str.encode,
    "UTF-8 with a BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16 LE": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
# The last two look as if they had been decoded wrongly, and must not be decoded in another way for that.
NAMES = ["plain", "Zürich", "集群", "\U0001f600", "Ã¼ber", "§¶±" * 9]
CONFIG = '# coding: cp1251\nstate_dir = "/{}"\n'
TRACE = "JobID|Partition|Submit|Start|End|NCPUS\n1|{}|2026-01-01T00:00:00|2026-01-01T00:05:00|2026-01-01T00:06:40|8\n"


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *_):
        raise io.UnsupportedOperation


def log(data):
    return "".join(decoding.blocks(Pipe(data), "-"))


@pytest.fixture
def state_dir(tmp_path):
    def read(data):
        (tmp_path / "config").write_bytes(data)
        return file.daemon_paths(tmp_path / "config").state_dir.name

    return read


@pytest.fixture
def partition(tmp_path):
    def read(data):
        (tmp_path / "trace").write_bytes(data)
        return trace_source.read(tmp_path / "trace", UTC).rows[0].partition

    return read


@pytest.mark.parametrize("way", UNICODE)
@pytest.mark.parametrize("name", NAMES)
def test_unicode_is_read_exactly(state_dir, partition, way, name):
    save = UNICODE[way]
    assert state_dir(save(CONFIG.format(name))) == name
    for pack in (bytes, gzip.compress):
        assert log(pack(save(f"{name}\r\n"))) == f"{name}\n"
        assert partition(pack(save(TRACE.format(name)))) == name


@pytest.mark.parametrize("name", ["Zürich", "é", "cafés", "€5", "Århus"])
def test_a_short_config_with_one_accent_is_read_as_windows_1252(state_dir, name):
    data = CONFIG.format(name).encode("cp1252")
    assert state_dir(data) == state_dir(data + b"# not in that code page: \x81\n") == name


def test_a_log_or_a_trace_in_windows_1252_loses_only_its_accents(partition):
    assert log("Zürich\n".encode("cp1252")) == "Z\ufffdrich\n"
    assert partition(TRACE.format("Zürich").encode("cp1252")) == "Z\ufffdrich"


@pytest.mark.parametrize("lines_before", [0, 1, 200_000])
def test_a_stray_byte_in_a_large_log_costs_one_character(lines_before):
    before, after = "Zürich\n" * lines_before, "Zürich\n" * 2000
    assert log(before.encode() + b"\xff\n" + after.encode()) == f"{before}\ufffd\n{after}"


def test_a_log_in_utf_16_may_be_damaged_or_cut_off():
    data = UNICODE["UTF-16 LE"]("one\n") + b"\x00\xd8" + "\ntwo\n".encode("utf-16-le") + b"t"
    assert log(data) == "one\n\ufffd\ntwo\n\ufffd\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_bom_is_refused(state_dir, partition, encoding):
    for read, text in ((state_dir, CONFIG), (log, TRACE), (partition, TRACE)):
        with pytest.raises(BadInput, match=r"not a text file|binary file"):
            read(text.encode(encoding))


def test_a_plain_config_does_not_pay_for_loading_the_detector(folder):
    folder.write()
    program = "import sys, pathlib, nodeward.config.file as f; f.read(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program, folder.config], capture_output=True, text=True, check=True)
    assert "charset_normalizer" not in loaded.stdout.split()
