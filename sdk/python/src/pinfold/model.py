"""The API's types. `cargo xtask sdk --write` makes this file from the OpenAPI document."""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict


class AdapterInfo(TypedDict):
    capabilities: list[Capability]
    checkedAt: str | None
    # Its private home, where its settings and sessions are.
    home: str
    hosts: list[str]
    # The variables of which any one is a credential.
    keys: list[str]
    # What is wrong, and how to mend it.
    message: str | None
    name: str
    # The program, with its links resolved.
    path: str | None
    state: AdapterState
    version: str | None


class AdapterList(TypedDict):
    adapters: list[AdapterInfo]


class AgentInfo(TypedDict):
    adapter: str
    mode: Mode | None
    model: str | None
    name: str
    policies: list[str]
    quietTimeoutMs: int | None
    runs: RunCounts
    timeoutMs: int | None


class AgentList(TypedDict):
    agents: list[AgentInfo]


class ApplyRequest(TypedDict):
    # Do nothing unless what is held still has this digest.
    digest: NotRequired[str | None]
    # Drop the changes instead.
    discard: NotRequired[bool]
    # Apply a change even if it has a conflict.
    force: NotRequired[bool]
    # Only the changes at or below these paths. A relative path starts at the workspace.
    paths: NotRequired[list[str]]


class Approval(TypedDict):
    command: list[str]
    decidedBy: str | None
    expiresAt: str
    # The run's id, a hyphen and a number.
    id: str
    kind: DenialKind
    # The person who answered, as the caller in `decidedBy` named them.
    onBehalfOf: NotRequired[str | None]
    rule: str
    runId: str
    state: ApprovalState
    target: str


class ApprovalAnswer(TypedDict):
    decision: Answer
    # For an agent server: the person who answered. pinfold records the name, and cannot check it.
    onBehalfOf: NotRequired[str | None]


class ApprovalList(TypedDict):
    approvals: list[Approval]


class Budget(TypedDict):
    maxCostUsd: float | None
    maxTokens: int | None


class ChangeCounts(TypedDict):
    added: int
    deleted: int
    # Changes in git's own directories, which the other counts leave out.
    git: int
    modified: int


class ChangeList(TypedDict):
    changes: list[PathChange]
    # Of all the changes, listed or not.
    counts: ChangeCounts
    # The first 100 paths that the first checkpoint does not cover.
    skipped: list[SkippedPath]
    # Whether `changes` is cut short.
    truncated: bool
    warnings: list[str]


class Checkpoint(TypedDict):
    # What the store did not have yet.
    addedBytes: int
    # The size of those files.
    bytes: int
    # At the end: what the run changed.
    changes: ChangeCounts | None
    files: int
    # Whether the store had no other checkpoint of this workspace.
    first: bool
    # The first 100 of what it does not cover.
    skipped: list[SkippedPath]
    skippedCount: int
    stage: CheckpointStage
    # The number of the turn that has ended, from 1.
    turn: int | None


class CheckpointPolicy(TypedDict):
    # A larger file is left out.
    max_size: NotRequired[str | int | None]
    # Paths to leave out, written as in a `.gitignore`. `!node_modules` keeps a directory that is skipped by default.
    skip: NotRequired[list[str]]


class Cleanup(TypedDict):
    success: bool
    # With `dryRun`: whether the checkout holds work that is nowhere else.
    unsaved: NotRequired[bool | None]


class CliFlags(TypedDict):
    # Each of these, as the only argument, asks the CLI about itself.
    about: list[str]
    # Those whose value is a list with commas.
    commas: list[str]
    # The directory to work in. `{}` stands for a first argument that is spelled as a path.
    cwd: list[str]
    # A directory to make, and to make files in.
    logs: list[str]
    # A file to make.
    output: list[str]
    # A file or directory to read.
    read: list[str]
    # Free text, even if it looks like a flag.
    text: list[str]
    # Those whose relative paths start where the CLI was started, whatever `cwd` says.
    unmoved: list[str]
    # Those of the flags above that take every argument up to the next flag.
    variadic: list[str]
    # A further directory to work in.
    write: list[str]


class Collected(TypedDict):
    bytes: int
    dryRun: bool
    # How many runs would have gone but for `min_retention`.
    retained: int
    runs: list[str]
    tasks: list[str]


class CommandLineInfo(TypedDict):
    # Whether the caller may let a CLI start a sandbox of its own, and that sandbox would work.
    canNest: bool
    # False if the daemon's sandbox is off.
    confined: bool
    flags: CliFlags
    stream: Stream


class CredentialPolicy(TypedDict):
    # By default `GET /**`.
    allow: NotRequired[list[str] | None]
    ask: NotRequired[list[str]]
    delete: NotRequired[list[str]]
    # The variable in which the agent finds the placeholder.
    env: NotRequired[str | None]
    hosts: NotRequired[list[str]]
    push: NotRequired[list[str]]


class DailyBudget(TypedDict):
    maxCostUsd: float | None
    maxTokens: int | None
    spent: Spend
    # The table of config.toml that sets it, such as `callers.alice`.
    table: str


class Denial(TypedDict):
    # The same as a line of policy, where adding one would do.
    allowedBy: PolicyLine | None
    # The process that asked; empty if it was gone before it could be named.
    command: list[str]
    # The adapter's CLI is known to try this host, and to do without it.
    incidental: bool
    # It was read from the agent's error output, and found to be what the policy would do.
    inferred: bool
    kind: DenialKind
    # The command that allows it while the run is live, where one can.
    liveRemedy: NotRequired[str | None]
    # What would allow it.
    remedy: str
    rule: str
    target: str


class DenialCount(TypedDict):
    # The same as a line of policy, where adding one would do.
    allowedBy: PolicyLine | None
    # The process that asked; empty if it was gone before it could be named.
    command: list[str]
    count: int
    # The adapter's CLI is known to try this host, and to do without it.
    incidental: bool
    # It was read from the agent's error output, and found to be what the policy would do.
    inferred: bool
    kind: DenialKind
    # The command that allows it while the run is live, where one can.
    liveRemedy: NotRequired[str | None]
    # What would allow it.
    remedy: str
    rule: str
    target: str


class Diff(TypedDict):
    additions: int
    deletions: int
    diff: str
    files: list[FileChange]
    # Whether `diff` or `files` is cut short, or leaves out what cannot be read.
    truncated: bool


EnvPolicy = TypedDict("EnvPolicy", {"pass": "NotRequired[list[str]]", "set": "NotRequired[Env]"})


class ErrorBody(TypedDict):
    code: str
    error: str


class EventActivity(TypedDict):
    kind: ActivityKind
    message: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["activity"]


class EventApproval(TypedDict):
    command: list[str]
    decidedBy: str | None
    expiresAt: str
    # The run's id, a hyphen and a number.
    id: str
    kind: DenialKind
    # The person who answered, as the caller in `decidedBy` named them.
    onBehalfOf: NotRequired[str | None]
    rule: str
    runId: str
    # Counts from 1, with no gaps.
    seq: int
    state: ApprovalState
    target: str
    time: str
    type: Literal["approval"]


class EventBudget(TypedDict):
    maxCostUsd: float | None
    maxTokens: int | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["budget"]


