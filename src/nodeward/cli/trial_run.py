"""Follows one machine through its whole life, and runs a job on it."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from nodeward.cli.client import Client
from nodeward.core.model.machine import Phase
from nodeward.core.model.reasons import Cause, span
from nodeward.core.model.spec import Pool
from nodeward.core.ports.inputs import Verb
from nodeward.core.problem import Problem
from nodeward.schedulers.scheduler import SchedulerError, TrialJob

_POLL = 0.3
_RESTART = 30.0
"""How long the daemon may be away. It carries a test on after a restart."""
_STEPS = ("launch", "verify", "job", "end", "gone")


class _Failed(Exception):
    def __init__(self, cause: str, text: str) -> None:
        self.cause, self.text = cause, text


class TrialRun:
    """The daemon launches and ends the machine, and would end it even if this process were killed."""

    def __init__(self, client: Client, pool: Pool, job: TrialJob, limit: float, say: Callable[[str], None]) -> None:
        self._client, self._pool, self._job, self._limit, self._say = client, pool, job, limit, say
        self._boot_limit = pool.boot_timeout + pool.command_timeout + limit
        self._id = secrets.token_hex(8)
        self._trial: dict[str, Any] = {}
        self._job_id: str | None = None
        self._steps: list[dict[str, Any]] = []
        self._left: list[str] = []
        self._interrupts = 0
        self._clearing_up = False

    def interrupt(self) -> None:
        """Heeded between two calls, so that nothing is made without our knowing."""
        self._interrupts += 1

    @property
    def _interrupted(self) -> bool:
        """The first interrupt ends the test. It takes a second to give up seeing the machine off."""
        return self._interrupts > self._clearing_up

    def carry_out(self) -> dict[str, Any]:
        """Raises a Problem if the test could not begin."""
        self._begin()
        try:
            if self._step("launch", self._launch) and self._step("verify", self._verify):
                self._run_job()
        finally:
            self._clearing_up = True
            ended = self._step("end", self._end)
        if ended and self._trial["machine"]:
            ended = self._step("gone", self._confirm)
        if not ended:
            what = f"machine {self._trial['instance']}" if self._trial["instance"] else "a machine, if one was launched"
            self._left.append(f"{what}; the daemon ends it when it can; see `nodeward status --nodes`")
        return self._result()

    def _begin(self) -> None:
        before = self._client.get("/v1/trial", pool=self._pool.name)
        if before["blind"]:
            raise Problem(before["blind"]["text"])
        self._command(duration=self._boot_limit + 2 * self._limit)
        self._trial = self._client.get("/v1/trial", pool=self._pool.name)
        if self._trial["id"] != self._id:
            raise Problem(f"a test of pool {self._pool.name} by {self._trial.get('user')} is under way; wait for it")

    def _command(self, **details: object) -> None:
        self._client.post("/v1/command", verb=Verb.TEST, user="", pool=self._pool.name, words=self._id, **details)

    def _patiently(self, call: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + _RESTART
        while time.monotonic() < deadline and not self._interrupted:
            with contextlib.suppress(Problem):
                return call()
            time.sleep(_POLL)
        return call()

    def _step(self, name: str, work: Callable[[], str]) -> bool:
        began, cause = time.monotonic(), None
        try:
            text = work()
        except _Failed as failure:
            cause, text = failure.cause, failure.text
        except Problem as error:
            cause, text = "scheduler" if isinstance(error, SchedulerError) else "daemon", str(error)
            if self._interrupted:
                # Ctrl-C reaches the scheduler's command too.
                cause = text = "interrupted"
        took = round(time.monotonic() - began, 1)
        self._steps.append({"step": name, "ok": cause is None, "seconds": took, "cause": cause, "text": text})
        self._say(f"{name:<7}{'FAILED' if cause else 'ok':<7}{text}")
        return cause is None

    def _polls(self, limit: float, lateness: Callable[[], str]) -> Iterator[dict[str, Any]]:
        deadline = time.monotonic() + limit
        while True:
            now = self._patiently(partial(self._client.get, "/v1/trial", pool=self._pool.name))
            # Only a test that is done gives way to another, unless the daemon has lost its state or the pool.
            self._trial = now if now["id"] == self._id else {**self._trial, "done": True, "blind": now["blind"]}
            yield self._trial
            if self._interrupted:
                raise _Failed("interrupted", "interrupted")
            if time.monotonic() > deadline:
                blind = f"; the daemon {now['blind']['text']}" if now["blind"] else ""
                raise _Failed("timeout", f"after {span(limit)}, {lateness()}{blind}")
            time.sleep(_POLL)

    def _until(self, key: str, limit: float, lateness: str) -> dict[str, Any]:
        for trial in self._polls(limit, lambda: lateness):
            if trial[key]:
                break
            _require_alive(trial)
        return self._trial

    def _launch(self) -> str:
        trial = self._until("instance", self._limit, f"nothing is launched; see `nodeward why {self._pool.name}`")
        return f"{trial['node']} is {trial['instance']}, on {trial['offering']}"

    def _verify(self) -> str:
        trial = self._until("verified", self._boot_limit, "it has not joined")
        return f"it joined after {trial['boot']:.1f} s, and matches its node"

    def _run_job(self) -> None:
        passed = False
        try:
            passed = self._step("job", self._await_job)
        finally:
            # Before the machine goes: a job that still waited for this node would have another launched.
            if not passed:
                try:
                    self._job.cancel()
                except SchedulerError as error:
                    self._left.append(f"the test's job may still be queued: {error}")

    def _await_job(self) -> str:
        self._job_id = self._job.submit(self._trial["node"], self._limit)
        for trial in self._polls(self._limit, self._job_lateness):
            progress = self._job.poll()
            if progress.succeeded:
                break
            _require_alive(trial)
            if progress.failed:
                raise _Failed("job", f"job {self._job_id}: {progress.words}")
        return f"job {self._job_id} ran on {self._trial['node']}"

    def _job_lateness(self) -> str:
        return f"job {self._job_id} is {self._job.poll().words}{self._beside()}"

    def _beside(self) -> str:
        others = [job for job in self._trial["jobs"] if job != self._job_id]
        return f"; other jobs have the node: {', '.join(others[:10])}" if others else ""

    def _end(self) -> str:
        self._patiently(partial(self._command, cancel=True))
        told = False
        for trial in self._polls(self._limit, lambda: f"it is not ending{self._beside() or self._why()}"):
            if trial["done"] and (not trial["machine"] or self._event(Phase.ENDING, Phase.GONE)):
                break
            if trial["machine"] and trial["failure"] and trial["failure"]["cause"] in (Cause.PERSON, Cause.HELD):
                raise _Failed(trial["failure"]["cause"], "a person has taken its node, so it stays until they let go")
            if not told and (told := bool(self._beside())):
                self._say(f"{'end':<14}waiting{self._beside()}")
        return "it is told to end, with no job on it" if self._trial["machine"] else "no machine was made"

    def _confirm(self) -> str:
        for _ in self._polls(self._limit, lambda: f"the provider still lists {self._trial['instance']}"):
            if gone := self._event(Phase.GONE):
                break
        assert gone
        ordinary = gone["cause"] == Cause.ENDED
        return f"the provider's listing confirms that {self._trial['instance']} is gone" if ordinary else gone["text"]

    def _event(self, *phases: Phase) -> Any:
        """The machine's latest move, if it was to one of these."""
        events = self._patiently(partial(self._client.get, "/v1/events", machine=self._trial["machine"]))
        moves = [event for event in events if event["kind"] in tuple(Phase)]
        return moves[-1] if moves and moves[-1]["kind"] in phases else None

    def _why(self) -> str:
        return f"; see `nodeward why {self._trial['node'] or self._pool.name}`"

    def _result(self) -> dict[str, Any]:
        failed = next((step for step in self._steps if not step["ok"]), None)
        boot = self._trial["boot"]
        return {
            "ok": [step["step"] for step in self._steps if step["ok"]] == list(_STEPS),
            "pool": self._pool.name,
            **{key: self._trial[key] for key in ("node", "machine", "instance", "offering")},
            "job": self._job_id,
            "boot_seconds": None if boot is None else round(boot, 1),
            "steps": self._steps,
            "failure": failed and {key: failed[key] for key in ("step", "cause", "text")},
            "left": self._left,
        }


def _require_alive(trial: dict[str, Any]) -> None:
    if trial["failure"]:
        raise _Failed(**trial["failure"])
    if trial["done"]:
        raise _Failed("daemon", "the daemon has forgotten the test; its pool was removed, or its state was lost")
