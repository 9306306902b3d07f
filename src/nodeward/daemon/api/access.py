"""Who is calling on the socket, by the kernel's word, and whether they are an operator."""

import grp
import os
import pwd
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass

_CREDENTIALS = struct.Struct("iII")


@dataclass(frozen=True)
class Caller:
    uid: int
    gid: int

    @staticmethod
    def of(connection: socket.socket) -> "Caller":
        packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, uid, gid = _CREDENTIALS.unpack(packed)
        return Caller(uid, gid)

    @property
    def privileged(self) -> bool:
        return self.uid in (0, os.geteuid())

    def name(self) -> str:
        """Return the caller's user name. This and `is_operator` may wait on a directory server."""
        try:
            return pwd.getpwuid(self.uid).pw_name
        except KeyError:
            return str(self.uid)

    def is_operator(self, operators: Sequence[str]) -> bool:
        if self.privileged:
            return True
        name = self.name()
        return any(self._in_group(name, entry[1:]) if entry.startswith("@") else entry == name for entry in operators)

    def _in_group(self, name: str, group: str) -> bool:
        try:
            return grp.getgrnam(group).gr_gid in os.getgrouplist(name, self.gid)
        except KeyError:
            return False
