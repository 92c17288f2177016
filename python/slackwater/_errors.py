"""What can go wrong, besides the exceptions of the calls themselves."""

from concurrent.futures import BrokenExecutor


class SlackwaterError(Exception):
    """The base of this package's errors."""


class ServerError(SlackwaterError):
    """The server refused a request, or could not be reached, in which case `status` is 0."""

    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class WorkerError(SlackwaterError):
    """A call's worker died or could not start, each time that it was tried."""


class CallTimeout(WorkerError, TimeoutError):
    """A call took longer than the executor's `timeout`, each time that it was tried."""


class BrokenPool(SlackwaterError, BrokenExecutor):
    """The executor can take no more calls: its job was ended, or its server is gone."""


class RemoteError(SlackwaterError):
    """Stands for an exception that cannot be rebuilt in this program."""


class RemoteTraceback(Exception):
    """The `__cause__` of a call's exception, with its traceback on the executor."""
