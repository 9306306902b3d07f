"""moto's server application, run in this process, with the lab's account set up in it."""

import base64
import gc
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from nodeward.core.problem import Problem
from nodeward.lab.aws import account
from nodeward.lab.aws.wire import Call, Reply
from nodeward.lab.layout import AWS_REGION, NETWORK

SERVICES = ("ec2", "autoscaling", "sqs")
_VERSIONS = {"ec2": "2016-11-15", "autoscaling": "2011-01-01"}


class Moto:
    """moto's three services, for one thread only. `ec2`, `autoscaling` and `sqs` are its own models."""

    def __init__(self) -> None:
        os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
        # moto's catalogues are millions of objects that never die, and collecting among them doubles its start.
        gc.disable()
        from moto.backends import get_backend
        from moto.moto_server.werkzeug_app import create_backend_app

        make: Any = create_backend_app
        find: Any = get_backend
        self._servers = {service: make(service).test_client(use_cookies=False) for service in SERVICES}
        self.ec2, self.autoscaling, self.sqs = (find(service)[account.ID][AWS_REGION] for service in SERVICES)
        # Or moto would replace a group's instances itself, past the lab's faults.
        self.autoscaling.notify_terminate_instances = lambda _: None
        self._subnets = self._make_subnets()
        self.sqs.create_queue(account.QUEUE)
        gc.freeze()
        gc.enable()

    def post(self, service: str, body: bytes, headers: Mapping[str, str]) -> Reply:
        self.forget_freed_addresses()
        url = f"http://{service}.{AWS_REGION}.amazonaws.com/"
        answer = self._servers[service].post(url, data=body, headers=dict(headers))
        return Reply(answer.data, answer.status_code, answer.mimetype or "text/xml")

    def call(self, service: str, call: Call) -> Reply:
        form = urlencode({"Version": _VERSIONS[service], **call}).encode()
        return self.post(service, form, {"Content-Type": "application/x-www-form-urlencoded"})

    def forget_freed_addresses(self) -> None:
        """Keep moto from handing out a freed address again at once, which AWS seldom does."""
        for subnet in self._subnets:
            subnet._unused_ips.clear()

    def instances(self) -> dict[str, Any]:
        return {made.id: made for reservation in self.ec2.reservations.values() for made in reservation.instances}

    def make_template(self, name: str, instance_type: str, user_data: str) -> None:
        call = {
            "Action": "CreateLaunchTemplate",
            "LaunchTemplateName": name,
            "LaunchTemplateData.ImageId": account.IMAGE,
            "LaunchTemplateData.InstanceType": instance_type,
        }
        if user_data:
            call["LaunchTemplateData.UserData"] = base64.b64encode(user_data.encode()).decode()
        self._set_up("ec2", call)

    def make_group(self, pool: str, offering: str, size: int, cluster_id: str) -> None:
        call = {
            "Action": "CreateAutoScalingGroup",
            "AutoScalingGroupName": account.group_name(pool, offering),
            "LaunchTemplate.LaunchTemplateName": pool,
            "LaunchTemplate.Version": "$Latest",
            "MinSize": "0",
            "MaxSize": str(size),
            "DesiredCapacity": "0",
            "VPCZoneIdentifier": account.SUBNETS[offering],
            "NewInstancesProtectedFromScaleIn": "true",
            "Tags.member.1.Key": "nodeward:cluster",
            "Tags.member.1.Value": cluster_id,
            "Tags.member.1.PropagateAtLaunch": "true",
        }
        self._set_up("autoscaling", call)

    def _set_up(self, service: str, call: Call) -> None:
        if (reply := self.call(service, call)).status != 200:
            raise Problem(f"moto refused {call['Action']}: {reply.body.decode(errors='replace')[:300]!r}")

    def _make_subnets(self) -> list[Any]:
        vpc = self.ec2.create_vpc(f"{NETWORK}.0.0/16")
        subnets = []
        for offering, zone in account.ZONES.items():
            subnet = self.ec2.create_subnet(vpc.id, account.BLOCKS[offering], availability_zone=zone)
            # The config names the subnets, and is written before moto starts.
            del self.ec2.subnets[zone][subnet.id]
            subnet.id = account.SUBNETS[offering]
            self.ec2.subnets[zone][subnet.id] = subnet
            subnets.append(subnet)
        return subnets
