"""A count of finished calls on standard error."""

import sys
import time


class Progress:
    def __init__(self, is_shown: bool) -> None:
        self._is_shown, self._shown_at = is_shown, 0.0

    def show(self, done: int, total: int) -> None:
        if not self._is_shown:
            return
        is_redrawn = sys.stderr.isatty() or "ipykernel" in sys.modules
        if done == total or time.monotonic() - self._shown_at >= (0.2 if is_redrawn else 10):
            self._shown_at = time.monotonic()
            end = "\r" if is_redrawn and done < total else "\n"
            print(f"slackwater: {done:,} of {total:,} calls done", end=end, file=sys.stderr, flush=True)
