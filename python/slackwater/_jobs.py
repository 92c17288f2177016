"""A job of one stage of Python workers: feeding it, and reading what comes of its tasks."""

import base64
import contextlib
import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from slackwater_worker import wire

from . import _leases
from ._connection import Connection, as_runs, log
from ._errors import CallTimeout, RemoteError, RemoteTraceback, ServerError, SlackwaterError, WorkerError

STAGE = "calls"
#: What one request takes: indexes, and items within a body of 1 MiB.
MOST_INDEXES = 1000
MOST_ITEMS = 5000
ITEM_BYTES = 900_000
LOG_LINES = 20


@dataclass
class Job:
    connection: Connection
    id: str
    dataset: str
    total: int = 0
    to_release: list[int] = field(default_factory=list)
    _last_warning: str = ""

    def add(self, first_index: int, items: list[str], close: bool = False) -> None:
        body = {"stage": STAGE, "first_index": first_index, "items": items, "close": close}
        self.connection.request("POST", f"/jobs/{self.id}/items", json=body)

    def close_lease(self) -> None:
        body = {"stage": _leases.STAGE, "first_index": 0, "close": True}
        self.connection.request("POST", f"/jobs/{self.id}/items", json=body)

    def read(self, wait: str = "0s") -> Any:
        return self.connection.json("GET", f"/jobs/{self.id}", params={"wait": wait})

    def finished(self, indexes: Iterable[int], wait: str = "10s") -> Any:
        query = {"indexes": as_runs(indexes), "wait": wait}
        return self.connection.json("GET", f"/jobs/{self.id}/finished", params=query)

    def output_of(self, task: dict[str, Any], once: bool = False) -> bytes:
        if "output_base64" in task:
            return base64.b64decode(task["output_base64"])
        path = f"/datasets/{self.dataset}/partitions/{task['index']}"
        return self.connection.request("GET", path, once=once).content

    def release_what_was_read(self) -> None:
        indexes, self.to_release = sorted(self.to_release), []
        for start in range(0, len(indexes), MOST_INDEXES):
            query = {"indexes": as_runs(indexes[start : start + MOST_INDEXES])}
            # It is refused if a holder has died since. Those are made again, and go with the job.
            with contextlib.suppress(ServerError):
                self.connection.request("DELETE", f"/datasets/{self.dataset}/partitions", params=query)

    def failure_of(self, task: dict[str, Any]) -> WorkerError:
        cause, printed = task.get("error", "it failed"), ""
        if "attempt" in task:
            try:
                printed = self.connection.request("GET", f"/attempts/{task['attempt']}/log").text
            except ServerError as error:
                printed = f"(the log cannot be read: {error})"
        message = f"call {task['index']} of job {self.id} failed: {cause}"
        if "No module named slackwater_worker" in printed or "cannot run" in cause:
            message += (
                f". The executor needs {wire.PYTHON} with the package slackwater: {wire.WAYS_TO_GET_CODE}"
            )
        message = "\n".join([message, *printed.splitlines()[-LOG_LINES:]])
        return (CallTimeout if cause.startswith("timed out") else WorkerError)(message)

    def warn_if_stuck(self, job: dict[str, Any]) -> None:
        stage = next(
            (stage for stage in job["stages"] if stage["tasks"]["queued"] or stage["tasks"]["running"]),
            job["stages"][-1],
        )
        detail = (stage.get("waiting") or {}).get("detail")
        if (
            detail
            and stage["tasks"]["queued"]
            and not stage["tasks"]["running"]
            and detail != self._last_warning
        ):
            self._last_warning = detail
            log.warning("slackwater: no call of job %s is running. %s", self.id, detail)


def why_ended(job: dict[str, Any]) -> str:
    return f"job {job['id']} has ended as {job['state']}" + (f": {job['error']}" if job["error"] else "")


def _is_own(kind: type) -> bool:
    found: object = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind


def unpack(output: bytes) -> tuple[Any, BaseException | None]:
    """A call's value, or else what it has raised."""
    if output.startswith(wire.VALUE):
        try:
            return wire.loads(output, _is_own, start=1), None
        except Exception as error:
            return None, error
    if not output.startswith(wire.ERROR):
        return None, SlackwaterError("this output was not written by a Python call")
    pickled, summary, trace = pickle.loads(output[1:])
    raised: BaseException
    try:
        raised = wire.loads(pickled, _is_own)
    except Exception:
        raised = RemoteError(summary)
    raised.__cause__ = RemoteTraceback(f"\n{trace.rstrip()}")
    return None, raised
