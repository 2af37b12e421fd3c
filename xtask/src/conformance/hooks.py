"""What schemathesis loads: it steers generated requests to real objects and scratch directories, and checks streams."""

import json
import zlib
from collections.abc import Callable
from typing import Any

import jsonschema_rs  # type: ignore[import-not-found]
import schemathesis  # type: ignore[import-not-found]

import seeds

LINES = "application/x-ndjson"
NEED_A_LIVE_RUN = {"sendStdin", "signalRun", "extendRun", "resizeRun", "stopRun", "attachToRun"}
NEED_A_LIVE_RUN |= {"exec", "download", "upload", "grant"}
NEED_A_LIVE_COMMAND = {"sendExecStdin", "signalExec", "resizeExec"}
LAST_AS_LONG_AS_THE_RUN = {"waitForRun", "attachToRun", "listEvents", "waitForExec", "listExecEvents", "waitForTask"}
TASK_FOR: dict[str, Callable[[], str]] = {"deleteTask": seeds.new_task, "stopTask": seeds.running_task}
NEVER_END_IF_FOLLOWED = {"listStages", "listApprovals", "listTaskEvents"}
# A body that is wholly random is nearly always refused. These are accepted, and get one of its fields.
ACCEPTED: dict[str, seeds.Json] = {
    "createRun": {"cwd": "", "command": ["true"]},
    "inspectPolicy": {"cwd": ""},
    "createTask": {"repo": "", "command": ["true"]},
    "extendRun": {"timeoutMs": 1},
    "resizeRun": {"rows": 1, "cols": 1},
    "updateTask": {},
    "exec": {"command": ["true"]},
    "resizeExec": {"rows": 1, "cols": 1},
    "grant": {"network": {"allow": ["allowed.test"]}},
    "undoRun": {},
    "execInTask": {"command": ["true"]},
    "runTask": {},
    "followUp": {"message": "more"},
    "requestChanges": {"note": "again"},
}


def before_call(_context: Any, case: Any, _options: Any) -> None:
    name = case.operation.definition.raw["operationId"]
    # From the request itself, so that one that is sent again is steered in the same way.
    choice = zlib.crc32(ascii((case.path_parameters, case.query, case.body)).encode())
    choice, as_generated = divmod(choice, 4)
    if as_generated != 0:
        name_real_objects(name, case.path_parameters or {}, choice)
        if name == "search" and case.query and choice % 2:
            case.query["q"] = "words"
        if name in ("download", "upload") and case.query:
            case.query["path"] = "." if name == "download" else "uploaded"
        if name == "exec" and choice % 2:
            case.query, case.headers = {}, {}
        if name in ACCEPTED and isinstance(case.body, dict):
            fields = list(case.body.items())
            case.body = ACCEPTED[name] | dict([fields[choice % len(fields)]] if fields else [])
    if isinstance(case.body, dict):
        for field, place in (("cwd", seeds.WORKSPACE), ("repo", seeds.REPOSITORY)):
            if isinstance(case.body.get(field), str):
                case.body[field] = str(place)
    if name in NEVER_END_IF_FOLLOWED and "true" in str((case.query or {}).get("follow")).lower():
        case.query["follow"] = "false"
    if name == "exec" and isinstance(case.body, dict) and case.body.get("timeoutMs") is None:
        # It may wait for its stdin.
        case.body["timeoutMs"] = 1000
    if name in LAST_AS_LONG_AS_THE_RUN:
        seeds.ask("POST", "/api/runs/stop")


def name_real_objects(operation: str, path: seeds.Json, choice: int) -> None:
    if "run" in path:
        is_live = operation in NEED_A_LIVE_RUN and choice % 4 != 0
        path["run"] = seeds.live_run() if is_live else seeds.ended_run(choice)
    if "exec" in path:
        path["run"] = seeds.live_run()
        path["exec"] = seeds.command(path["run"], "cat" if operation in NEED_A_LIVE_COMMAND else "true")
    if "task" in path:
        path["task"] = TASK_FOR.get(operation, seeds.task)()
    if "approval" in path:
        path["approval"] = seeds.approval()


def after_call(_context: Any, case: Any, response: Any) -> None:
    if response.status_code < 300:
        note("succeeded", case)


def each_line_conforms(_context: Any, response: Any, case: Any) -> None:
    """schemathesis itself looks only into a body that is one JSON value."""
    if response.headers.get("content-type") == [LINES]:
        schema = case.operation.definition.raw["responses"]["200"]["content"][LINES]["schema"]
        components = case.operation.schema.raw_schema["components"]
        validator = jsonschema_rs.validator_for({**schema, "components": components})
        for line in response.content.splitlines():
            assert validator.is_valid(json.loads(line)), f"this line is not as described: {line!r}"
            note("streamed", case)


def note(record: str, case: Any) -> None:
    with (seeds.SCRATCH / record).open("a") as file:
        print(case.operation.definition.raw["operationId"], file=file)


schemathesis.hook(before_call)
schemathesis.hook(after_call)
schemathesis.check(each_line_conforms)
