"""A small agent server: `python3 server.py SOCKET`.

It takes orders on stdin and reports events on stdout, as JSON lines. Those two stand for your own queue or web API.
"""

import http.client
import json
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]

# Seconds to wait for a daemon that is down or busy. Its runs go on meanwhile.
PATIENCE = 60
BROKEN = (OSError, http.client.HTTPException)


class Refused(Exception):
    """The daemon answered with an error."""

    def __init__(self, status: int, body: Json) -> None:
        super().__init__(f"{body['code']}: {body['error']}")
        self.code: str = body["code"]
        self.may_pass = status in (429, 503)


def retrying(attempt: Callable[[], T]) -> T:
    """Repeats `attempt`, which must be safe to repeat, while the daemon is down or busy."""
    deadline, pause = time.monotonic() + PATIENCE, 0.05
    while True:
        try:
            return attempt()
        except (Refused, *BROKEN) as error:
            if time.monotonic() > deadline or isinstance(error, Refused) and not error.may_pass:
                raise
            print(f"trying again: {error}", file=sys.stderr)
        time.sleep(pause)
        pause = min(pause * 2, 1)


class Pinfold:
    def __init__(self, path: str) -> None:
        self.path = path

    def launch(self, key: str, request: Json) -> str:
        """Returns the run's id. However often this is called with one key, there is one run."""
        run = self._post("/api/runs", request, {"Idempotency-Key": key})
        return str(run["id"])

    def events(self, run: str, after: int = 0) -> Iterator[Json]:
        """Each event once and in order, up to `ended`, also across restarts of the daemon."""
        while True:
            response = retrying(lambda: self._send("GET", f"/api/runs/{run}/events?follow=true&after={after}"))
            try:
                with response:
                    # A line that was cut short is not counted, so it comes again.
                    while (line := response.readline()).endswith(b"\n"):
                        event = json.loads(line)
                        after = event["seq"]
                        yield event
                        if event["type"] == "ended":
                            return
            except BROKEN as error:
                print(f"the stream broke: {error!r}", file=sys.stderr)
            time.sleep(0.05)

    def stop(self, run: str) -> None:
        """Returns when all of the run's processes are gone."""
        try:
            self._post(f"/api/runs/{run}/stop", {}, {})
        except Refused as error:
            if error.code != "run_ended":
                raise

    def _post(self, route: str, body: Json, headers: dict[str, str]) -> Json:
        def attempt() -> Json:
            with self._send("POST", route, json.dumps(body), headers) as response:
                answer: Json = json.load(response)
                return answer

        return retrying(attempt)

    def _send(
        self, method: str, route: str, body: str | None = None, headers: dict[str, str] | None = None
    ) -> http.client.HTTPResponse:
        # The response keeps the connection open until it is closed itself.
        with closing(socket.socket(socket.AF_UNIX)) as stream:
            stream.connect(self.path)
            connection = http.client.HTTPConnection("pinfold")
            connection.sock = stream
            connection.request(method, route, body, {"Content-Type": "application/json", **(headers or {})})
            response = connection.getresponse()
        if response.status >= 400:
            with response:
                raise Refused(response.status, json.load(response))
        return response


class Server:
    def __init__(self, pinfold: Pinfold) -> None:
        self.pinfold = pinfold
        # The run of each live job; `None` if it could not be launched.
        self.runs: dict[str, Future[str | None]] = {}
        self.output = threading.Lock()

    def take(self, order: Json) -> None:
        if "stop" in order:
            self.in_background(order["stop"], lambda: self.stop(order["stop"]))
        elif order["start"] not in self.runs:
            self.runs[order["start"]] = Future()
            self.in_background(order["start"], lambda: self.start(order["start"], order["request"]))

    def start(self, job: str, request: Json) -> None:
        launched = self.runs[job]
        try:
            # The key is the job's own name, so a server that is restarted finds its runs again.
            run = self.pinfold.launch(job, request)
            launched.set_result(run)
            for event in self.pinfold.events(run):
                self.report({"job": job, "run": run, "event": event})
        finally:
            if not launched.done():
                launched.set_result(None)
            del self.runs[job]

    def stop(self, job: str) -> None:
        if (launched := self.runs.get(job)) and (run := launched.result()):
            self.pinfold.stop(run)

    def in_background(self, job: str, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except (Refused, *BROKEN) as error:
                self.report({"job": job, "error": str(error)})

        threading.Thread(target=guarded).start()

    def report(self, line: Json) -> None:
        with self.output:
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: server.py SOCKET")
    server = Server(Pinfold(sys.argv[1]))
    for text in sys.stdin:
        server.take(json.loads(text))
