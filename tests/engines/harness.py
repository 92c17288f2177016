"""A real server, and a group on it."""

import os
import re
import socket
import subprocess
import time
from datetime import datetime

import httpx
from machine import processes_with

PROGRAM = os.environ["SLACKWATER_TEST_BINARY"]
TOKEN = "a-token-for-the-tests-of-engines"
EAGER = {"spare_executors": 0, "surplus_idle_timeout": "200ms", "scale_down_cooldown": "100ms"}


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def free_port():
    """Below the range from which the system hands ports out, since a JVM takes long to claim its own."""
    while True:
        port = 20_000 + int.from_bytes(os.urandom(2)) % 12_000
        try:
            socket.create_server(("127.0.0.1", port)).close()
            return port
        except OSError:
            continue


class Server:
    def __init__(self, folder):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.url, headers = f"http://{self.address}", {"Authorization": f"Bearer {TOKEN}"}
        self.api = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=60, trust_env=False)
        self.start()

    def start(self):
        command = [PROGRAM, "serve", "--listen", self.address, "--data-dir", self.folder]
        env = {**os.environ, "SLACKWATER_ADMIN_TOKEN": TOKEN, "SLACKWATER_LOG": "error"}
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE)
        assert b"listening" in self.process.stdout.readline()

    def page(self, path):
        with httpx.Client(base_url=self.url, trust_env=False, timeout=60) as browser:
            csrf_token = re.search(r'name="csrf_token" value="(.*?)"', browser.get("/sign-in").text)[1]
            browser.post("/sign-in", data={"token": TOKEN, "csrf_token": csrf_token, "next": "/"})
            return browser.get(path).raise_for_status().text

    def call(self, method, path, body=None, **params):
        answer = self.api.request(method, path, json=body, params=params)
        assert answer.is_success, answer.text
        return answer.content and answer.json()


class Group:
    def __init__(self, server, name):
        self.server, self.name, self.path = server, name, f"/groups/{name}"

    def create(self, engine, **allocation):
        allocation = {"enabled": True, "max_parallelism": 2, **EAGER, **allocation}
        launcher = {"kind": "local", "env": engine.env}
        self.server.call(
            "PUT", self.path, {"launcher": launcher, "engine": engine.spec, "dynamic_allocation": allocation}
        )
        return self

    def change(self, **allocation):
        self.server.call("PATCH", self.path, {"dynamic_allocation": allocation})

    def list(self, what, **params):
        return self.server.call("GET", f"/{what}", group=self.name, limit=1000, **params)["items"]

    def status(self):
        return self.server.call("GET", f"{self.path}/status")

    def problems(self):
        return " ".join(self.status().get("demand", {}).get("problems", []))

    def executors(self):
        return [executor for executor in self.list("executors") if executor["state"] != "gone"]

    def busy(self):
        return [it for it in self.executors() if it.get("own_work", {}).get("busy_slots")]

    def ids(self):
        return {executor["id"] for executor in self.executors()}

    def read(self, executor):
        return self.server.call("GET", f"/executors/{executor['id']}")

    def drain(self, executor):
        self.server.call("POST", f"/executors/{executor['id']}/drain", {})

    def pid_of(self, executor):
        return int((self.server.folder / "executors" / executor["id"] / "pid").read_text())

    def processes(self):
        """Its executors, their workers, and whatever those have started."""
        return processes_with(f"SLACKWATER_GROUP={self.name}\0")

    def reaches_zero(self):
        until(lambda: not self.executors() and not self.processes())

    def endings(self):
        return {executor["gone_reason"] for executor in self.list("executors")}

    def other_endings(self):
        """Besides idleness. One whose drain is called off after it has agreed ends as `drained`."""
        return self.endings() - {"idle", "drained"}

    def worker_seconds(self):
        def at(text):
            return datetime.fromisoformat(text).timestamp()

        ends = {event["executor"]: at(event["at"]) for event in self.list("events", kind="executor_gone")}
        return sum(ends.get(it["id"], time.time()) - at(it["created_at"]) for it in self.list("executors"))
