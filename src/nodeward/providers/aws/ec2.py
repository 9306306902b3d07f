"""Instances launched straight from a launch template."""

import re
import threading
from collections.abc import Sequence
from dataclasses import replace

from nodeward.plugin import (
    ErrorClass,
    Failure,
    Instance,
    InstanceState,
    LaunchRequest,
    LaunchResult,
    Offering,
    ProviderError,
    Shape,
)
from nodeward.providers.aws import listing, run_instances
from nodeward.providers.aws.account import Json, Refused, chunks
from nodeward.providers.aws.base import AwsProvider
from nodeward.providers.aws.catalogue import Template
from nodeward.providers.aws.settings import Ec2Options, Ec2Table
from nodeward.providers.common.rate_limit import ApiLimit, Rate

_BATCH = 500
"""Half of a bucket, so that a wave beyond the first thousand need not wait for a full one."""
_TOKENS_KEPT = 1000


class Ec2Provider(AwsProvider):
    Settings = Ec2Table
    Options = Ec2Options
    settings: Ec2Table

    def __init__(self, settings: Ec2Table, cluster_id: str) -> None:
        super().__init__(settings, cluster_id)
        self.traits = replace(self.traits, repeatable_launch=True, max_batch=_BATCH)
        self._launches = ApiLimit("AWS's limit on launched instances", Rate(1000, 2))
        self._endings = ApiLimit("AWS's limit on terminated instances", Rate(1000, 20))
        self._lock = threading.Lock()
        self._sent: dict[str, Template] = {}
        """The template that each launch used, by token."""
        self._listed: set[str] = set()
        self._unlisted: set[str] = set()
        """The instances that we have launched, and that are in no listing yet."""

    def launch(self, request: LaunchRequest) -> LaunchResult:
        token, count = request.labels.token, len(request.nodes)
        # The version that the core last saw as the recipe, so that a newer one does not slip past the canary.
        template = self._sent.get(token) or self._template(request.offering, allow_stale=True)
        arguments = run_instances.arguments(request, template)
        charged = 0 if token in self._sent else count
        self._launches.take(charged)
        with self._lock:
            self._sent[token] = template
            if len(self._sent) > _TOKENS_KEPT:
                del self._sent[next(iter(self._sent))]
        try:
            described = self.account.call("ec2:RunInstances", **arguments)["Instances"]
        except ProviderError as error:
            if error.failure.kind is not ErrorClass.UNKNOWN:
                self._launches.give_back(charged)
            raise
        self._launches.give_back(max(0, charged - len(described)))
        made = tuple(replace(listing.instance_of(one, request.labels), node=None) for one in described)
        with self._lock:
            self._unlisted.update(instance.id for instance in made)
        short = Failure(ErrorClass.CAPACITY, f"EC2 had room for {len(made)} of {count} instances")
        return LaunchResult(made, short if len(made) < count else None)

    def instances(self) -> Sequence[Instance]:
        described = listing.describe(self.account, f"tag:{listing.CLUSTER}", [self.cluster_id])
        found = [listing.instance_of(one, listing.labels_of(one)) for one in described if self._is_ours(one)]
        found = [instance for instance in found if self._is_this_tables(instance)]
        with self._lock:
            self._listed = {instance.id for instance in found}
            self._unlisted -= self._listed
        return self._health.added_to(found)

    def end(self, ids: Sequence[str]) -> None:
        with self._lock:
            ours = self._listed | self._unlisted
        unproven = listing.describe(self.account, "instance-id", [one for one in ids if one not in ours])
        ours |= {one["InstanceId"] for one in unproven if self._is_ours(one)}
        refusals = []
        for batch in chunks([one for one in ids if one in ours], _BATCH):
            self._endings.take(len(batch))
            refusals += self._terminate(batch)
        if refusals:
            raise refusals[0]

    def recipe(self, offering: Offering) -> str:
        template = self._template(offering)
        # So that `nodeward check` finds a wrong type or market before a job does.
        run_instances.check(offering, template)
        self.shape(offering)
        return template.recipe

    def shape(self, offering: Offering) -> Shape:
        template = self._template(offering)
        return self._catalogue.shape(run_instances.type_of(offering, template), template.data)

    def _template(self, offering: Offering, *, allow_stale: bool = False) -> Template:
        name = offering.option("launch_template") or self.settings.launch_template
        version = self.settings.launch_template_version if name == self.settings.launch_template else "$Default"
        return self._catalogue.template(name, version, allow_stale=allow_stale)

    def _is_ours(self, described: Json) -> bool:
        """Return whether this provider owns the instance. A group's members may inherit the cluster's tag."""
        tags = listing.tags_of(described)
        return tags.get(listing.CLUSTER) == self.cluster_id and listing.GROUP not in tags

    def _is_this_tables(self, instance: Instance) -> bool:
        """Return whether this table launched the instance. If two tables listed it, the core would see twins."""
        table = instance.labels.offering.partition(":")[2].partition("/")[0]
        if not self.offerings:
            return instance.state is InstanceState.GONE
        return table in ("", self.offerings[0].provider)

    def _terminate(self, ids: list[str]) -> list[Refused]:
        """End instances, and return the refusals. One unknown or protected id fails a call, so resend the rest."""
        try:
            self.account.call("ec2:TerminateInstances", InstanceIds=ids)
        except Refused as error:
            gone = error.code.startswith("InvalidInstanceID")
            if not gone and error.code != "OperationNotPermitted":
                raise
            blamed = set(ids) if len(ids) == 1 else set(re.findall(r"i-\w+", error.message)).intersection(ids)
            if not blamed:
                return self._terminate(ids[: len(ids) // 2]) + self._terminate(ids[len(ids) // 2 :])
            rest = [one for one in ids if one not in blamed]
            return ([] if gone else [error]) + (self._terminate(rest) if rest else [])
        return []
