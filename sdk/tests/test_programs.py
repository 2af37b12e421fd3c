"""Programs that use the packages, or clients that stock generators made from the OpenAPI document."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ITS_OUTPUT, THROUGH_A_CRASH

# `cargo xtask sdk` has copied the programs here, and has compiled them.
PROGRAMS = Path(os.environ["PINFOLD_TEST_PROGRAMS"])


def start(site, name, *arguments, socket=None):
    command = [sys.executable, PROGRAMS / name] if name.endswith(".py") else ["node", PROGRAMS / "dist" / name]
    env = {**site.env, "PINFOLD_SOCKET": str(socket or site.socket)}
    return subprocess.Popen([*command, *arguments], env=env, cwd=site.workspace, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def finish(process, orders=""):
    output, _ = process.communicate(orders, timeout=50)
    assert process.returncode == 0
    return output


@pytest.mark.parametrize("name", ["hello.py", "hello.js", "generated.py", "generated.js"])
def test_a_short_program_drives_a_run(site, name):
    assert finish(start(site, name)).strip() == "hello"


@pytest.mark.parametrize("name", ["hello.py", "hello.js"])
def test_a_first_request_is_repeated_if_a_daemon_took_it_and_died(site, name):
    with site.behind_one_hangup() as socket:
        assert finish(start(site, name, socket=socket)).strip() == "hello"


def test_the_typescript_package_works_through_a_crash(site):
    site.repository()
    process = start(site, "package.js", THROUGH_A_CRASH)
    site.crash_at("up", "printed")
    assert (finish(process), (site.workspace / "count").read_text()) == (ITS_OUTPUT, "ran\n")


@pytest.mark.parametrize("name", ["server.py", "server.js"])
def test_the_example_server_misses_and_repeats_nothing(site, name):
    order = json.dumps({"start": "job", "request": {"cwd": str(site.workspace), "command": ["sh", "-c", THROUGH_A_CRASH]}}) + "\n"
    server = start(site, name)
    server.stdin.write(order)
    server.stdin.flush()
    site.crash_at("up", "printed")
    reports = [json.loads(line) for line in finish(server).splitlines()]
    assert "".join(it["event"]["text"] for it in reports if it["event"]["type"] == "stdout") == ITS_OUTPUT

    again = finish(start(site, name), order + '{"stop": "job"}\n{"start": "bad", "request": {"comand": []}}\n')
    reports_again = [json.loads(line) for line in again.splitlines()]
    assert [it for it in reports_again if it["job"] == "job"] == reports
    assert ["invalid_request" in it["error"] for it in reports_again if it["job"] == "bad"] == [True]
