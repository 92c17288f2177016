"""The worker protocol, on descriptors 3 and 4."""

import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class Channel:
    def __init__(self) -> None:
        # Moved, so that neither a program that a call starts nor its own use of those numbers can reach them.
        self._tasks, self._answers = os.fdopen(os.dup(3), "rb"), os.fdopen(os.dup(4), "wb")
        os.closerange(3, 5)
        self._attempt = ""
        self._asking = threading.Lock()

    def tasks(self) -> Iterator[dict[str, Any]]:
        is_traced = False
        for line in self._tasks:
            task = json.loads(line)
            self._attempt = task["attempt"]
            if is_traced:
                os.environ.pop("TRACEPARENT", None)
            if is_traced := bool(task.get("traceparent")):
                os.environ["TRACEPARENT"] = task["traceparent"]
            yield task

    def answer(self, *pieces: bytes) -> None:
        self._say(f"output {sum(map(len, pieces))}")
        self._answers.writelines(pieces)
        self._say("done")
        self._answers.flush()

    def fetch(self, dataset: str) -> bytes:
        with self._asking:
            self._say(f"fetch {dataset}")
            self._answers.flush()
            reply = json.loads(self._tasks.readline())
        if "error" in reply:
            raise LookupError(f"a value that the program sent is not in the store: {reply['error']}")
        return Path(reply["file"]).read_bytes()

    def _say(self, message: str) -> None:
        self._answers.write(f"{self._attempt} {message}\n".encode())
