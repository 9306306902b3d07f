"""Bare metal behind Redfish."""

import base64
import json
import ssl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urljoin, urlsplit

from pydantic import Field, StrictBool, model_validator

from nodeward.config.values import FullPath
from nodeward.plugin import ErrorClass, ProviderError
from nodeward.providers.bmc.protocol import Bmc, Power, Switch
from nodeward.providers.bmc.provider import BmcProvider
from nodeward.providers.bmc.settings import BmcTable, Override, Template, filled, host_and_port
from nodeward.providers.common import https

_SYSTEMS = "/redfish/v1/Systems"
_PORTS = {"https": 443, "http": 80}
_MOST_REDIRECTS = 3
_EVENTS = 200
_POWER = {
    "On": Power.ON,
    "Paused": Power.ON,
    "Off": Power.OFF,
    "PoweringOn": Power.RISING,
    "PoweringOff": Power.FALLING,
}
_RESET_TYPES = {
    Switch.ON: ("On", "ForceOn"),
    Switch.SHUT_DOWN: ("GracefulShutdown",),
    Switch.OFF: ("ForceOff",),
    # A computer that needs repair may well ignore a polite request.
    Switch.RESET: ("ForceRestart", "GracefulRestart"),
}
_BUSY = {
    "ServiceTemporarilyUnavailable",
    "ResourceInUse",
    "SessionLimitExceeded",
    "ActionParameterValueConflict",
    "InvalidOperationForSystemState",
    "SYS518",
}
_REFUSED = {"InsufficientPrivilege", "PasswordChangeRequired", "ActionNotSupported", "ActionParameterValueNotInList"}


class RedfishOverride(Override):
    system: Template | None = None
    """This node's system."""
    verify_tls: StrictBool | None = None
    """Whether this node's certificate is checked."""
    ca_file: FullPath | None = None
    """The certificates to trust for this node."""


class RedfishTable(BmcTable):
    overrides: dict[str, RedfishOverride] = Field(default_factory=dict)
    """Settings of single nodes, by name."""
    system: Template | None = None
    """The last part of the system's path, where one service holds many. Unset, it must hold exactly one."""
    verify_tls: StrictBool = True
    """Whether the BMC's certificate is checked."""
    ca_file: FullPath | None = None
    """The certificates to trust, in place of this computer's."""

    def target(self, node: str) -> tuple[str, int, str | None]:
        scheme, rest = _split(filled(self.value("address", node), node))
        system = self.value("system", node)
        return *host_and_port(rest, _PORTS[scheme], node), system and filled(system, node).strip("/").split("/")[-1]

    @model_validator(mode="after")
    def _plain_user(self) -> Self:
        if any(":" in self.value("username", node) for node in self.nodes):
            raise ValueError("a username cannot hold a colon; the password belongs in password_file")
        return self


def _split(address: str) -> tuple[str, str]:
    scheme = "http" if address.startswith("http://") else "https"
    return scheme, address.removeprefix(f"{scheme}://").removesuffix("/")


def _at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _listed(document: Any, *keys: str) -> list[Any]:
    found = _at(document, *keys)
    return found if isinstance(found, list) else []


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


