"""The entry point for asyncio."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self, Unpack, cast
from urllib.parse import quote

from . import model
from ._connection import Connection, PinfoldError
from ._sandbox import AsyncSandbox
from ._task import AsyncTask


class AsyncPinfold(Connection):
    """Keywords are the fields of the API's requests. A call that takes `key` has its effect once for that key."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def run(self, *, key: str | None = None, **request: Unpack[model.RunRequest]) -> AsyncSandbox:
        """Starts a run. Commands and files can go in and out beside its agent."""
        made = await self._once("/api/runs", request, key)
        if request.get("idle") and made["reason"] == "spawn_error":
            raise PinfoldError(made["message"])
        return AsyncSandbox(self, made["id"])

    @asynccontextmanager
    async def sandbox(self, *, key: str | None = None, **request: Unpack[model.RunRequest]) -> AsyncIterator[AsyncSandbox]:
        """A run with no command of its own, which ends with the `async with`."""
        request["idle"] = True
        async with await self.run(key=key, **request) as box:
            yield box

    async def get(self, name: str) -> AsyncSandbox:
        """The run with this id, or prefix of one, or `last`."""
        return AsyncSandbox(self, (await self._call("GET", f"/api/runs/{quote(name, safe='')}"))["id"])

    async def runs(self, *, labels: Sequence[str] = (), states: Sequence[model.State] = ()) -> AsyncIterator[model.Run]:
        """Newest first. A label is `NAME` or `NAME=VALUE`."""
        page: Any = {"next": None}
        while True:
            page = await self._call("GET", "/api/runs", {"label": list(labels), "state": list(states), "after": page["next"]})
            for run in page["runs"]:
                yield run
            if page["next"] is None:
                return

    def events(self, *, after: int = 0, labels: Sequence[str] = ()) -> AsyncIterator[model.Lifecycle]:
        """When each run is queued, starts and ends, for ever."""
        return self._follow("/api/events", {"after": after, "label": list(labels)}, lambda it: {"after": it["cursor"]}, ends=False)

    async def approvals(self) -> AsyncIterator[model.Approval]:
        """Each request that waits for an answer, once. While this is iterated, runs wait for your answers."""
        seen: set[str] = set()
        async for pending in self._follow("/api/approvals", {}, None, ends=False):
            for approval in pending["approvals"]:
                if approval["id"] not in seen:
                    yield approval
            seen = {approval["id"] for approval in pending["approvals"]}

    async def answer(self, approval: str, decision: model.Answer, *, on_behalf_of: str | None = None) -> model.Approval:
        body = {"decision": decision, "onBehalfOf": on_behalf_of}
        return cast(model.Approval, await self._call("POST", f"/api/approvals/{quote(approval, safe='')}", json=body))

    async def new_task(self, *, key: str | None = None, **request: Unpack[model.NewTask]) -> AsyncTask:
        return AsyncTask(self, (await self._once("/api/tasks", request, key))["id"])

    async def task(self, name: str) -> AsyncTask:
        """The task with this name or id."""
        return AsyncTask(self, (await self._call("GET", f"/api/tasks/{quote(name, safe='')}"))["id"])

    async def tasks(self, *, labels: Sequence[str] = ()) -> AsyncIterator[model.Task]:
        page: Any = {"next": None}
        while True:
            page = await self._call("GET", "/api/tasks", {"label": list(labels), "after": page["next"]})
            for task in page["tasks"]:
                yield task
            if page["next"] is None:
                return

    async def usage(self, *, within: str | None = None, labels: Sequence[str] = ()) -> model.UsageReport:
        return cast(model.UsageReport, await self._call("GET", "/api/usage", {"within": within, "label": list(labels)}))
