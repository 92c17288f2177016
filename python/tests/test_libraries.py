"""joblib, scikit-learn and Dask on top of it."""

import os

import dask
import dask.bag
import joblib
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC


def test_a_grid_search_gives_the_same_scores(group):
    def scores(n_jobs):
        search = GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [0.01, 1]}, n_jobs=n_jobs)
        return search.fit(*load_iris(return_X_y=True)).cv_results_["mean_test_score"].tolist()

    serial = scores(1)
    with joblib.parallel_config(backend="slackwater", **group.options):
        assert scores(-1) == serial
    assert group.list("jobs")[0]["stages"][-1]["tasks"]["succeeded"] > 0


def test_joblib_runs_elsewhere_and_passes_exceptions_on(pool):
    with joblib.parallel_config(backend="slackwater", executor=pool):
        assert os.getpid() not in joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(20))
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel(n_jobs=2)(joblib.delayed(divmod)(1, n) for n in range(20))
        assert list(joblib.Parallel(return_as="generator")(joblib.delayed(abs)(-n) for n in range(3))) == [
            0,
            1,
            2,
        ]


def test_dask_gives_the_same_values(pool):
    bag = dask.bag.from_sequence(range(100), npartitions=8).map(lambda n: n * n)
    work = bag.sum(), bag.topk(3), dask.delayed(max)([dask.delayed(abs)(-n) for n in range(5)])
    assert dask.compute(*work, scheduler=pool) == dask.compute(*work, scheduler="synchronous")
