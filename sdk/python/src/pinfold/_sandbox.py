"""Commands and files in a live run."""

import asyncio
import base64
import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self, Unpack
from urllib.parse import unquote

from . import model
from ._connection import Connection, PinfoldError, Query, after_seq
from ._run import AsyncRun

PIECE = 256 << 10
ARCHIVE = "application/x-tar"


class Incomplete(PinfoldError):
    """A directory was copied without the entries that the run cannot read."""


def output_of(event: Mapping[str, Any]) -> bytes:
    """The bytes of a `stdout` or `stderr` event."""
    return base64.b64decode(event["base64"]) if "base64" in event else str(event["text"]).encode()


@dataclass(frozen=True)
class ExecResult:
    id: int
    state: model.State
    exit_code: int | None
    signal: str | None
    message: str | None
    """Why the command did not start, or did not end by itself."""
    stdout_bytes: bytes
    stderr_bytes: bytes

    @property
    def ok(self) -> bool:
        return self.state == "succeeded"

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


class AsyncCommand:
    """A command that has been started in a run."""

    def __init__(self, connection: Connection, run: str, id: int) -> None:
        self.id = id
        self._connection = connection
        self._path = f"/api/runs/{run}/exec/{id}"
        self._sent = 0

    def events(self, after: int = 0) -> AsyncIterator[model.Event]:
        """`exec_started`, each piece of `stdout` and `stderr` once, and `exec_ended`."""
        return self._connection._follow(f"{self._path}/events", {"after": after}, after_seq, ends=True)

    async def wait(self) -> ExecResult:
        return await self._result(await self._connection._call("POST", f"{self._path}/wait", repeat=True))

    async def send(self, data: str | bytes, *, close: bool = False) -> None:
        """Writes to a command that has `openStdin` or `tty`."""
        content = data.encode() if isinstance(data, str) else data
        query = {"offset": self._sent, "close": close}
        await self._connection._call("POST", f"{self._path}/stdin", query, repeat=True, content=content)
        self._sent += len(content)

    async def signal(self, name: str = "SIGTERM") -> None:
        await self._connection._call("POST", f"{self._path}/signal", json={"signal": name})

    async def resize(self, rows: int, cols: int) -> None:
        await self._connection._call("POST", f"{self._path}/resize", repeat=True, json={"rows": rows, "cols": cols})

    async def _result(self, done: Any) -> ExecResult:
        output = {name: bytearray() for name in ("stdout", "stderr")}
        if done["truncated"]:
            async for event in self.events():
                if event["type"] == "warning":
                    raise Incomplete(event["message"])
                if event["type"] in output:
                    output[event["type"]] += output_of(event)
        else:
            for name, content in output.items():
                exact = done[f"{name}Base64"]
                content += base64.b64decode(exact) if exact else done[name].encode()
        stdout, stderr = map(bytes, output.values())
        return ExecResult(self.id, done["state"], done["exitCode"], done["signal"], done["message"], stdout, stderr)


