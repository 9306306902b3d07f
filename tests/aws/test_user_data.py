"""The agent's script beside a template's own user data."""

import base64
import email
import gzip
import random
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import pytest

from nodeward.providers.aws.run_instances import USER_DATA_LIMIT, joined_user_data
from tests.aws.support import failure_of

AGENT = "#!/usr/bin/env python3\nprint('secret')\n"
CONFIG = "#cloud-config\npackages: [munge]\n"


def encoded(data):
    return base64.b64encode(data).decode()


def parts(data):
    """Read as cloud-init reads it."""
    message = email.message_from_string(data.decode())
    return [part.get_payload(decode=True).decode() for part in message.walk() if not part.is_multipart()]


def test_with_nothing_in_the_template_the_script_stands_alone():
    assert joined_user_data("", AGENT) == AGENT.encode()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("own", [CONFIG, "#!/bin/sh\necho größer", "#!/bin/sh\n--\n"])
def test_both_survive_unchanged_with_the_templates_first(own, pack):
    assert parts(joined_user_data(encoded(pack(own.encode())), AGENT)) == [own, AGENT]


def test_a_template_that_is_multipart_keeps_its_parts():
    own = MIMEMultipart(_subparts=[MIMEText(CONFIG, "cloud-config"), MIMEText("#!/bin/sh\n", "x-shellscript")])
    assert parts(joined_user_data(encoded(own.as_bytes()), AGENT)) == [CONFIG, "#!/bin/sh\n", AGENT]


def test_an_archive_may_begin_with_any_header():
    own = b"Number-Attachments: 1\n" + MIMEMultipart(_subparts=[MIMEText(CONFIG, "cloud-config")]).as_bytes()
    assert parts(joined_user_data(encoded(own), AGENT)) == [CONFIG, AGENT]


def test_a_large_one_is_compressed_with_no_time_in_it():
    data = joined_user_data(encoded(CONFIG.encode() * 1000), AGENT)
    assert len(data) <= USER_DATA_LIMIT and data[4:8] == bytes(4) and parts(gzip.decompress(data))[1] == AGENT


def test_one_that_cannot_fit_is_a_config_error_that_quotes_nothing():
    failure = failure_of(joined_user_data, encoded(b"#!" + random.Random(1).randbytes(USER_DATA_LIMIT)), AGENT)
    assert failure.kind == "config" and "into the image" in failure.words and "secret" not in failure.words