class EventCheckpoint(TypedDict):
    # What the store did not have yet.
    addedBytes: int
    # The size of those files.
    bytes: int
    # At the end: what the run changed.
    changes: ChangeCounts | None
    files: int
    # Whether the store had no other checkpoint of this workspace.
    first: bool
    # Counts from 1, with no gaps.
    seq: int
    # The first 100 of what it does not cover.
    skipped: list[SkippedPath]
    skippedCount: int
    stage: CheckpointStage
    time: str
    # The number of the turn that has ended, from 1.
    turn: int | None
    type: Literal["checkpoint"]


class EventDenied(TypedDict):
    # The same as a line of policy, where adding one would do.
    allowedBy: PolicyLine | None
    # The process that asked; empty if it was gone before it could be named.
    command: list[str]
    # The adapter's CLI is known to try this host, and to do without it.
    incidental: bool
    # It was read from the agent's error output, and found to be what the policy would do.
    inferred: bool
    kind: DenialKind
    # The command that allows it while the run is live, where one can.
    liveRemedy: NotRequired[str | None]
    # What would allow it.
    remedy: str
    rule: str
    # Counts from 1, with no gaps.
    seq: int
    target: str
    time: str
    type: Literal["denied"]


class EventEnded(TypedDict):
    durationMs: int | None
    exitCode: int | None
    # The agent declared a success and did not exit, so pinfold ended it.
    lingered: NotRequired[bool]
    # A sentence for people, when pinfold ended or refused the run.
    message: str | None
    reason: Reason
    resources: Resources | None
    # Counts from 1, with no gaps.
    seq: int
    signal: str | None
    state: State
    stoppedBy: str | None
    time: str
    type: Literal["ended"]


class EventExecEnded(TypedDict):
    execId: int
    exitCode: int | None
    # A sentence for people, when the command did not start or did not end by itself.
    message: str | None
    # Counts from 1, with no gaps.
    seq: int
    signal: str | None
    state: State
    time: str
    type: Literal["exec_ended"]


class EventExecStarted(TypedDict):
    # The caller who asked for it.
    by: str
    command: list[str]
    cwd: str | None
    # Counts from 1 in each run.
    execId: int
    idempotency: Idempotency | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    tty: bool
    type: Literal["exec_started"]


class EventExecStderrBase64(TypedDict):
    base64: str
    execId: int
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["exec_stderr"]


class EventExecStderrText(TypedDict):
    execId: int
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["exec_stderr"]


class EventExecStdoutBase64(TypedDict):
    base64: str
    execId: int
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["exec_stdout"]


class EventExecStdoutText(TypedDict):
    execId: int
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["exec_stdout"]


class EventExtended(TypedDict):
    busyTimeoutMs: int | None
    quietTimeoutMs: int | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    timeoutMs: int | None
    type: Literal["extended"]


class EventGranted(TypedDict):
    by: str
    grants: Grants
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["granted"]


class EventHeld(TypedDict):
    kind: ChangeKind
    path: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["held"]


class EventInterrupted(TypedDict):
    by: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["interrupted"]


class EventMessage(TypedDict):
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["message"]


class EventPage(TypedDict):
    events: list[Event]
    # The `after` that continues from here.
    next: int


class EventPrompt(TypedDict):
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["prompt"]


class EventPublished(TypedDict):
    ports: list[PublishedPort]
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["published"]


class EventRequest(TypedDict):
    # The name of the credential whose placeholder it had, or `login` for the user's own login.
    credential: str | None
    host: str
    method: str
    path: str
    port: int
    # Counts from 1, with no gaps.
    seq: int
    # The server's, or the proxy's own if it refused. `None` if no answer came.
    status: int | None
    time: str
    type: Literal["request"]


class EventResult(TypedDict):
    ok: bool
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["result"]


class EventRevised(TypedDict):
    changes: list[str]
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["revised"]


class EventSession(TypedDict):
    # Counts from 1, with no gaps.
    seq: int
    sessionId: str
    time: str
    type: Literal["session"]


class EventSigned(TypedDict):
    # `ssh`, `openpgp` or `x509`.
    format: str
    # `commit` or `tag`.
    object: str
    # Counts from 1, with no gaps.
    seq: int
    # The id of a commit's tree, or of what a tag points at.
    target: str
    time: str
    type: Literal["signed"]


class EventSnapshot(TypedDict):
    processes: list[ProcessState]
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["snapshot"]


class EventStarted(TypedDict):
    limitsEnforcedBy: Enforcement
    pid: int
    # Where an adapter's CLI was found.
    program: NotRequired[str | None]
    sandbox: SandboxReport
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["started"]


class EventStderrBase64(TypedDict):
    base64: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["stderr"]


class EventStderrText(TypedDict):
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["stderr"]


class EventStdoutBase64(TypedDict):
    base64: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["stdout"]


class EventStdoutText(TypedDict):
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["stdout"]


class EventTampered(TypedDict):
    path: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["tampered"]


class EventTitle(TypedDict):
    # Counts from 1, with no gaps.
    seq: int
    time: str
    title: str
    type: Literal["title"]


class EventToolFinished(TypedDict):
    exitCode: int | None
    name: str
    ok: bool
    output: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    toolId: str
    type: Literal["tool_finished"]


class EventToolStarted(TypedDict):
    input: Any
    name: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    toolId: str
    type: Literal["tool_started"]


class EventTraffic(TypedDict):
    hosts: list[HostTraffic]
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["traffic"]


class EventTransfer(TypedDict):
    by: str
    ok: bool
    path: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["transfer"]
    # Into the run, and not out of it.
    upload: bool


class EventUnknown(TypedDict):
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["unknown"]


class EventUsage(TypedDict):
    # A part of the input.
    cacheWriteTokens: NotRequired[int]
    cachedInputTokens: int
    # By the models' prices, or else as the CLI reports it.
    costUsd: float | None
    # Some answer lacked its usage, so its tokens were estimated from its size.
    estimated: NotRequired[bool]
    # Those read from a cache are included.
    inputTokens: int
    outputTokens: int
    # More may have been used than this.
    partial: NotRequired[bool]
    # Counts from 1, with no gaps.
    seq: int
    # A part of the output.
    thinkingTokens: NotRequired[int]
    time: str
    type: Literal["usage"]
    # Some model has no price, so the cost lacks its tokens or is the CLI's own figure.
    unpriced: NotRequired[bool]


class EventWarning(TypedDict):
    about: NotRequired[Concern | None]
    message: str
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["warning"]


class Exec(TypedDict):
    by: str
    command: list[str]
    endedAt: str | None
    exitCode: int | None
    id: int
    message: str | None
    runId: str
    signal: str | None
    startedAt: str
    state: State
    stderr: str
    stderrBase64: str | None
    # A byte that is not UTF-8 becomes U+FFFD. A list leaves the output empty.
    stdout: str
    # The exact bytes, where they are not UTF-8.
    stdoutBase64: str | None
    # Not all of the output is here, as when a stream is over 4 MiB. The command's events have the rest.
    truncated: bool


class ExecEnd(TypedDict):
    execId: int
    exitCode: int | None
    # A sentence for people, when the command did not start or did not end by itself.
    message: str | None
    signal: str | None
    state: State


class ExecPage(TypedDict):
    execs: list[Exec]
    # The `after` that gives the next page, if there is one.
    next: int | None


