"""An executor whose tasks each make one partition of the dataset that their payload names."""

import hmac
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import UUID

import httpx
from slackwater_sdk import AuthenticatedClient, models
from slackwater_sdk.api.protocol import register_executor, sync_executor

URL, SLOTS = os.environ["SLACKWATER_URL"], int(os.environ.get("SLACKWATER_SLOTS", "1"))
shelf: dict[str, tuple[models.PartitionCopy, bytes]] = {}  # By path. A real one would use the disk.


def run(task: models.Assignment) -> None:
    time.sleep(task.payload.get("seconds", 0))
    data = f"{task.index} squared is {task.index**2}\n".encode()
    copy = models.PartitionCopy(task.payload["dataset"], task.index, task.payload["total"], bytes_=len(data))
    shelf[f"/partitions/{copy.dataset}/{copy.index}"] = (copy, data)


def result(attempt: UUID, error: BaseException | None) -> models.FinishedAttempt:
    if error:
        return models.FinishedAttempt(attempt, "failed", error=repr(error))
    return models.FinishedAttempt(attempt, "succeeded")


class DataServer(BaseHTTPRequestHandler):
    key: str

    def do_GET(self) -> None:
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), self.key.encode()):
            return self.send_error(401)
        if not (held := shelf.get(self.path)):
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(held[1])))
        self.end_headers()
        self.wfile.write(held[1])


def patiently(call: Callable[[], Any]) -> Any:
    """The answer, or None after a pause if it is worth asking again."""
    with suppress(httpx.TransportError, ValueError):  # No answer, or one from a proxy.
        answer = call()
        if not isinstance(answer, models.Problem | None):
            return answer
        if answer and answer.status < 500:
            raise SystemExit(answer.detail)
    time.sleep(1)
    return None


def sync_until_stopped(me: models.Registered) -> None:
    client = AuthenticatedClient(URL, me.token, timeout=httpx.Timeout(me.heartbeat_interval_ms / 1000 + 10))
    request, has_news, pool = models.SyncRequest(seq=0), True, ThreadPoolExecutor(SLOTS)
    tasks: dict[UUID, Future[None]] = {}
    signal.signal(signal.SIGTERM, lambda *_: setattr(request, "leaving_in_ms", 60_000))
    while True:
        done = {attempt for attempt, task in tasks.items() if task.done()}
        request.seq += 1
        request.running = list(tasks.keys() - done)
        request.finished = [result(attempt, tasks[attempt].exception()) for attempt in done]
        # An inventory says everything, so it reports what was stored and what was removed.
        request.inventory = [copy for copy, _ in shelf.copy().values()] if has_news or done else None
        request.wait_ms = 0 if tasks else me.heartbeat_interval_ms
        if not (answer := patiently(lambda: sync_executor.sync(me.id, client=client, body=request))):
            continue  # Keep everything, and say it again.
        if answer.state == "stopping":
            return
        # A thread cannot be cancelled. It stays listed until it ends, and its result is ignored.
        tasks = {attempt: task for attempt, task in tasks.items() if attempt not in done}
        tasks |= {task.attempt: pool.submit(run, task) for task in answer.start if task.attempt not in tasks}
        for copy in answer.delete:
            shelf.pop(f"/partitions/{copy.dataset}/{copy.index}", None)
        if not (has_news := answer.send_inventory or bool(answer.delete)):
            wait(tasks.values(), min(1, me.heartbeat_interval_ms / 1000), FIRST_COMPLETED)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), DataServer)
    data_url = f"http://127.0.0.1:{server.server_port}"
    registration = models.Registration(os.environ["SLACKWATER_GROUP"], SLOTS, data_url=data_url)
    launch_client = AuthenticatedClient(URL, os.environ["SLACKWATER_TOKEN"])
    registered = None
    while not registered:
        registered = patiently(lambda: register_executor.sync(client=launch_client, body=registration))
    DataServer.key = f"Bearer {registered.data_key}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sync_until_stopped(registered)
