"""Worker-seconds and job time beside Dask's own scaling, and beside fixed clusters of Flink and Spark."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
import slackwater.dask
from clusters import Flink, Spark
from distributed import Client, wait
from harness import TOKEN, Group, until

RUNS = int(os.environ.get("RUNS", "3"))
ADAPTIVE = Path(__file__).parents[2] / "benchmarks/peers/dask_bench.py"


def burst(server):
    def task(_):
        time.sleep(0.5)
        return os.urandom(1 << 20)

    cluster = slackwater.dask.Cluster(server.url, TOKEN, maximum=8, dynamic_allocation={"spare_executors": 0})
    with cluster, Client(cluster) as client:
        group = Group(server, cluster.group)
        until(lambda: "demand" in group.status())
        began = time.time()
        futures = client.map(task, range(64), pure=False)
        wait(futures, timeout=300)
        makespan = time.time() - began
        time.sleep(15)
        assert [len(result) for result in client.gather(futures)] == [1 << 20] * 64
        client.cancel(futures)
        group.reaches_zero()
        return {"makespan_s": makespan, "worker_s_total": group.worker_seconds()}


def test_burst_beside_adaptive(server):
    runs = [
        (burst(server), json.loads(subprocess.check_output([sys.executable, ADAPTIVE, "adaptive"])))
        for _ in range(RUNS)
    ]
    for figure in runs[0][0]:
        ours, theirs = (statistics.median(run[side][figure] for run in runs) for side in (0, 1))
        print(f"FIGURE Dask {figure}: {ours:.1f} against {theirs:.1f} with Adaptive")


@pytest.mark.parametrize("minimum", [0, 2], ids=["elastic", "fixed"])
@pytest.mark.parametrize("kind", [Flink, Spark])
def test_three_jobs_with_pauses(start, group, kind, minimum):
    engine, times = start(kind), []
    group.create(engine, min_parallelism=minimum, surplus_idle_timeout="2s")
    engine.job(0)
    until(lambda: len(group.executors()) == minimum)
    paid = group.worker_seconds()
    for _ in range(3):
        began = time.time()
        engine.job(5)
        times.append(time.time() - began)
        time.sleep(30)
    paid = group.worker_seconds() - paid
    print(
        f"FIGURE {kind.__name__} with a minimum of {minimum}: {paid:.0f} worker-seconds, jobs of {statistics.median(times):.1f} s"
    )