class ExecRequest(TypedDict):
    # Kill the command once nobody has waited for it or followed its events for this long.
    abandonAfterMs: NotRequired[int | None]
    # End the command when the process that asked for it is gone.
    attached: NotRequired[bool]
    command: NotRequired[list[str]]
    # By default the run's own, at which a relative path starts too.
    cwd: NotRequired[str | None]
    # On top of the run's environment.
    env: NotRequired[Env]
    # Keep stdin open for more.
    openStdin: NotRequired[bool]
    stdin: NotRequired[str | None]
    timeoutMs: NotRequired[int | None]
    tty: NotRequired[bool]
    ttySize: NotRequired[TerminalSize | None]
    # The same as the query's `wait`.
    wait: NotRequired[bool | None]


class ExecStart(TypedDict):
    # The caller who asked for it.
    by: str
    command: list[str]
    cwd: str | None
    # Counts from 1 in each run.
    execId: int
    idempotency: Idempotency | None
    tty: bool


class Extension(TypedDict):
    costUsd: NotRequired[float | None]
    quietTimeoutMs: NotRequired[int]
    timeoutMs: NotRequired[int]
    tokens: NotRequired[int | None]


class FileChange(TypedDict):
    additions: int
    binary: bool
    deletions: int
    # For a rename.
    oldPath: str | None
    path: str
    status: FileStatus


class FileGrants(TypedDict):
    read: NotRequired[list[str]]
    write: NotRequired[list[str]]


class FilePolicy(TypedDict):
    deny: NotRequired[list[str]]
    devices: NotRequired[list[str]]
    # A run's changes to these are held for `pinfold apply`, and the real files are watched.
    protect: NotRequired[list[str]]
    read: NotRequired[list[str]]
    write: NotRequired[list[str]]


class FollowUp(TypedDict):
    # Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`.
    abandonAfterMs: NotRequired[int | None]
    # With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes.
    acp: NotRequired[bool]
    adapter: NotRequired[str | None]
    add: NotRequired[RunAdditions | None]
    agent: NotRequired[str | None]
    args: NotRequired[list[str]]
    callerEnv: NotRequired[Env]
    # Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails.
    checkpoint: NotRequired[bool | None]
    # Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails.
    checkpointByDefault: NotRequired[bool]
    command: NotRequired[list[str]]
    env: NotRequired[Env]
    home: NotRequired[str | None]
    labels: NotRequired[dict[str, str]]
    mcpServers: NotRequired[dict[str, McpServer]]
    message: str
    mode: NotRequired[Mode | None]
    model: NotRequired[str | None]
    openStdin: NotRequired[bool]
    # `args` are the CLI's whole command line, and the CLI's streams are the caller's.
    passthrough: NotRequired[bool]
    pipes: NotRequired[Pipes]
    policies: NotRequired[list[PolicyRef]]
    policy: NotRequired[Policy | None]
    prompt: NotRequired[str | None]
    quietTimeoutMs: NotRequired[int | None]
    settings: NotRequired[SettingsSource | None]
    stdin: NotRequired[str | None]
    timeoutMinutes: NotRequired[int | None]
    timeoutMs: NotRequired[int | None]
    tty: NotRequired[bool]
    ttySize: NotRequired[TerminalSize | None]
    umask: NotRequired[int | None]
    user: NotRequired[str | None]


class FollowUpList(TypedDict):
    followUps: list[WaitingFollowUp]


class Found(TypedDict):
    run: Run
    # The words around a match, as plain text.
    snippet: str


class GitPolicy(TypedDict):
    # Whether the run's commits and tags may be signed with the user's key, which stays outside the run.
    sign: NotRequired[bool | None]


class Grants(TypedDict):
    # Also allow the hosts to later runs in this workspace.
    always: NotRequired[bool]
    files: NotRequired[FileGrants]
    network: NotRequired[NetworkGrants]


class Health(TypedDict):
    apiVersion: int
    connections: int
    gitSha: str
    name: str
    schemaVersion: int
    # Names the state directory, and stays the same across restarts.
    serverId: str
    status: str
    uptimeSeconds: int
    version: str


class HeldChange(TypedDict):
    # The host's file has changed since then, or the host is on another branch.
    conflict: bool
    # What applying this change would do to the host's file. An agent wrote the text.
    diff: str
    kind: ChangeKind
    path: str
    # The last run that changed this path.
    runId: str


class HeldChanges(TypedDict):
    changes: list[HeldChange]
    # Stands for all that is held for the run, as it was before any of it was applied.
    digest: str
    # About changes that could not be held.
    warnings: list[str]


class HostInfo(TypedDict):
    draining: bool
    limits: HostLimits
    logLevel: LogLevel
    pid: int
    # The caller's runs; everyone's, for root.
    runs: RunCounts
    sandbox: SandboxStatus
    # Whether this is `serve --system`.
    system: bool
    # Whether a run request may have `settings`, which an older daemon refuses.
    takesSettings: bool
    version: str


class HostLimits(TypedDict):
    enforcedBy: Enforcement
    maxQueued: int
    maxRequestBytes: int
    maxRuns: int


class HostTraffic(TypedDict):
    bytesReceived: int
    bytesSent: int
    connections: int
    # `HOST:PORT`, or `other` for all beyond the first [`Self::MOST`].
    target: str


class Idempotency(TypedDict):
    key: str
    request: str


class Inspection(TypedDict):
    # The keys of `[checkpoint]`.
    checkpoint: list[Setting]
    # The rules of each credential. Each has the key that lists it, such as `credentials.forge.allow`.
    credentials: list[Setting]
    # Where the command would start. An older daemon leaves it out.
    cwd: str
    # The keys of `[git]`.
    git: list[Setting]
    # Each is `allow`, `deny`, or the address that it is pinned to.
    hosts: list[Setting]
    limits: list[Setting]
    networkMode: NetworkMode
    # Each is `read`, `write`, `deny` or `device`. The most specific applies.
    paths: list[Setting]
    sandbox: SandboxReport
    user: str
    # Each is `pass` or `set`. Their values are never shown.
    variables: list[Setting]
    # On the path or host that was asked about.
    verdict: Verdict | None
    warnings: list[str]
    workspace: str


class Lifecycle(TypedDict):
    cursor: int
    exitCode: int | None
    labels: dict[str, str]
    reason: Reason | None
    runId: str
    signal: str | None
    state: State
    task: str | None
    time: str
    type: Stage


class LifecyclePage(TypedDict):
    events: list[Lifecycle]
    next: int


class LimitPolicy(TypedDict):
    approval: NotRequired[str | None]
    busy: NotRequired[str | None]
    # In US dollars.
    cost: NotRequired[str | float | None]
    cpu: NotRequired[str | float | None]
    grace: NotRequired[str | None]
    loop: NotRequired[str | int | None]
    memory: NotRequired[str | int | None]
    output: NotRequired[str | int | None]
    processes: NotRequired[str | int | None]
    quiet: NotRequired[str | None]
    # Input and output together. For a task, those of all its runs.
    tokens: NotRequired[str | int | None]
    wall: NotRequired[str | None]


class LogLevelRequest(TypedDict):
    level: LogLevel


