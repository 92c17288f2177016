"""This machine as the tests of the wheel and of the engines use it."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """With no token to be found, nothing asks the usual address of a server."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("SLACKWATER_", "XDG_"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


def processes_with(variable):
    """Postgres overwrites its environment, and is known by its folder instead."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (
                variable.encode()
                in (process / "environ").read_bytes() + os.readlink(process / "cwd").encode()
            ):
                found.append(int(process.name))
        except OSError:
            continue
    return found
