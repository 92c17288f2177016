"""Running the calls of one `slackwater.Executor`."""

import base64
import functools
import os
import socket
import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import groups, wire
from .channel import Channel

KEPT_VALUES = 256
KEPT_BYTES = 1 << 30
SENT_BY_NAME = (
    "It was sent by its name, as what `functools.cache` returns is, and a worker does not run the program's "
    "`__main__`. Move it to a module"
)


class _InputFailed(BaseException):
    """Carries the error of an earlier step, which is passed on as it is."""


class Worker:
    current: "Worker | None" = None

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._kept: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        self._is_set_up = False
        self._initialized_classes: set[type] = set()
        self._initialized_globals: dict[str, Any] = {}
        Worker.current = self

    def serve(self) -> None:
        own_id = os.getpid()
        for task in self._channel.tasks():
            output = self._run(task)
            # A call may have forked, and only one of the two may answer.
            if os.getpid() != own_id:
                os._exit(0)
            if "split" in task["payload"] and output[0].startswith(wire.ERROR):
                # Its readers see only its parts, and must not take the groups for whole.
                for part in range(task["payload"]["parts"]):
                    groups.write_part(task["outputs"], part, output[0])
            for stream in (sys.__stdout__, sys.__stderr__):
                if stream and not stream.closed:
                    stream.flush()
            self._channel.answer(*output)

    def _run(self, task: dict[str, Any]) -> tuple[bytes, ...]:
        settings = task["payload"]
        for _ in range(settings["retries"] + 1):
            try:
                self._set_up(settings)
                return wire.VALUE, wire.dumps(self._call(task, settings))
            except _InputFailed as failed:
                return failed.args
            except BaseException as error:
                if isinstance(error, ModuleNotFoundError):
                    _explain(error, settings["program"])
                elif isinstance(error, AttributeError) and "slackwater_worker.__main__" in str(error):
                    error.args = (f"{error}. {SENT_BY_NAME}",)
                packed = wire.pack_error(error)
        return (packed,)

    def _set_up(self, settings: dict[str, Any]) -> None:
        if self._is_set_up:
            return
        if settings["python"] != wire.PYTHON:
            version = settings["python"].split()[-1]
            raise RuntimeError(
                f"the program runs {settings['python']} ({settings['program']}), but the executor runs {wire.PYTHON} "
                f"({_here()}), and pickled code works in one version only. Get Python {version} there: "
                f"{wire.WAYS_TO_GET_CODE}"
            )
        if settings["path"]:
            sys.path[:] = settings["path"]
        if settings["initializer"]:
            classes: set[type] = set()

            def note(kind: type) -> bool:
                classes.add(kind)
                return False

            (initializer, arguments), anchor = wire.loads(self._read(settings["initializer"]), note)
            initializer(*arguments)
            self._initialized_classes = classes
            self._initialized_globals = anchor.__globals__
        self._is_set_up = True

    def _call(self, task: dict[str, Any], settings: dict[str, Any]) -> Any:
        if "gather" in settings:
            return groups.gather(map(self._unpack, groups.read_part(task["inputs"][0])))
        values = (self._unpack(Path(path).read_bytes()) for path in task["inputs"])
        if "split" in settings:
            records = next(values) if settings["flatten"] else values
            return groups.split(
                records, self._function(settings["split"]), settings["parts"], task["outputs"]
            )
        if "reduce" in settings:
            return functools.reduce(self._function(settings["reduce"]), values)
        if "map" in settings:
            return self._function(settings["map"])(next(values))
        function, arguments = task["item"].split(" ")
        args, kwargs = self._loads(self._read(arguments))
        return self._function(function)(*args, **kwargs)

    def _function(self, parcel: str) -> Any:
        function, anchor = self.load(parcel)
        # Each pickle brings its own copy of the globals of `__main__`, where the initializer has left its work.
        if anchor:
            anchor.__globals__.update(self._initialized_globals)
        return function

    def load(self, parcel: str) -> Any:
        """Those that were used last are kept, so that each is fetched and unpickled once."""
        if parcel not in self._kept:
            pickled = self._read(parcel)
            # A function comes in the item at first and through the store later, and must keep its state.
            twin = base64.b64encode(pickled).decode() if len(pickled) <= wire.INLINE_BYTES else ""
            entry = self._kept.get(twin) or (self._loads(pickled), len(pickled))
            while len(self._kept) >= KEPT_VALUES or sum(size for _, size in self._kept.values()) > KEPT_BYTES:
                self._kept.popitem(last=False)
            self._kept[parcel] = entry
        self._kept.move_to_end(parcel)
        return self._kept[parcel][0]

    def _loads(self, pickled: bytes, start: int = 0) -> Any:
        return wire.loads(pickled, self._initialized_classes.__contains__, start)

    def _unpack(self, output: bytes) -> Any:
        if output.startswith(wire.ERROR):
            raise _InputFailed(output)
        return self._loads(output, start=1)

    def _read(self, parcel: str) -> bytes:
        return self._channel.fetch(parcel[1:]) if parcel.startswith(wire.STORED) else base64.b64decode(parcel)


def load_shared(parcel: str) -> Any:
    """What unpickling a handle from `Executor.put` does."""
    if Worker.current is None:
        raise RuntimeError("a handle from Executor.put can only be unpickled by a call on that executor")
    return Worker.current.load(parcel)


def _here() -> str:
    return f"{sys.executable} on {socket.gethostname()}"


def _explain(error: ModuleNotFoundError, program: str) -> None:
    error.msg = (
        f"{error.msg} in the executor's Python ({_here()}); the program's is {program}. "
        f"To get it there, {wire.WAYS_TO_GET_CODE}"
    )
    error.args = (error.msg,)


def call(function: Callable[[], Any]) -> Any:
    """For a function that is called once: as an argument, it is not kept."""
    return function()