class McpServer(TypedDict):
    args: NotRequired[list[str]]
    command: NotRequired[str | None]
    env: NotRequired[Env]
    headers: NotRequired[Env]
    # `stdio`, `http` or `sse`. By default the first for a `command`, and the second for a `url`.
    type: NotRequired[McpTransport | None]
    url: NotRequired[str | None]


class NetworkGrants(TypedDict):
    allow: NotRequired[list[str]]
    # Revokes these hosts, and closes the connections to them.
    deny: NotRequired[list[str]]
    forward: NotRequired[list[int]]
    publish: NotRequired[list[int | str]]


class NetworkPolicy(TypedDict):
    allow: NotRequired[list[str]]
    ask: NotRequired[list[str]]
    deny: NotRequired[list[str]]
    # Ports of the host's loopback, seen inside.
    forward: NotRequired[list[int]]
    # Pins a name to an address. A pin allows nothing by itself.
    hosts: NotRequired[dict[str, str]]
    # On macOS, whether the run may listen on any port and reach its own servers. That opens the host's ports to it too. On Linux, a run can always reach its own servers, and this changes nothing.
    listen: NotRequired[bool | None]
    # Hosts of models, whose answers the proxy reads to count tokens. An adapter has its own here. This allows nothing.
    meter: NotRequired[list[str]]
    mode: NotRequired[NetworkMode | None]
    # Ports inside, seen on the host's loopback. "HOST_PORT:PORT" names another port there, and 0 picks a free one.
    publish: NotRequired[list[int | str]]
    sockets: NotRequired[list[str]]


class NewTask(TypedDict):
    # Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`.
    abandonAfterMs: NotRequired[int | None]
    # With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes.
    acp: NotRequired[bool]
    adapter: NotRequired[str | None]
    add: NotRequired[RunAdditions | None]
    agent: NotRequired[str | None]
    args: NotRequired[list[str]]
    autoCommit: NotRequired[bool | None]
    base: NotRequired[str | None]
    callerEnv: NotRequired[Env]
    # Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails.
    checkpoint: NotRequired[bool | None]
    # Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails.
    checkpointByDefault: NotRequired[bool]
    command: NotRequired[list[str]]
    env: NotRequired[Env]
    home: NotRequired[str | None]
    labels: NotRequired[dict[str, str]]
    mcpServers: NotRequired[dict[str, McpServer]]
    mode: NotRequired[Mode | None]
    model: NotRequired[str | None]
    name: NotRequired[str | None]
    openStdin: NotRequired[bool]
    # `args` are the CLI's whole command line, and the CLI's streams are the caller's.
    passthrough: NotRequired[bool]
    pipes: NotRequired[Pipes]
    policies: NotRequired[list[PolicyRef]]
    policy: NotRequired[Policy | None]
    prompt: NotRequired[str | None]
    quietTimeoutMs: NotRequired[int | None]
    repo: NotRequired[str | None]
    settings: NotRequired[SettingsSource | None]
    setup: NotRequired[TaskSetup | None]
    # In place of `cwd`.
    source: NotRequired[WorkspaceSource | None]
    stdin: NotRequired[str | None]
    timeoutMinutes: NotRequired[int | None]
    timeoutMs: NotRequired[int | None]
    tty: NotRequired[bool]
    ttySize: NotRequired[TerminalSize | None]
    umask: NotRequired[int | None]
    user: NotRequired[str | None]


class PathChange(TypedDict):
    # A directory is listed only if it is empty, is skipped, or has another mode.
    directory: bool
    # Whether it is in one of git's own directories.
    git: bool
    kind: ChangeKind
    # From the workspace.
    path: str
    # Why a checkpoint lacks its contents, if one does.
    skipped: str | None


class Pipes(TypedDict):
    stderr: NotRequired[bool]
    stdin: NotRequired[bool]
    stdout: NotRequired[bool]


class Policy(TypedDict):
    checkpoint: NotRequired[CheckpointPolicy]
    credentials: NotRequired[dict[str, CredentialPolicy]]
    env: NotRequired[EnvPolicy]
    # Named policies that come before this one.
    extends: NotRequired[list[str]]
    files: NotRequired[FilePolicy]
    git: NotRequired[GitPolicy]
    limits: NotRequired[LimitPolicy]
    network: NotRequired[NetworkPolicy]
    sandbox: NotRequired[SandboxPolicy]


class PolicyLine(TypedDict):
    key: str
    value: str


class PolicyRefName(TypedDict):
    name: str
    policy: Policy


class ProbeRequest(TypedDict):
    # Its `PATH` is where the CLIs are looked for.
    callerEnv: NotRequired[Env]
    # Look again, whatever was found before.
    refresh: NotRequired[bool]
    user: NotRequired[str | None]
    # Answer only when no adapter is `checking`.
    wait: NotRequired[bool]


class ProcessState(TypedDict):
    ageMs: int
    blockedOn: str | None
    command: list[str]
    cpuTimeMs: int
    parent: int
    # As the host sees it, as is the next.
    pid: int
    # `running`, `sleeping`, `uninterruptible`, `stopped` or `zombie`.
    state: str


class Progress(TypedDict):
    done: int
    error: str | None
    finished: bool
    # `runs`, and then `search`.
    stage: str
    total: int


class ProxiedRequest(TypedDict):
    # The name of the credential whose placeholder it had, or `login` for the user's own login.
    credential: str | None
    host: str
    method: str
    path: str
    port: int
    # The server's, or the proxy's own if it refused. `None` if no answer came.
    status: int | None


class PublishedPort(TypedDict):
    # On the host's 127.0.0.1.
    hostPort: int
    # In the run.
    port: int


class Resources(TypedDict):
    cpuTimeMs: int
    peakMemoryBytes: int


class Rework(TypedDict):
    # Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`.
    abandonAfterMs: NotRequired[int | None]
    # With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes.
    acp: NotRequired[bool]
    adapter: NotRequired[str | None]
    add: NotRequired[RunAdditions | None]
    agent: NotRequired[str | None]
    args: NotRequired[list[str]]
    callerEnv: NotRequired[Env]
    # Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails.
    checkpoint: NotRequired[bool | None]
    # Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails.
    checkpointByDefault: NotRequired[bool]
    command: NotRequired[list[str]]
    env: NotRequired[Env]
    home: NotRequired[str | None]
    labels: NotRequired[dict[str, str]]
    mcpServers: NotRequired[dict[str, McpServer]]
    mode: NotRequired[Mode | None]
    model: NotRequired[str | None]
    note: str
    openStdin: NotRequired[bool]
    # `args` are the CLI's whole command line, and the CLI's streams are the caller's.
    passthrough: NotRequired[bool]
    pipes: NotRequired[Pipes]
    policies: NotRequired[list[PolicyRef]]
    policy: NotRequired[Policy | None]
    prompt: NotRequired[str | None]
    quietTimeoutMs: NotRequired[int | None]
    settings: NotRequired[SettingsSource | None]
    stdin: NotRequired[str | None]
    timeoutMinutes: NotRequired[int | None]
    timeoutMs: NotRequired[int | None]
    tty: NotRequired[bool]
    ttySize: NotRequired[TerminalSize | None]
    umask: NotRequired[int | None]
    user: NotRequired[str | None]


