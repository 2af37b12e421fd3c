"""Real runs, tasks and approvals for generated requests to name. Those remove them too, so each is made on demand."""

import http.client
import json
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

Json = dict[str, Any]

STAGE = Path("/var/tmp/conformance")
SCRATCH = STAGE / "scratch"
WORKSPACE = SCRATCH / "workspace"
REPOSITORY = SCRATCH / "repository"
# The cell's network is its own, so this is free.
PORT = 8080

# It stands for an agent's CLI, so that sessions, tool calls and usage are in the answers too.
AGENT = SCRATCH / "bin/claude"
EVENTFUL: list[Json] = [
    {"command": ["sh", "-c", r"echo words; printf '\377' >&2; curl -s http://denied.test; touch /usr/x; exit 3"]},
    {"command": ["sleep", "5"], "quietTimeoutMs": 100},
    {"command": ["no-such-program"]},
    {"command": ["true"], "labels": {"a": "b"}},
    {"command": ["sh", "-c", "date >>changed"], "checkpoint": True},
    {"adapter": "claude", "prompt": "words"},
]

_made: dict[str, str] = {}


def call(method: str, route: str, body: Json | None = None) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=60)) as connection:
        connection.request(method, route, None if body is None else json.dumps(body))
        response = connection.getresponse()
        return response.status, response.read()


def ask(method: str, route: str, body: Json | None = None) -> Json:
    deadline = time.monotonic() + 30
    while (reply := call(method, route, body))[0] == 429 and time.monotonic() < deadline:
        time.sleep(0.2)
    status, text = reply
    assert status < 300, f"{method} {route} answered {status}: {text!r}"
    answer: Json = json.loads(text)
    return answer


def start(request: Json) -> str:
    return str(ask("POST", "/api/runs", {"cwd": str(WORKSPACE), **request})["id"])


def kept(name: str, kind: str, make: Callable[[], str], is_fit: Callable[[Json], bool] = bool) -> str:
    if name in _made:
        status, text = call("GET", f"/api/{kind}/{_made[name]}")
        if status == 200 and is_fit(json.loads(text)):
            return _made[name]
    _made[name] = make()
    return _made[name]


def ended_run(choice: int) -> str:
    number = choice % len(EVENTFUL)
    return kept(f"ended {number}", "runs", lambda: ask("POST", f"/api/runs/{start(EVENTFUL[number])}/wait")["id"])


def live_run() -> str:
    request = {"command": ["sh", "-c", "cat >/dev/null"], "tty": True}
    return kept("live", "runs", lambda: start(request), lambda run: run["state"] == "running")


def command(run: str, program: str) -> int:
    request = {"command": [program], "tty": True, "timeoutMs": 1000, "wait": False}
    return int(ask("POST", f"/api/runs/{run}/exec", request)["id"])


def new_task(script: str = "true") -> str:
    return str(ask("POST", "/api/tasks", {"repo": str(REPOSITORY), "command": ["sh", "-c", script]})["id"])


def running_task() -> str:
    made = new_task("sleep 30")
    ask("POST", f"/api/tasks/{made}/run")
    return made


def task() -> str:
    def make() -> str:
        made = new_task("date >>a.txt; touch new")
        ask("POST", f"/api/runs/{ask('POST', f'/api/tasks/{made}/run')['runId']}/wait")
        return made

    return kept("task", "tasks", make, lambda task: task["checkout"] is not None)


def approval() -> str:
    """A request that is held for `asked.test`. If it is allowed, it finds that the cell has no way out."""
    if not ask("GET", "/api/approvals")["approvals"]:
        # An earlier answer may have been "always".
        ask("DELETE", f"/api/saved-hosts?workspace={WORKSPACE}&host=asked.test")
        start({"command": ["curl", "-m", "20", "http://asked.test"], "policy": {"network": {"ask": ["asked.test"]}}})
    deadline = time.monotonic() + 30
    while not (pending := ask("GET", "/api/approvals")["approvals"]):
        assert time.monotonic() < deadline, "the run asked for no approval"
        time.sleep(0.02)
    return str(pending[0]["id"])
