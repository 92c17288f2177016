"""Getting functions and arguments to the workers: in a task's item if they are small, or else through the store."""

import base64
import hashlib
import sys
import threading
import types
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from slackwater_worker import wire
from slackwater_worker.calls import load_shared

from ._connection import Connection
from ._errors import SlackwaterError
from ._leases import Leases

T = TypeVar("T")

#: A function that is only a name is no longer than the id of a dataset would be.
NAME_BYTES = 128
KNOWN_FUNCTIONS = 64
UPLOAD_PIECE_BYTES = 1 << 20


class Parcel:
    """A pickle as the workers are given it. A stored one is released with its last reference."""

    def __init__(self, text: str) -> None:
        self.text = text


class Shared(Generic[T]):
    """A value that has been sent once. Wherever it stands in a call's arguments, the function gets the value."""

    def __init__(self, parcel: Parcel) -> None:
        self._parcel = parcel

    def __reduce__(self) -> tuple[Any, ...]:
        return load_shared, (self._parcel.text,)


class _Pieces:
    """An upload's body that can be sent again. In one piece, the HTTP library would copy it over and over."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __iter__(self) -> Any:
        starts = range(0, len(self._pickled), UPLOAD_PIECE_BYTES)
        return (self._pickled[start : start + UPLOAD_PIECE_BYTES] for start in starts)


class Parcels:
    def __init__(
        self, connection: Connection, leases: Leases, group: str, has_store: bool, has_initializer: bool
    ):
        self._connection, self._leases, self._group, self._has_store = connection, leases, group, has_store
        # By this a worker finds the copy of the globals of `__main__` that comes with a function.
        anchor = types.FunctionType((lambda: None).__code__, vars(sys.modules["__main__"]))
        self._anchor = anchor if has_initializer else None
        self._functions: OrderedDict[bytes, Parcel | None] = OrderedDict()
        self._lock = threading.Lock()

    def of_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Parcel:
        pickled = wire.dumps((args, kwargs))
        return _inline(pickled) if len(pickled) <= wire.INLINE_BYTES else self._store(pickled)

    def of_value(self, value: object) -> Parcel:
        return self._once(wire.dumps(value))

    def of_function(self, function: Callable[..., Any] | tuple[Any, ...], is_for_many: bool) -> Parcel:
        """It is known by its pickle and not by its identity, since the globals that it uses may have changed."""
        pickled = wire.dumps((function, self._anchor))
        if len(pickled) <= NAME_BYTES:
            return _inline(pickled)
        digest = hashlib.sha256(pickled).digest()
        with self._lock:
            parcel = self._functions.get(digest)
            # An upload would only delay a function that is called once.
            if parcel is None and (
                is_for_many or digest in self._functions or len(pickled) > wire.INLINE_BYTES
            ):
                parcel = self._once(pickled)
            self._functions[digest] = parcel
            self._functions.move_to_end(digest)
            if len(self._functions) > KNOWN_FUNCTIONS:
                self._functions.popitem(last=False)
        return parcel or _inline(pickled)

    def _once(self, pickled: bytes) -> Parcel:
        is_inline = len(pickled) <= (NAME_BYTES if self._has_store else wire.INLINE_BYTES)
        return _inline(pickled) if is_inline else self._store(pickled)

    def _store(self, pickled: bytes) -> Parcel:
        if not self._has_store:
            raise SlackwaterError(
                f"a function or arguments of {len(pickled)} bytes must go through a store, and group {self._group} "
                f"has none; give it one with `slackwater group set {self._group} store=local`"
            )
        dataset = f"python-{uuid.uuid4().hex}"
        parcel = Parcel(wire.STORED + dataset)
        self._leases.datasets.add(dataset)
        weakref.finalize(parcel, self._leases.release_soon, dataset).atexit = False
        spec = {"group": self._group, "id": dataset, "total": 1, "ttl": self._leases.duration}
        self._connection.request("POST", "/datasets", json=spec)
        path, length = f"/datasets/{dataset}/partitions/0", {"Content-Length": str(len(pickled))}
        self._connection.request("PUT", path, content=_Pieces(pickled), headers=length)
        return parcel


def _inline(pickled: bytes) -> Parcel:
    return Parcel(base64.b64encode(pickled).decode())
