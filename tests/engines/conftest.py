"""`scripts/check-engines` runs these."""

import uuid

import pytest
from clusters import Dask, Flink, Spark
from harness import Group, Server
from machine import home  # noqa: F401 -- a fixture


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    yield server
    server.process.terminate()
    server.process.communicate()


@pytest.fixture
def group(server):
    """It is yet to be created."""
    group = Group(server, f"g-{uuid.uuid4().hex[:8]}")
    yield group
    print(*(f"{event['at']} {event['message']}" for event in reversed(group.list("events")[:40])), sep="\n")
    server.api.delete(group.path, params={"force": True})
    group.reaches_zero()


@pytest.fixture
def start(tmp_path):
    started = []

    def start(kind, *arguments):
        started.append(kind(tmp_path, *arguments))
        return started[-1]

    yield start
    for engine in started:
        engine.kill()


@pytest.fixture(params=[Dask, Flink, Spark], ids=["dask", "flink", "spark"])
def engine(request, start):
    return start(request.param)
