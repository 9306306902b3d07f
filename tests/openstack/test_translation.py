"""Cases that Nova's fake driver cannot bring about."""

import base64
import email
import gzip
import random

import pytest

from nodeward.providers.openstack.api import fault_failure
from nodeward.providers.openstack.servers import encode_user_data, read_user_data
from tests.providers.support import failure_of


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("Build of instance 1 aborted: No fixed IP addresses available for network: 2", "capacity"),
        ("Build of instance 1 aborted: VolumeLimitExceeded: Maximum number of volumes allowed (10) exceeded", "quota"),
        ("Quota exceeded for instances: Requested 1, but already used 1 of 1 instances", "quota"),
        ("Build of instance 1 aborted: Flavor's disk is too small for requested image.", "config"),
        ("Exceeded maximum number of retries. Exhausted all hosts available for retrying build failures", "transient"),
    ],
)
def test_a_fault_is_classed_by_its_words(fault, kind):
    assert (fault_failure(fault).kind, fault_failure(fault).words) == (kind, fault)


def test_a_script_that_sends_a_mail_is_still_a_script():
    site = b"#!/bin/sh\nsendmail root <<END\nMIME-Version: 1.0\n\nbooted\nEND\n"
    first, _ = email.message_from_bytes(base64.b64decode(encode_user_data(site, "#!/bin/sh\nagent"))).get_payload()
    assert (first.get_content_type(), first.get_payload(decode=True)) == ("text/x-shellscript", site)


def test_a_sites_gzipped_archive_keeps_its_parts_and_the_agent_comes_last(tmp_path):
    archive = base64.b64decode(encode_user_data("#cloud-config\n# é\n".encode(), "#!/bin/sh\nsite"))
    (tmp_path / "site").write_bytes(gzip.compress(archive))
    joined = email.message_from_bytes(base64.b64decode(encode_user_data(read_user_data(tmp_path / "site"), "agent")))
    parts = [part.get_payload(decode=True).decode() for part in joined.walk() if not part.is_multipart()]
    assert parts == ["#cloud-config\n# é\n", "#!/bin/sh\nsite", "agent"]


def test_long_user_data_is_compressed_and_then_refused():
    assert gzip.decompress(base64.b64decode(encode_user_data(b"#" * 100_000, ""))) == b"#" * 100_000
    failure = failure_of(encode_user_data, random.Random(1).randbytes(60_000), "agent")
    assert (failure.kind, "shorten `user_data_file`" in failure.words) == ("config", True)
