"""A sandbox back end for the OpenAI Agents SDK: `SandboxRunConfig(client=PinfoldSandboxClient())`.

The daemon must be on this host, and its runs must be this user's. The manifest's root is the run's workspace.
"""

import asyncio
import io
import shutil
import signal
import tempfile
import uuid
from pathlib import Path
from typing import Literal, Unpack

from agents.sandbox import Manifest
from agents.sandbox.errors import ExecTimeoutError, WorkspaceArchiveReadError, WorkspaceArchiveWriteError, WorkspaceReadNotFoundError
from agents.sandbox.session import SandboxSession, SandboxSessionState
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User

from . import model
from ._client import AsyncPinfold
from ._connection import PinfoldError, Refused
from ._sandbox import AsyncSandbox

# As a shell reports a command that could not be run.
NOT_RUN = 126


class PinfoldSessionState(SandboxSessionState):
    type: Literal["pinfold"] = "pinfold"
    owns_root: bool = False


class PinfoldSession(BaseSandboxSession):
    state: PinfoldSessionState

    def __init__(self, state: PinfoldSessionState, pinfold: AsyncPinfold, request: model.RunRequest) -> None:
        self.state = state
        self._pinfold = pinfold
        self._request = request
        self._box: AsyncSandbox | None = None

    def _sandbox(self, user: str | User | None = None) -> AsyncSandbox:
        if user is not None:
            raise PinfoldError("all of a run's processes have one user")
        if self._box is None:
            raise PinfoldError("the session is not running")
        return self._box

    async def _ensure_backend_started(self) -> None:
        if await self.running():
            return
        manifest = self.state.manifest
        self._set_start_state_preserved(self.state.workspace_root_ready and Path(manifest.root).is_dir())
        Path(manifest.root).mkdir(parents=True, exist_ok=True)
        env = {**self._request.get("env", {}), **await manifest.environment.resolve()}
        request: model.RunRequest = {**self._request, "cwd": manifest.root, "env": env, "idle": True}
        self._box = await self._pinfold.run(**request)

    async def _shutdown_backend(self) -> None:
        if self._box is not None:
            await self._box.stop()
            self._box = None

    async def running(self) -> bool:
        return self._box is not None and (await self._box.info())["state"] in ("queued", "running")

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        limit = None if timeout is None else max(1, round(timeout * 1000))
        done = await self._sandbox().exec([str(word) for word in command], timeoutMs=limit)
        if done.state == "timed_out":
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        code = NOT_RUN if done.exit_code is None else done.exit_code
        if done.signal and done.signal in signal.Signals.__members__:
            code = 128 + signal.Signals[done.signal]
        return ExecResult(stdout=done.stdout_bytes, stderr=done.stderr_bytes + (done.message or "").encode(), exit_code=code)

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        return ExposedPortEndpoint(host="127.0.0.1", port=await self._sandbox().publish(port), tls=False)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        try:
            return io.BytesIO(await self._sandbox(user).read(str(self.normalize_path(path))))
        except Refused as error:
            failure = WorkspaceReadNotFoundError if error.code == "file_not_found" else WorkspaceArchiveReadError
            raise failure(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        try:
            await self._sandbox(user).write(str(self.normalize_path(path, for_write=True)), data.read())
        except Refused as error:
            raise WorkspaceArchiveWriteError(path=path, cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        skipped = [f"--exclude=./{path}" for path in self._persist_workspace_skip_relpaths()]
        done = await self._sandbox().exec(["tar", *skipped, "-cf", "-", "."])
        if not done.ok:
            raise WorkspaceArchiveReadError(path=Path(self.state.manifest.root), context={"stderr": done.stderr})
        return io.BytesIO(done.stdout_bytes)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self._sandbox()._put({"path": ".", "archive": True}, io.BytesIO(data.read()))


class PinfoldSandboxClient(BaseSandboxClient[None]):
    """The keywords are those of each session's run, such as `policy` and `timeoutMs`."""

    backend_id = "pinfold"
    supports_default_options = True

    def __init__(self, pinfold: AsyncPinfold | None = None, **request: Unpack[model.RunRequest]) -> None:
        self._pinfold = pinfold or AsyncPinfold()
        self._request = request

    async def create(
        self, *, snapshot: SnapshotSpec | SnapshotBase | None = None, manifest: Manifest | None = None, options: None = None
    ) -> SandboxSession:
        manifest = manifest or Manifest()
        self._validate_manifest_for_create(manifest)
        owns_root = manifest.root == Manifest().root
        if owns_root:
            manifest = manifest.model_copy(update={"root": tempfile.mkdtemp(prefix="pinfold-workspace-")}, deep=True)
        state = PinfoldSessionState(manifest=manifest, snapshot=resolve_snapshot(snapshot, uuid.uuid4().hex), owns_root=owns_root)
        return await self.resume(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, PinfoldSessionState):
            raise TypeError("this is the state of another back end's session")
        return self._wrap_session(PinfoldSession(state, self._pinfold, self._request))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session.shutdown()
        if isinstance(session.state, PinfoldSessionState) and session.state.owns_root:
            await asyncio.to_thread(shutil.rmtree, session.state.manifest.root, ignore_errors=True)
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, PinfoldSessionState)
