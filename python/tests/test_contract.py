"""What any `concurrent.futures.Executor` does."""

import asyncio
import concurrent.futures
import hashlib
import os
import subprocess
import sys
import threading
import time

import pytest
import slackwater
from conftest import PROGRAM

SCALE = 2


def wait_for(path):
    while not path.exists():
        time.sleep(0.01)


def test_lambdas_closures_and_keywords(pool):
    offset = 10
    assert list(pool.map(lambda a, b: a * b + offset, range(3000), range(3000))) == [
        i * i + 10 for i in range(3000)
    ]
    assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
    assert pool.submit(os.getpid).result() != os.getpid()
    assert list(pool.map(abs, [])) == []


def test_a_function_sees_the_globals_of_today(pool, monkeypatch):
    def scaled(x):
        return x * SCALE

    assert list(pool.map(scaled, [1, 2, 3])) == [2, 4, 6]
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3)
    assert list(pool.map(scaled, [1, 2, 3])) == [3, 6, 9]


def test_callbacks_wait_as_completed_and_asyncio(pool, tmp_path):
    slow, quick, called = pool.submit(wait_for, tmp_path / "go"), pool.submit(abs, -1), threading.Event()
    slow.add_done_callback(lambda _: called.set())
    assert concurrent.futures.wait([slow, quick], return_when="FIRST_COMPLETED").done == {quick}
    completed = concurrent.futures.as_completed([slow, quick])
    assert next(completed) is quick and not called.is_set()
    with pytest.raises(concurrent.futures.TimeoutError):
        slow.result(timeout=0.01)
    (tmp_path / "go").touch()
    assert next(completed) is slow and called.wait(60)

    async def both():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, pow, 2, n) for n in (3, 4)))

    assert asyncio.run(both()) == [8, 16]


def test_a_cancelled_call_never_runs_and_shutdown_waits_for_the_others(group, tmp_path):
    def mark(index):
        wait_for(tmp_path / "go")
        (tmp_path / f"ran-{index}").touch()

    pool = group.pool()
    futures = [pool.submit(mark, index) for index in range(50)]
    assert futures[-1].cancel()
    while not futures[0].running():
        time.sleep(0.01)
    pool.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    (tmp_path / "go").touch()
    pool.shutdown()
    assert all(future.done() for future in futures)
    ran = {f"ran-{index}" for index, future in enumerate(futures) if not future.cancelled()}
    assert {file.name for file in tmp_path.glob("ran-*")} == ran and 1 <= len(ran) <= 4


