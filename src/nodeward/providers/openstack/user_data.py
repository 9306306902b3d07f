"""The site's user data and the agent's script, within Nova's limit."""

import base64
import gzip
from pathlib import Path

from nodeward.plugin import ErrorClass, ProviderError
from nodeward.providers.common import cloud_init

_LIMIT = 65535
"""Nova's, in base64 characters."""


def read(path: Path | None) -> bytes:
    try:
        return cloud_init.unpacked(path.read_bytes()) if path else b""
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise ProviderError(ErrorClass.CONFIG, f"cannot read {path} ({why}); correct `user_data_file`") from None


def encode(site: bytes, script: str) -> str:
    data = cloud_init.joined(site, script.encode())
    text = base64.b64encode(data)
    if len(text) > _LIMIT:
        text = base64.b64encode(gzip.compress(data))
    if len(text) > _LIMIT:
        # Nova's own refusal would quote the data, secret and all.
        words = f"the user data is {len(text):,} characters, and Nova takes {_LIMIT:,}; shorten `user_data_file`"
        raise ProviderError(ErrorClass.CONFIG, words)
    return text.decode()
