"""Finds flavors, images, networks and zones by name, and remembers them."""

import re
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from nodeward.plugin import ErrorClass, ProviderError, Shape
from nodeward.providers.openstack.api import Api, Service

REMEMBERED = 300.0
"""Seconds. A new image is noticed this soon, at a fraction of a call a minute."""
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_GPU_RESOURCE = re.compile(r"resources[\w-]*:[VP]GPU")
_Found = Sequence[Mapping[str, Any]]


class Catalogue:
    def __init__(self, api: Api, clock: Callable[[], float]) -> None:
        self._api = api
        self._clock = clock
        self._lock = threading.Lock()
        self._answers: dict[tuple[str, str], tuple[float, _Found]] = {}

    def forget(self) -> None:
        self._answers = {}

    def flavor(self, name: str) -> Mapping[str, Any]:
        if not name:
            raise ProviderError(ErrorClass.CONFIG, "the offering has no `type`; set it to a flavor's name")
        flavors = self._remember("flavors", "", lambda: self._api.pages("/flavors/detail", "flavors"))
        named = [flavor for flavor in flavors if flavor["name"] == name]
        return _only(named or [flavor for flavor in flavors if flavor["id"] == name], "flavor", name, "type")

    def image(self, name: str) -> str:
        found = self._remember("image", name, lambda: self._search(Service.GLANCE, "images", name))
        return str(_only([image for image in found if image["status"] == "active"], "image", name, "image")["id"])

    def network(self, name: str) -> str:
        found = self._remember("network", name, lambda: self._search(Service.NEUTRON, "networks", name))
        return str(_only(found, "network", name, "network")["id"])

    def require_zone(self, name: str) -> None:
        """Raise unless the zone exists. A zone that is down passes, since a launch reports that as no capacity."""
        zones = self._remember(
            "zones", "", lambda: self._api.get(Service.NOVA, "/os-availability-zone")["availabilityZoneInfo"]
        )
        _only([zone for zone in zones if zone["zoneName"] == name][:1], "availability zone", name, "zone")

    def _search(self, service: Service, kind: str, name: str) -> _Found:
        query = {"id" if _UUID.fullmatch(name) else "name": name}
        if service is Service.GLANCE and "id" in query:
            # Glance's default listing leaves out community images.
            query["visibility"] = "all"
        return [
            item for item in self._api.get(service, f"/{kind}", **query)[kind] if name in (item["id"], item["name"])
        ]

    def _remember(self, kind: str, name: str, ask: Callable[[], _Found]) -> _Found:
        """Return a cached answer, or ask. An empty one is cached too, or a misspelt name would cost many calls."""
        with self._lock:
            known = self._answers.get((kind, name))
            if known and self._clock() < known[0]:
                return known[1]
            try:
                found = ask()
            except ProviderError as error:
                if not known or error.failure.kind is ErrorClass.CONFIG:
                    raise
                found = known[1]
            self._answers[kind, name] = (self._clock() + REMEMBERED, found)
            return found


def shape_of(flavor: Mapping[str, Any], gpu_aliases: Collection[str] | None) -> Shape:
    specs = flavor.get("extra_specs") or {}
    counts = [count for key, count in specs.items() if _GPU_RESOURCE.fullmatch(key)]
    for device in filter(None, specs.get("pci_passthrough:alias", "").split(",")):
        alias, _, count = device.partition(":")
        if gpu_aliases is None or alias.strip() in gpu_aliases:
            counts.append(count or "1")
    if not all(count.strip().isdecimal() for count in counts):
        message = f"flavor {flavor['name']!r} has a count of GPUs that is not a number; have its extra specs corrected"
        raise ProviderError(ErrorClass.CONFIG, message)
    return Shape(flavor["vcpus"], flavor["ram"], sum(map(int, counts)))


def _only(found: _Found, kind: str, name: str, key: str) -> Mapping[str, Any]:
    if len(found) == 1:
        return found[0]
    if found:
        raise ProviderError(ErrorClass.CONFIG, f"{len(found)} {kind}s are named {name!r}; set `{key}` to the id of one")
    message = f"the project has no usable {kind} {name!r}; set `{key}` to one that `openstack {kind} list` shows"
    raise ProviderError(ErrorClass.CONFIG, message)
