"""Started as root: becomes the given user and group, and prints the daemon's answer to each kind of request."""

import json
import os
import sys
from pathlib import Path

from nodeward.cli.client import Client
from nodeward.core.problem import Problem


def answer(ask):
    try:
        ask()
    except Problem as error:
        return str(error)
    return "allowed"


if __name__ == "__main__":
    client = Client(Path(sys.argv[1]))
    os.setgroups([])
    os.setgid(int(sys.argv[3]))
    os.setuid(int(sys.argv[2]))
    requests = {
        "status": lambda: client.get("/v1/status"),
        "events": lambda: client.get("/v1/events"),
        "pool": lambda: client.get("/v1/why", subject="cpu"),
        "node": lambda: client.get("/v1/why", subject="cpu-1"),
        "own job": lambda: client.get("/v1/why", subject="7"),
        "other job": lambda: client.get("/v1/why", subject="8"),
        "command": lambda: client.post("/v1/command", verb="pause", user="root"),
        "reload": lambda: client.post("/v1/reload"),
    }
    print(json.dumps({name: answer(ask) for name, ask in requests.items()}))
