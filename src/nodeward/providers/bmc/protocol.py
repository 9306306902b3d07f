"""What Redfish and IPMI each have to supply."""

from abc import ABC, abstractmethod
from enum import StrEnum
from pathlib import Path

from nodeward.core.model.reasons import one_line
from nodeward.plugin import ErrorClass, ProviderError
from nodeward.providers.bmc.settings import BmcTable, filled

_LONGEST_PASSWORD = 1024


class Power(StrEnum):
    ON = "on"
    OFF = "off"
    RISING = "powering on"
    FALLING = "powering off"


class Switch(StrEnum):
    """The power commands. None is a toggle, so none does the opposite if the computer is not as we last read it."""

    ON = "power-on"
    SHUT_DOWN = "shutdown"
    OFF = "forced power-off"
    RESET = "reset"


class Bmc(ABC):
    """One protocol's commands to one computer. They raise ProviderError, and are never sent two at a time."""

    def __init__(self, node: str, table: BmcTable) -> None:
        self.node = node
        self.address = filled(table.value("address", node), node)
        self.username: str = table.value("username", node)
        self._password_file: Path = table.value("password_file", node)

    @abstractmethod
    def power(self) -> Power: ...

    @abstractmethod
    def switch(self, switch: Switch) -> None:
        """Send a power command. Success means that the BMC accepted it, not that it is done."""

    @abstractmethod
    def event_log(self) -> str | None: ...

    def error(self, kind: ErrorClass, message: str) -> ProviderError:
        return ProviderError(kind, one_line(f"{self.node}: the BMC at {self.address} {message}"))

    def password(self) -> str:
        """Return the BMC's password. The file is read each time, so that a new password needs no reload."""
        try:
            with self._password_file.open("rb") as file:
                password = file.read(_LONGEST_PASSWORD + 1).decode("utf-8-sig").rstrip("\r\n")
        except OSError as error:
            message = f"cannot read the BMC's password from {self._password_file} ({error.strerror}); see password_file"
            raise ProviderError(ErrorClass.CONFIG, f"{self.node}: {message}") from None
        except UnicodeDecodeError:
            password = ""
        if not 0 < len(password) <= _LONGEST_PASSWORD or not password.isprintable():
            message = f"{self._password_file} must hold the BMC's password on one line, and nothing else"
            raise ProviderError(ErrorClass.CONFIG, f"{self.node}: {message}")
        return password
