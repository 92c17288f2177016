"""Requests to a server, which wait out its outages."""

import ipaddress
import logging
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import httpx

from ._errors import ServerError

log = logging.getLogger("slackwater")

#: As long as executors keep their tasks and data without a server.
OUTAGE_SECONDS = 3600.0
TIMEOUT = httpx.Timeout(45, connect=5)

# httpx logs each request at INFO, and ours would flood the program's own log.
_is_asking = ContextVar("is_asking", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _is_asking.get())


class Connection:
    def __init__(self, urls: str, token: str, can_return: Callable[[], bool] = lambda: True) -> None:
        self._urls = [url.strip().rstrip("/") for url in urls.split(",")]
        for url in self._urls:
            parsed = httpx.URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.host:
                raise ValueError(
                    f"the server's URL must start with http:// or https://, and {url!r} does not"
                )
        self.is_local = are_on_this_machine(urls)
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token has characters that no token has; check SLACKWATER_TOKEN")
        # A proxy from the environment cannot reach this machine's loopback.
        proxies = {"all://" + httpx.URL(url).netloc.decode(): None for url in self._urls if self.is_local}
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {token}"}, timeout=TIMEOUT, mounts=proxies
        )
        self._can_return = can_return
        #: How long a request is repeated. Lowering it also cuts short those under way.
        self.patience = 0.0

    def request(self, method: str, path: str, *, once: bool = False, **options: Any) -> httpx.Response:
        """It must be safe to repeat."""
        began_at, pause = time.monotonic(), 0.05
        tries_left = len(self._urls)
        while True:
            url, asking = self._urls[0], _is_asking.set(True)
            try:
                response = self._http.request(method, f"{url}/api/v1{path}", **options)
                if response.is_success:
                    return response
                error = _refusal(response)
            except httpx.TransportError as cause:
                error = ServerError(f"cannot reach the server at {url}: {cause}")
            finally:
                _is_asking.reset(asking)
            if not is_passing(error):
                raise error
            if self._urls[0] == url:
                self._urls = [*self._urls[1:], url]
            tries_left -= 1
            if tries_left > 0:
                continue
            if once or time.monotonic() - began_at >= self.patience or not self._can_return():
                raise error
            if pause < 1 <= pause * 2:
                log.warning("slackwater: %s; trying again", error)
            time.sleep(pause)
            pause = min(pause * 2, 1)

    def json(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        return self.request(method, path, json=body, **options).json()

    def close(self) -> None:
        self._http.close()


def is_passing(error: ServerError) -> bool:
    return error.status in (0, 408, 502, 503, 504)


def _refusal(response: httpx.Response) -> ServerError:
    if response.headers.get("content-type") != "application/problem+json":
        answer = f"{response.url.netloc.decode()} answered {response.status_code}, and not as Slackwater does"
        return ServerError(answer, response.status_code)
    problem = response.json()
    faults = [f"{fault['field']} {fault['message']}" for fault in problem.get("errors") or []]
    return ServerError("; ".join(faults) or problem["detail"], response.status_code, problem["code"])


def are_on_this_machine(urls: str) -> bool:
    return all(_is_loopback(url.strip()) for url in urls.split(","))


def _is_loopback(url: str) -> bool:
    host = httpx.URL(url).host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def as_runs(indexes: Iterable[int]) -> str:
    """Rising indexes as the API takes them: `0-99,101`."""
    runs: list[list[int]] = []
    for index in indexes:
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(f"{first}-{last}" for first, last in runs)


def as_duration(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"
