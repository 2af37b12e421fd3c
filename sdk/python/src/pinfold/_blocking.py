"""The same calls for programs without asyncio. They run on one event loop in the background, and any thread may make them."""

import asyncio
import functools
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from . import model
from ._client import AsyncPinfold
from ._run import AsyncRun
from ._sandbox import AsyncCommand, AsyncSandbox
from ._task import AsyncTask

A_co = TypeVar("A_co", covariant=True)
B = TypeVar("B")
P = ParamSpec("P")
T = TypeVar("T")
W = TypeVar("W")

starting = threading.Lock()


@functools.cache
def loop_of(process: int) -> asyncio.AbstractEventLoop:
    """A process that was forked has no thread for its parent's loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="pinfold", daemon=True).start()
    return loop


def finish(work: Coroutine[Any, Any, T]) -> T:
    with starting:
        loop = loop_of(os.getpid())
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        # After Ctrl-C.
        future.cancel()


class Facade(Generic[A_co]):
    def __init__(self, inner: A_co) -> None:
        self._inner = inner


def blocking(method: Callable[Concatenate[B, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Facade[B], P], T]:
    return wrapping(method, lambda result: result)


def wrapping(method: Callable[Concatenate[B, P], Coroutine[Any, Any, T]], wrap: Callable[[T], W]) -> Callable[Concatenate[Facade[B], P], W]:
    def call(self: Facade[B], /, *arguments: P.args, **keywords: P.kwargs) -> W:
        return wrap(finish(method(self._inner, *arguments, **keywords)))

    call.__doc__ = method.__doc__
    return call


def iterating(method: Callable[Concatenate[B, P], AsyncIterator[T]]) -> Callable[Concatenate[Facade[B], P], Iterator[T]]:
    def call(self: Facade[B], /, *arguments: P.args, **keywords: P.kwargs) -> Iterator[T]:
        source = method(self._inner, *arguments, **keywords)

        async def step() -> list[T]:
            async for item in source:
                return [item]
            return []

        # The loop closes `source` once it is dropped.
        while items := finish(step()):
            yield from items

    call.__doc__ = method.__doc__
    return call


class Command(Facade[AsyncCommand]):
    @property
    def id(self) -> int:
        return self._inner.id

    events = iterating(AsyncCommand.events)
    wait = blocking(AsyncCommand.wait)
    send = blocking(AsyncCommand.send)
    signal = blocking(AsyncCommand.signal)
    resize = blocking(AsyncCommand.resize)


class Run(Facade[AsyncSandbox]):
    @property
    def id(self) -> str:
        return self._inner.id

    events = iterating(AsyncRun.events)
    info = blocking(AsyncRun.info)
    wait = blocking(AsyncRun.wait)
    stop = blocking(AsyncRun.stop)
    send = blocking(AsyncRun.send)
    interrupt = blocking(AsyncRun.interrupt)
    remove_workspace = blocking(AsyncRun.remove_workspace)
    signal = blocking(AsyncRun.signal)
    extend = blocking(AsyncRun.extend)
    why = blocking(AsyncRun.why)
    grant = blocking(AsyncRun.grant)
    allow = blocking(AsyncRun.allow)
    revoke = blocking(AsyncRun.revoke)
    publish = blocking(AsyncRun.publish)
    changes = blocking(AsyncRun.changes)
    diff = blocking(AsyncRun.diff)
    undo = blocking(AsyncRun.undo)


class Sandbox(Run):
    """As a context manager, it stops the run at the end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    spawn = wrapping(AsyncSandbox.spawn, Command)
    exec = blocking(AsyncSandbox.exec)
    read = blocking(AsyncSandbox.read)
    write = blocking(AsyncSandbox.write)
    upload = blocking(AsyncSandbox.upload)
    download = blocking(AsyncSandbox.download)


class Task(Facade[AsyncTask]):
    @property
    def id(self) -> str:
        return self._inner.id

    events = iterating(AsyncTask.events)
    info = blocking(AsyncTask.info)
    run = blocking(AsyncTask.run)
    follow_up = blocking(AsyncTask.follow_up)
    request_changes = blocking(AsyncTask.request_changes)
    exec = blocking(AsyncTask.exec)
    cancel_follow_up = blocking(AsyncTask.cancel_follow_up)
    wait = blocking(AsyncTask.wait)
    stop = blocking(AsyncTask.stop)
    commit = blocking(AsyncTask.commit)
    sync = blocking(AsyncTask.sync)
    diff = blocking(AsyncTask.diff)
    clean_up = blocking(AsyncTask.clean_up)
    delete = blocking(AsyncTask.delete)


class Pinfold(Facade[AsyncPinfold]):
    """Keywords are the fields of the API's requests. A call that takes `key` has its effect once for that key."""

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
        super().__init__(AsyncPinfold(socket, address=address, token=token, ca_file=ca_file, tenant=tenant, patience=patience))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def sandbox(self, *, key: str | None = None, **request: Unpack[model.RunRequest]) -> Sandbox:
        """A run with no command of its own. Use it in a `with`."""
        request["idle"] = True
        return self.run(key=key, **request)

    run = wrapping(AsyncPinfold.run, Sandbox)
    get = wrapping(AsyncPinfold.get, Sandbox)
    new_task = wrapping(AsyncPinfold.new_task, Task)
    task = wrapping(AsyncPinfold.task, Task)
    runs = iterating(AsyncPinfold.runs)
    events = iterating(AsyncPinfold.events)
    approvals = iterating(AsyncPinfold.approvals)
    tasks = iterating(AsyncPinfold.tasks)
    answer = blocking(AsyncPinfold.answer)
    usage = blocking(AsyncPinfold.usage)
    close = blocking(AsyncPinfold.close)