class AsyncSandbox(AsyncRun):
    """A run with commands and files going in and out. As a context manager, it stops the run at the end."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await asyncio.shield(self.stop())

    async def exec(self, line: str | Sequence[str], /, *, key: str | None = None, **more: Unpack[model.ExecRequest]) -> ExecResult:
        """Runs a command once, and waits for it. A string is for `sh -c`."""
        done = await self._start(line, key, more, wait=True)
        return await AsyncCommand(self._connection, self.id, done["id"])._result(done)

    async def spawn(self, line: str | Sequence[str], /, *, key: str | None = None, **more: Unpack[model.ExecRequest]) -> AsyncCommand:
        """Starts a command once."""
        return AsyncCommand(self._connection, self.id, (await self._start(line, key, more, wait=False))["id"])

    async def _start(self, line: str | Sequence[str], key: str | None, more: model.ExecRequest, wait: bool) -> Any:
        command = ["sh", "-c", line] if isinstance(line, str) else list(line)
        return await self._connection._once(f"{self._path}/exec", {**more, "command": command}, key, {"wait": wait})

    async def read(self, path: str) -> bytes:
        """A file's content, or a directory as a tar archive."""
        content = io.BytesIO()
        _, skipped = await self._fetch(path, content)
        check_whole(skipped)
        return content.getvalue()

    async def write(self, path: str, data: str | bytes, *, mode: int | None = None) -> None:
        """Makes the directories above the file too."""
        await self._put({"path": path, "mode": octal(mode)}, io.BytesIO(data.encode() if isinstance(data, str) else data))

    async def upload(self, local: str | os.PathLike[str], path: str) -> None:
        """Copies a file or a directory of any size to `path` in the run."""
        source = Path(local)
        if source.exists() and not source.is_dir() and not source.is_file():
            raise OSError(f"{source} is a pipe, a socket or a device; read it, and call write()")
        if not source.is_dir():
            with await asyncio.to_thread(source.open, "rb") as file:
                return await self._put({"path": path, "mode": octal(source.stat().st_mode & 0o777), "keepMode": True}, file)
        with tempfile.TemporaryFile() as packed:
            await asyncio.to_thread(pack, source, packed)
            await self._put({"path": path, "archive": True}, packed)

    async def download(self, path: str, local: str | os.PathLike[str]) -> None:
        """Copies a file or a directory of any size from the run to `local`. Nothing lands outside `local`."""
        target = Path(local)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".pinfold-") as scratch:
            draft = Path(scratch, "draft")
            with await asyncio.to_thread(draft.open, "wb") as file:
                mode, skipped = await self._fetch(path, file)
            if mode is None:
                await asyncio.to_thread(unpack, draft, target)
            else:
                draft.chmod(mode_for(target, mode))
                draft.replace(target)
        check_whole(skipped)

    async def _fetch(self, path: str, file: IO[bytes]) -> tuple[int | None, str | None]:
        """Returns a file's mode, or `None` for a directory, and what was left out."""

        async def attempt() -> tuple[int | None, str | None]:
            file.seek(0)
            file.truncate()
            async with self._connection._open("GET", f"{self._path}/files", {"path": path}) as response:
                async for piece in response.aiter_bytes():
                    file.write(piece)
                headers = response.headers
                return None if headers["content-type"] == ARCHIVE else int(headers["pinfold-mode"], 8), headers.get("pinfold-skipped")

        return await self._connection._repeating(attempt)

    async def _put(self, query: Query, file: IO[bytes]) -> None:
        async def pieces() -> AsyncIterator[bytes]:
            file.seek(0)
            while piece := file.read(PIECE):
                yield piece

        async def attempt() -> None:
            async with self._connection._open("PUT", f"{self._path}/files", query, content=pieces()) as response:
                await response.aread()

        await self._connection._repeating(attempt)


def octal(mode: int | None) -> str | None:
    return None if mode is None else f"{mode:o}"


def mode_for(place: Path, in_run: int) -> int:
    """As with `cp`, a file that exists keeps its permissions."""
    return place.stat().st_mode & 0o777 if place.is_file() and not place.is_symlink() else in_run & 0o755


def check_whole(skipped: str | None) -> None:
    if skipped:
        raise Incomplete(f"copied all but {unquote(skipped)}")


def pack(top: Path, file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(top.resolve(), arcname=".")


def unpack(packed: Path, top: Path) -> None:
    """Debian 12's tarfile has no filters, so each entry is checked and written here."""
    top.mkdir(exist_ok=True)
    top = top.resolve()
    with tarfile.open(packed) as archive:
        for member in archive:
            named = top / member.name
            place = named.resolve() if member.isdir() else named.parent.resolve() / named.name
            if ".." in named.parts or not place.is_relative_to(top):
                raise OSError(f"{member.name!r} of the run's directory would land outside {top}")
            if member.isdir():
                place.mkdir(parents=True, exist_ok=True)
                continue
            mode = mode_for(place, member.mode)
            place.unlink(missing_ok=True)
            if member.issym():
                place.symlink_to(member.linkname)
            elif content := archive.extractfile(member):
                with place.open("xb") as file:
                    shutil.copyfileobj(content, file)
                place.chmod(mode)
                os.utime(place, (member.mtime, member.mtime))
