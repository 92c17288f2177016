"""`slackwater.Executor`."""

import atexit
import concurrent.futures
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, Literal, NoReturn, ParamSpec, TypeVar

from . import _dataset
from ._calls import Calls
from ._dataset import Dataset
from ._parcels import Shared
from ._session import Session, Settings

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

MOST_RETRIES = 100
MOST_WORKERS = 1_000_000
MOST_SECONDS = 365 * 86400

# The threads of one that is still at work refer to it.
_at_work: weakref.WeakSet[Calls] = weakref.WeakSet()


class Executor(concurrent.futures.Executor):
    """Runs calls on a group of Slackwater executors. With no server named or running, it starts a private one.

    Args:
        url: The server, or replicas separated by commas. By default `SLACKWATER_URL`, or this machine's server.
        token: By default `SLACKWATER_TOKEN`, or the admin token of this machine's server.
        group: Where to run, if not in `default`.
        max_workers: How many calls may run at a time. By default as many as the group has room for.
        initializer: Is called with `initargs` in each worker, before its first call.
        retries: How often to repeat a call that raises. One whose worker dies is tried three times anyway.
        timeout: The seconds after which a call's worker is killed.
        progress: Whether to count the finished calls on standard error.
        command: What starts a worker. It must end in running `python -m slackwater_worker`.
        lease: The seconds for which its jobs and data stay once this program no longer renews them.
        resources: What each call needs, such as `{"slots": 4, "memory": "8GiB", "gpu": 1}`.
        labels: Names and values for its jobs, by which their usage can be summed up.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        group: str | None = None,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        retries: int = 0,
        timeout: float | None = None,
        progress: bool = False,
        *,
        command: Sequence[str] | None = None,
        lease: float = 120,
        resources: Mapping[str, int | str] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(url, str | None):
            raise TypeError(
                "the first argument is the server's URL; give a number of workers as max_workers="
            )
        if not (initializer is None or callable(initializer)):
            raise TypeError("initializer must be a callable")
        if isinstance(command, str):
            raise TypeError("command must be a list of words, since there is no shell")
        for name, value, least, most in [
            ("max_workers", max_workers, 1, MOST_WORKERS),
            ("retries", retries, 0, MOST_RETRIES),
            ("timeout", timeout, 0.001, MOST_SECONDS),
            ("lease", lease, 1, MOST_SECONDS),
        ]:
            if value is not None and not least <= value <= most:
                raise ValueError(f"{name} must be from {least} to {most}")
        settings = Settings(
            max_workers,
            initializer,
            tuple(initargs),
            int(retries),
            timeout,
            progress,
            command,
            lease,
            dict(resources or {}),
            dict(labels or {}),
        )
        self._session = Session(url, token, group, settings)
        calls = self._calls = Calls(self._session)
        _at_work.add(calls)
        weakref.finalize(self, self._session.leases.soon, calls.shut_down).atexit = False

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Executor cannot be sent to a call, and this function or argument refers to one")

    @property
    def _max_workers(self) -> int:
        """Dask reads this to know how many tasks to submit."""
        return self._session.slots

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        return self._calls.submit(fn, args, kwargs)

    def put(self, value: T) -> Shared[T]:
        """Sends `value` once. Give the handle to any number of calls in its place."""
        self._calls.check_open()
        return Shared(self._session.parcels.of_value(value))

    def dataset(self, fn: Callable[[T], U], items: Iterable[T]) -> Dataset[U]:
        """Calls `fn` for each item, and returns once all are done. The results stay on the executors."""
        self._calls.check_open()
        return _dataset.make(self, fn, items)

    def attach(self, id: str) -> Dataset[Any]:
        """Picks up a dataset that was kept. It stays until its time is over, or until `release` is called."""
        self._calls.check_open()
        return _dataset.attach(self, id)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. Once the others are done, it releases its data and ends its private server."""
        _shut_down(self._calls, wait, cancel_futures, is_interrupted=False)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> Literal[False]:
        _shut_down(self._calls, True, False, isinstance(error, KeyboardInterrupt))
        return False


def _shut_down(calls: Calls, wait: bool, cancel_futures: bool, is_interrupted: bool) -> None:
    if calls not in _at_work:
        return
    if is_interrupted:
        calls.abort()
    calls.shut_down(cancel_futures)
    try:
        if wait:
            calls.wait()
    except KeyboardInterrupt:
        calls.abort()
        calls.wait()
        raise


@atexit.register
def _shut_down_all() -> None:
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for calls in list(_at_work):
        _shut_down(calls, True, False, is_interrupted)


# A forked child has none of their threads, and must not wait for them.
os.register_at_fork(after_in_child=_at_work.clear)
