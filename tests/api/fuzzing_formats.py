"""Values for the document's own string formats. Without them nearly every body is refused at its first field."""

import schemathesis
from hypothesis import strategies

SPANS = strategies.builds(
    "{}{}".format,
    strategies.integers(0, 4000) | strategies.integers(min_value=0),
    strategies.sampled_from(["ns", "ms", "s", " min", "H", "d", "years"]),
)

schemathesis.openapi.format("time-span", SPANS)
schemathesis.openapi.format("time-span-or-never", SPANS | strategies.just("never"))
schemathesis.openapi.format("dataset-id", strategies.from_regex(r"[a-z][a-z0-9._-]{0,9}", fullmatch=True))
schemathesis.openapi.format("sha256", strategies.binary(min_size=32, max_size=32).map(bytes.hex))
