"""Prints, as JSON, the seconds that HyperQueue needs for COUNT `echo` commands on one warm worker of SLOTS cores.

Usage: hyperqueue_bench.py COUNT SLOTS
Each output goes to a file, and the time includes reading them back. The server keeps no journal.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig


def echo_all(cluster: LocalCluster, outputs: dict[str, Path], directory: str) -> str:
    job = Job(default_workdir=directory)
    for word, path in outputs.items():
        job.program(["echo", word], stdout=str(path), stderr=None)
    client = cluster.client()
    client.wait_for_jobs([client.submit(job)])
    return "".join(path.read_text() for path in outputs.values())


def measure(count: int, slots: int) -> float:
    with (
        TemporaryDirectory() as directory,
        LocalCluster(f"{directory}/server", WorkerConfig(cores=slots)) as cluster,
    ):
        outputs = {str(number): Path(directory, f"{number}.txt") for number in range(1, count + 1)}
        began = perf_counter()
        printed = echo_all(cluster, outputs, directory)
        seconds = perf_counter() - began
    if printed.split() != list(outputs):
        raise SystemExit("HyperQueue's output is wrong")
    return seconds


if __name__ == "__main__":
    print(json.dumps({"seconds": measure(int(sys.argv[1]), int(sys.argv[2]))}))
