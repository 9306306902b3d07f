"""What the messages of EventBridge, SNS and Auto Scaling mean."""

import json
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from nodeward.core.model.reasons import one_line
from nodeward.plugin import Message, Notice

_SPOT_WARNING = 120.0
_INSTANCE = re.compile(r"i-[0-9a-z]{1,32}")
_SOURCES = ("aws.ec2", "aws.autoscaling", "aws.health")


def read(body: str, handle: str, attempts: int) -> Message:
    try:
        return Message(handle, attempts, _notices(json.loads(body)))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return Message(handle, attempts, invalid=one_line(f"it is no event of EC2 or Auto Scaling: {body[:80]}"))


def _notices(event: Any) -> dict[str, Notice]:
    if event.get("Type") == "Notification":
        event = json.loads(event["Message"])
    if event.get("detail-type") == "EC2 Spot Instance Interruption Warning":
        instance = event["detail"]["instance-id"]
        if not _INSTANCE.fullmatch(instance):
            raise ValueError(instance)
        return {instance: Notice("EC2 is taking this spot instance back", _time(event["time"]) + _SPOT_WARNING)}
    if event.get("detail-type") == "AWS Health Event":
        return _retirements(event)
    from_group = (event.get("Event") or event.get("LifecycleTransition") or "").startswith("autoscaling:")
    if from_group or event.get("source") in _SOURCES:
        return {}
    raise ValueError(event)


def _retirements(event: Any) -> dict[str, Notice]:
    """Reboots and maintenance are left to the listing, which can also call them off."""
    detail = event["detail"]
    code = detail.get("eventTypeCode", "")
    coming = detail.get("eventTypeCategory") == "scheduledChange" and detail.get("statusCode") != "closed"
    if not (coming and code.startswith("AWS_EC2_") and ("RETIREMENT" in code or "_STOP_" in code)):
        return {}
    entities = detail.get("affectedEntities") or [{"entityValue": name} for name in event.get("resources", ())]
    names = (entity["entityValue"].rpartition("/")[2] for entity in entities if entity.get("status") != "RESOLVED")
    notice = Notice(one_line(f"AWS Health announces {code}"), _time(detail["startTime"]))
    return {name: notice for name in names if _INSTANCE.fullmatch(name)}


def _time(text: str) -> float:
    """EventBridge writes ISO 8601, and AWS Health writes dates as mail does."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = parsedate_to_datetime(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
