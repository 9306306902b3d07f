"""The provider protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel

from nodeward.core.model.instances import ErrorClass, Failure, Instance, LaunchRequest, LaunchResult, Message
from nodeward.core.model.spec import Offering, Shape, Traits


class ProviderError(Exception):
    """A failed call, with the provider's own words. Any other exception counts as class `unknown`."""

    def __init__(self, kind: ErrorClass, words: str) -> None:
        super().__init__(words)
        self.failure = Failure(kind, words)


class _NoOptions(BaseModel):
    pass


class Provider(ABC):
    """Starts, lists and ends machines.

    Methods block, are called from several threads at once, and put a timeout on all that they wait for.
    They never retry a call that changes something: the core decides that.
    """

    Settings: ClassVar[type[BaseModel]]
    """The keys of its `[providers.NAME]` table, other than `kind`."""

    Options: ClassVar[type[BaseModel]] = _NoOptions
    """The keys of an offering's `options`. Their values are text."""

    traits: Traits = Traits()
    offerings: Sequence[Offering] = ()
    """Those of the config that use this provider. Set before any other method is called."""

    def __init__(self, settings: Any, cluster_id: str) -> None:
        """Makes no call, so that a config can be checked with the provider out of reach."""
        self.settings = settings
        self.cluster_id = cluster_id

    @abstractmethod
    def launch(self, request: LaunchRequest) -> LaunchResult:
        """Puts `request.labels` on each instance in the same call that makes it."""

    @abstractmethod
    def instances(self) -> Sequence[Instance]:
        """Every instance labelled with this cluster's id. Raises rather than return a part."""

    @abstractmethod
    def end(self, ids: Sequence[str]) -> None:
        """Removes the instances and all that came with them. One that is already gone is no error."""

    def name(self, names: Mapping[str, str]) -> None:
        """Gives instances, by id, their node names. Needed only if `launch` returns them with none."""
        raise ProviderError(ErrorClass.CONFIG, "the provider launched an instance with no name, and cannot name it")

    def recipe(self, offering: Offering) -> str:
        """Any text that changes when the image, template or user data behind the offering does."""
        return ""

    def console(self, instance: str) -> str | None:
        """The instance's console output, or whatever else it has left. It may be asked after it is gone."""
        return None

    def covers(self, node: str) -> bool:
        """Whether it can put a machine behind this name. Makes no call."""
        return True

    def succeed(self, earlier: "Provider") -> None:  # noqa: B027
        """Called at a reload with the object that this replaces, whose calls may still be under way."""

    def shape(self, offering: Offering) -> Shape | None:
        """The size that the provider advertises for the offering's machines, with no margin taken off."""
        return None

    def limit(self, offering: Offering) -> int | None:
        """The most machines that the offering can have. Asked just after `instances`."""
        return None

    def messages(self) -> Sequence[Message]:
        """Waits a while for its queue, and returns all that is there. Needs `traits.has_messages`."""
        return ()

    def acknowledge(self, handles: Sequence[str]) -> None:
        """Deletes messages, whose effect has been saved."""
        raise ProviderError(ErrorClass.CONFIG, "the provider gave messages, and cannot delete them")
