"""The lab's SQS queue, and the events that AWS would send to it."""

import asyncio
import contextlib
import json
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime

from nodeward.lab.aws import account
from nodeward.lab.aws.backend import Moto
from nodeward.lab.aws.wire import Reply
from nodeward.lab.layout import AWS_REGION

_LOOK_AGAIN = 2.0
"""A message that was not deleted shows again with nothing to announce it."""


class Queue:
    def __init__(self, moto: Moto) -> None:
        self._moto = moto
        self._sent = asyncio.Event()

    async def answer(self, body: bytes, headers: Mapping[str, str]) -> Reply:
        """Answer an SQS call. A long poll waits here, because in moto it would hold up every other call."""
        if not headers.get("X-Amz-Target", "").endswith(".ReceiveMessage"):
            self._sent.set()
            return self._moto.post("sqs", body, headers)
        call, clock = json.loads(body), asyncio.get_running_loop().time
        deadline = clock() + call.get("WaitTimeSeconds", 0)
        while True:
            self._sent.clear()
            reply = self._moto.post("sqs", json.dumps(call | {"WaitTimeSeconds": 0}).encode(), headers)
            if reply.status != 200 or json.loads(reply.body).get("Messages") or clock() >= deadline:
                return reply
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._sent.wait(), min(_LOOK_AGAIN, deadline - clock()))

    def warn_of_spot(self, instance: str, zone: str) -> None:
        """Send a spot warning, as EventBridge delivers it."""
        event = {
            "version": "0",
            "id": str(uuid.uuid4()),
            "detail-type": "EC2 Spot Instance Interruption Warning",
            "source": "aws.ec2",
            "account": account.ID,
            "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "region": AWS_REGION,
            "resources": [f"arn:aws:ec2:{zone}:instance/{instance}"],
            "detail": {"instance-id": instance, "instance-action": "terminate"},
        }
        self._send(event)

    def tell_of_group(self, event: str, instance: str, activity: Mapping[str, object]) -> None:
        """Send an event of an Auto Scaling group, as SNS delivers it."""
        message = {
            "Event": f"autoscaling:EC2_INSTANCE_{event}",
            "Service": "AWS Auto Scaling",
            "EC2InstanceId": instance,
            "Time": activity["StartTime"],
            **activity,
        }
        self._send({"Type": "Notification", "MessageId": str(uuid.uuid4()), "Message": json.dumps(message)})

    def _send(self, message: Mapping[str, object]) -> None:
        self._moto.sqs.send_message(account.QUEUE, json.dumps(message))
        self._sent.set()
