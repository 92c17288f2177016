"""However a program ends, nothing of it is left. Whatever else ends, its results arrive."""

import os
import signal
import time
from pathlib import Path

import pytest
import slackwater
from conftest import until
from machine import processes_with

WAYS = {
    "with": ("with pool: work(0); input()", None),
    "exit": ("kept = work(0); input()", None),
    "exception": ("with pool: kept = work(0); input(); 1 / 0", None),
    "interrupt": ("with pool: kept = work(600); input()", signal.SIGINT),
    "interrupt without with": ("kept = work(600); input()", signal.SIGINT),
    "interrupt in shutdown": ("with pool: kept = work(600)", signal.SIGINT),
    "kill": ("kept = work(600); input()", signal.SIGKILL),
}


@pytest.mark.parametrize("is_private", [True, False], ids=["private", "shared"])
@pytest.mark.parametrize("way", WAYS)
def test_nothing_is_left(way, is_private, group, program, tmp_path):
    ending, ender = WAYS[way]
    # Only a program that is killed may rely on its lease.
    options = {} if is_private else {**group.options, "lease": 3 if way == "kill" else 3600}
    process = program(f"""
        import os, time, slackwater
        pool = slackwater.Executor(**{options})
        def nap(seconds):
            open(f"worker-{{os.getpid()}}", "w")
            time.sleep(seconds)
        def work(seconds):
            kept = pool.put(bytes(50_000)), pool.dataset(abs, range(4))
            pool.submit(nap, seconds)
            if {way == "kill"} and os.fork() == 0:
                os.read(0, 1)
                os._exit(0)
            print("ready")
            return kept
        {ending}
    """)
    assert process.stdout.readline() == "ready\n"
    worker = Path("/proc", until(lambda: list(tmp_path.glob("worker-*")))[0].name.removeprefix("worker-"))
    assert list((tmp_path / "tmp").iterdir()) if is_private else group.data()
    if ender:
        process.send_signal(ender)
    else:
        print(file=process.stdin, flush=True)
    assert process.wait(90) == (-ender if ender else int(way == "exception"))
    until(lambda: not worker.exists() and not list((tmp_path / "tmp").iterdir()) and group.is_empty())
    # The forked child has lived until now.
    process.stdin.close()
    until(lambda: not processes_with(str(tmp_path / "tmp")))


def test_every_result_arrives_once_when_an_executor_is_killed_and_the_server_restarted(server, group):
    def slow_square(n):
        time.sleep(0.01)
        minder = Path(f"/proc/{os.getppid()}/stat").read_text()
        return n * n, int(minder.rpartition(")")[2].split()[1])

    squares = []
    with group.pool() as pool:
        for square, executor in pool.map(slow_square, range(1200)):
            squares.append(square)
            if len(squares) == 200:
                os.kill(executor, signal.SIGKILL)
            if len(squares) == 600:
                server.process.kill()
                server.process.communicate()
                server.start()
    assert squares == [n * n for n in range(1200)]
    assert len(group.list("executors")) >= 3
    until(group.is_empty)


def test_a_job_that_is_cancelled_breaks_its_pool(server, group):
    with group.pool() as pool:
        futures = [pool.submit(time.sleep, 600) for _ in range(20)]
        until(lambda: [job for job in group.list("jobs") if job["stages"][-1]["tasks"]["running"]])
        server.api.post(f"/jobs/{group.list('jobs')[0]['id']}/cancel").raise_for_status()
        assert {type(future.exception()) for future in futures} == {slackwater.BrokenPool}
        with pytest.raises(slackwater.BrokenPool, match="has ended as cancelled"):
            pool.submit(abs, 1)
    until(group.is_empty)


def test_a_pool_that_is_dropped_finishes_its_calls_and_goes(group):
    future = group.pool(lease=3600).submit(abs, -1)
    assert future.result() == 1
    until(group.is_empty)
