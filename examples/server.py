"""A small agent server. It takes orders on stdin and reports on stdout, where yours would have a queue or a web API."""

import asyncio
import json
import sys
from collections.abc import Awaitable

from pinfold import AsyncPinfold, AsyncSandbox, PinfoldError


def report(job: str, **fields: object) -> None:
    print(json.dumps({"job": job, **fields}), flush=True)


async def follow(job: str, starting: Awaitable[AsyncSandbox]) -> None:
    try:
        run = await starting
        async for event in run.events():
            report(job, run=run.id, event=event)
    except PinfoldError as error:
        report(job, error=str(error))


async def stop(job: str, starting: Awaitable[AsyncSandbox]) -> None:
    try:
        await (await starting).stop()
    except PinfoldError as error:
        report(job, error=str(error))


async def main() -> None:
    jobs: dict[str, asyncio.Task[AsyncSandbox]] = {}
    async with AsyncPinfold() as pinfold, asyncio.TaskGroup() as work:
        while line := await asyncio.to_thread(sys.stdin.readline):
            order = json.loads(line)
            if job := order.get("start"):
                # With the job's name as the key, a restarted server gets the same run again.
                jobs[job] = asyncio.create_task(pinfold.run(key=job, **order["request"]))
                work.create_task(follow(job, jobs[job]))
            elif (job := order.get("stop")) in jobs:
                work.create_task(stop(job, jobs[job]))


asyncio.run(main())
