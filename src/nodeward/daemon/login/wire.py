"""What is sent on the login port: one line of JSON each way, with the question and the answer inside credentials.

Unknown keys are ignored, since a login host and the controller are upgraded at different times.
"""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat

LONGEST_SUBJECT = 256
LARGEST_REQUEST = 16 * 1024
LARGEST_ANSWER = 512 * 1024
"""munge takes a payload of up to 1 MiB."""
LARGEST_REPLY = 2 * LARGEST_ANSWER
"""A credential is a third larger than its payload."""


class Question(BaseModel):
    why: str = Field(max_length=LONGEST_SUBJECT)
    nonce: str = Field(max_length=64)
    """Repeated in the answer, so that no other credential of the daemon's user passes for it."""
    asked_at: FiniteFloat | None = None


class Request(BaseModel):
    credentials: dict[int, str]
    """The question, once for each user that the daemon may run as. A credential can name only one reader."""


class Answer(BaseModel):
    nonce: str
    report: dict[str, Any] = Field(default_factory=dict)
    error: str | None = None
    bad_input: bool = False


class Refusal(StrEnum):
    """Why there is no answer. Nothing proves who sent a refusal, so it has no text that a user would be shown."""

    UNREADABLE = "unreadable"
    OTHER_USER = "other-user"
    NO_MUNGE = "no-munge"
    WRONG_TIME = "wrong-time"
    REJECTED = "rejected"
    BUSY = "busy"


class Reply(BaseModel):
    credential: str = ""
    refusal: Refusal | None = None


def line(message: Request | Reply) -> bytes:
    return message.model_dump_json().encode() + b"\n"


def fitted(answer: Answer) -> bytes:
    """Return the answer as JSON, less its oldest events if it is too large. One event can name thousands of nodes."""
    while len(data := answer.model_dump_json().encode()) > LARGEST_ANSWER:
        events = answer.report.get("events")
        if events:
            answer = Answer(nonce=answer.nonce, report={**answer.report, "events": events[(len(events) + 1) // 2 :]})
        else:
            answer = Answer(nonce=answer.nonce, error="the answer is too large to send; ask on the daemon's host")
    return data
