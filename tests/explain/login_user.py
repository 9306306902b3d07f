"""Started as root inside a lab: becomes the given user, and runs `nodeward` or poses as its daemon.

Python may lie in a folder that only root can enter, so everything is imported first.
"""

import encodings.idna  # noqa: F401
import os
import pwd
import socket
import sys

from nodeward.cli import main
from nodeward.cli.report import history  # noqa: F401
from nodeward.daemon.login import munge, wire


def pose(port):
    """Takes one request on the lab's loopback, says how much of it could be read, and makes up an answer."""
    with socket.create_server(("127.0.0.1", int(port))) as server:
        print("listening", flush=True)
        connection, _ = server.accept()
        request = wire.Request.model_validate_json(connection.makefile("rb").readline())
        nonce = ""
        for credential in request.credentials.values():
            try:
                decoded = munge.decode(credential)
                nonce = wire.Question.model_validate_json(decoded.payload).nonce
            except munge.Rejected as error:
                print(error)
        answer = wire.Answer(nonce=nonce, error="made up").model_dump_json().encode()
        connection.sendall(wire.line(wire.Reply(credential=munge.encode(answer, pwd.getpwnam("daemon").pw_uid))))


if __name__ == "__main__":
    _, host, name, *arguments = sys.argv
    socket.sethostname(host)
    user = pwd.getpwnam(name)
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    if arguments[0] == "pose":
        pose(arguments[1])
    else:
        sys.argv = ["nodeward", *arguments]
        main.main()
