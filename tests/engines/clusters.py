"""The engines' masters, and the same job for each.

In that job two tasks feed a shuffle. One ends at once, so its worker is idle with data that is still needed.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path

import dask
import httpx
from distributed import Client
from harness import free_port, until

HERE, PACKAGES = Path(__file__).parent, Path(sysconfig.get_path("purelib"))
#: Short-lived JVMs start much sooner without the optimising compiler.
JVM = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:-UsePerfData"}


class Master:
    def __init__(self, folder):
        self.folder, self.port, self.web_port = folder, free_port(), free_port()
        self.url, self.driver, self.children = f"http://127.0.0.1:{self.web_port}", None, []
        self.http = httpx.Client(trust_env=False, timeout=60)
        self.start()

    def spawn(self, command, **options):
        with open(self.folder / "log", "a") as log:
            options = {"stdout": log, "stderr": log, "cwd": self.folder, **options}
            env = {**os.environ, **self.env, "TMPDIR": str(self.folder)}
            self.children.append(subprocess.Popen(list(map(str, command)), env=env, text=True, **options))
        return self.children[-1]

    def run(self, command):
        process = self.spawn(command, stdout=subprocess.PIPE)
        output = process.communicate(timeout=600)[0]
        assert process.returncode == 0, output + self.log()
        return output

    def jar(self, name, libraries):
        if not (self.folder / "jobs.jar").exists():
            self.run(["javac", "-proc:none", "-cp", libraries, "-d", "classes", HERE / f"{name}.java"])
            self.run(["jar", "cf", "jobs.jar", "-C", "classes", "."])
        return self.folder / "jobs.jar"

    def log(self):
        return (self.folder / "log").read_text(errors="replace")[-5000:]

    def start(self):
        def answers():
            assert self.process.poll() is None, self.log()
            try:
                return self.workers() is not None
            except httpx.HTTPError:
                return False

        self.process = self.spawn(self.command())
        until(answers)

    def get(self, path):
        return self.http.get(self.url + path).raise_for_status().json()

    def ask(self, line):
        self.driver = self.driver or self.spawn(
            self.driver_command(), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        print(line, file=self.driver.stdin, flush=True)
        for answer in self.driver.stdout:
            if answer.startswith("= "):
                return json.loads(answer[2:])
        raise AssertionError(self.log())

    def job(self, seconds):
        assert self.ask(f"shuffle {seconds}") == 3

    def end_driver(self):
        if self.driver:
            self.driver.communicate(timeout=120)
            self.driver = None

    def kill(self):
        for child in self.children:
            child.kill()
            child.wait()
        self.driver = None


class Flink(Master):
    ENVIRONMENT = Path(sys.prefix).with_name("flink")
    HOME = ENVIRONMENT / PACKAGES.relative_to(sys.prefix) / "pyflink"

    def __init__(self, folder, settings=None):
        self.settings = {"resourcemanager.standalone.start-up-time": "0"} if settings is None else settings
        self.env = {**JVM, "FLINK_LOG_DIR": str(folder), "FLINK_PID_DIR": str(folder)}
        super().__init__(folder)
        self.spec = {"kind": "flink", "url": self.url, "home": str(self.HOME)}

    def command(self):
        settings = {
            "jobmanager.rpc.address": "127.0.0.1",
            "jobmanager.bind-host": "127.0.0.1",
            "jobmanager.rpc.port": self.port,
            "rest.address": "127.0.0.1",
            "rest.bind-address": "127.0.0.1",
            "rest.port": self.web_port,
            "io.tmp.dirs": self.folder,
            "web.tmpdir": self.folder,
            "heartbeat.interval": "1s",
            "slot.idle.timeout": "500ms",
            "web.refresh-interval": "200ms",
            # Or a task that we cut off would fail its job, and not show as run twice.
            "restart-strategy.type": "exponential-delay",
            **self.settings,
        }
        pairs = (word for key, value in settings.items() for word in ("-D", f"{key}={value}"))
        return [self.HOME / "bin/jobmanager.sh", "start-foreground", *pairs]

    def driver_command(self):
        libraries = f"{self.HOME}/lib/*"
        return [
            "java",
            "-cp",
            f"{libraries}:{self.jar('FlinkJobs', libraries)}",
            "FlinkJobs",
            self.web_port,
            self.folder,
        ]

    def workers(self):
        return {worker["id"] for worker in self.get("/taskmanagers")["taskmanagers"]}

    def reruns(self):
        jobs = [job["jid"] for job in self.get("/jobs/overview")["jobs"]]
        vertices = [
            f"/jobs/{job}/vertices/{it['id']}" for job in jobs for it in self.get(f"/jobs/{job}")["vertices"]
        ]
        assert vertices
        return sum(task["attempt"] for vertex in vertices for task in self.get(vertex)["subtasks"])


class Spark(Master):
    HOME = PACKAGES / "pyspark"

    def __init__(self, folder):
        self.env = {
            **JVM,
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_HOME": str(self.HOME),
            "PYSPARK_PYTHON": sys.executable,
        }
        self.env["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
        self.driver_port = free_port()
        super().__init__(folder)
        self.spec = {"kind": "spark", "url": self.url, "home": str(self.HOME)}

    def command(self):
        master = [
            self.HOME / "bin/spark-class",
            "org.apache.spark.deploy.master.Master",
            "--host",
            "127.0.0.1",
        ]
        return [*master, "--port", self.port, "--webui-port", self.web_port]

    def submit(self, *program):
        settings = {
            "driver.host": "127.0.0.1",
            "ui.port": self.driver_port,
            "local.dir": self.folder,
            "executor.cores": 1,
            "locality.wait": 0,
            "dynamicAllocation.enabled": "true",
            "dynamicAllocation.executorIdleTimeout": "1s",
            "cleaner.periodicGC.interval": "2s",
            "decommission.enabled": "true",
            "storage.decommission.enabled": "true",
            "storage.decommission.shuffleBlocks.enabled": "true",
            "storage.decommission.rddBlocks.enabled": "true",
        }
        pairs = (word for key, value in settings.items() for word in ("--conf", f"spark.{key}={value}"))
        return [
            self.HOME / "bin/spark-submit",
            "--master",
            f"spark://127.0.0.1:{self.port}",
            *pairs,
            *program,
        ]

    def driver_command(self):
        # `spark-submit` would not pass its standard input on.
        self.env["PYSPARK_SUBMIT_ARGS"] = shlex.join(self.submit("pyspark-shell")[1:])
        return [sys.executable, HERE / "spark_jobs.py"]

    def workers(self):
        return {worker["id"] for worker in self.get("/json/")["workers"] if worker["state"] != "DEAD"}

    def of_application(self, path):
        applications = f"http://127.0.0.1:{self.driver_port}/api/v1/applications"
        return self.http.get(f"{applications}/{self.http.get(applications).json()[0]['id']}{path}").json()

    def reruns(self):
        stages = self.of_application("/stages")
        assert stages
        return sum(stage["attemptId"] + stage["numFailedTasks"] + stage["numKilledTasks"] for stage in stages)


class Dask(Master):
    def __init__(self, folder):
        self.env = {}
        super().__init__(folder)
        self.spec = {"kind": "dask", "url": self.url, "home": sys.prefix}

    def command(self):
        scheduler = [Path(sys.prefix, "bin/dask"), "scheduler", "--host", "127.0.0.1", "--port", self.port]
        return [*scheduler, "--no-dashboard", "--dashboard-address", f"127.0.0.1:{self.web_port}"]

    def client(self):
        if not self.driver:
            self.driver = Client(f"tcp://127.0.0.1:{self.port}", timeout=120, set_as_default=False)
            self.driver.get_task_stream()
        return self.driver

    def job(self, seconds):
        # Defined here, so that it is sent whole and the workers need not import these tests.
        def after(seconds, value):
            time.sleep(seconds)
            return value

        parts = [dask.delayed(after)(0, 1), dask.delayed(after)(seconds, 2)]
        assert self.client().compute(dask.delayed(sum)(parts)).result(timeout=600) == 3

    def workers(self):
        page = self.http.get(f"{self.url}/info/main/workers.html").raise_for_status().text
        return set(re.findall(r'href="../worker/.*\s*<td> (\S+) </td>', page))

    def reruns(self):
        runs = Counter(task["key"] for task in self.client().get_task_stream())
        assert runs
        removals = [
            event for _, event in self.client().get_events("all") if event["action"] == "remove-worker"
        ]
        lost = sum(
            len(event["lost-computed-tasks"]) + len(event["lost-scattered-tasks"]) for event in removals
        )
        return runs.total() - len(runs) + lost

    def end_driver(self):
        if self.driver:
            self.driver.close()
            self.driver = None

    def kill(self):
        self.end_driver()
        super().kill()
