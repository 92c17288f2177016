"""Python calls on two slots with Slackwater, Dask and ProcessPoolExecutor, in turn. Prints the medians as JSON."""

import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import slackwater
from distributed import Client, LocalCluster

RUNS = int(os.environ.get("RUNS", "5"))
COLD = """import time; began = time.perf_counter(); import slackwater
with slackwater.Executor() as pool: pool.submit(abs, 1).result(); print(time.perf_counter() - began)"""


def no_op(number: int) -> int:
    return number


def ten_ms(number: int) -> int:
    time.sleep(0.01)
    return number


def seconds(work: Callable[..., Any], *arguments: Any, expected: object) -> float:
    began = time.perf_counter()
    result = work(*arguments)
    took = time.perf_counter() - began
    assert result == expected
    return took


def measure(each: Callable[..., list[int]], one: Callable[[int], int]) -> dict[str, float]:
    each(ten_ms, range(20))
    return {
        "no_ops_per_second": 20_000 / seconds(each, no_op, range(20_000), expected=list(range(20_000))),
        "ten_ms_calls_seconds": seconds(each, ten_ms, range(2000), expected=list(range(2000))),
        "round_trip_ms": 1000 * statistics.median(seconds(one, n, expected=n) for n in range(300)),
    }


def with_executor(pool: Any) -> dict[str, float]:
    with pool:
        return measure(lambda f, items: list(pool.map(f, items)), lambda n: pool.submit(no_op, n).result())


def with_dask() -> dict[str, float]:
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        return measure(
            lambda f, items: client.gather(client.map(f, items, pure=False)),
            lambda n: client.submit(no_op, n, pure=False).result(),
        )


def main() -> None:
    systems: dict[str, Callable[[], dict[str, float]]] = {
        "slackwater": lambda: with_executor(slackwater.Executor(max_workers=2)),
        "process_pool": lambda: with_executor(ProcessPoolExecutor(2)),
        "dask": with_dask,
        "cold": lambda: {
            "first_result_seconds": float(subprocess.check_output([sys.executable, "-c", COLD]))
        },
    }
    runs = [{name: systems[name]() for name in sys.argv[1:] or systems} for _ in range(RUNS)]
    medians = {
        name: {figure: round(statistics.median(run[name][figure] for run in runs), 2) for figure in figures}
        for name, figures in runs[0].items()
    }
    print(json.dumps(medians))


if __name__ == "__main__":
    # With no token to be found, Slackwater starts a private server.
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(SLACKWATER_DATA_DIR=empty, SLACKWATER_URL="", SLACKWATER_TOKEN="")
        main()
