"""What an executor has on its server: a group to run in, leases, and the definition of its workers."""

import os
import re
import socket
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from slackwater_worker import wire

from . import _jobs, _server
from ._connection import OUTAGE_SECONDS, as_duration
from ._errors import ServerError
from ._jobs import Job
from ._leases import Leases
from ._parcels import Parcels

#: A private server goes with its program, so nothing on it needs to run out.
PRIVATE_LEASE_SECONDS = 30 * 86400


@dataclass(frozen=True)
class Settings:
    max_workers: int | None
    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...]
    retries: int
    timeout: float | None
    progress: bool
    command: Sequence[str] | None
    lease: float
    resources: dict[str, int | str]
    labels: dict[str, str]


def _pools(group: Any) -> list[Any]:
    return [group["effective"], *group["effective"].get("pools", [])]


class Session:
    def __init__(self, url: str | None, token: str | None, group: str | None, settings: Settings) -> None:
        self.settings, self._group = settings, group or "default"
        self.private: _server.PrivateServer | None = None
        connection = _server.find(url, token)
        if connection is None:
            if self._group != "default":
                raise ServerError(
                    f"no server is named or running that could have group {group}; set SLACKWATER_URL"
                )
            self.private = _server.PrivateServer(settings.max_workers or _server.cores())
            connection = self.private.connection
        self.connection = connection
        self.leases = Leases(connection, PRIVATE_LEASE_SECONDS if self.private else settings.lease)
        try:
            self._join_group()
        except BaseException:
            self.close()
            raise
        connection.patience = OUTAGE_SECONDS

    def _join_group(self) -> None:
        settings, group = self.settings, self.connection.json("GET", f"/groups/{quote(self._group, safe='')}")
        self.note_size(group)
        has_store = bool(group["effective"]["data"].get("store"))
        self.parcels = Parcels(
            self.connection, self.leases, self._group, has_store, bool(settings.initializer)
        )
        self._initializer = settings.initializer and self.parcels.of_function(
            (settings.initializer, settings.initargs), is_for_many=True
        )
        kinds = {pool["launcher"]["kind"] for pool in _pools(group)}
        # The nodes of a cluster share their files with its login node, but have an environment of their own.
        is_here = self.connection.is_local and kinds <= {"local", "slurm"}
        is_own_python = is_here and not settings.command
        self._stage: dict[str, Any] = {
            "name": _jobs.STAGE,
            "worker": True,
            "command": list(
                settings.command or [sys.executable if is_here else "python3", "-m", "slackwater_worker"]
            ),
            # Another program's workers would have imported its modules, perhaps before they were edited.
            "env": {"SLACKWATER_POOL": uuid.uuid4().hex},
            "payload": {
                "python": wire.PYTHON,
                "program": f"{sys.executable} on {socket.gethostname()}",
                "path": [os.path.abspath(folder) for folder in sys.path] if is_own_python else None,
                "initializer": self._initializer and self._initializer.text,
                "retries": settings.retries,
            },
        }
        self._is_here = is_here
        if is_here and kinds == {"local"} and not self.private:
            names = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH") if is_own_python else ("PATH",)
            self._stage["env"] |= {name: os.environ[name] for name in names if name in os.environ}
        if settings.timeout:
            self._stage["timeout"] = as_duration(settings.timeout)
        if settings.resources:
            self._stage["resources"] = settings.resources

    def note_size(self, group: Any = None) -> None:
        """Sets `slots`, which is how many calls could run at a time."""
        group = group or self.connection.json("GET", f"/groups/{self._group}")
        allocations = (pool["dynamic_allocation"] for pool in _pools(group))
        slots = self.connection.json("GET", f"/groups/{self._group}/status")["slots"]
        most = max(
            allocation["max_parallelism"] if allocation["enabled"] else 0 for allocation in allocations
        )
        self.slots: int = self.settings.max_workers or max(most, slots["active"], 1)

    def stage(self, payload: Mapping[str, object], source: object = None) -> dict[str, Any]:
        """It is open, unless it reads a `source`."""
        stage = {**self._stage, "payload": {**self._stage["payload"], **payload}}
        stage |= {"inputs": [source]} if source else {"open": True, "open_timeout": "3650d"}
        return stage | {"cwd": os.getcwd()} if self._is_here else stage

    def start_job(self, on_failure: str, *stages: dict[str, Any]) -> Job:
        """Without `stages` it has an open one for calls."""
        name = f"python {Path(sys.argv[0]).name if sys.argv else ''}"[:60]
        spec = {
            "group": self._group,
            "name": name.encode(errors="replace").decode(),
            "max_running": self.settings.max_workers,
            "on_failure": on_failure,
            "result_ttl": self.leases.duration,
            "stages": [self.leases.stage(), *(stages or [self.stage({})])],
            **({"labels": self.settings.labels} if self.settings.labels else {}),
        }
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        if re.fullmatch("[!-~]+", trace := os.environ.get("TRACEPARENT", "")):
            headers["traceparent"] = trace
        try:
            job = self.connection.json("POST", "/jobs", spec, headers=headers)
        except ServerError as error:
            if ".worker is not a known field" in str(error):
                raise ServerError("this server is too old to run Python functions; upgrade it", 422) from None
            raise
        self.leases.jobs.add(job["id"])
        return Job(self.connection, job["id"], job["stages"][-1]["dataset"])

    def close(self) -> None:
        self.connection.patience = 0
        self.leases.close(must_release=not self.private)
        self.connection.close()
        if self.private:
            self.private.stop()
