"""Talks to the daemon."""

import http.client
import json
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from nodeward.cli import locate
from nodeward.config import file
from nodeward.core.problem import BadInput, Problem

_TIMEOUT = 20.0


class NotRunning(Problem):
    pass


class Client:
    def __init__(self, path: Path, timeout: float = _TIMEOUT) -> None:
        self._path = path
        self._timeout = timeout

    @staticmethod
    def of(config: Path | None, timeout: float = _TIMEOUT) -> "Client":
        return Client(locate.socket_path(file.locate(config)), timeout)

    def get(self, route: str, **query: object) -> Any:
        given = {key: value for key, value in query.items() if value is not None}
        return self._call("GET", f"{route}?{urlencode(given, errors='replace')}", None)

    def post(self, route: str, **body: object) -> Any:
        return self._call("POST", route, json.dumps(body))

    def _call(self, method: str, route: str, body: str | None) -> Any:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        try:
            connection.sock.settimeout(self._timeout)
            connection.sock.connect(str(self._path))
            connection.request(method, route, body)
            response = connection.getresponse()
            if response.status == 404:
                raise Problem("the daemon that is running is older than this command; restart the daemon")
            reply = json.loads(response.read())
            refusal = None if response.status == 200 else str(reply["error"])
        except (FileNotFoundError, ConnectionRefusedError):
            words = f"the daemon is not running (nothing listens at {self._path}); start it with `nodeward run`"
            raise NotRunning(words) from None
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
            raise Problem(self._explain(error)) from None
        finally:
            connection.close()
        if refusal is not None:
            raise (BadInput if response.status == 400 else Problem)(refusal)
        return reply

    def _explain(self, error: Exception) -> str:
        if isinstance(error, PermissionError):
            return f"you may not reach the daemon's socket {self._path}; let everyone search its folder (chmod o+x)"
        return f"the daemon at {self._path} gave no proper answer ({error}); read its log, and restart it if stuck"
