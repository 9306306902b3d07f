"""What Auto Scaling does and moto does not: it keeps to a group's bounds, scales later, and may then fail."""

import time
import uuid
from datetime import UTC, datetime
from typing import Any

from nodeward.lab.aws import account, wire
from nodeward.lab.aws.backend import Moto
from nodeward.lab.aws.fleet import SCALED_IN, Fleet
from nodeward.lab.aws.queue import Queue
from nodeward.lab.aws.wire import Call, Refusal, Reply, group_reply, listed
from nodeward.lab.cloud import Cloud, LostReply
from nodeward.lab.faults import FaultKind
from nodeward.lab.layout import Options

_LEAVING = 2.0
"""Seconds for which an ended instance stays in its group, where ending it again lowers the desired size again."""
_RETRY = 10.0
"""Seconds before a group that is still short tries a failed launch again."""
_SIZES = ("MinSize", "MaxSize", "DesiredCapacity")


class Groups:
    def __init__(self, moto: Moto, cloud: Cloud, fleet: Fleet, queue: Queue, options: Options) -> None:
        self._moto = moto
        self._faults = cloud.faults
        self._fleet = fleet
        self._queue = queue
        self._options = options
        self._groups = moto.autoscaling.autoscaling_groups
        self._activities: list[dict[str, object]] = []
        self._leaving: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}

    def answer(self, call: Call) -> Reply:
        match call["Action"]:
            case "SetDesiredCapacity":
                return self._set_desired(call)
            case "UpdateAutoScalingGroup":
                return self._update(call)
            case "TerminateInstanceInAutoScalingGroup":
                return self._terminate(call)
            case "DescribeScalingActivities":
                return self._list_activities(call)
            case "DescribeAutoScalingGroups" if self._faults.has(FaultKind.LISTING_FAILS):
                raise wire.listing_refusal()
        return self._moto.call("autoscaling", call)

    async def scale(self) -> None:
        """Move each group toward its desired size."""
        for group in list(self._groups.values()):
            staying = group.active_instances()
            unprotected = [member for member in staying if not member.protected_from_scale_in]
            for member in unprotected[: max(0, len(staying) - group.desired_capacity)]:
                await self._fleet.take_away(member.instance.id, SCALED_IN)
            for member in group.active_instances():
                if member.instance.state == "terminated":
                    self._leave(group, member)
            now = time.monotonic()
            group.instance_states = [m for m in group.instance_states if self._leaving.get(m.instance.id, now) >= now]
            short = group.desired_capacity - len(group.active_instances())
            if short > 0 and now >= self._retry_at.get(group.name, now):
                self._launch(group, short)

    def _launch(self, group: Any, count: int) -> None:
        if kind := self._faults.trigger(wire.ACTIVITIES, *self._where(group)):
            message = wire.activity_failure(kind)
            self._retry_at[group.name] = time.monotonic() + _RETRY
            self._record(group, "LAUNCH_ERROR", "", f"Launching a new EC2 instance.  Status Reason: {message}", message)
            return
        self._moto.forget_freed_addresses()
        group.replace_autoscaling_group_instances(count, group.get_propagated_tags())
        for member in group.instance_states[-count:]:
            self._record(group, "LAUNCH", member.instance.id, f"Launching a new EC2 instance: {member.instance.id}")

    def _leave(self, group: Any, member: Any) -> dict[str, object]:
        key = member.instance.id
        member.lifecycle_state = "Terminating"
        self._leaving.setdefault(key, time.monotonic() + _LEAVING)
        return self._record(group, "TERMINATE", key, f"Terminating EC2 instance: {key}")

    def _set_desired(self, call: Call) -> Reply:
        group = self._group(call)
        desired = int(call["DesiredCapacity"])
        launching = desired > group.desired_capacity
        if launching and self._faults.trigger([FaultKind.THROTTLED], *self._where(group)):
            raise Refusal("Throttling", f"Rate exceeded: {wire.fault_message(FaultKind.THROTTLED)}")
        self._resize(group, group.min_size, group.max_size, desired)
        if launching and self._faults.trigger([FaultKind.LOST_REPLY], *self._where(group)):
            raise LostReply
        return group_reply(call, {})

    def _update(self, call: Call) -> Reply:
        group = self._group(call)
        least, most = int(call.get("MinSize", group.min_size)), int(call.get("MaxSize", group.max_size))
        self._resize(
            group, least, most, int(call.get("DesiredCapacity", min(max(group.desired_capacity, least), most)))
        )
        return self._moto.call("autoscaling", {key: value for key, value in call.items() if key not in _SIZES})

    def _resize(self, group: Any, least: int, most: int, desired: int) -> None:
        if not least <= desired <= most:
            bound = f"above max value {most}" if desired > most else f"below min value {least}"
            raise Refusal("ValidationError", f"New SetDesiredCapacity value {desired} is {bound} for the group.")
        if desired > group.desired_capacity:
            self._retry_at.pop(group.name, None)
        group.min_size, group.max_size, group.desired_capacity = least, most, desired

    def _terminate(self, call: Call) -> Reply:
        members = {m.instance.id: (group, m) for group in self._groups.values() for m in group.instance_states}
        ids = listed(call, "InstanceIds.member") or [call.get("InstanceId", "")]
        if unknown := [key for key in ids if key not in members]:
            message = f"Instance Id not found - No managed instance found for instance ID: {unknown[0]}"
            raise Refusal("ValidationError", message)
        activities = []
        for group, member in map(members.__getitem__, ids):
            if call.get("ShouldDecrementDesiredCapacity") == "true":
                if group.desired_capacity <= group.min_size:
                    message = "Terminating instance without replacement will violate group's min size constraint."
                    raise Refusal("ValidationError", message)
                group.desired_capacity -= 1
            if member.instance.state != "terminated":
                member.instance.terminate()
            activities.append(self._leave(group, member))
        return group_reply(call, {"Activity": activities[0]} if "InstanceId" in call else {"Activities": activities})

    def _list_activities(self, call: Call) -> Reply:
        name = call.get("AutoScalingGroupName")
        found = [activity for activity in self._activities[::-1] if name in (None, activity["AutoScalingGroupName"])]
        start = int(call.get("NextToken", 0))
        stop = start + int(call.get("MaxRecords", 100))
        return group_reply(call, {"Activities": found[start:stop]} | ({"NextToken": stop} if found[stop:] else {}))

    def _record(self, group: Any, event: str, instance: str, what: str, failure: str = "") -> dict[str, object]:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        activity: dict[str, object] = {
            "ActivityId": str(uuid.uuid4()),
            "AutoScalingGroupName": group.name,
            "Description": what,
            "Cause": f"At {now} the desired capacity was {group.desired_capacity}.",
            "StartTime": now,
            "EndTime": now,
            "Progress": 100,
            **({"StatusCode": "Failed", "StatusMessage": failure} if failure else {"StatusCode": "Successful"}),
        }
        self._activities.append(activity)
        self._queue.tell_of_group(event, instance, activity)
        return activity

    def _group(self, call: Call) -> Any:
        if (name := call.get("AutoScalingGroupName")) not in self._groups:
            raise Refusal("ValidationError", f"AutoScalingGroup name not found - {name}")
        return self._groups[name]

    def _where(self, group: Any) -> tuple[str, str, tuple[str, ...]]:
        pool = group.name.partition("-")[0]
        return pool, account.offering_of(group.vpc_zone_identifier), self._options.names_in(pool)
