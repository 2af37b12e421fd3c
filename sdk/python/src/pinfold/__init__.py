"""A client of pinfold. `Pinfold` blocks, and `AsyncPinfold` is the same for asyncio."""

from ._blocking import Command, Pinfold, Run, Sandbox, Task
from ._client import AsyncPinfold
from ._connection import PinfoldError, Refused, Unreachable
from ._run import AsyncRun
from ._sandbox import AsyncCommand, AsyncSandbox, ExecResult, Incomplete, output_of
from ._task import AsyncTask

__all__ = [
    "AsyncCommand",
    "AsyncPinfold",
    "AsyncRun",
    "AsyncSandbox",
    "AsyncTask",
    "Command",
    "ExecResult",
    "Incomplete",
    "Pinfold",
    "PinfoldError",
    "Refused",
    "Run",
    "Sandbox",
    "Task",
    "Unreachable",
    "output_of",
]
