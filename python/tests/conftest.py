"""The tests run against an installed wheel, with real servers. `scripts/check-wheel` sets that up."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import cloudpickle
import httpx
import pytest
import slackwater
from machine import home  # noqa: F401 -- a fixture

PROGRAM = str(Path(sys.executable).parent / "slackwater")
TOKEN = "a-token-for-the-tests-of-the-wheel"


def until(condition):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.folder, self.url = folder, f"http://{self.address}"
        self.api = httpx.Client(base_url=f"{self.url}/api/v1", headers={"Authorization": f"Bearer {TOKEN}"})
        self.start()

    def start(self):
        command = [
            PROGRAM,
            "serve",
            "--listen",
            self.address,
            "--data-dir",
            self.folder,
            "--heartbeat-timeout",
            "4s",
        ]
        env = {**os.environ, "SLACKWATER_ADMIN_TOKEN": TOKEN, "SLACKWATER_LOG": "error"}
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE)
        assert b"listening" in self.process.stdout.readline()

    def group(self, name, **data):
        allocation = {
            "enabled": True,
            "max_parallelism": 2,
            "spare_executors": 0,
            "surplus_idle_timeout": "3s",
        }
        spec = {"launcher": {"kind": "local"}, "dynamic_allocation": allocation, "data": data}
        self.api.put(f"/groups/{name}", json=spec).raise_for_status()
        return Group(self, name)


class Group:
    def __init__(self, server, name):
        self.server, self.name = server, name
        self.options = {"url": server.url, "token": TOKEN, "group": name}

    def pool(self, **options):
        return slackwater.Executor(**self.options, **options)

    def list(self, what):
        return self.server.api.get(f"/{what}", params={"group": self.name}).raise_for_status().json()["items"]

    def data(self):
        return [it["id"] for it in self.list("datasets") if it["state"] != "released"]

    def is_empty(self):
        is_busy = any(job["state"] == "running" for job in self.list("jobs"))
        return not (is_busy or self.data() or any(it["state"] != "gone" for it in self.list("executors")))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    yield server
    for group in server.api.get("/groups").json()["items"]:
        server.api.delete(f"/groups/{group['name']}", params={"force": True})
    until(
        lambda: all(it["state"] == "gone" for it in server.api.get("/executors?limit=1000").json()["items"])
    )
    server.process.send_signal(signal.SIGTERM)
    server.process.communicate()


@pytest.fixture
def group(server):
    return server.group(f"g{time.monotonic_ns()}", store="local")


@pytest.fixture(scope="session")
def pool():
    with slackwater.Executor(max_workers=2) as pool:
        yield pool


@pytest.fixture(autouse=True)
def by_value(request):
    """So that a worker need not import a test's module, and pytest with it."""
    cloudpickle.register_pickle_by_value(request.module)


@pytest.fixture
def program(tmp_path):
    """Starts a script, which has a temporary directory of its own."""
    started = []
    # A shell has it ignored in what it starts in the background, and a child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def start(source):
        (tmp_path / "main.py").write_text(textwrap.dedent(source))
        (tmp_path / "tmp").mkdir(exist_ok=True)
        env = {"PATH": "/usr/bin:/bin", "HOME": os.environ["HOME"], "TMPDIR": str(tmp_path / "tmp")}
        started.append(
            subprocess.Popen(
                [sys.executable, "-u", "main.py"],
                cwd=tmp_path,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
