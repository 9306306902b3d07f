"""Machines from Auto Scaling groups, one group for each offering."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodeward.plugin import (
    ErrorClass,
    Failure,
    Instance,
    InstanceState,
    Labels,
    LaunchRequest,
    LaunchResult,
    Offering,
    Provider,
    ProviderError,
    Shape,
)
from nodeward.providers.aws import listing
from nodeward.providers.aws.account import Json
from nodeward.providers.aws.base import AwsProvider
from nodeward.providers.aws.scaling import Group, Member, Scaling
from nodeward.providers.aws.settings import AsgOptions, AsgTable
from nodeward.providers.common.cache import Cache


class AsgProvider(AwsProvider):
    Settings = AsgTable
    Options = AsgOptions
    settings: AsgTable

    def __init__(self, settings: AsgTable, cluster_id: str) -> None:
        super().__init__(settings, cluster_id)
        # A launch may wait for one before it, and then for its own instances.
        timeout = self.traits.call_timeout + 2 * settings.launch_wait
        self.traits = replace(self.traits, machines_arrive=True, call_timeout=timeout)
        self._scaling = Scaling(self.account, settings, cluster_id)
        self._groups: dict[str, Group] = {}
        """The groups as the last listing showed them."""
        self._unlisted = Cache[Group](settings.poll, settings.poll)
        self._group_of: dict[str, str] = {}
        """The group of each instance that was there at the last listing."""

    def succeed(self, earlier: Provider) -> None:
        if isinstance(earlier, AsgProvider):
            self._scaling.take_over(earlier._scaling)
            self._group_of = earlier._group_of

    def launch(self, request: LaunchRequest) -> LaunchResult:
        name, wanted = self._name_of(request.offering), len(request.nodes)
        with self._scaling.turn(name):
            group = self._scaling.group(name)
            group.check()
            room = group.max_size - len(group.staying)
            full = Failure(ErrorClass.QUOTA, f"Auto Scaling group {name} may have {group.max_size} instances at most")
            if room < max(1, request.min_count):
                raise ProviderError(full.kind, full.words)
            added, failure = self._scaling.grow(group, min(wanted, room), self._group_of)
            if added and len(added) < request.min_count:
                # Any that cannot be ended are in the next listing, as machines that arrived unasked.
                with contextlib.suppress(ProviderError):
                    self._scaling.terminate(name, added)
                added = []
                if failure and failure.kind is ErrorClass.THROTTLED:
                    # These were wasted, so the offering must rest or a slow group would waste them again and again.
                    failure = replace(failure, kind=ErrorClass.CAPACITY)
        if failure and not added:
            raise ProviderError(failure.kind, failure.words)
        made = tuple(Instance(one, self._labels(request.offering)) for one in added)
        return LaunchResult(made, failure or (full if room < wanted else None))

    def instances(self) -> Sequence[Instance]:
        groups = self._scaling.groups()
        offerings = {name: one for one in self.offerings if (name := one.option("group")) in groups and name}
        found, group_of = [], {}
        for described, name in self._described(list(offerings)):
            member = groups[name].members.get(described["InstanceId"])
            instance = _as_member(listing.instance_of(described, self._labels(offerings[name])), member)
            if instance:
                found.append(instance)
                if instance.state is not InstanceState.GONE:
                    group_of[instance.id] = name
        self._groups, self._group_of = groups, group_of
        return self._health.added_to(found)

    def end(self, ids: Sequence[str]) -> None:
        """End instances in any group with our tag, since a pool that has left the config still has to drain."""
        failures = []
        groups = self._scaling.groups()
        for name, group in groups.items():
            if members := [one for one in ids if one in group.members]:
                try:
                    with self._scaling.turn(name):
                        self._scaling.terminate(name, members)
                except ProviderError as error:
                    failures.append(error)
        if failures:
            raise failures[0]
        # One that runs on in a group which has lost our tag must not pass for ended.
        untagged = {offering.option("group") or "" for offering in self.offerings} - groups.keys()
        self._scaling.refuse_members(sorted(untagged), ids)

    def name(self, names: Mapping[str, str]) -> None:
        """Protect the instances from scale-in and then name them, so that none can have a job unprotected."""
        groups = [group for group in self._scaling.groups().values() if group.members.keys() & names.keys()]
        for group in groups:
            self._scaling.protect(group)
        members = {one: node for one, node in names.items() if any(one in group.members for group in groups)}
        super().name(members)
        if strangers := names.keys() - members.keys():
            raise ProviderError(ErrorClass.TRANSIENT, f"{min(strangers)} is in none of the cluster's groups")

    def recipe(self, offering: Offering) -> str:
        group = self._group(offering)
        group.check()
        overrides = json.dumps(group.overrides, sort_keys=True) if group.overrides else ""
        return self._catalogue.template(*group.template).recipe + overrides

    def shape(self, offering: Offering) -> Shape | None:
        group = self._group(offering)
        template = self._catalogue.template(*group.template).data
        kinds = [one.get("InstanceType") for one in group.overrides or [template]]
        if not all(kinds):
            # It chooses types by their attributes, so only the config can say what the smallest is.
            return self._catalogue.shape(offering.type, template) if offering.type else None
        shapes = [self._catalogue.shape(str(kind), template) for kind in kinds]
        return Shape(*(min(getattr(shape, key) for shape in shapes) for key in ("cpus", "memory_mb", "gpus")))

    def limit(self, offering: Offering) -> int | None:
        group = self._groups.get(offering.option("group") or "")
        return group.max_size if group else None

    def _name_of(self, offering: Offering) -> str:
        name = offering.option("group") or ""
        if any(other.option("group") == name and other.key != offering.key for other in self.offerings):
            message = f"Auto Scaling group {name} is named by two offerings; give each a group of its own"
            raise ProviderError(ErrorClass.CONFIG, message)
        return name

    def _group(self, offering: Offering) -> Group:
        name = self._name_of(offering)
        return self._groups.get(name) or self._unlisted.get(name, lambda: self._scaling.group(name))

    def _labels(self, offering: Offering) -> Labels:
        return Labels(self.cluster_id, offering.pool, offering.key, "", "")

    def _described(self, names: list[str]) -> list[tuple[Json, str]]:
        """Return these groups' instances, each with its group's name. One that lost its tag is followed by id."""
        found = listing.describe(self.account, f"tag:{listing.GROUP}", names)
        pairs = [(one, listing.tags_of(one).get(listing.GROUP, "")) for one in found]
        missing = {one: name for one, name in self._group_of.items() if name in names}
        for one in found:
            missing.pop(one["InstanceId"], None)
        followed = listing.describe(self.account, "instance-id", list(missing))
        pairs += [(one, missing.get(one["InstanceId"], "")) for one in followed]
        return [(one, name) for one, name in pairs if name in names]


def _as_member(instance: Instance, member: Member | None) -> Instance | None:
    """Return the instance as its group sees it, or None if it is detached, in a warm pool or too new to show."""
    if instance.state in (InstanceState.GONE, InstanceState.ENDING):
        return instance
    if member is None:
        return None
    if member.leaving:
        return replace(instance, state=InstanceState.ENDING)
    return instance if member.healthy else replace(instance, complaint="its Auto Scaling group finds it unhealthy")
