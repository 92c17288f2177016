"""Keeping a program's jobs and data for as long as it lives, and no longer.

A job has an empty open stage, which fails it unless it gets news. A dataset has a time to live. Both are renewed.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from ._connection import Connection, as_duration, is_passing
from ._errors import ServerError

STAGE = "lease"


class Leases:
    def __init__(self, connection: Connection, seconds: float) -> None:
        self._connection, self._seconds = connection, seconds
        self.duration = as_duration(seconds)
        self.jobs: set[str] = set()
        self.datasets: set[str] = set()
        # A finalizer may run in any thread and under any lock, and can only use such a queue.
        self._chores: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        #: Held while a dataset is renewed, so that this cannot undo a longer time to live.
        self._renewing = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="slackwater-leases", daemon=True)
        self._thread.start()

    def stage(self) -> dict[str, Any]:
        return {
            "name": STAGE,
            "command": ["true"],
            "open": True,
            "open_timeout": self.duration,
            "output": False,
        }

    def soon(self, chore: Callable[[], object]) -> None:
        self._chores.put(chore)

    def release_soon(self, dataset: str) -> None:
        self.soon(lambda: self.release(dataset))

    def release(self, dataset: str) -> None:
        if self.forget(dataset):
            self._try("DELETE", f"/datasets/{dataset}")

    def forget(self, dataset: str) -> bool:
        with self._renewing:
            was_held = dataset in self.datasets
            self.datasets.discard(dataset)
        return was_held

    def end_job(self, job: str) -> None:
        """Cancels it unless it has ended, and releases its data."""
        self.jobs.discard(job)
        if self._try("POST", f"/jobs/{job}/cancel"):
            self._try("DELETE", f"/jobs/{job}/data")

    def close(self, must_release: bool) -> None:
        self._chores.put(None)
        if must_release:
            for job in self.jobs.copy():
                self.end_job(job)
            for dataset in self.datasets.copy():
                self.release(dataset)
        self._thread.join()

    def _run(self) -> None:
        due_at = time.monotonic() + self._seconds / 3
        while True:
            if time.monotonic() >= due_at:
                due_at = time.monotonic() + (
                    self._seconds / 3 if self._renew() else min(1, self._seconds / 3)
                )
            with contextlib.suppress(queue.Empty):
                if (chore := self._chores.get(timeout=max(0, due_at - time.monotonic()))) is None:
                    return
                chore()

    def _renew(self) -> bool:
        news = {"stage": STAGE, "first_index": 0}
        if not all(self._try("POST", f"/jobs/{job}/items", news) for job in self.jobs.copy()):
            return False
        for dataset in self.datasets.copy():
            with self._renewing:
                if dataset in self.datasets and not self._try(
                    "PATCH", f"/datasets/{dataset}", {"ttl": self.duration}
                ):
                    return False
        return True

    def _try(self, method: str, path: str, body: object = None) -> bool:
        """Whether the server has answered. What is not released now goes with its lease."""
        try:
            self._connection.request(method, path, json=body, once=True)
        except ServerError as error:
            return not is_passing(error)
        return True