class Run(TypedDict):
    adapter: str | None
    agent: str | None
    # The requests that wait for an approver.
    approvals: list[Approval]
    # Who asked for it.
    caller: str
    checkpoints: RunCheckpoints | None
    # Empty for an idle run.
    command: list[str]
    createdAt: str
    # Where the command starts.
    cwd: str
    denials: list[DenialCount]
    durationMs: int | None
    endedAt: str | None
    # How many commands callers have started in it.
    execs: int
    exitCode: int | None
    # The last changes to what it may reach, such as `allow example.com`.
    grants: list[str]
    # The protected files that it changed in its private copies.
    held: list[str]
    # The hosts that it reached.
    hosts: list[HostTraffic]
    id: str
    labels: dict[str, str]
    lastOutputAt: str | None
    limits: RunLimits
    # A sentence for people, when pinfold ended or refused the run.
    message: str | None
    mode: Mode
    model: str | None
    outputBytes: int
    # The main process, as the host sees it.
    pid: int | None
    # The request's `policies`.
    policies: list[UsedPolicy]
    # All that it may do at its start, as one policy. A list of runs leaves this out.
    policy: NotRequired[Policy | None]
    # Its ports that are seen on the host.
    ports: list[PublishedPort]
    # Where the adapter's CLI was found.
    program: str | None
    prompt: str | None
    reason: Reason | None
    resources: Resources | None
    # The agent's last words.
    result: str | None
    resumedFrom: str | None
    sandbox: SandboxReport
    # The names of its credentials, of the variables of those that are the daemon's secrets, and of its own variables that are named like a secret.
    secrets: list[str]
    sessionId: str | None
    signal: str | None
    # What the earlier runs of its task have spent of its budget.
    spentBefore: Spend | None
    startedAt: str | None
    state: State
    stoppedBy: str | None
    stream: Stream | None
    # The protected files that changed.
    tampered: list[str]
    task: str | None
    # The first prompt of an interactive session.
    title: str | None
    traceId: str | None
    tty: bool
    # What this run used, without the earlier runs of its session.
    usage: Usage | None
    # Who it runs as.
    user: str
    # The tree that the run works on, which holds `cwd`. An older daemon leaves it out.
    workspace: str


class RunAdditions(TypedDict):
    env: NotRequired[Env]
    policies: NotRequired[list[PolicyRef]]
    policy: NotRequired[Policy | None]


class RunCheckpoints(TypedDict):
    # What they added to the store, apart from a workspace's first checkpoint.
    addedBytes: int
    # The size of the files in the largest.
    bytes: int
    # What the run changed, once it has ended.
    changes: ChangeCounts | None
    # The last turn that has one.
    turns: int


class RunCounts(TypedDict):
    queued: int
    running: int


class RunLimits(TypedDict):
    busyTimeoutMs: int | None
    cpu: float | None
    # What holds the run to its memory and process limits, once it has started.
    enforcedBy: Enforcement | None
    graceMs: int
    maxCostUsd: float | None
    maxTokens: int | None
    memoryBytes: int | None
    outputBytes: int | None
    processes: int | None
    quietTimeoutMs: int | None
    timeoutMs: int | None


class RunPage(TypedDict):
    # The `after` that gives the next page, if there is one.
    next: int | None
    runs: list[Run]


class RunRequest(TypedDict):
    # Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`.
    abandonAfterMs: NotRequired[int | None]
    # With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes.
    acp: NotRequired[bool]
    adapter: NotRequired[str | None]
    agent: NotRequired[str | None]
    # With `attached` or `abandonAfterMs`: the caller follows the run's events, and so counts as its approver.
    answersApprovals: NotRequired[bool]
    args: NotRequired[list[str]]
    attached: NotRequired[bool]
    callerEnv: NotRequired[Env]
    # Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails.
    checkpoint: NotRequired[bool | None]
    # Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails.
    checkpointByDefault: NotRequired[bool]
    command: NotRequired[list[str]]
    # Where the command starts, as an absolute path. Required, except with `source`, `login` or `resume`.
    cwd: NotRequired[str]
    env: NotRequired[Env]
    home: NotRequired[str | None]
    # In place of a command: a sandbox that waits for commands and files.
    idle: NotRequired[bool]
    labels: NotRequired[dict[str, str]]
    login: NotRequired[bool]
    mcpServers: NotRequired[dict[str, McpServer]]
    mode: NotRequired[Mode | None]
    model: NotRequired[str | None]
    openStdin: NotRequired[bool]
    # `args` are the CLI's whole command line, and the CLI's streams are the caller's.
    passthrough: NotRequired[bool]
    pipes: NotRequired[Pipes]
    policies: NotRequired[list[PolicyRef]]
    policy: NotRequired[Policy | None]
    prompt: NotRequired[str | None]
    quietTimeoutMs: NotRequired[int | None]
    resume: NotRequired[str | None]
    settings: NotRequired[SettingsSource | None]
    # In place of `cwd`.
    source: NotRequired[WorkspaceSource | None]
    stdin: NotRequired[str | None]
    timeoutMs: NotRequired[int | None]
    tty: NotRequired[bool]
    ttySize: NotRequired[TerminalSize | None]
    umask: NotRequired[int | None]
    user: NotRequired[str | None]
    # The tree that the run works on, as an absolute path. `cwd` must lie inside it, and is its default.
    workspace: NotRequired[str | None]
    # The client chose `workspace`, a repository's top, for a user who named only `cwd`. Relative paths then start at `cwd`, and the keeper refuses a repository that is not plainly the user's own.
    workspaceInferred: NotRequired[bool]


class SandboxPolicy(TypedDict):
    # Whether the agent may create user namespaces, for a sandbox of its own.
    nested: NotRequired[bool | None]
    # Refuse the run if any of these would be a gap.
    require: NotRequired[list[Protection]]


class SandboxReport(TypedDict):
    backend: str
    enforced: list[Protection]
    gaps: list[Protection]


class SandboxStatus(TypedDict):
    backend: str | None
    enforced: list[Protection]
    gaps: list[Protection]
    hint: str | None
    # The startup line.
    note: str
    state: SandboxState


class SavedHosts(TypedDict):
    hosts: list[str]
    workspace: str


class SearchResults(TypedDict):
    results: list[Found]


class Setting(TypedDict):
    # The layer that it came from.
    layer: str
    name: str
    value: str


class SignalRequest(TypedDict):
    signal: str


class SkippedPath(TypedDict):
    path: str
    # Such as `rebuildable` or `too large`.
    reason: str


class Spend(TypedDict):
    costUsd: float
    tokens: int


class Task(TypedDict):
    adapter: str | None
    agent: str | None
    agentStatus: AgentStatus
    autoCommit: bool
    base: str
    baseCommit: str
    # In the repository, where the agent's commits are fetched to.
    branch: str
    # What the checkout had and the branch did not, after the last run. A merge of the branch leaves that out.
    branchLacks: str | None
    # Its path, while there is one.
    checkout: str | None
    command: list[str]
    createdAt: str
    # How many wait for the live run to end.
    followUps: int
    # The commit that was last fetched there.
    head: str | None
    id: str
    # Whether a keeper holds the lock of its run. A run that is queued has none yet.
    isRunning: bool
    labels: dict[str, str]
    name: str | None
    prompt: str | None
    # Why it has failed, or needs a human.
    reason: str | None
    repo: str
    reworkRounds: int
    # The latest of `runs` that did more than commit, and its state.
    runId: str | None
    runState: State | None
    runs: list[str]
    setup: TaskSetup | None
    # What all its runs have used.
    spent: Spend
    # The wall limit of each run, in two units.
    timeoutMinutes: int | None
    timeoutMs: int | None
    updatedAt: str
    user: str
    waiting: list[WaitingFollowUp]


