"""`python -m slackwater_worker`, which an executor starts for a stage with `worker`."""

import io
import sys

from .calls import Worker
from .channel import Channel

if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Otherwise a call's log would be empty while it runs, and after it has crashed.
        sys.stdout.reconfigure(line_buffering=True)
    try:
        channel = Channel()
    except OSError:
        sys.exit("slackwater_worker is started by an executor, with its tasks on descriptor 3")
    Worker(channel).serve()
