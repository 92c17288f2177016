"""Finding a server, or starting a private one."""

import hashlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import weakref
from importlib import metadata
from pathlib import Path

from ._connection import Connection, are_on_this_machine
from ._errors import ServerError

DEFAULT_URL = "http://127.0.0.1:7420"
LISTENING = "Slackwater is listening on "

_private_servers: "weakref.WeakSet[PrivateServer]" = weakref.WeakSet()


def find(url: str | None, token: str | None) -> Connection | None:
    """The one that is named, or else the one of this machine if that runs."""
    url = url or os.environ.get("SLACKWATER_URL")
    token = (token or os.environ.get("SLACKWATER_TOKEN", "")).strip()
    is_named = bool(url or token)
    token = token or _login_token(url or DEFAULT_URL)
    # The admin token of this machine's server is never offered to another machine.
    if not token and are_on_this_machine(url or DEFAULT_URL):
        token = _admin_token()
    if not token:
        if is_named:
            cure = "give one, set SLACKWATER_TOKEN, or run `slackwater login`"
            raise ServerError(f"no token for the server at {url}; {cure}", 401)
        return None
    connection = Connection(url or DEFAULT_URL, token)
    try:
        connection.request("GET", "/groups", params={"limit": 1})
    except ServerError as error:
        connection.close()
        if is_named or error.status:
            raise
        return None
    return connection


def _own_folder(variable: str, usual: str) -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/slackwater"
    return Path(os.environ.get(variable) or Path.home() / usual) / "slackwater"


def _login_token(urls: str) -> str:
    """What `slackwater login` has got for this server."""
    name = hashlib.sha256(urls.split(",")[0].strip().rstrip("/").encode()).hexdigest()
    return _read_token(_own_folder("XDG_CONFIG_HOME", ".config") / "logins" / name)


def _admin_token() -> str:
    folder = os.environ.get("SLACKWATER_DATA_DIR") or _own_folder("XDG_DATA_HOME", ".local/share")
    return _read_token(Path(folder) / "admin-token")


def _read_token(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig").strip()
    except FileNotFoundError:
        return ""


def _program() -> str:
    """The wheel's own, even if its environment is not on `PATH`."""
    try:
        files = metadata.files("slackwater") or []
    except metadata.PackageNotFoundError:
        files = []
    own = (str(file.locate()) for file in files if file.name == "slackwater")
    program = next(filter(os.path.isfile, own), None) or shutil.which("slackwater")
    if program is None:
        raise ServerError("no server is named or running, and there is no program `slackwater` to start one")
    return program


class PrivateServer:
    """It ends, with its executors and data, when its standard input is closed. So it does if we are killed."""

    def __init__(self, slots: int = 0) -> None:
        """With `slots`, its group `default` keeps so many."""
        token = secrets.token_urlsafe(32)
        for_postgres = {
            name: text for name, text in os.environ.items() if name.startswith("SLACKWATER_POSTGRES_")
        }
        with tempfile.TemporaryFile() as errors:
            self._process = subprocess.Popen(
                [_program(), "serve", "--temporary", "--listen", "127.0.0.1:0"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={
                    **inherited(),
                    **for_postgres,
                    "SLACKWATER_ADMIN_TOKEN": token,
                    "SLACKWATER_LOG": "warn",
                },
                # Ctrl-C is for the program, which may well go on.
                start_new_session=True,
            )
            _private_servers.add(self)
            try:
                assert self._process.stdout
                with self._process.stdout as output:
                    line = output.readline().decode()
                if not line.startswith(LISTENING):
                    self.stop()
                    errors.seek(0)
                    raise ServerError(
                        f"cannot start a private server: {errors.read().decode(errors='replace')}"
                    )
                self.connection = Connection(line.removeprefix(LISTENING), token, self._is_running)
                if slots:
                    self._size_group(slots)
            except BaseException:
                self.stop()
                raise

    def _size_group(self, slots: int) -> None:
        allocation = {
            "enabled": True,
            "max_parallelism": slots,
            "executor_parallelism": slots,
            "min_parallelism": slots,
        }
        launcher = {"kind": "local", "env": {**inherited(), "SLACKWATER_KEEP_WORKERS_FOR": "10min"}}
        group = {"launcher": launcher, "dynamic_allocation": allocation, "data": {"store": "local"}}
        self.connection.request("PUT", "/groups/default", json=group)

    def _is_running(self) -> bool:
        return self._process.poll() is None

    def let_go(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def stop(self) -> None:
        self.let_go()
        self._process.wait()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def inherited() -> dict[str, str]:
    """The variables for a private server's tasks, which get ours as the processes of a ProcessPoolExecutor would."""
    return {name: text for name, text in os.environ.items() if _is_passed_on(name, text)}


def _is_passed_on(name: str, text: str) -> bool:
    is_text = not any("\ud800" <= character <= "\udfff" for character in name + text)
    return is_text and bool(name) and not name.startswith("SLACKWATER_")


def _let_go_in_child() -> None:
    """A forked child that kept the pipe would keep the server."""
    for server in _private_servers:
        server.let_go()


os.register_at_fork(after_in_child=_let_go_in_child)
