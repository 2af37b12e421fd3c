"""A task: a series of runs on its own checkout of a repository."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, Unpack, cast

from . import model
from ._connection import Connection, after_seq


class AsyncTask:
    """A call that takes `key` has its effect once. The other keywords hold for the run that it starts."""

    def __init__(self, connection: Connection, id: str) -> None:
        self.id = id
        self._connection = connection
        self._path = f"/api/tasks/{id}"

    async def _start(self, route: str, body: Any, key: str | None) -> model.Task:
        return cast(model.Task, await self._connection._once(f"{self._path}/{route}", body, key))

    async def info(self) -> model.Task:
        return cast(model.Task, await self._connection._call("GET", self._path))

    async def run(self, *, key: str | None = None, **more: Unpack[model.TaskChange]) -> model.Task:
        return await self._start("run", more, key)

    async def follow_up(self, message: str, *, key: str | None = None, **more: Unpack[model.TaskChange]) -> model.Task:
        return await self._start("follow-up", {**more, "message": message}, key)

    async def request_changes(self, note: str, *, key: str | None = None, **more: Unpack[model.TaskChange]) -> model.Task:
        return await self._start("request-changes", {**more, "note": note}, key)

    async def exec(self, words: Sequence[str], /, *, key: str | None = None, **more: Unpack[model.TaskChange]) -> model.Task:
        """Starts a command in the checkout, such as its tests. Its run is the answer's `runId`."""
        return await self._start("exec", {**more, "command": list(words)}, key)

    async def cancel_follow_up(self, id: str) -> model.Task:
        return cast(model.Task, await self._connection._call("DELETE", f"{self._path}/follow-ups/{id}"))

    async def wait(self) -> model.Task:
        """The task, once it has no live run and no follow-up that waits."""
        return cast(model.Task, await self._connection._call("POST", f"{self._path}/wait", repeat=True))

    async def stop(self) -> model.Task:
        return cast(model.Task, await self._connection._call("POST", f"{self._path}/stop"))

    async def commit(self, message: str | None = None) -> model.Task:
        return cast(model.Task, await self._connection._call("POST", f"{self._path}/commit", repeat=True, json={"message": message}))

    async def sync(self) -> model.Task:
        """Brings the base's new commits into the checkout."""
        return cast(model.Task, await self._connection._call("POST", f"{self._path}/sync", repeat=True))

    async def diff(self) -> model.Diff:
        return cast(model.Diff, await self._connection._call("GET", f"{self._path}/diff"))

    def events(self, after: int = 0) -> AsyncIterator[model.TaskEvent]:
        """The events of all its runs, until the task is at rest."""
        return self._connection._follow(f"{self._path}/events", {"after": after, "untilRest": True}, after_seq, ends=True)

    async def clean_up(self, *, force: bool = False) -> None:
        await self._connection._call("POST", f"{self._path}/cleanup-worktree", {"force": force})

    async def delete(self) -> None:
        await self._connection._call("DELETE", self._path)
