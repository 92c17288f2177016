"""Reads an answer with each enum through the Python SDK, from a server whose every word starts with `newer_`.

Usage: sdk.py URL TOKEN JOB
"""

import json
import re
import sys
from typing import Any
from uuid import UUID

from slackwater_sdk import AuthenticatedClient
from slackwater_sdk.api.datasets import list_datasets
from slackwater_sdk.api.events import run_checks
from slackwater_sdk.api.executors import list_executors
from slackwater_sdk.api.groups import get_group, get_group_status, put_group
from slackwater_sdk.api.jobs import get_job, list_tasks
from slackwater_sdk.api.protocol import register_executor, sync_executor
from slackwater_sdk.api.tokens import list_tokens
from slackwater_sdk.api.usage import get_usage
from slackwater_sdk.api.webhooks import list_deliveries
from slackwater_sdk.models import LocalLauncher, Problem, Registration, SyncRequest, UnknownLauncher
from slackwater_sdk.types import Response


def news(answer: object) -> list[str]:
    return re.findall(r"newer_\w+|added_field", json.dumps(answer, sort_keys=True))


def kept(response: Response[Any]) -> Any:
    assert not isinstance(response.parsed, Problem) and response.parsed, response.content
    sent, read = news(json.loads(response.content)), news(response.parsed.to_dict())
    assert sent and read == sent, (read, sent)
    return response.parsed


url, token, job = sys.argv[1:]
client = AuthenticatedClient(url, token)
assert kept(get_job.sync_detailed(UUID(job), client=client)).state == "newer_succeeded"
kept(list_tasks.sync_detailed(UUID(job), client=client))
kept(list_datasets.sync_detailed(client=client))
kept(list_executors.sync_detailed(client=client))
kept(list_tokens.sync_detailed(client=client))
kept(get_usage.sync_detailed(client=client))
kept(list_deliveries.sync_detailed("w", client=client))
kept(run_checks.sync_detailed(client=client))
kept(get_group_status.sync_detailed("g", client=client))
kept(get_group.sync_detailed("e", client=client))

spec = kept(get_group.sync_detailed("g", client=client)).spec
assert isinstance(spec.launcher, UnknownLauncher) and spec.launcher.kind == "newer_local", spec.launcher
kept(put_group.sync_detailed("g", client=client, body=spec))
assert isinstance(type(spec).from_dict({"launcher": {"kind": "local"}}).launcher, LocalLauncher)

own = kept(register_executor.sync_detailed(client=client, body=Registration("g", 1)))
kept(sync_executor.sync_detailed(own.id, client=AuthenticatedClient(url, own.token), body=SyncRequest(1)))
