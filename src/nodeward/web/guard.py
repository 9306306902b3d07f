"""Who may ask, and what a browser may do with the answer."""

import hmac
import ipaddress
import re
import socket

from nodeward.config.schema import WebTable

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[(?P<literal>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+?)\.?)(?::[0-9]{1,5})?")


def is_our_name(header: str, table: WebTable) -> bool:
    """Another site can point a name of its own at this address, and its scripts would then be of our origin."""
    found = _HOST.fullmatch(header.lower())
    if not found:
        return False
    name = found["literal"] or found["name"]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name in {known.lower() for known in ("localhost", socket.gethostname(), *table.names)}
    return True


def bears(header: str, token: str | None) -> bool:
    given = header.encode(errors="replace")
    return token is not None and hmac.compare_digest(given, f"Bearer {token}".encode())
