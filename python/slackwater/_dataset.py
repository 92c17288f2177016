"""Values that stay on the executors."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar
from urllib.parse import quote

from . import _jobs
from ._connection import as_duration
from ._errors import ServerError, SlackwaterError
from ._groups import Groups
from ._jobs import Job
from ._progress import Progress
from ._session import Session

if TYPE_CHECKING:
    from ._executor import Executor

K = TypeVar("K")
T = TypeVar("T")
U = TypeVar("U")

LONGEST_POLL_SECONDS = 0.25
WARN_AFTER_SECONDS = 10
PARTS_PER_SLOT = 4
MOST_DEFAULT_PARTS = 1000


class Dataset(Generic[T]):
    """The results of one function for each of some items, in order. Get one from `Executor.dataset`.

    An exception of that function stands in its item's place, and is raised when that value is read.
    """

    def __init__(self, pool: Executor, job: Job, is_owned: bool) -> None:
        self._pool, self._session, self._job = pool, pool._session, job
        self._is_released = False
        if is_owned:
            weakref.finalize(self, self._session.leases.release_soon, job.dataset).atexit = False

    @property
    def id(self) -> str:
        """By this, `Executor.attach` and `slackwater dataset` know it."""
        return self._job.dataset

    def __len__(self) -> int:
        return self._job.total

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Dataset cannot be sent to a call; use its map or reduce, or send list(dataset)")

    def __repr__(self) -> str:
        return f"<slackwater.Dataset {self.id} of {len(self)} values>"

    def __iter__(self) -> Iterator[T]:
        for start in range(0, len(self), _jobs.MOST_INDEXES):
            awaited = range(start, min(start + _jobs.MOST_INDEXES, len(self)))
            at_hand: dict[int, dict[str, Any]] = {}
            for index in awaited:
                self._check_usable()
                if index not in at_hand:
                    at_hand = self._list(range(index, awaited.stop))
                # For one that is not listed, the server says what has become of it.
                value, error = _jobs.unpack(self._job.output_of(at_hand.pop(index, {"index": index})))
                if error is not None:
                    raise error
                yield value

    def _list(self, indexes: range) -> dict[int, dict[str, Any]]:
        tasks = self._job.finished(indexes, "0s")["items"]
        # An answer has only so many bytes. Those after its last small value are asked for again.
        last = max((task["index"] for task in tasks if "output_base64" in task), default=indexes.stop)
        return {task["index"]: task for task in tasks if task["index"] <= last}

    def map(self, function: Callable[[T], U]) -> Dataset[U]:
        """Applies `function` to each value where that is, and returns once all are done."""
        if len(self) == 0:
            self._check_usable()
            return self._pool.dataset(function, [])
        return self._derive("map", function, "each")

    def reduce(self, function: Callable[[T, T], T]) -> T:
        """Does `functools.reduce` on one executor, and returns the value."""
        if len(self) == 0:
            raise TypeError("reduce() of an empty dataset")
        result: Dataset[T] = self._derive("reduce", function, "all")
        try:
            return next(iter(result))
        finally:
            result.release()

    def group_by(
        self, key: Callable[[Any], K], *, flatten: bool = False, parts: int | None = None
    ) -> Groups[K, list[Any]]:
        """Brings the values together that have the same `key(value)`, and returns once that is done.

        Args:
            key: Gives a string, bytes, a number, a date, `None`, or a tuple of those.
            flatten: Each value is an iterable, and its elements are grouped.
            parts: Into how many tasks the groups are divided. Each must fit the memory of a worker.
        """
        self._check_usable()
        if parts is not None and parts < 1:
            raise ValueError("parts must be at least 1")
        if len(self) == 0:
            return Groups(self._pool.dataset(list, []))
        session = self._session
        parts = min(len(self), PARTS_PER_SLOT * session.slots, MOST_DEFAULT_PARTS) if parts is None else parts
        parcel = session.parcels.of_function(key, is_for_many=True)
        split = session.stage(
            {"split": parcel.text, "flatten": flatten, "parts": parts}, {"dataset": self.id, "mode": "each"}
        )
        gather = session.stage({"gather": True}, {"stage": "split", "mode": "part"})
        job = session.start_job("stop", split | {"name": "split", "parts": parts}, gather)
        return Groups(_complete(self._pool, job, lambda: [parcel]))

    def _derive(self, step: str, function: Callable[..., Any], mode: str) -> Dataset[Any]:
        self._check_usable()
        parcel = self._session.parcels.of_function(function, is_for_many=mode == "each")
        stage = self._session.stage({step: parcel.text}, {"dataset": self.id, "mode": mode})
        return _complete(self._pool, self._session.start_job("stop", stage), lambda: [parcel])

    def keep(self, ttl: float | timedelta | str) -> str:
        """Lets it outlive this program: for so many seconds, or for `"2h"` or `"never"`. Returns its id."""
        self._check_usable()
        if self._session.private:
            raise SlackwaterError(
                "a private server ends with its program; start `slackwater serve` to keep data"
            )
        seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
        if not isinstance(seconds, str) and not seconds > 0:
            raise ValueError("ttl must be greater than 0")
        body = {"ttl": seconds if isinstance(seconds, str) else as_duration(seconds)}
        was_leased = self._session.leases.forget(self.id)
        try:
            self._session.connection.request("PATCH", f"/datasets/{self.id}", json=body)
        except BaseException:
            if was_leased:
                self._session.leases.datasets.add(self.id)
            raise
        return self.id

    def release(self) -> None:
        """Frees its values now, even if it was kept or attached."""
        if not self._is_released and self._pool._calls.is_usable:
            self._session.leases.forget(self.id)
            self._session.connection.request("DELETE", f"/datasets/{self.id}")
        self._is_released = True

    def _check_usable(self) -> None:
        if self._is_released:
            raise SlackwaterError(f"dataset {self.id} has been released")
        if not self._pool._calls.is_usable:
            raise SlackwaterError(
                f"the executor of dataset {self.id} has been shut down; read it before that"
            )


def make(pool: Executor, function: Callable[[Any], T], items: Iterable[Any]) -> Dataset[T]:
    parcels = pool._session.parcels
    sent = parcels.of_function(function, is_for_many=True)
    job = pool._session.start_job("stop")

    def feed() -> list[object]:
        # An item may hold a `Shared`, which must stay until its call has run.
        needed: list[object] = [sent]
        batch: list[str] = []
        size = 0
        for item in items:
            arguments = parcels.of_arguments((item,), {})
            needed.append((item, arguments))
            batch.append(f"{sent.text} {arguments.text}")
            size += len(batch[-1]) + 3
            if size >= _jobs.ITEM_BYTES or len(batch) >= _jobs.MOST_ITEMS:
                job.add(job.total, batch)
                job.total, batch, size = job.total + len(batch), [], 0
        job.add(job.total, batch, close=True)
        return needed

    return _complete(pool, job, feed)


def _complete(pool: Executor, job: Job, feed: Callable[[], list[object]]) -> Dataset[Any]:
    """What `feed` returns is kept until the job has ended."""
    session = pool._session
    try:
        try:
            needed = feed()
        except ServerError as error:
            if error.code != "job_ended":
                raise
            needed = []
        described = _wait(session, job)
        needed.clear()
        if described["state"] != "succeeded":
            query = {"state": "failed", "limit": 1}
            for task in session.connection.json("GET", f"/jobs/{job.id}/tasks", params=query)["items"]:
                last = task["attempts"][-1]
                raise job.failure_of({"index": task["index"], "attempt": last["id"], "error": last["error"]})
            raise SlackwaterError(_jobs.why_ended(described))
    except BaseException:
        session.leases.end_job(job.id)
        raise
    job.total = described["stages"][-1]["tasks"]["total"]
    session.leases.datasets.add(job.dataset)
    session.leases.jobs.discard(job.id)
    return Dataset(pool, job, is_owned=True)


def _wait(session: Session, job: Job) -> Any:
    progress, pause, began_at = Progress(session.settings.progress), 0.005, time.monotonic()
    while not (described := job.read(as_duration(pause)))["finished_at"]:
        tasks = described["stages"][-1]["tasks"]
        if described["stages"][0]["is_open"]:
            progress.show(tasks["succeeded"], tasks["total"])
            if tasks["succeeded"] == tasks["total"]:
                job.close_lease()
        if time.monotonic() - began_at > WARN_AFTER_SECONDS:
            job.warn_if_stuck(described)
        pause = min(pause * 1.5, LONGEST_POLL_SECONDS)
    return described


def attach(pool: Executor, dataset: str) -> Dataset[Any]:
    connection = pool._session.connection
    found = connection.json("GET", f"/datasets/{quote(dataset, safe='')}")
    if found["stage"] != _jobs.STAGE:
        raise SlackwaterError(f"dataset {dataset} was not made by Executor.dataset")
    if found["state"] != "complete":
        raise SlackwaterError(
            f"dataset {dataset} is {found['state']}: {found['release_detail'] or 'it is not whole'}"
        )
    return Dataset(pool, Job(connection, found["job"], found["id"], found["total"]), is_owned=False)
