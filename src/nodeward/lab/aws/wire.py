"""Calls, replies and the lab's faults, as they look in AWS's query protocols."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from xml.sax.saxutils import escape

from nodeward.lab.faults import REFUSALS, FaultKind

Call = dict[str, str]
"""The form that was posted, `Action` included."""
_EC2_CODES = {
    FaultKind.TRANSIENT: ("InternalError", 500),
    FaultKind.THROTTLED: ("RequestLimitExceeded", 503),
    FaultKind.CAPACITY: ("InsufficientInstanceCapacity", 500),
    FaultKind.QUOTA: ("VcpuLimitExceeded", 400),
    FaultKind.CONFIG: ("InvalidAMIID.NotFound", 400),
}
ACTIVITIES = {
    FaultKind.TRANSIENT: "Server.InternalError: Internal error on launch",
    FaultKind.CAPACITY: "We currently do not have sufficient capacity in the Availability Zone you requested",
    FaultKind.QUOTA: "Too many instance(s) are already running",
    FaultKind.CONFIG: "The image id does not exist",
}
"""A failed scaling activity has no code, so these phrases are all that tells its class."""


@dataclass(frozen=True)
class Reply:
    body: bytes
    status: int = 200
    content_type: str = "text/xml"


class Refusal(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, status

    def reply(self, service: str) -> Reply:
        error = {"Code": self.code, "Message": self.message}
        if service == "ec2":
            return Reply(_xml({"Response": {"Errors": {"Error": error}, "RequestID": uuid.uuid4()}}), self.status)
        error["Type"] = "Sender" if self.status < 500 else "Receiver"
        return Reply(_xml({"ErrorResponse": {"Error": error, "RequestId": uuid.uuid4()}}), self.status)


def ec2_reply(call: Call, result: Mapping[str, object]) -> Reply:
    return Reply(_xml({f"{call['Action']}Response": {"requestId": uuid.uuid4(), **result}}))


def group_reply(call: Call, result: Mapping[str, object]) -> Reply:
    content = {f"{call['Action']}Result": result, "ResponseMetadata": {"RequestId": uuid.uuid4()}}
    return Reply(_xml({f"{call['Action']}Response": content}))


def listed(call: Call, key: str) -> list[str]:
    """Return the values of `key.1`, `key.2` and so on."""
    return [value for name, value in call.items() if name.rpartition(".")[0] == key]


def _xml(value: object) -> bytes:
    if isinstance(value, Mapping):
        return b"".join(b"<%s>%s</%s>" % (key.encode(), _xml(inner), key.encode()) for key, inner in value.items())
    if isinstance(value, list):
        return b"".join(_xml({"member": inner}) for inner in value)
    return escape(str(value)).encode()


def fault_message(kind: FaultKind) -> str:
    return REFUSALS[kind].partition(": ")[2]


def ec2_refusal(kind: FaultKind) -> Refusal:
    code, status = _EC2_CODES[kind]
    return Refusal(code, fault_message(kind), status)


def activity_failure(kind: FaultKind) -> str:
    return f"{fault_message(kind)}. {ACTIVITIES[kind]}. Launching EC2 instance failed."


def listing_refusal() -> Refusal:
    return Refusal("ServiceUnavailable", "the lab cannot list its machines", 503)
