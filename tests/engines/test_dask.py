import ctypes
import os
import signal
import sys
import time

import dask
import pytest
import slackwater.dask
from clusters import Dask
from distributed import Client
from harness import EAGER, PROGRAM, TOKEN, Group, until
from machine import processes_with


def test_a_cluster_in_one_line_shuffles_from_zero_and_leaves_nothing(server):
    table = dask.datasets.timeseries(end="2000-01-05", freq="1min", seed=1)
    expected = table.compute(scheduler="sync").groupby("name").id.sum()
    with (
        slackwater.dask.Cluster(server.url, TOKEN, maximum=2, dynamic_allocation=EAGER) as cluster,
        Client(cluster),
    ):
        group = Group(server, cluster.group)
        assert group.executors() == []
        shuffled = table.shuffle("name", shuffle_method="p2p")
        sums = shuffled.map_partitions(lambda part: part.groupby("name").id.sum()).compute()
        assert sums.sort_index().to_dict() == expected.to_dict()
        group.reaches_zero()
        assert not group.other_endings()
    assert server.api.get(group.path).status_code == 404


def test_with_no_server_a_cluster_starts_a_private_one_and_ends_it(monkeypatch):
    monkeypatch.setenv("MARK", f"of-{os.getpid()}")
    with slackwater.dask.Cluster() as cluster, Client(cluster) as client:
        assert client.submit(os.getenv, "MARK").result(timeout=300) == os.environ["MARK"]
    until(lambda: not processes_with(f"MARK={os.environ['MARK']}"))


def test_a_cluster_raises_the_servers_refusal_and_closes_without_its_group(server):
    with pytest.raises(slackwater.ServerError, match="token"):
        slackwater.dask.Cluster(server.url, "wrong")
    with pytest.raises(slackwater.ServerError, match="executor_idle_timeout"):
        slackwater.dask.Cluster(server.url, TOKEN, dynamic_allocation={"executor_idle_timeout": "2s"})

    with slackwater.dask.Cluster(server.url, TOKEN, maximum=3) as cluster:
        path = f"/groups/{cluster.group}"
        server.call("PATCH", path, {"paused": True})
        for change, sizes in [(lambda: cluster.scale(1), (1, 1)), (lambda: cluster.adapt(minimum=2), (2, 3))]:
            change()
            allocation = server.call("GET", path)["spec"]["dynamic_allocation"]
            assert (allocation["min_parallelism"], allocation["max_parallelism"]) == sizes
        server.call("DELETE", path, force=True)
    assert cluster.status.name == "closed"


def test_the_address_that_dask_prints_works_and_that_of_its_scheduler_names_the_cure(start, group):
    engine = start(Dask)
    engine.spec["url"] = f"http://127.0.0.1:{engine.port}"
    group.create(engine)
    until(lambda: "engine.url must be the address of its web pages" in group.problems())
    group.server.call("PATCH", group.path, {"engine": {"url": f"{engine.url}/status"}})
    until(lambda: not group.status()["demand"]["is_stale"])


def test_a_drain_finishes_its_task_and_gets_a_peer_for_the_last_copy(start, group, tmp_path):
    engine = start(Dask)
    client = engine.client()
    group.create(engine, max_parallelism=1)

    def wait_at_gate():
        with open(tmp_path / "runs", "a") as runs:
            runs.write("x")
        while not (tmp_path / "gate").exists():
            time.sleep(0.05)
        return "done"

    task = client.submit(wait_at_gate)
    until((tmp_path / "runs").exists)
    [first] = until(group.busy)
    until(lambda: "<dt>Dask wants</dt><dd>1 slot</dd>" in group.server.page(group.path))
    # The executor takes it, and the worker never sees it.
    os.kill(group.pid_of(first), signal.SIGTERM)
    until(lambda: "its running tasks are finishing" in group.read(first)["explanation"])
    (tmp_path / "gate").touch()
    assert until(lambda: group.read(first)["gone_reason"]) == "drained"

    why = "Idle, but it holds results, and no other worker can take them."
    until(lambda: [executor["explanation"] for executor in group.executors()] == [why])
    page = group.server.page(group.path)
    assert why in page and f'href="{engine.url}"' in page
    assert (task.result(), (tmp_path / "runs").read_text(), engine.reruns()) == ("done", "x", 0)
    task.release()
    group.reaches_zero()


