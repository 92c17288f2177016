"""Seeded faults that must cost an engine nothing. `FAULT_SEED` and `FAULT_SECONDS` change the run."""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import Dask, Flink, Spark
from harness import until

SEED = int(os.environ.get("FAULT_SEED", "1"))


def freeze(process, seconds):
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)


def faults_of(engine, group, chance):
    def kill_the_server():
        group.server.process.kill()
        group.server.process.communicate()
        group.server.start()

    def freeze_the_server():
        freeze(group.server.process, chance.uniform(0, 3))

    def freeze_the_master():
        freeze(engine.process, chance.uniform(0, 3))

    def resize():
        group.change(max_parallelism=chance.randint(1, 3))

    def replace_the_executors():
        group.server.call("PATCH", group.path, {"launcher": {"env": {"EDITION": str(chance.random())}}})

    def drain():
        for executor in group.busy()[:1]:
            # It may have left meanwhile.
            group.server.api.post(f"/executors/{executor['id']}/drain", json={})

    faults = [kill_the_server, freeze_the_server, freeze_the_master, resize, replace_the_executors]
    # Spark may have to compute again what an operator's drain leaves no executor for.
    return faults if isinstance(engine, Spark) else [*faults, drain]


@pytest.mark.parametrize(
    "kind, seconds",
    [(Dask, 20), *(pytest.param(kind, 90, marks=pytest.mark.long) for kind in (Dask, Flink, Spark))],
)
def test_random_faults_run_nothing_twice_and_leave_nothing(start, group, kind, seconds):
    engine, chance, done = start(kind), random.Random(SEED), Counter()
    group.create(engine)
    faults = faults_of(engine, group, chance)
    engine.job(0)
    end = time.monotonic() + float(os.environ.get("FAULT_SECONDS", seconds))

    def work():
        lengths = random.Random(SEED)
        while time.monotonic() < end:
            engine.job(lengths.uniform(0, 2))
            done["jobs"] += 1
            time.sleep(lengths.uniform(0, 1))

    with ThreadPoolExecutor() as threads:
        jobs = threads.submit(work)
        while time.monotonic() < end:
            for fault in chance.sample(faults, len(faults)):
                fault()
                done["faults"] += 1
                time.sleep(chance.uniform(0, 3))
        jobs.result()
    group.reaches_zero()
    until(lambda: not engine.workers())
    print(f"FIGURE {kind.__name__}: {dict(done)}, {len(group.list('executors'))} workers, {group.endings()}")
    assert engine.reruns() == 0
    assert group.other_endings() <= {"replaced", "over_maximum"}