class Picky(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


def test_an_exception_keeps_its_type_and_is_not_retried(pool, tmp_path):
    def fail(error):
        with open(tmp_path / "tries", "a") as tries:
            tries.write(".")
        raise error()

    error = pool.submit(fail, lambda: Picky(7, reason="no")).exception()
    assert (type(error), str(error), error.code) == (Picky, "7: no", 7)
    assert isinstance(error.__cause__, slackwater.RemoteTraceback) and "in fail" in str(error.__cause__)
    assert pool.submit(fail, lambda: SystemExit(3)).exception().code == 3
    assert isinstance(
        pool.submit(fail, lambda: ValueError(threading.Lock())).exception(), slackwater.RemoteError
    )
    assert (tmp_path / "tries").read_text() == "..."


def test_what_cannot_be_pickled_fails_that_call_alone(pool):
    futures = [pool.submit(id, threading.Lock()), pool.submit(threading.Lock), pool.submit(abs, -1)]
    assert [type(future.exception()) for future in futures] == [TypeError, TypeError, type(None)]


def test_retries_deaths_and_timeouts(group, tmp_path):
    def third_time(name, fault):
        with open(tmp_path / name, "a") as tries:
            tries.write(".")
        return "ok" if (tmp_path / name).read_text() == "..." else fault()

    def crash():
        print("last words")
        os._exit(9)

    with group.pool(retries=2) as pool, group.pool(timeout=0.3) as hasty:
        futures = [pool.submit(third_time, "raises", lambda: 1 / 0), pool.submit(third_time, "dies", crash)]
        dead, slow = pool.submit(crash), hasty.submit(time.sleep, 600)
        assert [future.result() for future in futures] == ["ok", "ok"]
        with pytest.raises(slackwater.WorkerError, match="exited with code 9\nlast words"):
            dead.result()
        assert isinstance(slow.exception(), slackwater.CallTimeout)
        assert pool.submit(abs, -1).result() == 1


def test_a_call_cannot_reach_the_protocol(pool):
    def noisy():
        print("x done\n" * 20_000)
        os.write(1, b"\xff\0")
        os.system("echo x done >&4; cat <&3")
        return sys.stdin.read(), os.fork() > 0

    assert [pool.submit(noisy).result() for _ in range(3)] == [("", True)] * 3


def test_an_initializer_fills_the_globals_of_main_once_for_each_worker(program, group, tmp_path):
    (tmp_path / "beside.py").write_text("WORD = 'mine'")
    process = program(f"""
        import os, slackwater, beside
        model = None
        def load(name):
            global model
            model = name
            open("loads", "a").write(".")
        def helper():
            return model + beside.WORD
        def predict(x):
            return helper()
        with slackwater.Executor(**{group.options}, initializer=load, initargs=("big",)) as pool:
            print(*set(pool.map(predict, range(200))))
    """)
    assert process.communicate()[0] == "bigmine\n"
    assert (tmp_path / "loads").read_text() in (".", "..")


def test_classes_and_globals_keep_their_state_on_both_sides(program):
    process = program("""
        import functools, logging, random, sys, slackwater
        logging.basicConfig(level=logging.INFO, stream=sys.stdout)
        class Tally:
            count = 0
        def start():
            Tally.count = 7
        generator = random.Random(0)
        def draw():
            return generator.randrange(1000)
        @functools.cache
        def cached():
            pass
        with slackwater.Executor(max_workers=1, initializer=start) as pool:
            for _ in range(3):
                tally, count = pool.submit(lambda: (Tally(), Tally.count)).result()
                Tally.count += isinstance(tally, Tally)
            print(count, Tally.count, [pool.submit(draw).result() for _ in range(4)])
            print("Move it to a module" in str(pool.submit(cached).exception()))
    """)
    assert process.communicate()[0] == "7 3 [864, 394, 776, 911]\nTrue\n"


def test_many_calls_are_one_job_and_their_function_is_sent_once(group, capsys):
    table = list(range(2000))
    with group.pool(progress=True) as pool:
        assert list(pool.map(lambda i: table[i], range(2000))) == table
        (job,) = group.list("jobs")
        tasks = group.server.api.get(f"/jobs/{job['id']}/tasks", params={"limit": 1000}).json()["items"]
    assert sum(len(task["item"]) > 200 for task in tasks) <= 1
    assert group.list("jobs")[0]["state"] == "succeeded"
    assert "2,000 of 2,000 calls done" in capsys.readouterr().err


def test_labels_reach_the_job_and_the_programs_trace_reaches_its_calls(group, monkeypatch):
    context = f"00-{'ab' * 16}-{'cd' * 8}-01"
    monkeypatch.setenv("TRACEPARENT", context)
    with group.pool(labels={"project": "atlas"}) as pool:
        assert pool.submit(os.getenv, "TRACEPARENT").result() == context
    assert [job["labels"] for job in group.list("jobs")] == [{"project": "atlas"}]


def test_a_login_of_the_command_line_is_used(group, monkeypatch, tmp_path):
    logins = tmp_path / "slackwater/logins"
    logins.mkdir(parents=True)
    (logins / hashlib.sha256(group.server.url.encode()).hexdigest()).write_text(f"{group.options['token']}\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert subprocess.check_output([PROGRAM, "whoami", "--url", group.server.url]).startswith(b"Name")
    with slackwater.Executor(url=group.server.url, group=group.name) as pool:
        assert pool.submit(abs, -1).result() == 1
