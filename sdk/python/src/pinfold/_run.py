"""A run of an agent or a command."""

from collections.abc import AsyncIterator, Sequence
from typing import Unpack, cast

from . import model
from ._connection import Connection, Refused, after_seq


class AsyncRun:
    def __init__(self, connection: Connection, id: str) -> None:
        self.id = id
        self._connection = connection
        self._path = f"/api/runs/{id}"
        self._sent = 0

    async def info(self) -> model.Run:
        return cast(model.Run, await self._connection._call("GET", self._path))

    async def wait(self) -> model.Run:
        """The run, once it has ended."""
        return cast(model.Run, await self._connection._call("POST", f"{self._path}/wait", repeat=True))

    async def stop(self) -> model.Run:
        """Ends the run, unless it has ended."""
        try:
            return cast(model.Run, await self._connection._call("POST", f"{self._path}/stop", repeat=True))
        except Refused as error:
            if error.code != "run_ended":
                raise
            return await self.wait()

    def events(self, after: int = 0) -> AsyncIterator[model.Event]:
        """Each event once and in order, up to `ended`."""
        return self._connection._follow(f"{self._path}/events", {"after": after}, after_seq, ends=True)

    async def send(self, data: str | bytes, *, close: bool = False) -> None:
        """Writes to a run that has `openStdin`. For an agent, each line is a prompt. Only one object may write to a run."""
        content = data.encode() if isinstance(data, str) else data
        query = {"offset": self._sent, "close": close}
        await self._connection._call("POST", f"{self._path}/stdin", query, repeat=True, content=content)
        self._sent += len(content)

    async def interrupt(self) -> None:
        """Ends the agent's turn, and keeps its session."""
        await self._connection._call("POST", f"{self._path}/interrupt")

    async def remove_workspace(self) -> None:
        """Deletes the workspace that was made for the run's `source`, with all that is in it."""
        await self._connection._call("DELETE", f"{self._path}/workspace")

    async def signal(self, name: str) -> None:
        await self._connection._call("POST", f"{self._path}/signal", json={"signal": name})

    async def extend(self, **more: Unpack[model.Extension]) -> model.Run:
        return cast(model.Run, await self._connection._call("POST", f"{self._path}/extend", json=more))

    async def why(self) -> model.Why:
        return cast(model.Why, await self._connection._call("GET", f"{self._path}/why"))

    async def grant(self, **grants: Unpack[model.Grants]) -> model.Run:
        return cast(model.Run, await self._connection._call("POST", f"{self._path}/grants", repeat=True, json=grants))

    async def allow(self, *hosts: str) -> None:
        await self.grant(network={"allow": list(hosts)})

    async def revoke(self, *hosts: str) -> None:
        await self.grant(network={"deny": list(hosts)})

    async def publish(self, port: int, host_port: int = 0) -> int:
        """Shows a port of the run on its host's loopback, and returns the port that it has there."""
        run = await self.grant(network={"publish": [f"{host_port}:{port}"]})
        return next(it["hostPort"] for it in run["ports"] if it["port"] == port)

    async def changes(self, paths: Sequence[str] = ()) -> model.ChangeList:
        """What a run with checkpoints has changed."""
        return cast(model.ChangeList, await self._connection._call("GET", f"{self._path}/changes", {"path": list(paths)}))

    async def diff(self, paths: Sequence[str] = ()) -> model.Diff:
        return cast(model.Diff, await self._connection._call("GET", f"{self._path}/diff", {"path": list(paths)}))

    async def undo(self, **request: Unpack[model.UndoRequest]) -> model.Undone:
        return cast(model.Undone, await self._connection._call("POST", f"{self._path}/undo", json=request))