class TaskChange(TypedDict):
    # Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`.
    abandonAfterMs: NotRequired[int | None]
    # With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes.
    acp: NotRequired[bool]
    adapter: NotRequired[str | None]
    add: NotRequired[RunAdditions | None]
    agent: NotRequired[str | None]
    args: NotRequired[list[str]]
    callerEnv: NotRequired[Env]
    # Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails.
    checkpoint: NotRequired[bool | None]
    # Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails.
    checkpointByDefault: NotRequired[bool]
    command: NotRequired[list[str]]
    env: NotRequired[Env]
    home: NotRequired[str | None]
    labels: NotRequired[dict[str, str]]
    mcpServers: NotRequired[dict[str, McpServer]]
    mode: NotRequired[Mode | None]
    model: NotRequired[str | None]
    openStdin: NotRequired[bool]
    # `args` are the CLI's whole command line, and the CLI's streams are the caller's.
    passthrough: NotRequired[bool]
    pipes: NotRequired[Pipes]
    policies: NotRequired[list[PolicyRef]]
    policy: NotRequired[Policy | None]
    prompt: NotRequired[str | None]
    quietTimeoutMs: NotRequired[int | None]
    settings: NotRequired[SettingsSource | None]
    stdin: NotRequired[str | None]
    timeoutMinutes: NotRequired[int | None]
    timeoutMs: NotRequired[int | None]
    tty: NotRequired[bool]
    ttySize: NotRequired[TerminalSize | None]
    umask: NotRequired[int | None]
    user: NotRequired[str | None]


class TaskCommit(TypedDict):
    # Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`.
    abandonAfterMs: NotRequired[int | None]
    # With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes.
    acp: NotRequired[bool]
    adapter: NotRequired[str | None]
    add: NotRequired[RunAdditions | None]
    agent: NotRequired[str | None]
    args: NotRequired[list[str]]
    callerEnv: NotRequired[Env]
    # Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails.
    checkpoint: NotRequired[bool | None]
    # Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails.
    checkpointByDefault: NotRequired[bool]
    command: NotRequired[list[str]]
    env: NotRequired[Env]
    home: NotRequired[str | None]
    labels: NotRequired[dict[str, str]]
    mcpServers: NotRequired[dict[str, McpServer]]
    message: NotRequired[str | None]
    mode: NotRequired[Mode | None]
    model: NotRequired[str | None]
    openStdin: NotRequired[bool]
    # `args` are the CLI's whole command line, and the CLI's streams are the caller's.
    passthrough: NotRequired[bool]
    pipes: NotRequired[Pipes]
    policies: NotRequired[list[PolicyRef]]
    policy: NotRequired[Policy | None]
    prompt: NotRequired[str | None]
    quietTimeoutMs: NotRequired[int | None]
    settings: NotRequired[SettingsSource | None]
    stdin: NotRequired[str | None]
    timeoutMinutes: NotRequired[int | None]
    timeoutMs: NotRequired[int | None]
    tty: NotRequired[bool]
    ttySize: NotRequired[TerminalSize | None]
    umask: NotRequired[int | None]
    user: NotRequired[str | None]


class TaskEventActivity(TypedDict):
    kind: ActivityKind
    message: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["activity"]


class TaskEventApproval(TypedDict):
    command: list[str]
    decidedBy: str | None
    expiresAt: str
    # The run's id, a hyphen and a number.
    id: str
    kind: DenialKind
    # The person who answered, as the caller in `decidedBy` named them.
    onBehalfOf: NotRequired[str | None]
    rule: str
    runId: str
    # Counts from 1, with no gaps.
    seq: int
    state: ApprovalState
    target: str
    time: str
    type: Literal["approval"]


class TaskEventBudget(TypedDict):
    maxCostUsd: float | None
    maxTokens: int | None
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["budget"]


class TaskEventCheckpoint(TypedDict):
    # What the store did not have yet.
    addedBytes: int
    # The size of those files.
    bytes: int
    # At the end: what the run changed.
    changes: ChangeCounts | None
    files: int
    # Whether the store had no other checkpoint of this workspace.
    first: bool
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    # The first 100 of what it does not cover.
    skipped: list[SkippedPath]
    skippedCount: int
    stage: CheckpointStage
    time: str
    # The number of the turn that has ended, from 1.
    turn: int | None
    type: Literal["checkpoint"]


class TaskEventDenied(TypedDict):
    # The same as a line of policy, where adding one would do.
    allowedBy: PolicyLine | None
    # The process that asked; empty if it was gone before it could be named.
    command: list[str]
    # The adapter's CLI is known to try this host, and to do without it.
    incidental: bool
    # It was read from the agent's error output, and found to be what the policy would do.
    inferred: bool
    kind: DenialKind
    # The command that allows it while the run is live, where one can.
    liveRemedy: NotRequired[str | None]
    # What would allow it.
    remedy: str
    rule: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    target: str
    time: str
    type: Literal["denied"]


class TaskEventEnded(TypedDict):
    durationMs: int | None
    exitCode: int | None
    # The agent declared a success and did not exit, so pinfold ended it.
    lingered: NotRequired[bool]
    # A sentence for people, when pinfold ended or refused the run.
    message: str | None
    reason: Reason
    resources: Resources | None
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    signal: str | None
    state: State
    stoppedBy: str | None
    time: str
    type: Literal["ended"]


class TaskEventExecEnded(TypedDict):
    execId: int
    exitCode: int | None
    # A sentence for people, when the command did not start or did not end by itself.
    message: str | None
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    signal: str | None
    state: State
    time: str
    type: Literal["exec_ended"]


class TaskEventExecStarted(TypedDict):
    # The caller who asked for it.
    by: str
    command: list[str]
    cwd: str | None
    # Counts from 1 in each run.
    execId: int
    idempotency: Idempotency | None
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    tty: bool
    type: Literal["exec_started"]


class TaskEventExecStderrBase64(TypedDict):
    base64: str
    execId: int
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["exec_stderr"]


class TaskEventExecStderrText(TypedDict):
    execId: int
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["exec_stderr"]


class TaskEventExecStdoutBase64(TypedDict):
    base64: str
    execId: int
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["exec_stdout"]


class TaskEventExecStdoutText(TypedDict):
    execId: int
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["exec_stdout"]


class TaskEventExtended(TypedDict):
    busyTimeoutMs: int | None
    quietTimeoutMs: int | None
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    timeoutMs: int | None
    type: Literal["extended"]


class TaskEventGranted(TypedDict):
    by: str
    grants: Grants
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["granted"]


class TaskEventHeld(TypedDict):
    kind: ChangeKind
    path: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["held"]


class TaskEventInterrupted(TypedDict):
    by: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["interrupted"]


class TaskEventMessage(TypedDict):
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["message"]


class TaskEventPage(TypedDict):
    events: list[TaskEvent]
    next: int


class TaskEventPrompt(TypedDict):
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["prompt"]


