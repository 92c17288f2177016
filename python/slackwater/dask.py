"""A Dask scheduler in this program, whose workers are an elastic group.

with slackwater.dask.Cluster() as cluster, Client(cluster) as client:
    total = dask.array.ones(10**8).sum().compute()
"""

import contextlib
import logging
import math
import os
import sys
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from distributed import Scheduler, SpecCluster, Status

from . import _server
from ._errors import ServerError


class Cluster(SpecCluster):
    """It makes a group of its own on the server that is named or running, which takes an admin's token. With
    neither, it starts a private server. Closing it deletes the group.

    `minimum` and `maximum` count workers, and `maximum` is by default as many as this machine has cores for.
    `host` is where the scheduler listens, and must be an address that the server and its executors reach.
    `launcher` and `dynamic_allocation` are as in a group's spec, and `worker_args` are for `dask worker`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        minimum: int = 0,
        maximum: int | None = None,
        threads_per_worker: int = 1,
        host: str = "127.0.0.1",
        launcher: Mapping[str, Any] | None = None,
        dynamic_allocation: Mapping[str, Any] | None = None,
        worker_args: Sequence[str] = (),
    ) -> None:
        if threads_per_worker < 1:
            raise ValueError("threads_per_worker must be at least 1")
        self.group, self._threads = f"dask-{uuid.uuid4().hex[:12]}", threads_per_worker
        self._cleanup, self._maximum = contextlib.ExitStack(), maximum
        options = {"host": host, "port": 0, "dashboard_address": f"{host}:0"}
        scheduler = {"cls": Scheduler, "options": options}
        super().__init__(scheduler=scheduler, name=self.group, silence_logs=logging.WARNING)  # type: ignore[no-untyped-call]
        try:
            self._connect(url, token)
            assert self.scheduler is not None
            engine = {
                "kind": "dask",
                "url": f"http://{host}:{self.scheduler.http_server.port}",
                "args": list(worker_args) or None,
            }
            if launcher is None:
                launcher, engine["home"] = self._this_machine(), sys.prefix
            allocation = {
                "enabled": True,
                "executor_parallelism": threads_per_worker,
                **self._sizes(minimum, maximum),
            }
            spec = {
                "launcher": launcher,
                "engine": engine,
                "dynamic_allocation": allocation | dict(dynamic_allocation or {}),
            }
            self._connection.request("PUT", f"/groups/{self.group}", json=spec)
            self._cleanup.callback(self._delete_group)
        except BaseException:
            self.close()
            raise

    def _connect(self, url: str | None, token: str | None) -> None:
        connection = _server.find(url, token)
        self._is_private = connection is None
        if connection is None:
            private = _server.PrivateServer()
            self._cleanup.callback(private.stop)
            connection = private.connection
        self._connection = connection
        self._cleanup.callback(connection.close)

    def _this_machine(self) -> dict[str, Any]:
        if not self._connection.is_local:
            raise ValueError(
                "the server is on another machine, so give a launcher, and a host that it can reach"
            )
        # A shared server stores these, so it gets none that may be a secret.
        env = _server.inherited() if self._is_private else {}
        return {
            "kind": "local",
            "env": {**env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        }

    def _sizes(self, minimum: int, maximum: float | None) -> dict[str, int]:
        if maximum is None or maximum == math.inf:
            maximum = max(minimum, self._maximum or _server.cores() // self._threads, 1)
        return {"min_parallelism": minimum * self._threads, "max_parallelism": int(maximum) * self._threads}

    def _delete_group(self) -> None:
        # Without their scheduler its workers end by themselves.
        with contextlib.suppress(ServerError):
            self._connection.request("DELETE", f"/groups/{self.group}", params={"force": True})

    def adapt(self, *, minimum: int = 0, maximum: float | None = None) -> None:  # type: ignore[override]
        """It always adapts. This changes its bounds. Without a `maximum` it has the one that it was made with."""
        self._connection.request(
            "PATCH", f"/groups/{self.group}", json={"dynamic_allocation": self._sizes(minimum, maximum)}
        )

    def scale(self, n: int) -> None:  # type: ignore[override]
        """Keeps exactly `n` workers. With 0 it keeps none that is idle, and still grows for work."""
        # Closing calls this, and must work without the server.
        if self.status != Status.closing:
            self.adapt(minimum=n, maximum=n or None)

    async def _close(self) -> None:
        with self._cleanup:
            await super()._close()  # type: ignore[no-untyped-call]
