"""Bare metal behind IPMI 2.0, through ipmitool."""

from typing import Annotated

from pydantic import Field, StrictInt

from nodeward.config import programs
from nodeward.config.values import Duration, FullPath
from nodeward.plugin import ErrorClass, ProviderError
from nodeward.providers.bmc.protocol import Bmc, Power, Switch
from nodeward.providers.bmc.provider import BmcProvider
from nodeward.providers.bmc.settings import BmcTable, Override, filled, host_and_port

CipherSuite = Annotated[StrictInt, Field(ge=1, le=17)]
_PORT = 623
_LONGEST_PASSWORD = 20
_EVENTS = 200
_VERBS = {Switch.ON: "on", Switch.SHUT_DOWN: "soft", Switch.OFF: "off", Switch.RESET: "reset"}
_POWER = {"Chassis Power is on": Power.ON, "Chassis Power is off": Power.OFF}
_BUSY = ("node busy", "insufficient resources", "out of space", "initialization in progress")
_REFUSED = ("privilege", "unauthorized", "invalid command", "invalid data field")


class IpmiOverride(Override):
    cipher_suite: CipherSuite | None = None
    """The cipher suite of this node's BMC."""


class IpmiTable(BmcTable):
    overrides: dict[str, IpmiOverride] = Field(default_factory=dict)
    """Settings of single nodes, by name."""
    spacing: Duration = 5.0
    """The least time between two commands to one BMC. Some IPMI firmware hangs when it is asked faster."""
    cipher_suite: CipherSuite = 3
    """Always named, because ipmitool can lose 10 s on each call in finding one. Newer BMCs may want 17."""
    ipmitool: FullPath | None = None
    """The program. Unset, PATH is searched."""

    def target(self, node: str) -> tuple[str, int, str | None]:
        return *host_and_port(filled(self.value("address", node), node), _PORT, node), None


class IpmiBmc(Bmc):
    def __init__(self, node: str, table: IpmiTable) -> None:
        super().__init__(node, table)
        host, port, _ = table.target(node)
        self._timeout = table.timeout
        self._suite = table.value("cipher_suite", node)
        # Two tries of each packet, timed so that ipmitool gives up on a dead BMC before we give up on ipmitool.
        tries = ["-R", "2", "-N", str(max(1, int(table.timeout / 10)))]
        login = ["-H", host, "-p", str(port), "-U", self.username, "-E", "-C", str(self._suite)]
        self._command = [str(table.ipmitool or "ipmitool"), "-I", "lanplus", *login, *tries]

    def power(self) -> Power:
        answer = self._run("chassis", "power", "status")
        if answer not in _POWER:
            raise self.error(ErrorClass.UNKNOWN, f"gave no power state, but {answer[:80]!r}")
        return _POWER[answer]

    def switch(self, switch: Switch) -> None:
        self._run("chassis", "power", _VERBS[switch])

    def event_log(self) -> str | None:
        return self._run("sel", "list", "last", str(_EVENTS)) or None

    def _run(self, *arguments: str) -> str:
        password = self.password()
        if len(password.encode()) > _LONGEST_PASSWORD:
            raise self.error(
                ErrorClass.CONFIG, f"takes a password of {_LONGEST_PASSWORD} bytes at most; see password_file"
            )
        # ipmitool reads either, and one that we inherited must not win.
        variables = {"IPMI_PASSWORD": password, "IPMITOOL_PASSWORD": password}
        try:
            ran = programs.run([*self._command, *arguments], self._timeout, variables=variables)
        except programs.NotStarted as error:
            raise ProviderError(ErrorClass.CONFIG, f"{self.node}: {error}; install it, or set `ipmitool`") from None
        if ran.error:
            raise self._explained(ran.error, ran.cut_short, password)
        return ran.output.replace(password, "***") if arguments[0] == "sel" else ran.output

    def _explained(self, error: str, cut_short: bool, password: str) -> ProviderError:
        said, shown = error.lower(), error.replace(password, "***")
        if any(sign in said for sign in _BUSY):
            return self.error(ErrorClass.TRANSIENT, f"is busy ({shown})")
        if "algorithm" in said or "cipher suite" in said:
            return self.error(ErrorClass.CONFIG, f"refused cipher suite {self._suite}; set cipher_suite, often 3 or 17")
        if any(sign in said for sign in _REFUSED):
            return self.error(ErrorClass.CONFIG, f"refused the command ({shown})")
        if "unable to establish" in said:
            return self.error(ErrorClass.TRANSIENT, "is unreachable, or refused the user name or password")
        if cut_short:
            return self.error(ErrorClass.UNKNOWN, "is unreachable, or refused the user name or password")
        return self.error(ErrorClass.UNKNOWN, f"failed ({shown})")


class IpmiProvider(BmcProvider):
    Settings = IpmiTable

    def __init__(self, settings: IpmiTable, cluster_id: str) -> None:
        super().__init__(settings, cluster_id, lambda node: IpmiBmc(node, settings))
