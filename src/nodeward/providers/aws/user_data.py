"""The agent's script beside a launch template's own user data, within EC2's limit."""

import base64
import gzip

from nodeward.plugin import ErrorClass, ProviderError
from nodeward.providers.common import cloud_init

LIMIT = 16 * 1024


def combined(templates: str, script: str) -> bytes:
    """`templates` is in base64, as EC2 gives it. Equal arguments give equal bytes, as a repeated token needs."""
    data = cloud_init.joined(_decoded(templates), script.encode())
    if len(data) > LIMIT:
        data = gzip.compress(data, mtime=0)
    if len(data) > LIMIT:
        raise ProviderError(
            ErrorClass.CONFIG,
            f"the template's user data and the agent's come to {len(data)} bytes compressed, and EC2 takes {LIMIT}; "
            "move some of the template's into the image",
        )
    return data


def _decoded(text: str) -> bytes:
    try:
        return cloud_init.unpacked(base64.b64decode(text))
    except ValueError:
        words = "the launch template's user data is not valid base64 or gzip; correct the template"
        raise ProviderError(ErrorClass.CONFIG, words) from None
