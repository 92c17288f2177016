"""Futures as the tasks of an open stage. One thread sends calls, and another collects their results."""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from . import _jobs
from ._connection import is_passing
from ._errors import BrokenPool, ServerError
from ._jobs import Job
from ._parcels import Parcel
from ._progress import Progress
from ._session import Session

#: A call that has been sent cannot be cancelled. So beyond two for each slot, only this much work is.
AHEAD_SECONDS = 0.5
MOST_AHEAD = 10_000
#: Pickling and uploading hold up the calls that are ready for no longer than this.
BATCH_SECONDS = 0.05
#: With many calls under way, gathering their results leaves the machine to the workers.
GATHER_SECONDS = 0.02
RELEASE_SECONDS = 0.25
RESIZE_SECONDS = 5
CALLS_PER_JOB = 1_000_000


@dataclass(slots=True)
class _Call:
    future: Future[Any]
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: They stay in the store until it has finished.
    parcels: tuple[Parcel, ...] = ()


class Calls:
    """It closes its session once it has been shut down and has no call left."""

    def __init__(self, session: Session) -> None:
        self._session, self._progress = session, Progress(session.settings.progress)
        self._changed = threading.Condition()
        self._queued: deque[_Call] = deque()
        self._sent: dict[int, _Call] = {}
        self._job: Job | None = None
        self._is_sending = self._is_shut_down = False
        self._broken: BrokenPool | None = None
        self._recently_done: deque[tuple[float, int]] = deque()
        self._done = 0
        self._released_at = self._sized_at = time.monotonic()
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._send_all, name="slackwater-sender", daemon=True)
        self._collector = threading.Thread(target=self._collect_all, name="slackwater-collector", daemon=True)
        self._sender.start()
        self._collector.start()

    def check_open(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._broken:
            raise BrokenPool(*self._broken.args)

    @property
    def is_usable(self) -> bool:
        return not (self._is_shut_down or self._broken)

    def submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Future[Any]:
        call = _Call(Future(), function, args, kwargs)
        with self._changed:
            self.check_open()
            self._queued.append(call)
            if len(self._queued) == 1:
                self._changed.notify_all()
        return call.future

    def shut_down(self, cancel_futures: bool = False) -> None:
        with self._changed:
            self._is_shut_down = True
            cancelled = list(self._queued) if cancel_futures else []
            if cancel_futures:
                self._queued.clear()
            self._changed.notify_all()
        for call in cancelled:
            call.future.cancel()
            call.future.set_running_or_notify_cancel()

    def wait(self) -> None:
        # A callback runs in one of them.
        if threading.current_thread() not in (self._sender, self._collector):
            self._closed.wait()

    def abort(self) -> None:
        """Also ends the calls that run."""
        self._session.connection.patience = 0
        self.shut_down(cancel_futures=True)
        job = self._job
        self._break(BrokenPool("the executor was interrupted"))
        # That also answers the collector, which may be waiting for results.
        if job and not self._closed.is_set():
            with contextlib.suppress(RuntimeError):
                self._session.leases.end_job(job.id)

    def _break(self, error: BaseException) -> None:
        with self._changed:
            if self._broken is None:
                self._broken = (
                    error if isinstance(error, BrokenPool) else BrokenPool(str(error) or repr(error))
                )
                self._broken.__cause__ = None if error is self._broken else error
            sent, queued = list(self._sent.values()), list(self._queued)
            self._sent.clear()
            self._queued.clear()
            self._changed.notify_all()
        for call in sent + [call for call in queued if call.future.set_running_or_notify_cancel()]:
            call.future.set_exception(self._broken)

    def _is_over(self) -> bool:
        return not self._is_sending and (
            bool(self._broken) or (self._is_shut_down and not (self._queued or self._sent))
        )

    def _room(self) -> int:
        if self._job and self._job.total >= CALLS_PER_JOB and self._sent:
            return 0
        while self._recently_done and self._recently_done[0][0] < time.monotonic() - AHEAD_SECONDS:
            self._recently_done.popleft()
        ahead = min(sum(count for _, count in self._recently_done), MOST_AHEAD)
        return 2 * self._session.slots + ahead - len(self._sent)

    def _send_all(self) -> None:
        while True:
            with self._changed:
                self._is_sending = False
                if not self.is_usable:
                    self._changed.notify_all()
                self._changed.wait_for(lambda: self._room() > 0 if self._queued else not self.is_usable)
                if not self._queued:
                    return
                self._is_sending, room = True, min(self._room(), _jobs.MOST_ITEMS)
            try:
                self._send(room)
            except BaseException as error:
                self._break(error)

    def _send(self, room: int) -> None:
        if self._job and self._job.total >= CALLS_PER_JOB:
            with self._changed:
                full, self._job = self._job, None
            self._finish(full)
        job = self._job = self._job or self._session.start_job("continue")
        calls, items = self._pack(room)
        with self._changed:
            first_index, job.total = job.total, job.total + len(calls)
            self._sent.update(enumerate(calls, first_index))
            self._changed.notify_all()
        if self._broken:
            raise self._broken
        if items:
            job.add(first_index, items)

    def _pack(self, room: int) -> tuple[list[_Call], list[str]]:
        calls: list[_Call] = []
        items: list[str] = []
        parcels, size, deadline = self._session.parcels, 0, time.monotonic() + BATCH_SECONDS
        last: _Call | None = None
        while len(calls) < room and size < _jobs.ITEM_BYTES and not (calls and time.monotonic() > deadline):
            with self._changed:
                if not self._queued:
                    break
                call = self._queued.popleft()
                is_for_many = bool(self._queued) and self._queued[0].function is call.function
            if not call.future.set_running_or_notify_cancel():
                continue
            try:
                is_same = last and last.function is call.function
                function = (
                    last.parcels[0] if last and is_same else parcels.of_function(call.function, is_for_many)
                )
                call.parcels = (function, parcels.of_arguments(call.args, call.kwargs))
            except BaseException as error:
                call.future.set_exception(error)
                continue
            last = call
            calls.append(call)
            items.append(f"{function.text} {call.parcels[1].text}")
            size += len(items[-1]) + 3
        return calls, items

    def _collect_all(self) -> None:
        try:
            while self._collect():
                pass
            if self._job and not self._broken:
                # What is not finished here is cancelled with the session.
                with contextlib.suppress(ServerError):
                    self._session.connection.patience = 0
                    self._finish(self._job)
        except BaseException as error:
            self._break(error)
        finally:
            try:
                with self._changed:
                    self._changed.wait_for(lambda: self._is_shut_down and not self._is_sending)
                self._session.close()
            finally:
                self._closed.set()

    def _collect(self) -> bool:
        """Returns whether there may be more."""
        with self._changed:
            patience = RELEASE_SECONDS if self._job and self._job.to_release else None
            self._changed.wait_for(lambda: self._sent or self._is_over(), patience)
            if self._is_over():
                return False
            job, awaited = self._job, list(itertools.islice(self._sent, _jobs.MOST_INDEXES))
            # Calls may be sent while it waits.
            coming = min(_jobs.MOST_INDEXES - len(awaited), self._room())
            awaited += range(job.total, job.total + coming) if job and awaited else []
        if job is None:
            return True
        if not awaited:
            job.release_what_was_read()
            return True
        answer = job.finished(awaited, "200ms" if job.to_release else "10s")
        count = self._deliver(job, answer["items"])
        if not answer["items"] and not job.to_release:
            described = job.read()
            if described["finished_at"]:
                raise BrokenPool(_jobs.why_ended(described))
            job.warn_if_stuck(described)
        if time.monotonic() - self._released_at >= RELEASE_SECONDS or not answer["items"]:
            self._released_at = time.monotonic()
            job.release_what_was_read()
        if time.monotonic() - self._sized_at >= RESIZE_SECONDS and not self._session.private:
            self._sized_at = time.monotonic()
            self._session.note_size()
            with self._changed:
                self._changed.notify_all()
        if count < len(answer["items"]):
            # Their holder is away, and they are made again once it counts as lost.
            time.sleep(RELEASE_SECONDS)
        elif len(self._sent) > 8 * self._session.slots and count < _jobs.MOST_INDEXES // 2:
            time.sleep(GATHER_SECONDS)
        return True

    def _deliver(self, job: Job, tasks: list[dict[str, Any]]) -> int:
        """Returns how many of them could be read."""
        at_hand = [task for task in tasks if "output_base64" in task]
        self._resolve([(task["index"], *_jobs.unpack(job.output_of(task))) for task in at_hand])
        job.to_release += [task["index"] for task in at_hand]
        count = len(at_hand)
        for task in (task for task in tasks if "output_base64" not in task):
            if task["state"] == "failed":
                self._resolve([(task["index"], None, job.failure_of(task))])
            else:
                try:
                    output = job.output_of(task, once=True)
                except ServerError as error:
                    if is_passing(error) or error.code in ("partition_not_ready", "not_served"):
                        break
                    raise
                self._resolve([(task["index"], *_jobs.unpack(output))])
                job.to_release.append(task["index"])
                # It may be large.
                self._released_at = 0
            count += 1
        return count

    def _resolve(self, results: list[tuple[int, Any, BaseException | None]]) -> None:
        with self._changed:
            calls = [self._sent.pop(index, None) for index, _, _ in results]
            self._recently_done.append((time.monotonic(), len(results)))
            self._done += len(results)
            total = self._done + len(self._sent) + len(self._queued)
            if self._queued:
                self._changed.notify_all()
        if results:
            self._progress.show(self._done, total)
        for call, (_, value, error) in zip(calls, results, strict=True):
            if call and error is None:
                call.future.set_result(value)
            elif call:
                call.future.set_exception(error)

    def _finish(self, job: Job) -> None:
        job.add(job.total, [], close=True)
        job.close_lease()
        job.read(wait="1s")
        self._session.leases.end_job(job.id)
