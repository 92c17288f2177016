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
schemathesis.openapi.format("store-name", strategies.sampled_from(["local", "other"]))
schemathesis.openapi.format("count-or-percentage", strategies.sampled_from(["0", "3", "2.5%", "100%"]))
schemathesis.openapi.format("days", strategies.sampled_from(["mon", "fri-mon", "Sunday"]))
schemathesis.openapi.format("time-of-day", strategies.sampled_from(["00:00", "8:30", "24:00"]))
schemathesis.openapi.format(
    "date-or-time", strategies.dates().map(str) | strategies.datetimes().map("{}Z".format)
)
schemathesis.openapi.format("sha256", strategies.binary(min_size=32, max_size=32).map(bytes.hex))


@schemathesis.hook
def before_call(context, case, kwargs):
    """The server connects to a data_url or a webhook that it accepts, so none may lead off this machine."""
    if (
        case.path.endswith("/webhooks")
        and isinstance(case.body, dict)
        and isinstance(case.body.get("url"), str)
    ):
        case.body["url"] = "http://127.0.0.1:9"
    if isinstance(case.body, dict) and "://" in str(case.body.get("data_url")):
        case.body["data_url"] = "http://127.0.0.1:9"
