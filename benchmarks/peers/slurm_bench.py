"""Short tasks from zero on Slurm: as job arrays, on dask-jobqueue's adaptive cluster, and on Slackwater.

Usage: slurm_bench.py SLACKWATER SYSTEM..., inside tests/launchers/with-slurm.sh. It prints a line of JSON for each SYSTEM.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime

TASKS = int(os.environ.get("TASKS", "2000"))
COMMAND = ["sleep", "0.1"]
CORES, CORES_EACH = 8, 4
# Slurm's default MaxArraySize.
LARGEST_ARRAY = 1000
LONGEST_WAIT_SECONDS = 3000

Work = Callable[[], None]


def run(*command: str, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def wait_for_empty_queue() -> None:
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    while run("squeue", "--noheader"):
        assert time.monotonic() < deadline, "the queue does not empty"
        time.sleep(0.5)


@contextmanager
def array(_: str) -> Iterator[Work]:
    def work() -> None:
        for first in range(0, TASKS, LARGEST_ARRAY):
            last = min(LARGEST_ARRAY, TASKS - first) - 1
            run("sbatch", f"--array=0-{last}", "--output=/dev/null", f"--wrap={' '.join(COMMAND)}")
        wait_for_empty_queue()

    yield work


@contextmanager
def dask(_: str) -> Iterator[Work]:
    from dask_jobqueue import SLURMCluster
    from distributed import Client

    with (
        SLURMCluster(
            cores=CORES_EACH,
            processes=1,
            memory="2GB",
            worker_extra_args=["--host=127.0.0.1", "--no-dashboard"],
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum_jobs=0, maximum_jobs=CORES // CORES_EACH)

        def work() -> None:
            assert client.gather(client.map(subprocess.call, [COMMAND] * TASKS, pure=False)) == [0] * TASKS

        yield work


def slackwater(spares: int) -> Callable[[str], AbstractContextManager[Work]]:
    @contextmanager
    def start(program: str) -> Iterator[Work]:
        os.environ["SLACKWATER_DATA_DIR"] = tempfile.mkdtemp(dir=".")
        with subprocess.Popen([program, "serve", "--launchers=slurm"], stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout and b"listening" in server.stdout.readline()
                allocation = {"enabled": True, "max_parallelism": CORES, "executor_parallelism": CORES_EACH}
                group = {
                    "launcher": {"kind": "slurm", "time": "30min"},
                    "dynamic_allocation": allocation | {"spare_executors": spares},
                }
                run(program, "group", "apply", "-", "--name=default", stdin=json.dumps(group))

                def work() -> None:
                    run(program, "run", "--", COMMAND[0], "{item}", stdin=f"{COMMAND[1]}\n" * TASKS)

                yield work
            finally:
                server.terminate()

    return start


def measure(system: str, program: str) -> dict[str, object]:
    systems = {"array": array, "dask": dask, "slackwater": slackwater(0), "with-spare": slackwater(1)}
    fields = ["squeue", "--noheader", "--array", "--states=all", "--format=%i %T %C %S %e"]
    earlier = set(run(*fields).splitlines())
    with systems[system](program) as work:
        began = time.monotonic()
        work()
        seconds = time.monotonic() - began
        # Each gives its allocations back by itself.
        wait_for_empty_queue()
    jobs = [line.split() for line in set(run(*fields).splitlines()) - earlier]
    assert system != "array" or [state for _, state, *_ in jobs] == ["COMPLETED"] * TASKS
    core_seconds = sum(
        int(cores) * (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
        for _, _, cores, start, end in jobs
    )
    return {"system": system, "seconds": round(seconds, 1), "jobs": len(jobs), "core_seconds": core_seconds}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # The private Postgres of a root user runs as another.
        os.chmod(folder, 0o755)
        os.chdir(folder)
        for name in sys.argv[2:]:
            print(json.dumps(measure(name, sys.argv[1])), flush=True)
