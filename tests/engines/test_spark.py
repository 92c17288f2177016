import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import Spark
from harness import until


def test_its_word_count_runs_from_zero(start, group, tmp_path):
    spark = start(Spark)
    group.create(spark, max_parallelism=1)
    (tmp_path / "text").write_text("the tide\nthe whole tide\nthe end\n")
    counts = spark.run(spark.submit(spark.HOME / "examples/src/main/python/wordcount.py", tmp_path / "text"))
    assert dict(re.findall(r"(?m)^(\w+): (\d+)$", counts)) == {
        "the": "3",
        "tide": "2",
        "whole": "1",
        "end": "1",
    }
    group.reaches_zero()
    assert not group.other_endings()
    assert group.status()["demand"]["engine_version"] == "4.3.0"


@pytest.mark.long
@pytest.mark.parametrize("has_executor", [False, True], ids=["empty", "holding"])
def test_draining_a_worker_beside_a_running_shuffle_recomputes_nothing(start, group, has_executor):
    spark = start(Spark)
    group.create(spark, min_parallelism=3, max_parallelism=3)
    with ThreadPoolExecutor() as threads:
        job = threads.submit(spark.job, 45)
        until(lambda: len(group.busy()) == 2)

        def hosts():
            executors = [it for it in spark.of_application("/executors") if it["id"] != "driver"]
            done = [it for it in executors if it["completedTasks"] and not it["activeTasks"]]
            return len(executors) == 2 and done and done[0]["hostPort"].split(":")[0]

        holder = until(hosts)
        workers = spark.get("/json/")["workers"]
        [chosen] = [it for it in workers if (it["host"] == holder if has_executor else not it["coresused"])]
        group.drain(chosen)
        assert until(lambda: group.read(chosen)["gone_reason"]) == "drained"
        assert not job.done()
        job.result()
    assert (spark.reruns(), group.problems()) == (0, "")


@pytest.mark.long
def test_a_driver_in_cluster_mode_gets_a_worker_from_zero_and_its_executor_another(start, group, tmp_path):
    spark = start(Spark)
    group.create(spark)
    jar = spark.jar("SparkSum", f"{spark.HOME}/jars/*")
    spark.run(spark.submit("--deploy-mode", "cluster", "--class", "SparkSum", jar, tmp_path / "sum"))
    until((tmp_path / "sum").exists)
    group.reaches_zero()
    assert ((tmp_path / "sum").read_text(), group.other_endings()) == ("3", set())


@pytest.mark.long
def test_executors_that_fit_on_no_worker_are_a_problem_and_keep_only_one(start, group, tmp_path):
    spark = start(Spark)
    group.create(spark)
    (tmp_path / "text").write_text("tide")
    example = spark.HOME / "examples/src/main/python/wordcount.py"
    spark.spawn(spark.submit("--conf", "spark.executor.cores=2", example, tmp_path / "text"))
    assert "`spark.executor.cores`" in until(group.problems)
    until(lambda: len(group.executors()) == 1)
