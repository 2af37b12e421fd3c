"""The Python package, as it is installed from its wheel."""

import asyncio
import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from agents.sandbox import Manifest
from agents.sandbox.entries import File
from agents.sandbox.errors import ExecTimeoutError, WorkspaceReadNotFoundError
from conftest import ITS_OUTPUT, THROUGH_A_CRASH
from pinfold import AsyncPinfold, Incomplete, Pinfold, PinfoldError, Refused, Unreachable, output_of
from pinfold.openai_agents import PinfoldSandboxClient


def test_a_sandbox_takes_commands_and_files_and_ends_with_its_block(site):
    tree = site.top / "tree"
    (tree / "deep").mkdir(parents=True)
    (tree / "deep/bytes").write_bytes(content := os.urandom(3 << 20))
    (site.workspace / ".env").write_text("marker")
    with Pinfold(site.socket).sandbox(cwd=str(site.workspace), policy={"files": {"deny": [".env"]}}) as box:
        box.write("bin/hello", "#!/bin/sh\necho hé $1; exit 3", mode=0o755)
        done = box.exec(["bin/hello", "you"])
        assert (done.stdout, done.exit_code, done.ok) == ("hé you\n", 3, False)
        box.upload(tree, "tree")
        assert box.exec("cat tree/deep/bytes tree/deep/bytes").stdout_bytes == content * 2
        box.download("tree/deep/bytes", site.top / "one")
        assert (site.top / "one").read_bytes() == box.read("tree/deep/bytes") == content
        with pytest.raises(Incomplete, match=r"\.env"):
            box.download(".", site.top / "all")
        assert (site.top / "all/tree/deep/bytes").read_bytes() == content
        with pytest.raises(Refused, match="file_not_found"):
            box.read("missing")
        shell = box.spawn("read line; stty size", tty=True)
        shell.resize(30, 100)
        shell.send("go\n")
        assert "30 100" in shell.wait().stdout
        assert box.exec("sleep 300", timeoutMs=100).state == "timed_out"
        assert box.publish(3000) > 0
    assert box.info()["state"] == "stopped"


def test_failures_have_their_reasons(site):
    with pytest.raises(Unreachable, match="nowhere"):
        Pinfold(site.top / "nowhere").run(cwd="/", command=["true"])
    with pytest.raises(PinfoldError, match="missing"):
        Pinfold(site.socket).sandbox(cwd=str(site.top / "missing"))
    with pytest.raises(Refused, match="body_too_large"):
        Pinfold(site.socket).run(cwd="/", command=["cat"], stdin="x" * (9 << 20))
    with pytest.raises(PinfoldError, match=r"missing\.pem"):
        Pinfold(address="https://localhost:1", ca_file="missing.pem")


def test_a_blocking_exec_runs_once_through_a_crash(site):
    with Pinfold(site.socket).sandbox(cwd=str(site.workspace)) as box, ThreadPoolExecutor() as pool:
        crashing = pool.submit(site.crash_at, "up", "printed")
        assert (box.exec(THROUGH_A_CRASH).stdout, box.read("count")) == (ITS_OUTPUT, b"ran\n")
        crashing.result()


def test_an_async_stream_goes_on_through_a_crash(site):
    async def follow():
        async with AsyncPinfold(site.socket) as pinfold, pinfold.sandbox(cwd=str(site.workspace)) as box:
            crashing = asyncio.create_task(asyncio.to_thread(site.crash_at, "up", "printed"))
            command = await box.spawn(THROUGH_A_CRASH)
            output = [output_of(event) async for event in command.events() if event["type"] == "stdout"]
            await crashing
            return b"".join(output).decode(), await box.read("count")

    assert asyncio.run(follow()) == (ITS_OUTPUT, b"ran\n")


def test_runs_approvals_undo_and_tasks(site):
    site.repository()
    pinfold, cwd = Pinfold(site.socket), str(site.workspace)
    script = "echo new > made; until [ -e answered ]; do curl -s http://asked.test/; sleep 0.1; done"
    request = {"cwd": cwd, "command": ["sh", "-c", script], "checkpoint": True, "policy": {"network": {"ask": ["*"]}}}
    run = pinfold.run(key="job", **request)
    approval = next(pinfold.approvals())
    (site.workspace / "answered").touch()
    assert pinfold.answer(approval["id"], "deny", on_behalf_of="a person")["target"] == "asked.test:80"
    assert (run.stop()["id"], [it["id"] for it in pinfold.runs()]) == (pinfold.run(key="job", **request).id, [run.id])
    run.undo(paths=["made"])
    assert not (site.workspace / "made").exists()

    task = pinfold.new_task(repo=cwd, name="notes", command=["sh", "-c", "cat >> notes"], labels={"team": "a"})
    task.follow_up("one")
    assert task.wait()["agentStatus"] == "complete"
    assert (task.commit()["branchLacks"], task.diff()["files"][0]["path"]) == (None, "notes")
    assert "ended" in [event["type"] for event in pinfold.task("notes").events()]
    assert [it["name"] for it in pinfold.tasks(labels=["team=a"])] == ["notes"]


def test_the_openai_agents_back_end_confines_and_resumes(site):
    (site.top / "secret").write_text("marker")

    async def work():
        client = PinfoldSandboxClient(AsyncPinfold(site.socket))
        async with await client.create(manifest=Manifest(entries={"given.txt": File(content=b"given")})) as session:
            await session.write(Path("deep/made.txt"), io.BytesIO(b"made"))
            done = await session.exec(f"cat given.txt deep/made.txt {site.top}/secret")
            assert (done.stdout, done.exit_code) == (b"givenmade", 1)
            with pytest.raises(WorkspaceReadNotFoundError):
                await session.read(Path("missing"))
            with pytest.raises(ExecTimeoutError):
                await session.exec("sleep 300", timeout=0.1)
            saved = await session.persist_workspace()
        state = client.deserialize_session_state(client.serialize_session_state(session.state))
        async with await client.resume(state) as again:
            await again.exec("rm -r deep")
            await again.hydrate_workspace(saved)
            assert (await again.read(Path("deep/made.txt"))).read() == b"made"
        await client.delete(again)
        assert not Path(state.manifest.root).exists()

    asyncio.run(work())
