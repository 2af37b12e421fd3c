"""Runs in the cell: starts a daemon, has schemathesis try it, and saves its metrics. Arguments go to schemathesis."""

import os
import socket
import subprocess
import sys
import time
from collections import Counter

import relay
import seeds
from seeds import SCRATCH, STAGE

HOME = SCRATCH / "pinfold"
# Either would leave nothing for the other routes to do.
LEFT_OUT = ["shutdown", "drain"]
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "each_line_conforms",
]


def furnish() -> None:
    for directory in (HOME, seeds.WORKSPACE, seeds.REPOSITORY, seeds.AGENT.parent, SCRATCH / "home"):
        directory.mkdir()
    (seeds.REPOSITORY / "a.txt").write_text("one\n")
    for words in ("init -q -b main", "add .", "-c user.name=t -c user.email=t@t.test commit -qm first"):
        subprocess.run(["git", *words.split()], cwd=seeds.REPOSITORY, check=True)
    seeds.AGENT.write_text(f"#!/bin/sh\ncat <<'END'\n{(STAGE / 'claude-turn.jsonl').read_text()}END\n")
    seeds.AGENT.chmod(0o755)
    (HOME / "config.toml").write_text(
        f"sandbox = 'on'\n[adapters.claude]\nprogram = '{seeds.AGENT}'\n[agents.helper]\nadapter = 'claude'\n"
    )


def serve() -> subprocess.Popen[bytes]:
    environment = {**os.environ, "PINFOLD_HOME": str(HOME), "HOME": str(SCRATCH / "home")}
    with (SCRATCH / "daemon.log").open("w") as log:
        daemon = subprocess.Popen([STAGE / "pinfold", "serve"], env=environment, stderr=log)
    deadline = time.monotonic() + 60
    while not (HOME / "pinfold.sock").exists():
        assert daemon.poll() is None and time.monotonic() < deadline, "the daemon did not start"
        time.sleep(0.05)
    relay.start(seeds.PORT, HOME / "pinfold.sock")
    sandbox = seeds.ask("GET", "/api/host")["sandbox"]
    assert sandbox["state"] == "on", sandbox
    print(f"The daemon's sandbox is on, with {sandbox['backend']}.", flush=True)
    return daemon


def fuzz() -> bool:
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    command += [f"http://127.0.0.1:{seeds.PORT}/api/openapi.json", f"--checks={','.join(CHECKS)}"]
    command += [f"--exclude-operation-id={name}" for name in LEFT_OUT]
    command += ["--request-timeout=60", "--generation-database=none", "--suppress-health-check=all", "--no-shrink"]
    # They say that most random requests are refused, and that it cannot read lines, which `hooks` does for it.
    command += ["--warnings=off"]
    environment = {**os.environ, "SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": str(STAGE)}
    return subprocess.run(command + sys.argv[1:], env=environment, cwd=SCRATCH).returncode == 0


def report_reach() -> None:
    """A route that only ever refused has had only its errors checked."""
    succeeded = Counter((SCRATCH / "succeeded").read_text().split())
    paths = seeds.ask("GET", "/api/openapi.json")["paths"]
    names = {operation["operationId"] for path in paths.values() for operation in path.values()}
    # schemathesis itself leaves out the route that it got the description from.
    missed = sorted(names - {*succeeded, *LEFT_OUT, "getDescription"})
    streamed = len((SCRATCH / "streamed").read_text().split())
    print(f"{succeeded.total()} requests succeeded, and {streamed} lines of streams were checked.")
    print(f"Routes that gave only errors: {', '.join(missed) or 'none'}.")


def main() -> None:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this must have a network namespace of its own"
    assert os.getuid() != 0, "this must not run as root"
    furnish()
    daemon = serve()
    for choice in range(len(seeds.EVENTFUL)):
        seeds.ended_run(choice)
    for record in ("succeeded", "streamed"):
        (SCRATCH / record).touch()
    passed = fuzz()
    assert daemon.poll() is None, "the daemon has died"
    report_reach()
    status, metrics = seeds.call("GET", "/metrics")
    assert status == 200 and b'state="failed"' in metrics, metrics
    (SCRATCH / "metrics").write_bytes(metrics)
    seeds.ask("POST", "/api/shutdown")
    daemon.wait()
    assert "panicked" not in (SCRATCH / "daemon.log").read_text(errors="replace"), "the daemon's log has a panic"
    sys.exit(not passed)


main()
