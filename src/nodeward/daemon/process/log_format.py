"""How the daemon's log is written: plain lines, or one JSON object on each."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterator

from nodeward.core.problem import Problem
from nodeward.daemon.reports.status import stamp


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": stamp(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
        line |= getattr(record, "facts", {})
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start(*, as_json: bool, verbose: bool) -> None:
    stream = logging.StreamHandler(sys.stderr)
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    stream.setFormatter(_JsonLines() if as_json else plain)
    if not (as_json or verbose):
        stream.addFilter(lambda record: not getattr(record, "detail", False))
    logging.raiseExceptions = False
    logging.basicConfig(handlers=[stream])
    logging.captureWarnings(True)
    logging.getLogger("nodeward").setLevel(logging.DEBUG if verbose else logging.INFO)


@contextlib.contextmanager
def logging_fatal_error(*, as_json: bool) -> Iterator[None]:
    """In a JSON log, write the error that ends the daemon as JSON too, so that a log collector does not drop it."""
    try:
        yield
    except Exception as error:
        if not as_json:
            raise
        logging.getLogger("nodeward").critical("%s", error, exc_info=not isinstance(error, Problem))
        sys.exit(error.exit_code if isinstance(error, Problem) else 1)
