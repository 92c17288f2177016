"""Each section of the guide to engines prints what it says."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from clusters import JVM, Flink, Spark
from harness import TOKEN, Group, free_port

GUIDE = (Path(__file__).parents[2] / "docs/guides/engines.md").read_text()


def blocks(section, language):
    text = GUIDE.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return "".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))


def run(command, server, folder):
    env = {**os.environ, **JVM, "SLACKWATER_URL": server.url, "SLACKWATER_TOKEN": TOKEN, "TMPDIR": folder}
    env |= {"SPARK_HOME": Spark.HOME, "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    env |= {"FLINK_HOME": Flink.HOME, "FLINK_LOG_DIR": folder, "FLINK_PID_DIR": folder, "HOME": folder}
    with (folder / "out").open("w") as out:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=out, start_new_session=True)
    try:
        assert process.wait(600) == 0, [log.read_text()[-3000:] for log in folder.glob("*.log")]
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return (folder / "out").read_text()


def test_dask(server, tmp_path):
    assert run([sys.executable, "-c", blocks("Dask", "python")], server, tmp_path) == blocks("Dask", "text")


@pytest.mark.parametrize("section", ["Spark", "Flink"])
def test_an_engine_with_a_master(section, server, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Flink.ENVIRONMENT / "bin"), prepend=":")
    script = blocks(section, "sh")
    ports = {port: str(free_port()) for port in ["7077", "8080", "6123", "8081"]}
    script = re.sub("|".join(ports), lambda port: ports[port[0]], script)
    assert blocks(section, "text") in run(["bash", "-euo", "pipefail", "-c", script], server, tmp_path)
    Group(server, section.lower()).reaches_zero()
