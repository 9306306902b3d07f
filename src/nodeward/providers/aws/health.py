"""EC2's status checks and scheduled events."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from nodeward.core.model.reasons import one_line
from nodeward.plugin import Instance, InstanceState, Notice, ProviderError
from nodeward.providers.aws.account import Account, Json

log = logging.getLogger("nodeward")
_CHECKS = {"SystemStatus": "system", "InstanceStatus": "instance", "AttachedEbsStatus": "attached EBS"}
_OVER = ("[Completed]", "[Canceled]")


class Health:
    def __init__(self, account: Account, every: float) -> None:
        self._account, self._every = account, every
        self._due = 0.0
        self._statuses: dict[str, Json] = {}
        self._failing = False

    def added_to(self, instances: Sequence[Instance]) -> list[Instance]:
        alive = {instance.id for instance in instances if instance.state is InstanceState.ALIVE}
        if alive and time.monotonic() >= self._due:
            self._read()
        statuses = {key: status for key, status in self._statuses.items() if key in alive}
        return [_with(found, statuses[found.id]) if found.id in statuses else found for found in instances]

    def _read(self) -> None:
        """A failure keeps the last answer, since a notice that leaves the listing counts as called off."""
        self._due = time.monotonic() + self._every
        try:
            # The call has no filter by tag, and takes 100 ids where a page holds 1,000.
            found = self._account.pages("ec2:DescribeInstanceStatus", "InstanceStatuses", MaxResults=1000)
        except ProviderError as error:
            if not self._failing:
                log.warning("cannot read EC2's status checks and scheduled events: %s", error)
            self._failing = True
        else:
            self._statuses, self._failing = {status["InstanceId"]: status for status in found}, False


def _with(instance: Instance, status: Json) -> Instance:
    failed = [name for key, name in _CHECKS.items() if status.get(key, {}).get("Status") == "impaired"]
    complaint = f"it fails EC2's {' and '.join(failed)} status check" if failed else instance.complaint
    notices = [
        Notice(one_line(f"{event.get('Code')}: {event.get('Description', '')}"), event["NotBefore"].timestamp(), True)
        for event in status.get("Events", ())
        if "NotBefore" in event and not event.get("Description", "").startswith(_OVER)
    ]
    return replace(instance, complaint=complaint, notice=min(notices, key=lambda notice: notice.at, default=None))
