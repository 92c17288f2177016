"""A shuffle on two workers, which then leave. Arguments: the server's URL, a token, and the launcher as JSON."""

import json
import sys
import time

import dask
import httpx
import slackwater.dask
from distributed import Client

url, token, launcher = sys.argv[1:]
options = {"launcher": json.loads(launcher), "dynamic_allocation": {"spare_executors": 0}}
with slackwater.dask.Cluster(url, token, minimum=2, **options) as cluster, Client(cluster) as client:
    api = httpx.Client(
        base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {token}"}, trust_env=False
    )
    client.wait_for_workers(2, timeout=200)
    table = dask.datasets.timeseries(end="2000-01-05", freq="1min", seed=1)
    print(table.shuffle("name", shuffle_method="p2p").map_partitions(len).sum().compute(), "rows")
    cluster.adapt(minimum=0)
    # The node that runs this has a time limit.
    while any(executor["state"] != "gone" for executor in api.get("/executors").json()["items"]):
        time.sleep(0.1)
