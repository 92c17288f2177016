"""What holds for every engine."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import Dask, Spark
from harness import until

pytestmark = pytest.mark.long


def test_thirty_jobs_at_random_gaps_run_nothing_twice(engine, group):
    group.create(engine)
    chance = random.Random(1)
    for _ in range(30):
        engine.job(chance.uniform(0.2, 2))
        # Around the time when workers leave, which for Spark is after its executors have.
        time.sleep(chance.uniform(0, 6 if isinstance(engine, Spark) else 1))
    group.reaches_zero()
    workers = len(group.list("executors"))
    print(f"FIGURE {type(engine).__name__}: {workers} workers, {engine.reruns()} reruns")
    assert (engine.reruns(), group.other_endings()) == (0, set())
    assert workers > 5


def test_a_scaler_that_looks_at_busy_slots_alone_does(engine, group):
    def without_a_task():
        if not isinstance(engine, Spark):
            busy = {executor["id"] for executor in group.busy()}
            has_worked.update(busy)
            return (has_worked - busy) & group.ids()
        executors = engine.of_application("/executors") if group.busy() else []
        hosts = [
            it["hostPort"].split(":")[0] for it in executors if it["completedTasks"] and not it["activeTasks"]
        ]
        return [
            it["id"]
            for it in engine.get("/json/")["workers"]
            if it["host"] in hosts and it["state"] == "ALIVE"
        ]

    group.create(engine)
    has_worked = set()
    with ThreadPoolExecutor() as threads:
        for number in range(1, 31):
            job, stopped = threads.submit(engine.job, 2), []
            while not job.done():
                # Or the job might never end.
                for executor in [] if len(stopped) >= 2 else set(without_a_task()) - set(stopped):
                    group.server.call("DELETE", f"/executors/{executor}")
                    stopped.append(executor)
                time.sleep(0.1)
            job.result()
            if engine.reruns():
                break
    print(f"FIGURE {type(engine).__name__}: {engine.reruns()} reruns after {number} jobs")
    assert engine.reruns() > 0


def test_faults_leave_no_worker_unknown_and_stop_none_that_is_needed(engine, group):
    def meanwhile(seconds, fault):
        with ThreadPoolExecutor() as threads:
            job = threads.submit(engine.job, seconds)
            until(group.busy)
            fault()
            job.result()
        group.reaches_zero()
        until(lambda: not engine.workers())

    def kill_the_server():
        group.server.process.kill()
        group.server.process.communicate()
        time.sleep(3)
        group.server.start()

    def freeze_the_master():
        needed = {executor["id"] for executor in group.busy()}
        engine.process.send_signal(signal.SIGSTOP)
        try:
            until(lambda: "cannot be observed" in group.problems())
            time.sleep(2)
            assert needed <= group.ids()
        finally:
            engine.process.send_signal(signal.SIGCONT)

    group.create(engine)
    meanwhile(10, kill_the_server)
    meanwhile(10, freeze_the_master)
    assert (engine.reruns(), group.other_endings(), group.problems()) == (0, set(), "")

    meanwhile(5, lambda: os.kill(group.pid_of(until(group.busy)[0]), signal.SIGKILL))
    assert group.other_endings() == {"exited"}

    group.change(min_parallelism=1)
    before = until(engine.workers)
    engine.kill()
    engine.start()
    # A Dask worker ends with its scheduler, and is replaced. The others join again.
    until(lambda: engine.workers() and engine.workers() == group.ids())
    assert (engine.workers() == before) != isinstance(engine, Dask)
    group.change(min_parallelism=0)
    engine.job(0)
    group.reaches_zero()