class TaskEventPublished(TypedDict):
    ports: list[PublishedPort]
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["published"]


class TaskEventRequest(TypedDict):
    # The name of the credential whose placeholder it had, or `login` for the user's own login.
    credential: str | None
    host: str
    method: str
    path: str
    port: int
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    # The server's, or the proxy's own if it refused. `None` if no answer came.
    status: int | None
    time: str
    type: Literal["request"]


class TaskEventResult(TypedDict):
    ok: bool
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["result"]


class TaskEventRevised(TypedDict):
    changes: list[str]
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["revised"]


class TaskEventSession(TypedDict):
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    sessionId: str
    time: str
    type: Literal["session"]


class TaskEventSigned(TypedDict):
    # `ssh`, `openpgp` or `x509`.
    format: str
    # `commit` or `tag`.
    object: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    # The id of a commit's tree, or of what a tag points at.
    target: str
    time: str
    type: Literal["signed"]


class TaskEventSnapshot(TypedDict):
    processes: list[ProcessState]
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["snapshot"]


class TaskEventStarted(TypedDict):
    limitsEnforcedBy: Enforcement
    pid: int
    # Where an adapter's CLI was found.
    program: NotRequired[str | None]
    runId: str | None
    sandbox: SandboxReport
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["started"]


class TaskEventStderrBase64(TypedDict):
    base64: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["stderr"]


class TaskEventStderrText(TypedDict):
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["stderr"]


class TaskEventStdoutBase64(TypedDict):
    base64: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["stdout"]


class TaskEventStdoutText(TypedDict):
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    text: str
    time: str
    type: Literal["stdout"]


class TaskEventTampered(TypedDict):
    path: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["tampered"]


class TaskEventTitle(TypedDict):
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    title: str
    type: Literal["title"]


class TaskEventToolFinished(TypedDict):
    exitCode: int | None
    name: str
    ok: bool
    output: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    toolId: str
    type: Literal["tool_finished"]


class TaskEventToolStarted(TypedDict):
    input: Any
    name: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    toolId: str
    type: Literal["tool_started"]


class TaskEventTraffic(TypedDict):
    hosts: list[HostTraffic]
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["traffic"]


class TaskEventTransfer(TypedDict):
    by: str
    ok: bool
    path: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["transfer"]
    # Into the run, and not out of it.
    upload: bool


class TaskEventUnknown(TypedDict):
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["unknown"]


class TaskEventUsage(TypedDict):
    # A part of the input.
    cacheWriteTokens: NotRequired[int]
    cachedInputTokens: int
    # By the models' prices, or else as the CLI reports it.
    costUsd: float | None
    # Some answer lacked its usage, so its tokens were estimated from its size.
    estimated: NotRequired[bool]
    # Those read from a cache are included.
    inputTokens: int
    outputTokens: int
    # More may have been used than this.
    partial: NotRequired[bool]
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    # A part of the output.
    thinkingTokens: NotRequired[int]
    time: str
    type: Literal["usage"]
    # Some model has no price, so the cost lacks its tokens or is the CLI's own figure.
    unpriced: NotRequired[bool]


class TaskEventWarning(TypedDict):
    about: NotRequired[Concern | None]
    message: str
    runId: str | None
    # Counts from 1, with no gaps.
    seq: int
    time: str
    type: Literal["warning"]


class TaskList(TypedDict):
    # The `after` that gives the next page, if there is one.
    next: int | None
    tasks: list[Task]


class TaskSetup(TypedDict):
    # It runs in the sandbox, with the task's policy.
    command: NotRequired[list[str]]
    # Paths or globs in the repository, such as `.env`. git ignores the copies.
    copy: NotRequired[list[str]]


class TaskSync(TypedDict):
    # In place of the task's own base.
    base: NotRequired[str | None]


class TaskUpdate(TypedDict):
    # Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`.
    abandonAfterMs: NotRequired[int | None]
    # With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes.
    acp: NotRequired[bool]
    adapter: NotRequired[str | None]
    add: NotRequired[RunAdditions | None]
    agent: NotRequired[str | None]
    args: NotRequired[list[str]]
    autoCommit: NotRequired[bool | None]
    callerEnv: NotRequired[Env]
    # Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails.
    checkpoint: NotRequired[bool | None]
    # Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails.
    checkpointByDefault: NotRequired[bool]
    command: NotRequired[list[str]]
    env: NotRequired[Env]
    home: NotRequired[str | None]
    labels: NotRequired[dict[str, str]]
    mcpServers: NotRequired[dict[str, McpServer]]
    mode: NotRequired[Mode | None]
    model: NotRequired[str | None]
    name: NotRequired[str | None]
    openStdin: NotRequired[bool]
    # `args` are the CLI's whole command line, and the CLI's streams are the caller's.
    passthrough: NotRequired[bool]
    pipes: NotRequired[Pipes]
    policies: NotRequired[list[PolicyRef]]
    policy: NotRequired[Policy | None]
    prompt: NotRequired[str | None]
    quietTimeoutMs: NotRequired[int | None]
    settings: NotRequired[SettingsSource | None]
    setup: NotRequired[TaskSetup | None]
    stdin: NotRequired[str | None]
    timeoutMinutes: NotRequired[int | None]
    timeoutMs: NotRequired[int | None]
    tty: NotRequired[bool]
    ttySize: NotRequired[TerminalSize | None]
    umask: NotRequired[int | None]
    user: NotRequired[str | None]


class Tenant(TypedDict):
    name: str
    # Its ceiling.
    policies: list[str] | None
    root: str | None


class TenantList(TypedDict):
    tenants: list[Tenant]


class TenantRemoval(TypedDict):
    directories: list[str]
    runs: int
    tasks: int


class TerminalSize(TypedDict):
    cols: int
    rows: int


class UndoRequest(TypedDict):
    # Only say what would change.
    dryRun: NotRequired[bool]
    # Also replace what has changed since the run, and remove what was moved in from a skipped path. A redo brings that back.
    force: NotRequired[bool]
    number: NotRequired[int | None]
    # Only the changes at or below these paths. A relative path starts at the workspace.
    paths: NotRequired[list[str]]
    # Take back an undo instead: the one with `number`, or else the last that still stands.
    redo: NotRequired[bool]
    # Go back to the end of this turn, and not to the run's start.
    turn: NotRequired[int | None]


class Undone(TypedDict):
    # `added` is a path that the undo brings back, and `deleted` one that it removes.
    changes: list[PathChange]
    # The paths that have changed again since the run.
    conflicts: list[str]
    counts: ChangeCounts
    dryRun: bool
    # The run's changes that stay.
    left: list[SkippedPath]
    # A run that is at work in the same workspace. Only `force` goes ahead beside it.
    liveRun: str | None
    # For a redo of it. `None` if nothing was changed.
    number: int | None
    # Whether one of the lists is cut short.
    truncated: bool


class Uploaded(TypedDict):
    # Of the request's body.
    bytes: int
    path: str


class Usage(TypedDict):
    # A part of the input.
    cacheWriteTokens: NotRequired[int]
    cachedInputTokens: int
    # By the models' prices, or else as the CLI reports it.
    costUsd: float | None
    # Some answer lacked its usage, so its tokens were estimated from its size.
    estimated: NotRequired[bool]
    # Those read from a cache are included.
    inputTokens: int
    outputTokens: int
    # More may have been used than this.
    partial: NotRequired[bool]
    # A part of the output.
    thinkingTokens: NotRequired[int]
    # Some model has no price, so the cost lacks its tokens or is the CLI's own figure.
    unpriced: NotRequired[bool]


