"""Large values, shared ones, and datasets."""

import datetime
import operator
import os
import time
from pathlib import Path

import numpy
import pytest
import slackwater
from conftest import until


def test_200_mb_arrive_intact_both_ways(pool):
    array = numpy.random.default_rng(1).integers(0, 2**62, 25_000_000)
    assert numpy.array_equal(pool.submit(numpy.negative, array).result(), -array)


def test_a_shared_value_is_sent_once_and_goes_with_its_handle(group):
    with group.pool() as pool:
        table = pool.put(bytes(range(256)) * 1000)
        (stored,) = group.data()
        futures = [pool.submit(dict.get, {"nested": table}, "nested") for _ in range(5)]
        del table
        assert [future.result() for future in futures] == [bytes(range(256)) * 1000] * 5
        until(lambda: stored not in group.data())


def test_without_a_store_only_what_is_large_fails(server):
    with server.group("bare").pool() as pool:
        assert list(pool.map(lambda text: len(text), ["a" * 5000, pool.put("b" * 5000)])) == [5000, 5000]
        with pytest.raises(slackwater.SlackwaterError, match="group set bare store=local"):
            pool.submit(len, "a" * 50_000).result()


def test_a_dataset_is_mapped_reduced_and_read_in_order(pool):
    numbers = pool.dataset(lambda i: i * i, iter(range(1200)))
    assert (len(numbers), list(numbers)) == (1200, [i * i for i in range(1200)])
    sizes = [60_000] * 20 + [100_000, 1]
    texts = pool.dataset(int, sizes).map(lambda size: "x" * size)
    assert [len(text) for text in texts] == sizes
    assert pool.dataset(str, range(12)).reduce(operator.add) == "01234567891011"
    assert list(pool.dataset(str, []).map(len)) == []


def test_an_exception_stands_in_its_items_place(pool):
    inverses = pool.dataset(lambda i: 1 / i, [1, 0]).map(str)
    values = iter(inverses)
    assert next(values) == "1.0"
    with pytest.raises(ZeroDivisionError):
        next(values)
    with pytest.raises(ZeroDivisionError):
        inverses.reduce(operator.add)
    with pytest.raises(slackwater.WorkerError, match="exited with code 4"):
        pool.dataset(os._exit, [4])


def test_a_dataset_goes_with_its_last_reference_unless_it_is_kept(group):
    with group.pool(lease=3) as pool:
        dropped, released, left, kept = (pool.dataset(abs, [-1, -2]) for _ in range(4))
        with pytest.raises(slackwater.ServerError, match="ttl"):
            left.keep("soon")
        expiry = group.server.api.get(f"/datasets/{left.id}").json()["expires_at"]
        id = kept.keep("1h")
        released.release()
        del dropped, kept
        until(lambda: set(group.data()) == {left.id, id})
        # Another one, made after that time, shows that it has passed.
        until(lambda: pool.dataset(abs, [1]) and group.list("jobs")[0]["created_at"] > expiry)
        assert list(left) == [1, 2]
        with pytest.raises(slackwater.SlackwaterError, match="has been released"):
            list(released)
    until(lambda: group.data() == [id])
    with group.pool() as pool:
        assert pool.attach(id).map(str).reduce(operator.add) == "12"
        pool.attach(id).release()
        with pytest.raises(slackwater.SlackwaterError, match="is releas"):
            pool.attach(id)
    until(group.is_empty)


def test_a_private_server_keeps_nothing(pool):
    with pytest.raises(slackwater.SlackwaterError, match="slackwater serve"):
        pool.dataset(abs, [1]).keep(60)


def test_group_by_brings_equal_keys_together_across_workers(pool):
    keys = ["a", b"a", 1, 1.0, True, None, ("a", 2), datetime.date(2026, 1, 1), Path("a"), "\udcff"]
    rows = pool.dataset(lambda number: [(key, number) for key in keys], range(12))
    groups = rows.group_by(lambda row: row[0], flatten=True, parts=5)
    expected = {key: [number for number in range(12) for _ in range(keys.count(key))] for key in keys}
    assert dict(groups.map(lambda key, rows: [number for _, number in rows])) == expected
    assert sum(1 for _ in groups) == len(expected)
    assert dict(pool.dataset(abs, range(7)).group_by(lambda number: number % 2)) == {
        0: [0, 2, 4, 6],
        1: [1, 3, 5],
    }
    assert list(pool.dataset(abs, []).group_by(abs)) == []


def test_group_by_never_passes_a_failed_value_or_key_off_as_whole_groups(pool):
    with pytest.raises(ZeroDivisionError):
        next(iter(pool.dataset(lambda number: 1 / number, range(5)).group_by(round)))
    with pytest.raises(TypeError, match="a key must be a string"):
        next(iter(pool.dataset(abs, range(5)).group_by(lambda number: object() if number == 4 else number)))


def test_calls_get_the_resources_that_they_ask_for():
    with slackwater.Executor(max_workers=2, resources={"slots": 2, "memory": "200MiB"}) as pool:
        assert pool.submit(os.getenv, "SLACKWATER_RESOURCE_SLOTS").result() == "2"
        with pytest.raises(slackwater.WorkerError, match="killed for using"):
            pool.submit(lambda: (b"x" * (400 << 20), time.sleep(60))).result()
    with (
        slackwater.Executor(resources={"gpu": 1}) as pool,
        pytest.raises(slackwater.BrokenPool, match="needs 1 gpu"),
    ):
        pool.submit(abs, 1).result()
