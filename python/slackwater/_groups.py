"""Values by key, which stay on the executors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from slackwater_worker.groups import map_groups

if TYPE_CHECKING:
    from ._dataset import Dataset

K = TypeVar("K")
T = TypeVar("T")
U = TypeVar("U")


class Groups(Generic[K, T]):
    """Pairs of a key and its value, in no particular order. Get one from `Dataset.group_by`."""

    def __init__(self, parts: Dataset[list[tuple[K, T]]]) -> None:
        #: A list of pairs for each part.
        self.parts = parts

    def __repr__(self) -> str:
        return f"<slackwater.Groups in {len(self.parts)} parts>"

    def __iter__(self) -> Iterator[tuple[K, T]]:
        return itertools.chain.from_iterable(self.parts)

    def map(self, function: Callable[[K, T], U]) -> Groups[K, U]:
        """Gives each key the value `function(key, value)`, where it is, and returns once all are done."""
        return Groups(self.parts.map(functools.partial(map_groups, function)))

    def release(self) -> None:
        self.parts.release()