def test_an_executor_that_someone_else_starts_is_a_worker_too(start, group):
    engine = start(Dask)
    group.server.call("PUT", group.path, {"launcher": {"kind": "external"}, "engine": engine.spec})
    executor = engine.spawn(
        [PROGRAM, "executor", "start", "--url", group.server.url, "--token", TOKEN, "--group", group.name]
    )
    engine.job(0)
    executor.terminate()
    assert (executor.wait(timeout=300), group.endings(), engine.workers()) == (0, {"drained"}, set())


def test_a_wrong_home_is_a_launch_error_that_names_the_program(start, group):
    engine = start(Dask)
    engine.spec["home"] = "/nowhere"
    group.create(engine, min_parallelism=1)
    assert "cannot run /nowhere/bin/dask" in until(lambda: group.status()["launch_error"])


@pytest.mark.long
def test_an_actor_keeps_its_worker(start, group):
    class Counter:
        count = 0

        def add(self):
            self.count += 1
            return self.count

    engine = start(Dask)
    group.create(engine)
    future = engine.client().submit(Counter, actor=True)
    with engine.client().as_current():
        counter = future.result(timeout=300)
    [holder] = group.executors()
    group.change(min_parallelism=2)
    until(lambda: len(engine.workers()) == 2)
    group.drain(holder)
    until(lambda: "it has an actor" in group.read(holder)["explanation"])
    assert [counter.add().result(), counter.add().result()] == [1, 2]


@pytest.mark.long
def test_a_drain_waits_for_a_running_shuffle(start, group, tmp_path):
    engine = start(Dask)
    client = engine.client()
    group.create(engine, min_parallelism=3, max_parallelism=3)
    until(lambda: len(engine.workers()) == 3)

    def hold_the_last(part):
        while len(part) and part.index[0].day == 8 and not (tmp_path / "gate").exists():
            time.sleep(0.05)
        return part

    table = dask.datasets.timeseries(end="2000-01-09", freq="1min", seed=1)
    shuffled = table.map_partitions(hold_the_last, meta=table._meta).shuffle("name", shuffle_method="p2p")
    rows = client.compute(shuffled.map_partitions(len).sum())
    until(lambda: [it for it in group.executors() if "running shuffle" in it["explanation"]])
    members = group.executors()
    for executor in members:
        group.drain(executor)
    time.sleep(3)
    assert {group.read(executor)["state"] for executor in members} == {"draining"}
    (tmp_path / "gate").touch()
    assert rows.result(timeout=300) == 8 * 24 * 60
    assert {until(lambda it=it: group.read(it)["gone_reason"]) for it in members} == {"drained"}
    assert "restarted" not in (tmp_path / "log").read_text()


@pytest.mark.long
def test_a_result_that_is_slow_to_move_is_waited_for(start, group):
    class Slow:
        def __reduce__(self):
            return time.sleep, (8,)

    engine = start(Dask)
    group.create(engine)
    result = engine.client().submit(Slow)
    until(result.done)
    [holder] = group.executors()
    group.drain(holder)
    assert until(lambda: group.read(holder)["gone_reason"]) == "drained"
    assert (result.status, engine.reruns()) == ("finished", 0)


@pytest.mark.long
def test_a_worker_that_stays_paused_for_its_memory_hands_over_and_is_replaced(start, group):
    def leak():
        sys.leaked = b"x" * 700_000_000
        return "kept"

    engine = start(Dask)
    engine.spec["args"] = ["--memory-limit", "800MB"]
    client = engine.client()
    group.create(engine, max_parallelism=1)
    result = client.submit(leak)
    until(
        lambda: (
            result.done() and not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running))
        )
    )
    assert client.submit(abs, -1).result(timeout=300) == 1
    until(lambda: "drained" in group.endings())
    assert (result.result(), engine.reruns()) == ("kept", 0)


@pytest.mark.long
def test_a_worker_whose_first_task_keeps_it_from_answering_for_minutes_stays(start, group):
    engine = start(Dask)
    # That call keeps the interpreter's lock.
    task = engine.client().submit(lambda: ctypes.PyDLL(None).sleep(190))
    group.create(engine)
    assert (task.result(timeout=400), len(group.list("executors"))) == (0, 1)
