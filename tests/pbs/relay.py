"""A folder of PBS's programs that hand each call to the test's own process, where it can be watched and spoilt."""

import socketserver
import threading

PROGRAMS = ("qstat", "qselect", "qmgr", "pbsnodes", "qrerun", "qdel", "qsig", "qalter")
# A reading makes several calls, and bash starts far sooner than Python.
_PROGRAM = """#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/{port} || exit
printf '%s\\0' "$#" "$TZ" "${{0##*/}}" "$@" >&3
read -r -d '' code <&3 && IFS= read -r -d '' errors <&3 || exit
printf %s "$errors" >&2
[ "$code" = 0 ] && exec cat <&3
cat <&3
exit "$code"
"""


class _Call(socketserver.BaseRequestHandler):
    def handle(self):
        data = b""
        while len(words := data.split(b"\0")) < 2 or len(words) < int(words[0]) + 4:
            if not (more := self.request.recv(1 << 16)):
                return
            data += more
        zone, *argv = (word.decode(errors="surrogateescape") for word in words[1:-1])
        code, out, errors = self.server.answer(argv, zone)
        self.request.sendall(f"{code}\0{errors}\0{out}".encode(errors="surrogateescape"))


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, folder, pbs):
        super().__init__(("127.0.0.1", 0), _Call)
        self.pbs = pbs
        self.user = "root"
        self.calls = []
        self.before = lambda argv: None
        self.spoil = lambda argv, reply: reply
        folder.mkdir()
        (folder / "relay").write_text(_PROGRAM.format(port=self.server_address[1]))
        (folder / "relay").chmod(0o755)
        for program in PROGRAMS:
            (folder / program).symlink_to("relay")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, argv, zone):
        self.before(argv)
        reply = self.spoil(argv, self.pbs.run(argv, self.user, zone))
        self.calls.append(argv)
        return reply

    def close(self):
        self.shutdown()
        self.server_close()
