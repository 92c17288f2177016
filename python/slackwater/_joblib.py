"""The backend of `joblib.parallel_config(backend="slackwater")`."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import joblib  # type: ignore[import-untyped]
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase  # type: ignore[import-untyped]
from slackwater_worker.calls import call

from ._executor import Executor

_lock = threading.Lock()
#: The last one is kept, so that the next `Parallel` finds its workers warm.
_kept: list[tuple[dict[str, Any], Executor]] = []


def _executor_with(options: dict[str, Any]) -> Executor:
    with _lock:
        if not (_kept and _kept[0][0] == options and _kept[0][1]._calls.is_usable):
            _kept[:] = [(options, Executor(**options))]
        return _kept[0][1]


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Its options are those of `Executor`, or `executor=` for one that exists."""

    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(
        self, nesting_level: int | None = None, executor: Executor | None = None, **options: Any
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        self._given, self._options, self._pool = executor, options, executor
        self._futures: set[Future[Any]] = set()

    def _executor(self, n_jobs: int | None) -> Executor:
        limit = {"max_workers": n_jobs} if n_jobs and n_jobs > 0 else {}
        return self._given or _executor_with(limit | self._options)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs and n_jobs > 0:
            return n_jobs
        # With 1, joblib would run the calls in this process.
        return max(self._executor(n_jobs)._max_workers + 1 + (n_jobs or -1), 2)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        if n_jobs != 1:
            self._pool = self._executor(n_jobs)
        return self.effective_n_jobs(n_jobs)

    def submit(
        self, func: Callable[[], Any], callback: Callable[[Future[Any]], None] | None = None
    ) -> Future[Any]:
        assert self._pool
        future = self._pool.submit(call, func)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    #: Its name before joblib 1.5.
    apply_async = submit

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in self._futures.copy():
            future.cancel()


def register() -> None:
    joblib.register_parallel_backend("slackwater", Backend)
