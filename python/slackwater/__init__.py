"""Python functions on an elastic group of executors.

with slackwater.Executor() as pool:
    squares = list(pool.map(lambda x: x * x, range(100)))
"""

from importlib.util import find_spec

from ._dataset import Dataset
from ._errors import (
    BrokenPool,
    CallTimeout,
    RemoteError,
    RemoteTraceback,
    ServerError,
    SlackwaterError,
    WorkerError,
)
from ._executor import Executor
from ._groups import Groups
from ._parcels import Shared

__all__ = [
    "BrokenPool",
    "CallTimeout",
    "Dataset",
    "Executor",
    "Groups",
    "RemoteError",
    "RemoteTraceback",
    "ServerError",
    "Shared",
    "SlackwaterError",
    "WorkerError",
]

# joblib knows only the backends that have been registered with it.
if find_spec("joblib"):
    from ._joblib import register

    register()