class UsageDay(TypedDict):
    # `command` for plain commands that reached a metered host.
    adapter: str
    # `None` for runs that named an adapter alone.
    agent: str | None
    # A part of the input.
    cacheWriteTokens: NotRequired[int]
    cachedInputTokens: int
    # By the models' prices, or else as the CLI reports it.
    costUsd: float | None
    day: str
    # Some answer lacked its usage, so its tokens were estimated from its size.
    estimated: NotRequired[bool]
    # Those read from a cache are included.
    inputTokens: int
    outputTokens: int
    # More may have been used than this.
    partial: NotRequired[bool]
    runs: int
    # A part of the output.
    thinkingTokens: NotRequired[int]
    # Some model has no price, so the cost lacks its tokens or is the CLI's own figure.
    unpriced: NotRequired[bool]


class UsageReport(TypedDict):
    # The caller's daily budgets, and those of the named agents.
    budgets: NotRequired[list[DailyBudget]]
    days: list[UsageDay]
    total: Usage


class UsedPolicy(TypedDict):
    # Of a policy that the client sent, salted with the run's id.
    digest: str | None
    name: str


class Verdict(TypedDict):
    # `read`, `write` or `deny` for a path; `allow` or `deny` for a host.
    access: str
    rule: str
    subject: str


class WaitingFollowUp(TypedDict):
    # Its run will have this id.
    id: str
    # The first 4 KiB.
    message: str


Why = TypedDict("Why", {"class": "FaultClass", "evidence": "list[Event]", "inferred": "bool", "policy": "str | None", "remedy": "str | None", "summary": "str"})


class WorkspaceSource(TypedDict):
    # A URL to clone, with the request's own network rules and credentials.
    git: NotRequired[str | None]
    # With `git`, the branch, tag or commit to check out.
    ref: NotRequired[str | None]
    # An earlier run, whose workspace this one works in too.
    run: NotRequired[str | None]


Accepted: TypeAlias = 'dict[str, Any]'
ActivityKind: TypeAlias = 'Literal["created", "follow_up", "follow_up_dropped", "changes_requested", "needs_human", "timeout", "stopped", "system_recovery", "fetched", "fetch_failed", "cleaned_up", "synced", "other", "setup", "command"]'
AdapterState: TypeAlias = 'Literal["checking", "not_found", "ready", "broken"]'
AgentStatus: TypeAlias = 'Literal["idle", "planning", "executing", "complete", "failed", "needs-human"]'
Answer: TypeAlias = 'Literal["allow_once", "allow_run", "allow_always", "deny"]'
ApprovalState: TypeAlias = 'Literal["pending", "allowed_once", "allowed_for_run", "denied", "no_approver", "timed_out", "withdrawn"]'
Capability: TypeAlias = 'Literal["model", "resume", "mcpServers", "interactive", "login", "events", "turns"]'
ChangeKind: TypeAlias = 'Literal["added", "modified", "deleted"]'
CheckpointStage: TypeAlias = 'Literal["start", "turn", "end"]'
Concern: TypeAlias = 'Literal["other", "quiet", "loop", "retry", "background", "mcp", "damaged", "survivors", "held", "git", "login", "tmp", "settings", "certificate", "dumpable", "checkpoint", "budget"]'
DenialKind: TypeAlias = 'Literal["network", "file", "push"]'
Enforcement: TypeAlias = 'Literal["cgroup", "keeper"]'
Env: TypeAlias = 'dict[str, str]'
Event: TypeAlias = 'EventStarted | EventStdoutText | EventStdoutBase64 | EventStderrText | EventStderrBase64 | EventWarning | EventDenied | EventApproval | EventActivity | EventTraffic | EventSnapshot | EventSession | EventTitle | EventMessage | EventToolStarted | EventToolFinished | EventUsage | EventResult | EventTampered | EventSigned | EventExtended | EventEnded | EventHeld | EventCheckpoint | EventRequest | EventPrompt | EventBudget | EventExecStarted | EventExecStdoutText | EventExecStdoutBase64 | EventExecStderrText | EventExecStderrBase64 | EventExecEnded | EventTransfer | EventGranted | EventRevised | EventPublished | EventInterrupted | EventUnknown'
FaultClass: TypeAlias = 'Literal["unknown", "environment", "tool_misuse", "reasoning", "none"]'
FileStatus: TypeAlias = 'Literal["added", "modified", "deleted", "renamed"]'
LogLevel: TypeAlias = 'Literal["error", "warn", "info", "debug", "trace"]'
McpTransport: TypeAlias = 'Literal["stdio", "http", "sse"]'
Mode: TypeAlias = 'Literal["edit", "plan", "review"]'
NetworkMode: TypeAlias = 'Literal["none", "allowlist", "open"]'
PolicyRef: TypeAlias = 'str | PolicyRefName'
Protection: TypeAlias = 'Literal["files", "deny", "protect", "network", "processes", "seccomp", "no_privileges", "environment", "tree_kill", "cpu_limit", "root_user", "absent_path", "replaced_by_host", "glob_at_launch", "linked_path", "shared_proc", "shared_shm", "shared_loopback", "metadata", "signals", "trust_service", "host_ports"]'
Reason: TypeAlias = 'Literal["exited", "signaled", "spawn_error", "agent_error", "no_result", "loop", "memory_limit", "process_limit", "output_limit", "disk_full", "sandbox_breach", "quiet_timeout", "wall_timeout", "stopped_by_user", "client_gone", "shutdown", "keeper_lost", "host_restart", "budget"]'
SandboxState: TypeAlias = 'Literal["on", "off", "unavailable"]'
SettingsSource: TypeAlias = 'Literal["user", "none", "auto"]'
Stage: TypeAlias = 'Literal["queued", "started", "ended"]'
State: TypeAlias = 'Literal["queued", "running", "succeeded", "failed", "timed_out", "stopped", "lost"]'
Stream: TypeAlias = 'Literal["claude", "codex", "gemini", "opencode", "copilot", "text", "acp"]'
TaskEvent: TypeAlias = 'TaskEventStarted | TaskEventStdoutText | TaskEventStdoutBase64 | TaskEventStderrText | TaskEventStderrBase64 | TaskEventWarning | TaskEventDenied | TaskEventApproval | TaskEventActivity | TaskEventTraffic | TaskEventSnapshot | TaskEventSession | TaskEventTitle | TaskEventMessage | TaskEventToolStarted | TaskEventToolFinished | TaskEventUsage | TaskEventResult | TaskEventTampered | TaskEventSigned | TaskEventExtended | TaskEventEnded | TaskEventHeld | TaskEventCheckpoint | TaskEventRequest | TaskEventPrompt | TaskEventBudget | TaskEventExecStarted | TaskEventExecStdoutText | TaskEventExecStdoutBase64 | TaskEventExecStderrText | TaskEventExecStderrBase64 | TaskEventExecEnded | TaskEventTransfer | TaskEventGranted | TaskEventRevised | TaskEventPublished | TaskEventInterrupted | TaskEventUnknown'
