"""What a program and its workers send each other.

A parcel is a pickle as text: its base64, or `@` and the id of a dataset that has it. A call's item is the parcel of
its function, a space, and that of its arguments. A task's output is `V` and a pickled value, or `E` and an error.
"""

import contextlib
import io
import pickle
import sys
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

VALUE, ERROR, STORED = b"V", b"E", "@"
#: Two pickles of this size in base64 fit an item.
INLINE_BYTES = 12_000
PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
WAYS_TO_GET_CODE = (
    "give the group an image that has it, or give Executor a command that starts with `uv run`, "
    "or install it where the executors run"
)


def dumps(value: object) -> bytes:
    pickled: bytes = cloudpickle.dumps(value, protocol=5)
    return pickled


class _Unpickler(pickle.Unpickler):
    is_settled: Callable[[type], bool]

    def find_class(self, module: str, name: str) -> Any:
        found, is_settled = super().find_class(module, name), self.is_settled
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return lambda kind, state: kind if is_settled(kind) else found(kind, state)
        return found


def loads(pickled: bytes, is_settled: Callable[[type], bool], start: int = 0) -> Any:
    """cloudpickle sets the attributes of a class anew each time that it arrives. A settled one keeps its own."""
    file = io.BytesIO(pickled)
    file.seek(start)
    unpickler = _Unpickler(file)
    unpickler.is_settled = is_settled
    return unpickler.load()


def pack_error(error: BaseException) -> bytes:
    """The outer pickle has only built-in types, so that any Python can read it."""
    summary = "".join(traceback.format_exception_only(error)).strip()
    return ERROR + pickle.dumps(
        (_pickle_error(error), summary, "".join(traceback.format_exception(error))), 4
    )


def _pickle_error(error: BaseException) -> bytes | None:
    for form in (error, _AsItIs(error, vars(error)), _AsItIs(error, {})):
        with contextlib.suppress(Exception):
            pickled = dumps(form)
            if str(loads(pickled, lambda _: True)) == str(error):
                return pickled
    return None


class _AsItIs:
    """Pickle calls an exception's class with its `args`, which many classes do not take, or format once more."""

    def __init__(self, error: BaseException, attributes: dict[str, Any]) -> None:
        self.parts = (type(error), error.args, attributes)

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild_error, self.parts


def rebuild_error(
    kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error