class RedfishBmc(Bmc):
    def __init__(self, node: str, table: RedfishTable) -> None:
        super().__init__(node, table)
        self._scheme, _ = _split(self.address)
        self._host, self._port, system = table.target(node)
        self._verify: bool = table.value("verify_tls", node)
        self._ca_file: Path | None = table.value("ca_file", node) if self._verify else None
        self._timeout = table.timeout
        self._configured = f"{_SYSTEMS}/{quote(system)}" if system else None
        self._found: str | None = None
        self._reset: Any = None

    def power(self) -> Power:
        state = _at(self._system(self._deadline()), "PowerState")
        if not isinstance(state, str) or state not in _POWER:
            raise self.error(ErrorClass.UNKNOWN, "gave no PowerState that Redfish defines")
        return _POWER[state]

    def switch(self, switch: Switch) -> None:
        deadline = self._deadline()
        if self._reset is None:
            self._system(deadline)
        # Some list what they allow elsewhere, or nowhere. They get the usual type, and may refuse it.
        allowed = _listed(self._reset, "ResetType@Redfish.AllowableValues") or _RESET_TYPES[switch]
        kind = next((kind for kind in _RESET_TYPES[switch] if kind in allowed), None)
        target = _at(self._reset, "target")
        if kind is None or not isinstance(target, str):
            raise self.error(ErrorClass.CONFIG, f"does not offer a {switch} ({' or '.join(_RESET_TYPES[switch])})")
        self._ask(target, deadline, {"ResetType": kind})

    def event_log(self) -> str | None:
        deadline = self._deadline()
        lines: list[str] = []
        try:
            for line in self._events(deadline):
                lines.append(line)
        except ProviderError as error:
            if not lines:
                raise
            lines.append(f"The rest is missing: {error}")
        return self._masked("\n".join(lines)) or None

    def _events(self, deadline: float) -> Iterator[str]:
        """Yield the lines of the event logs. Vendors keep them under the system or under its manager."""
        system = self._system(deadline)
        for owner in [None, *_listed(system, "Links", "ManagedBy")]:
            services = _at(self._follow(owner, deadline) if owner else system, "LogServices")
            for link in _listed(self._follow(services, deadline), "Members"):
                service = self._follow(link, deadline)
                for entry in _listed(self._follow(_at(service, "Entries"), deadline), "Members")[-_EVENTS:]:
                    if _at(entry, "Message"):
                        parts = (_at(service, "Id"), *(entry.get(key) for key in ("Created", "Severity", "Message")))
                        yield " | ".join(str(part) for part in parts if part)

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout

    def _follow(self, link: Any, deadline: float) -> Any:
        path = _at(link, "@odata.id")
        return self._ask(path, deadline) if isinstance(path, str) else None

    def _system(self, deadline: float) -> Any:
        # What was found is forgotten if it fails, since new firmware may have moved it.
        path, self._found = self._configured or self._found or self._only_system(deadline), None
        system = self._ask(path, deadline)
        self._found, self._reset = path, _at(system, "Actions", "#ComputerSystem.Reset")
        return system

    def _only_system(self, deadline: float) -> str:
        collection = self._ask(_SYSTEMS, deadline)
        paths = [str(_at(member, "@odata.id")) for member in _listed(collection, "Members")]
        if not paths:
            raise self.error(ErrorClass.UNKNOWN, f"lists no system at {_SYSTEMS}")
        if len(paths) > 1 or _at(collection, "Members@odata.nextLink"):
            some = self._masked(", ".join(path.rstrip("/").rpartition("/")[2] for path in paths[:3]))
            raise self.error(ErrorClass.CONFIG, f"holds several systems; set `system` to this node's, such as {some}")
        return paths[0]

    def _ask(self, link: str, deadline: float, order: dict[str, str] | None = None) -> Any:
        path = self._own_path("/", link)
        for _ in range(_MOST_REDIRECTS + 1):
            reply = self._request(path, deadline, order)
            # After any other redirect a POST may have been carried out, and must not be sent again.
            if not reply.location or reply.status not in ((307, 308) if order else (301, 302, 303, 307, 308)):
                break
            path = self._own_path(path, reply.location)
        if not 200 <= reply.status < 300:
            raise self._refusal(reply, path)
        return _parsed(reply.body)

    def _own_path(self, base: str, link: str) -> str:
        """Return a link's path, and refuse a link to another address, so that the password reaches no other."""
        try:
            url = urlsplit(urljoin(base, link))
            place = (url.scheme or self._scheme, url.hostname, url.port or _PORTS.get(url.scheme or self._scheme))
            own = not url.netloc or place == (self._scheme, self._host, self._port)
        except ValueError:
            own = False
        if not own:
            raise self.error(ErrorClass.CONFIG, "points to another address, which is not followed; correct `address`")
        return quote(url.path + (f"?{url.query}" if url.query else ""), safe="/%?&=$:@+,;")

    def _request(self, path: str, deadline: float, order: dict[str, str] | None) -> https.Reply:
        headers = {
            "Authorization": f"Basic {self._credentials()}",
            "Accept": "application/json",
            "OData-Version": "4.0",
        }
        if order:
            headers["Content-Type"] = "application/json"
        method, body = ("POST", json.dumps(order).encode()) if order else ("GET", None)
        if (left := deadline - time.monotonic()) <= 0:
            raise self.error(ErrorClass.TRANSIENT, "is unreachable (timed out)")
        try:
            return https.request(self._server(), method, path, headers, body, left)
        except https.NoAnswer as error:
            raise self.error(ErrorClass.UNKNOWN, f"is unreachable ({error})") from None
        except https.NotSent as error:
            cause = error.__cause__
            if isinstance(cause, ssl.SSLCertVerificationError):
                message = f"has a TLS certificate that is not verified ({cause.verify_message}); set ca_file"
                raise self.error(ErrorClass.CONFIG, message) from None
            if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
                raise self.error(ErrorClass.CONFIG, f"does not speak TLS 1.2 or newer ({cause.reason})") from None
            raise self.error(ErrorClass.TRANSIENT, f"is unreachable ({error})") from None

    def _server(self) -> https.Server:
        if self._scheme == "http":
            return https.Server(self._host, self._port, None)
        try:
            return https.Server(self._host, self._port, https.tls(self._verify, self._ca_file))
        except OSError as error:
            why = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise ProviderError(ErrorClass.CONFIG, f"{self.node}: cannot use ca_file {self._ca_file} ({why})") from None

    def _refusal(self, reply: https.Reply, path: str) -> ProviderError:
        error = _at(_parsed(reply.body), "error")
        details = _listed(error, "@Message.ExtendedInfo")
        codes = {str(code).rpartition(".")[2] for code in (_at(error, "code"), *(_at(d, "MessageId") for d in details))}
        message = next(filter(None, [*(_at(detail, "Message") for detail in details), _at(error, "message")]), "")
        said = self._masked(f"HTTP {reply.status} {message}".strip())
        if codes & _BUSY or reply.status in (429, 503):
            return self.error(ErrorClass.TRANSIENT, f"is busy ({said})")
        if reply.status == 401:
            return self.error(ErrorClass.CONFIG, "refused the password; check username and password_file")
        if codes & _REFUSED or reply.status in (403, 405, 501):
            return self.error(ErrorClass.CONFIG, f"refused the request ({said})")
        if reply.status == 404:
            return self.error(ErrorClass.CONFIG, f"has no {self._masked(path)}; check address and system")
        return self.error(ErrorClass.UNKNOWN, f"failed ({said})")

    def _credentials(self) -> str:
        return base64.b64encode(f"{self.username}:{self.password()}".encode()).decode()

    def _masked(self, message: str) -> str:
        """Return the text without the password. Some firmware quotes the request in its errors and its log."""
        return message.replace(self._credentials(), "***").replace(self.password(), "***")


class RedfishProvider(BmcProvider):
    Settings = RedfishTable

    def __init__(self, settings: RedfishTable, cluster_id: str) -> None:
        super().__init__(settings, cluster_id, lambda node: RedfishBmc(node, settings))
