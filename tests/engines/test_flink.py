import re
import time

import pytest
from clusters import Flink
from harness import until


def test_its_word_count_runs_from_zero_and_an_unsafe_setting_is_named(start, group, tmp_path):
    flink = start(Flink, {})
    group.create(flink)
    assert "`resourcemanager.standalone.start-up-time: 0`" in until(group.problems)
    assert (group.status()["demand"]["engine_version"], group.executors()) == ("2.3.0", [])

    (tmp_path / "text").write_text("the tide\nthe whole tide\nthe end\n")
    example = flink.HOME / "examples/datastream/word_count.py"
    python = [
        word for flag in ("-pyexec", "-pyclientexec") for word in (flag, flink.ENVIRONMENT / "bin/python")
    ]
    files = ["--input", tmp_path / "text", "--output", tmp_path / "counts"]
    flink.run(
        [
            flink.HOME / "bin/flink",
            "run",
            "-m",
            f"127.0.0.1:{flink.web_port}",
            *python,
            "-py",
            example,
            *files,
        ]
    )
    counts = "".join(file.read_text() for file in (tmp_path / "counts").glob("*/*"))
    assert dict(re.findall(r"\((\w+),(\d+)\)", counts)) == {"the": "3", "tide": "2", "whole": "1", "end": "1"}
    group.reaches_zero()
    assert (group.other_endings(), flink.reruns()) == (set(), 0)


@pytest.mark.long
@pytest.mark.parametrize("ending", ["release", "ttl"])
def test_a_cached_dataset_is_listed_keeps_its_task_managers_and_is_released_there(
    start, group, tmp_path, ending
):
    flink = start(Flink)
    group.create(flink)
    assert flink.ask("cache") == 3
    [dataset] = until(lambda: group.list("datasets"))
    assert [dataset["id"]] == [f"flink-{it['id']}" for it in flink.get("/datasets")["dataSets"]]
    why = "Idle, but it holds a part of a cached dataset."
    until(lambda: {executor["explanation"] for executor in group.executors()} == {why})
    holders = group.ids()
    time.sleep(3)
    assert group.ids() == holders

    assert flink.ask("cache") == 3
    assert len(list(tmp_path.glob("computed*"))) == 2
    path = f"/datasets/{dataset['id']}"
    if ending == "ttl":
        group.server.call("PATCH", path, {"ttl": "1s"})
    else:
        group.server.call("DELETE", path)
    until(lambda: group.server.call("GET", path)["state"] == "released")
    assert flink.get("/datasets")["dataSets"] == []
    assert (
        group.server.call("GET", path)["release_reason"] == {"ttl": "expired", "release": "requested"}[ending]
    )
    group.reaches_zero()


@pytest.mark.long
@pytest.mark.parametrize("scheduler, age", [("default", 310), ("adaptive", 0)])
def test_a_streaming_job_starts_from_zero(start, group, scheduler, age):
    flink = start(Flink, {"resourcemanager.standalone.start-up-time": "0", "jobmanager.scheduler": scheduler})
    group.create(flink, max_parallelism=4)
    time.sleep(age)
    assert (flink.ask("stream 1"), group.problems()) == (3, "")
    group.reaches_zero()
    assert (len(group.list("executors")), flink.reruns()) == (2, 0)
