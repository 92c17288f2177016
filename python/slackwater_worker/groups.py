"""The two halves of `Dataset.group_by`. A part is a row of pickles, each of the bytes of a value or an error."""

import datetime
import enum
import numbers
import pathlib
import pickle
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import wire


def _spelling(key: object) -> object:
    """Equal keys have the same `repr` of this in every process, which is true of neither their hash nor their pickle."""
    if isinstance(key, str):
        return str.encode(key, errors="surrogatepass")
    if isinstance(key, bytes):
        return bytes(key)
    if isinstance(key, numbers.Number | uuid.UUID | datetime.timedelta):
        return hash(key)
    if isinstance(key, tuple):
        return tuple(map(_spelling, key))
    if isinstance(key, datetime.datetime) and key.utcoffset() is not None:
        return key.timestamp()
    if isinstance(key, datetime.date):
        return key.toordinal()
    if key is None or isinstance(key, enum.Enum | pathlib.PurePath):
        return str(key)
    if getattr(key, "shape", None) == () and hasattr(key, "item"):
        return _spelling(key.item())
    raise TypeError(
        f"a key must be a string, bytes, a number, a date, None or a tuple of those, not {type(key).__name__}"
    )


def split(records: Iterable[Any], key: Callable[[Any], Any], parts: int, folder: str) -> None:
    groups: dict[Any, list[Any]] = {}
    for record in records:
        groups.setdefault(key(record), []).append(record)
    # A task that answers without having written any part is taken for a mistake.
    by_part: dict[int, dict[Any, list[Any]]] = {0: {}}
    for own, members in groups.items():
        by_part.setdefault(zlib.crc32(repr(_spelling(own)).encode()) % parts, {})[own] = members
    for part, share in by_part.items():
        write_part(folder, part, wire.VALUE + wire.dumps(share))


def write_part(folder: str, part: int, output: bytes) -> None:
    pathlib.Path(folder, str(part)).write_bytes(pickle.dumps(output))


def read_part(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def gather(shares: Iterable[dict[Any, list[Any]]]) -> list[tuple[Any, list[Any]]]:
    groups: dict[Any, list[Any]] = {}
    for share in shares:
        for key, members in share.items():
            groups.setdefault(key, []).extend(members)
    return list(groups.items())


def map_groups(function: Callable[[Any, Any], Any], pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return [(key, function(key, value)) for key, value in pairs]
