"""Gets requests to a daemon or a gateway, and rides out its restarts."""

import asyncio
import json
import logging
import os
import shutil
import ssl
import sys
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx

log = logging.getLogger("pinfold")

SYSTEM_SOCKET = "/var/run/pinfold/pinfold.sock" if sys.platform == "darwin" else "/run/pinfold/pinfold.sock"
# Nothing was done, and the same request may soon succeed.
TEMPORARY = {"rate_limited", "too_many_connections", "run_busy", "node_unreachable", "daemon_unreachable"}
MAX_BODY = 8 << 20

T = TypeVar("T")
Query = Mapping[str, str | int | bool | list[str] | None]


class PinfoldError(Exception):
    """Any failure of a call."""


class Unreachable(PinfoldError):
    """No answer came. A call that is safe to repeat has been repeated for `patience` seconds."""


class Refused(PinfoldError):
    """The daemon answered with an error. docs/api.md lists each `code`."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.status = status
        self.code = code


def default_socket() -> str:
    """Where the command line would look."""
    if home := os.environ.get("PINFOLD_HOME"):
        return f"{home}/pinfold.sock"
    if os.path.exists(SYSTEM_SOCKET):
        return SYSTEM_SOCKET
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return f"{runtime}/pinfold/pinfold.sock"
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return f"{state}/pinfold/pinfold.sock"


class Connection:
    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        address: str | None = None,
        token: str | None = None,
        ca_file: str | None = None,
        tenant: str | None = None,
        patience: float = 60,
    ) -> None:
        """Talks to the daemon at `socket`, or to the gateway at `address`. The defaults are the command line's."""
        environment = os.environ
        if socket is None and address is None:
            socket, address = environment.get("PINFOLD_SOCKET") or None, environment.get("PINFOLD_ADDRESS") or None
        headers = {}
        if tenant := tenant or environment.get("PINFOLD_TENANT"):
            headers["Pinfold-Tenant"] = tenant
        self._place = address or os.fspath(socket or default_socket())
        self._starts_daemon = address is None and socket is None and self._place != SYSTEM_SOCKET
        self._patience = patience
        self._was_there = False
        self._is_local = address is None
        limits = httpx.Limits(max_connections=None)
        if address is None:
            transport = httpx.AsyncHTTPTransport(uds=self._place, verify=False, limits=limits)
        else:
            url = httpx.URL(address)
            if url.scheme != "https" and url.host not in ("localhost", "127.0.0.1", "::1"):
                raise ValueError(f"{address} would send the token in the clear; use https://")
            if token := token or environment.get("PINFOLD_TOKEN"):
                headers["Authorization"] = f"Bearer {token.strip()}"
            ca_file = ca_file or environment.get("PINFOLD_CA_FILE") or None
            try:
                trust = ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise PinfoldError(f"cannot read the certificate authority in {ca_file}: {error}") from error
            transport = httpx.AsyncHTTPTransport(verify=trust, limits=limits)
        timeout = httpx.Timeout(None, connect=10)
        self._http = httpx.AsyncClient(base_url=address or "http://pinfold", headers=headers, transport=transport, timeout=timeout)

    async def close(self) -> None:
        await self._http.aclose()

    @asynccontextmanager
    async def _open(self, method: str, path: str, query: Query | None = None, **more: Any) -> AsyncIterator[httpx.Response]:
        """One try. The response is a success, and its body is unread."""
        if not self._was_there:
            await self._start_daemon()
        params = {name: value for name, value in (query or {}).items() if value is not None}
        request = self._http.build_request(method, path, params=params, **more)
        # The daemon would hang up before it has read it all, and that looks like an outage.
        if method != "PUT" and int(request.headers.get("content-length", 0)) > MAX_BODY:
            raise Refused(413, "body_too_large", "a request can have 8 MiB; send more as a file, or in pieces")
        try:
            async with aclosing(await self._http.send(request, stream=True)) as response:
                self._was_there = True
                if not response.is_success:
                    raise refusal(response.status_code, await response.aread())
                yield response
        except httpx.TransportError as error:
            # A daemon may die between taking the first request and answering it.
            self._was_there |= self._is_local and not isinstance(error, httpx.ConnectError)
            raise Unreachable(f"no answer from {self._place}: {str(error) or type(error).__name__}") from error

    async def _call(self, method: str, path: str, query: Query | None = None, *, repeat: bool = False, **more: Any) -> Any:
        """A GET is always safe to repeat."""

        async def attempt() -> Any:
            async with self._open(method, path, query, **more) as response:
                return json.loads(await response.aread())

        return await (self._repeating(attempt) if repeat or method == "GET" else attempt())

    async def _repeating(self, attempt: Callable[[], Awaitable[T]]) -> T:
        outage = None
        while True:
            began = time.monotonic()
            try:
                return await attempt()
            except PinfoldError as error:
                # A call that a daemon held for a while has met a new outage.
                if outage is None or time.monotonic() - began > 15:
                    outage = time.monotonic()
                await self._pause(outage, error)

    async def _once(self, path: str, body: Mapping[str, Any], key: str | None, query: Query | None = None) -> Any:
        """Takes effect once, however often it must be sent."""
        return await self._call("POST", path, query, repeat=True, json=body, headers={"Idempotency-Key": key or uuid.uuid4().hex})

    async def _follow(self, path: str, query: Query, resume: Callable[[Any], Query] | None, *, ends: bool) -> AsyncGenerator[Any, None]:
        """Each line once and in order. `resume` gives the query that goes on after a line."""
        outage = None
        while True:
            try:
                async with self._open("GET", path, {**query, "follow": True}) as response:
                    outage, rest = None, b""
                    async for piece in response.aiter_bytes():
                        *lines, rest = (rest + piece).split(b"\n")
                        for line in filter(None, lines):
                            entry = json.loads(line)
                            if resume:
                                query = {**query, **resume(entry)}
                            yield entry
                if ends:
                    return
                raise Unreachable(f"{self._place} has closed the stream")
            except PinfoldError as error:
                outage = outage or time.monotonic()
                await self._pause(outage, error)

    async def _pause(self, since: float, error: PinfoldError) -> None:
        """Raises `error` if another try makes no sense."""
        waited = time.monotonic() - since
        is_temporary = error.code in TEMPORARY if isinstance(error, Refused) else self._was_there
        if not is_temporary or waited > self._patience:
            raise error
        log.info("trying again: %s", error)
        await asyncio.sleep(min(max(waited / 4, 0.02), 1))
        await self._start_daemon()

    async def _start_daemon(self) -> None:
        """A per-user daemon leaves when it is idle. Any command of pinfold's starts it again."""
        if self._starts_daemon and (program := shutil.which("pinfold")):
            quiet = asyncio.subprocess.DEVNULL
            await (await asyncio.create_subprocess_exec(program, "status", stdin=quiet, stdout=quiet, stderr=quiet)).wait()


def refusal(status: int, body: bytes) -> Refused:
    try:
        error = json.loads(body)
        return Refused(status, error["code"], error["error"])
    except (ValueError, KeyError, TypeError):
        return Refused(status, "unknown", f"{status}: {body[:200]!r}")


def after_seq(event: Any) -> Query:
    return {"after": event["seq"]}
