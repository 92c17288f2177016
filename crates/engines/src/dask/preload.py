"""Runs in a Dask worker, and answers its executor's questions on what was its standard input.

`Scheduler.retire_workers` alone would cut off running tasks and restart shuffles. So the scheduler is given a
handler that takes a drain step by step, and removes the worker only when it has just seen that this is safe.
"""

import asyncio
import json
import os
import socket
import sys
import time
from collections.abc import Collection
from importlib.metadata import version
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from distributed import Scheduler, Status, Worker
from distributed.scheduler import WorkerState

OLDEST_YEAR = 2026
#: Seconds for which a worker may be paused with nothing running. Spilling has had its chance by then.
STUCK_AFTER = 30
Answer = dict[str, Any]
#: The moving of each worker's results, which may take longer than its executor waits for an answer.
Moves = dict[str, asyncio.Task[Any]]


def _set_status(scheduler: Scheduler, worker: WorkerState, status: Status) -> None:
    scheduler.handle_worker_status_change(status, worker, "slackwater")
    message = {"op": "worker-status-change", "status": status.name, "stimulus_id": "slackwater"}
    scheduler.stream_comms[worker.address].send(message)


def _obstacle(scheduler: Scheduler, worker: WorkerState) -> Answer:
    if worker.actors:
        return {"kept_because": "it has an actor, which cannot be moved"}
    if not all(
        plugin.valid_workers_downscaling(scheduler, [worker]) for plugin in scheduler.plugins.values()
    ):
        return {"kept_because": "it takes part in a running shuffle, or a plugin of the scheduler needs it"}
    peers = scheduler.running - {worker}
    if worker.has_what and not peers:
        return {"kept_because": "it holds results, and no other worker can take them", "needs_peer": True}
    # Dask's own scaling also keeps twice the memory that is in use.
    room = sum((peer.memory_limit or sys.maxsize) / 2 - peer.nbytes for peer in peers)
    if worker.has_what and room < worker.nbytes:
        return {"kept_because": "it holds results for which its peers have too little memory"}
    return {}


async def _drain(
    scheduler: Scheduler, worker: WorkerState, unstarted: Collection[str] | None, moves: Moves
) -> str | None:
    """What it waits for, or `None` once the worker is removed."""
    if worker.status != Status.closing_gracefully:
        _set_status(scheduler, worker, Status.closing_gracefully)
        return "Dask is being told to give it no more tasks"
    if unstarted is None or any(str(task.key) not in unstarted for task in worker.processing):
        return "its running tasks are finishing"
    address = worker.address
    if address not in moves:
        moves[address] = asyncio.create_task(
            scheduler.retire_workers([address], close_workers=False, remove=False)
        )
        moves[address].add_done_callback(lambda _: moves.pop(address))
    if (await asyncio.wait([moves[address]], timeout=1))[1]:
        return "its results are being moved"
    # That counts a copy on another leaving worker. Nothing is awaited between these checks and the removal.
    is_moved = all((task.who_has or set()) & scheduler.running for task in worker.has_what)
    if not is_moved or _obstacle(scheduler, worker) or worker.status != Status.closing_gracefully:
        return "its results are being moved"
    await scheduler.remove_worker(worker.address, expected=True, close=False, stimulus_id="slackwater")
    return None


def _install(dask_scheduler: Scheduler) -> None:
    moves: Moves = {}

    async def handle(address: str, word: str, unstarted: Collection[str] | None) -> Answer:
        worker = dask_scheduler.workers.get(address)
        if worker is None:
            return {"not_yet": "the scheduler does not know it"}
        obstacle = _obstacle(dask_scheduler, worker)
        if word == "drain" and not obstacle:
            return {"not_yet": await _drain(dask_scheduler, worker, unstarted, moves)}
        # A shuffle may have picked it all the same, and would wait for ever for its tasks.
        if word != "look" and worker.status == Status.closing_gracefully:
            if address in moves:
                moves[address].cancel()
            _set_status(dask_scheduler, worker, Status.running)
        return {"is_known": True, "not_yet": obstacle.get("kept_because"), **obstacle}

    dask_scheduler.handlers.setdefault("slackwater_v1", handle)


class _Answers:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._executed, self._is_installed = worker, 0, False
        self._useful_at = time.monotonic()

    async def _ask_scheduler(self, word: str) -> Answer:
        worker, unstarted = self._worker, None
        if not self._is_installed:
            outcome = await worker.scheduler.run_function(function=cloudpickle.dumps(_install))
            if outcome["status"] != "OK":
                raise RuntimeError(outcome["exception_text"])
            self._is_installed = True
        if worker.status == Status.closing_gracefully and not worker.state.all_running_tasks:
            tasks = worker.state.tasks.values()
            unstarted = [str(task.key) for task in tasks if task.state in ("waiting", "ready", "constrained")]
        answer: Answer = await worker.scheduler.slackwater_v1(
            address=worker.address, word=word, unstarted=unstarted
        )
        return answer

    async def to(self, word: str) -> Answer:
        if self._worker.status == Status.init:
            return {"not_yet": "it is starting"}
        answer, state = await self._ask_scheduler(word), self._worker.state
        if word == "look":
            # Short tasks come and go between two looks.
            has_worked, self._executed = state.executed_count > self._executed, state.executed_count
            answer["busy_slots"] = max(len(state.all_running_tasks), int(has_worked))
            if answer["busy_slots"] or self._worker.status != Status.paused:
                self._useful_at = time.monotonic()
            answer["is_stuck"] = time.monotonic() - self._useful_at > STUCK_AFTER
        return answer


async def _serve(answers: _Answers, channel: socket.socket) -> None:
    questions, replies = await asyncio.open_unix_connection(sock=channel)
    async for question in questions:
        number, word = question.decode().split()
        try:
            answer = await answers.to(word)
        except Exception as error:  # noqa: BLE001 -- the executor reports it, and asks again.
            answer = {"error": str(error) or repr(error)}
        replies.write(json.dumps({"number": int(number), **answer}).encode() + b"\n")


_tasks: list[asyncio.Task[None]] = []


async def dask_setup(worker: Worker) -> None:
    if int(version("distributed").split(".")[0]) < OLDEST_YEAR:
        print(f"Dask has version {version('distributed')}, and needs {OLDEST_YEAR}.1 or later", flush=True)
        os._exit(1)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _tasks.append(asyncio.create_task(_serve(_Answers(worker), channel)))
