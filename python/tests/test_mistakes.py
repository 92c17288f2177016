"""Each error names its cause and its cure."""

import os
import sys
import types

import pytest
import slackwater
from conftest import TOKEN


def test_another_python_on_the_executor(group):
    other, ours = os.environ["OTHER_PYTHON"], f"{sys.version_info.major}.{sys.version_info.minor}"
    with group.pool(command=[other, "-m", "slackwater_worker"]) as pool:
        message = str(pool.submit(lambda: 1).exception())
    assert f"program runs cpython {ours} ({sys.executable}" in message
    assert other in message and f"Get Python {ours} there" in message and "uv run" in message


def test_a_module_that_only_the_program_has(pool, monkeypatch):
    module = types.ModuleType("only_here")
    monkeypatch.setitem(sys.modules, "only_here", module)
    with pytest.raises(
        ModuleNotFoundError, match="'only_here' in the executor's Python .* the program's is .* image"
    ):
        pool.submit(lambda: module.__name__).result()


def test_an_executor_without_the_package(group):
    with group.pool(command=[sys.executable, "-S", "-m", "slackwater_worker"]) as pool:
        error = pool.submit(abs, 1).exception()
    assert isinstance(error, slackwater.WorkerError) and "with the package slackwater" in str(error)


def test_a_wrong_server_token_or_group(server):
    for options, cause in [
        ({"url": server.url}, "no token for the server"),
        ({"url": server.url, "token": "wrong"}, "token"),
        ({"url": server.url, "token": TOKEN, "group": "no/such"}, "no/such|group"),
        ({"group": "gpu"}, "no server is named or running"),
    ]:
        with pytest.raises(slackwater.ServerError, match=cause):
            slackwater.Executor(**options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": 4}, "max_workers="),
        ({"url": "localhost:7420", "token": "t"}, "must start with http"),
        ({"max_workers": 0}, "max_workers must be from 1"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"command": "uv run"}, "list of words"),
    ],
)
def test_a_wrong_argument(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        slackwater.Executor(**options)
