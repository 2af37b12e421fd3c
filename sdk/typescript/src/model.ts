// The API's types. `cargo xtask sdk --write` makes this file from the OpenAPI document.

export type Accepted = Record<string, unknown>;
export type ActivityKind = "created" | "follow_up" | "follow_up_dropped" | "changes_requested" | "needs_human" | "timeout" | "stopped" | "system_recovery" | "fetched" | "fetch_failed" | "cleaned_up" | "synced" | "other" | "setup" | "command";
export type AdapterState = "checking" | "not_found" | "ready" | "broken";
export type AgentStatus = "idle" | "planning" | "executing" | "complete" | "failed" | "needs-human";
export type Answer = "allow_once" | "allow_run" | "allow_always" | "deny";
export type ApprovalState = "pending" | "allowed_once" | "allowed_for_run" | "denied" | "no_approver" | "timed_out" | "withdrawn";
export type Capability = "model" | "resume" | "mcpServers" | "interactive" | "login" | "events" | "turns";
export type ChangeKind = "added" | "modified" | "deleted";
export type CheckpointStage = "start" | "turn" | "end";
export type Concern = "other" | "quiet" | "loop" | "retry" | "background" | "mcp" | "damaged" | "survivors" | "held" | "git" | "login" | "tmp" | "settings" | "certificate" | "dumpable" | "checkpoint" | "budget";
export type DenialKind = "network" | "file" | "push";
export type Enforcement = "cgroup" | "keeper";
export type Env = Record<string, string>;
export type Event = EventStarted | EventStdoutText | EventStdoutBase64 | EventStderrText | EventStderrBase64 | EventWarning | EventDenied | EventApproval | EventActivity | EventTraffic | EventSnapshot | EventSession | EventTitle | EventMessage | EventToolStarted | EventToolFinished | EventUsage | EventResult | EventTampered | EventSigned | EventExtended | EventEnded | EventHeld | EventCheckpoint | EventRequest | EventPrompt | EventBudget | EventExecStarted | EventExecStdoutText | EventExecStdoutBase64 | EventExecStderrText | EventExecStderrBase64 | EventExecEnded | EventTransfer | EventGranted | EventRevised | EventPublished | EventInterrupted | EventUnknown;
export type FaultClass = "unknown" | "environment" | "tool_misuse" | "reasoning" | "none";
export type FileStatus = "added" | "modified" | "deleted" | "renamed";
export type LogLevel = "error" | "warn" | "info" | "debug" | "trace";
export type McpTransport = "stdio" | "http" | "sse";
export type Mode = "edit" | "plan" | "review";
export type NetworkMode = "none" | "allowlist" | "open";
export type PolicyRef = string | PolicyRefName;
export type Protection = "files" | "deny" | "protect" | "network" | "processes" | "seccomp" | "no_privileges" | "environment" | "tree_kill" | "cpu_limit" | "root_user" | "absent_path" | "replaced_by_host" | "glob_at_launch" | "linked_path" | "shared_proc" | "shared_shm" | "shared_loopback" | "metadata" | "signals" | "trust_service" | "host_ports";
export type Reason = "exited" | "signaled" | "spawn_error" | "agent_error" | "no_result" | "loop" | "memory_limit" | "process_limit" | "output_limit" | "disk_full" | "sandbox_breach" | "quiet_timeout" | "wall_timeout" | "stopped_by_user" | "client_gone" | "shutdown" | "keeper_lost" | "host_restart" | "budget";
export type SandboxState = "on" | "off" | "unavailable";
export type SettingsSource = "user" | "none" | "auto";
export type Stage = "queued" | "started" | "ended";
export type State = "queued" | "running" | "succeeded" | "failed" | "timed_out" | "stopped" | "lost";
export type Stream = "claude" | "codex" | "gemini" | "opencode" | "copilot" | "text" | "acp";
export type TaskEvent = TaskEventStarted | TaskEventStdoutText | TaskEventStdoutBase64 | TaskEventStderrText | TaskEventStderrBase64 | TaskEventWarning | TaskEventDenied | TaskEventApproval | TaskEventActivity | TaskEventTraffic | TaskEventSnapshot | TaskEventSession | TaskEventTitle | TaskEventMessage | TaskEventToolStarted | TaskEventToolFinished | TaskEventUsage | TaskEventResult | TaskEventTampered | TaskEventSigned | TaskEventExtended | TaskEventEnded | TaskEventHeld | TaskEventCheckpoint | TaskEventRequest | TaskEventPrompt | TaskEventBudget | TaskEventExecStarted | TaskEventExecStdoutText | TaskEventExecStdoutBase64 | TaskEventExecStderrText | TaskEventExecStderrBase64 | TaskEventExecEnded | TaskEventTransfer | TaskEventGranted | TaskEventRevised | TaskEventPublished | TaskEventInterrupted | TaskEventUnknown;

export interface AdapterInfo {
  capabilities: Array<Capability>;
  checkedAt: string | null;
  /** Its private home, where its settings and sessions are. */
  home: string;
  hosts: Array<string>;
  /** The variables of which any one is a credential. */
  keys: Array<string>;
  /** What is wrong, and how to mend it. */
  message: string | null;
  name: string;
  /** The program, with its links resolved. */
  path: string | null;
  state: AdapterState;
  version: string | null;
}

export interface AdapterList {
  adapters: Array<AdapterInfo>;
}

export interface AgentInfo {
  adapter: string;
  mode: Mode | null;
  model: string | null;
  name: string;
  policies: Array<string>;
  quietTimeoutMs: number | null;
  runs: RunCounts;
  timeoutMs: number | null;
}

export interface AgentList {
  agents: Array<AgentInfo>;
}

export interface ApplyRequest {
  /** Do nothing unless what is held still has this digest. */
  digest?: string | null;
  /** Drop the changes instead. */
  discard?: boolean;
  /** Apply a change even if it has a conflict. */
  force?: boolean;
  /** Only the changes at or below these paths. A relative path starts at the workspace. */
  paths?: Array<string>;
}

export interface Approval {
  command: Array<string>;
  decidedBy: string | null;
  expiresAt: string;
  /** The run's id, a hyphen and a number. */
  id: string;
  kind: DenialKind;
  /** The person who answered, as the caller in `decidedBy` named them. */
  onBehalfOf?: string | null;
  rule: string;
  runId: string;
  state: ApprovalState;
  target: string;
}

export interface ApprovalAnswer {
  decision: Answer;
  /** For an agent server: the person who answered. pinfold records the name, and cannot check it. */
  onBehalfOf?: string | null;
}

export interface ApprovalList {
  approvals: Array<Approval>;
}

export interface Budget {
  maxCostUsd: number | null;
  maxTokens: number | null;
}

export interface ChangeCounts {
  added: number;
  deleted: number;
  /** Changes in git's own directories, which the other counts leave out. */
  git: number;
  modified: number;
}

export interface ChangeList {
  changes: Array<PathChange>;
  /** Of all the changes, listed or not. */
  counts: ChangeCounts;
  /** The first 100 paths that the first checkpoint does not cover. */
  skipped: Array<SkippedPath>;
  /** Whether `changes` is cut short. */
  truncated: boolean;
  warnings: Array<string>;
}

export interface Checkpoint {
  /** What the store did not have yet. */
  addedBytes: number;
  /** The size of those files. */
  bytes: number;
  /** At the end: what the run changed. */
  changes: ChangeCounts | null;
  files: number;
  /** Whether the store had no other checkpoint of this workspace. */
  first: boolean;
  /** The first 100 of what it does not cover. */
  skipped: Array<SkippedPath>;
  skippedCount: number;
  stage: CheckpointStage;
  /** The number of the turn that has ended, from 1. */
  turn: number | null;
}

export interface CheckpointPolicy {
  /** A larger file is left out. */
  max_size?: string | number | null;
  /** Paths to leave out, written as in a `.gitignore`. `!node_modules` keeps a directory that is skipped by default. */
  skip?: Array<string>;
}

export interface Cleanup {
  success: boolean;
  /** With `dryRun`: whether the checkout holds work that is nowhere else. */
  unsaved?: boolean | null;
}

export interface CliFlags {
  /** Each of these, as the only argument, asks the CLI about itself. */
  about: Array<string>;
  /** Those whose value is a list with commas. */
  commas: Array<string>;
  /** The directory to work in. `{}` stands for a first argument that is spelled as a path. */
  cwd: Array<string>;
  /** A directory to make, and to make files in. */
  logs: Array<string>;
  /** A file to make. */
  output: Array<string>;
  /** A file or directory to read. */
  read: Array<string>;
  /** Free text, even if it looks like a flag. */
  text: Array<string>;
  /** Those whose relative paths start where the CLI was started, whatever `cwd` says. */
  unmoved: Array<string>;
  /** Those of the flags above that take every argument up to the next flag. */
  variadic: Array<string>;
  /** A further directory to work in. */
  write: Array<string>;
}

export interface Collected {
  bytes: number;
  dryRun: boolean;
  /** How many runs would have gone but for `min_retention`. */
  retained: number;
  runs: Array<string>;
  tasks: Array<string>;
}

export interface CommandLineInfo {
  /** Whether the caller may let a CLI start a sandbox of its own, and that sandbox would work. */
  canNest: boolean;
  /** False if the daemon's sandbox is off. */
  confined: boolean;
  flags: CliFlags;
  stream: Stream;
}

export interface CredentialPolicy {
  /** By default `GET /**`. */
  allow?: Array<string> | null;
  ask?: Array<string>;
  delete?: Array<string>;
  /** The variable in which the agent finds the placeholder. */
  env?: string | null;
  hosts?: Array<string>;
  push?: Array<string>;
}

export interface DailyBudget {
  maxCostUsd: number | null;
  maxTokens: number | null;
  spent: Spend;
  /** The table of config.toml that sets it, such as `callers.alice`. */
  table: string;
}

export interface Denial {
  /** The same as a line of policy, where adding one would do. */
  allowedBy: PolicyLine | null;
  /** The process that asked; empty if it was gone before it could be named. */
  command: Array<string>;
  /** The adapter's CLI is known to try this host, and to do without it. */
  incidental: boolean;
  /** It was read from the agent's error output, and found to be what the policy would do. */
  inferred: boolean;
  kind: DenialKind;
  /** The command that allows it while the run is live, where one can. */
  liveRemedy?: string | null;
  /** What would allow it. */
  remedy: string;
  rule: string;
  target: string;
}

export interface DenialCount {
  /** The same as a line of policy, where adding one would do. */
  allowedBy: PolicyLine | null;
  /** The process that asked; empty if it was gone before it could be named. */
  command: Array<string>;
  count: number;
  /** The adapter's CLI is known to try this host, and to do without it. */
  incidental: boolean;
  /** It was read from the agent's error output, and found to be what the policy would do. */
  inferred: boolean;
  kind: DenialKind;
  /** The command that allows it while the run is live, where one can. */
  liveRemedy?: string | null;
  /** What would allow it. */
  remedy: string;
  rule: string;
  target: string;
}

export interface Diff {
  additions: number;
  deletions: number;
  diff: string;
  files: Array<FileChange>;
  /** Whether `diff` or `files` is cut short, or leaves out what cannot be read. */
  truncated: boolean;
}

export interface EnvPolicy {
  /** Names to take from the caller's environment; `*` matches any run of characters. */
  pass?: Array<string>;
  set?: Env;
}

export interface ErrorBody {
  code: string;
  error: string;
}

export interface EventActivity {
  kind: ActivityKind;
  message: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "activity";
}

export interface EventApproval {
  command: Array<string>;
  decidedBy: string | null;
  expiresAt: string;
  /** The run's id, a hyphen and a number. */
  id: string;
  kind: DenialKind;
  /** The person who answered, as the caller in `decidedBy` named them. */
  onBehalfOf?: string | null;
  rule: string;
  runId: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  state: ApprovalState;
  target: string;
  time: string;
  type: "approval";
}

export interface EventBudget {
  maxCostUsd: number | null;
  maxTokens: number | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "budget";
}

export interface EventCheckpoint {
  /** What the store did not have yet. */
  addedBytes: number;
  /** The size of those files. */
  bytes: number;
  /** At the end: what the run changed. */
  changes: ChangeCounts | null;
  files: number;
  /** Whether the store had no other checkpoint of this workspace. */
  first: boolean;
  /** Counts from 1, with no gaps. */
  seq: number;
  /** The first 100 of what it does not cover. */
  skipped: Array<SkippedPath>;
  skippedCount: number;
  stage: CheckpointStage;
  time: string;
  /** The number of the turn that has ended, from 1. */
  turn: number | null;
  type: "checkpoint";
}

export interface EventDenied {
  /** The same as a line of policy, where adding one would do. */
  allowedBy: PolicyLine | null;
  /** The process that asked; empty if it was gone before it could be named. */
  command: Array<string>;
  /** The adapter's CLI is known to try this host, and to do without it. */
  incidental: boolean;
  /** It was read from the agent's error output, and found to be what the policy would do. */
  inferred: boolean;
  kind: DenialKind;
  /** The command that allows it while the run is live, where one can. */
  liveRemedy?: string | null;
  /** What would allow it. */
  remedy: string;
  rule: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  target: string;
  time: string;
  type: "denied";
}

export interface EventEnded {
  durationMs: number | null;
  exitCode: number | null;
  /** The agent declared a success and did not exit, so pinfold ended it. */
  lingered?: boolean;
  /** A sentence for people, when pinfold ended or refused the run. */
  message: string | null;
  reason: Reason;
  resources: Resources | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  signal: string | null;
  state: State;
  stoppedBy: string | null;
  time: string;
  type: "ended";
}

export interface EventExecEnded {
  execId: number;
  exitCode: number | null;
  /** A sentence for people, when the command did not start or did not end by itself. */
  message: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  signal: string | null;
  state: State;
  time: string;
  type: "exec_ended";
}

export interface EventExecStarted {
  /** The caller who asked for it. */
  by: string;
  command: Array<string>;
  cwd: string | null;
  /** Counts from 1 in each run. */
  execId: number;
  idempotency: Idempotency | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  tty: boolean;
  type: "exec_started";
}

export interface EventExecStderrBase64 {
  base64: string;
  execId: number;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "exec_stderr";
}

export interface EventExecStderrText {
  execId: number;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "exec_stderr";
}

export interface EventExecStdoutBase64 {
  base64: string;
  execId: number;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "exec_stdout";
}

export interface EventExecStdoutText {
  execId: number;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "exec_stdout";
}

export interface EventExtended {
  busyTimeoutMs: number | null;
  quietTimeoutMs: number | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  timeoutMs: number | null;
  type: "extended";
}

export interface EventGranted {
  by: string;
  grants: Grants;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "granted";
}

export interface EventHeld {
  kind: ChangeKind;
  path: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "held";
}

export interface EventInterrupted {
  by: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "interrupted";
}

export interface EventMessage {
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "message";
}

export interface EventPage {
  events: Array<Event>;
  /** The `after` that continues from here. */
  next: number;
}

export interface EventPrompt {
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "prompt";
}

export interface EventPublished {
  ports: Array<PublishedPort>;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "published";
}

export interface EventRequest {
  /** The name of the credential whose placeholder it had, or `login` for the user's own login. */
  credential: string | null;
  host: string;
  method: string;
  path: string;
  port: number;
  /** Counts from 1, with no gaps. */
  seq: number;
  /** The server's, or the proxy's own if it refused. `None` if no answer came. */
  status: number | null;
  time: string;
  type: "request";
}

export interface EventResult {
  ok: boolean;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "result";
}

export interface EventRevised {
  changes: Array<string>;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "revised";
}

export interface EventSession {
  /** Counts from 1, with no gaps. */
  seq: number;
  sessionId: string;
  time: string;
  type: "session";
}

export interface EventSigned {
  /** `ssh`, `openpgp` or `x509`. */
  format: string;
  /** `commit` or `tag`. */
  object: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  /** The id of a commit's tree, or of what a tag points at. */
  target: string;
  time: string;
  type: "signed";
}

export interface EventSnapshot {
  processes: Array<ProcessState>;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "snapshot";
}

export interface EventStarted {
  limitsEnforcedBy: Enforcement;
  pid: number;
  /** Where an adapter's CLI was found. */
  program?: string | null;
  sandbox: SandboxReport;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "started";
}

export interface EventStderrBase64 {
  base64: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "stderr";
}

export interface EventStderrText {
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "stderr";
}

export interface EventStdoutBase64 {
  base64: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "stdout";
}

export interface EventStdoutText {
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "stdout";
}

export interface EventTampered {
  path: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "tampered";
}

export interface EventTitle {
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  title: string;
  type: "title";
}

export interface EventToolFinished {
  exitCode: number | null;
  name: string;
  ok: boolean;
  output: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  toolId: string;
  type: "tool_finished";
}

export interface EventToolStarted {
  input: unknown;
  name: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  toolId: string;
  type: "tool_started";
}

export interface EventTraffic {
  hosts: Array<HostTraffic>;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "traffic";
}

export interface EventTransfer {
  by: string;
  ok: boolean;
  path: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "transfer";
  /** Into the run, and not out of it. */
  upload: boolean;
}

export interface EventUnknown {
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "unknown";
}

export interface EventUsage {
  /** A part of the input. */
  cacheWriteTokens?: number;
  cachedInputTokens: number;
  /** By the models' prices, or else as the CLI reports it. */
  costUsd: number | null;
  /** Some answer lacked its usage, so its tokens were estimated from its size. */
  estimated?: boolean;
  /** Those read from a cache are included. */
  inputTokens: number;
  outputTokens: number;
  /** More may have been used than this. */
  partial?: boolean;
  /** Counts from 1, with no gaps. */
  seq: number;
  /** A part of the output. */
  thinkingTokens?: number;
  time: string;
  type: "usage";
  /** Some model has no price, so the cost lacks its tokens or is the CLI's own figure. */
  unpriced?: boolean;
}

export interface EventWarning {
  about?: Concern | null;
  message: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "warning";
}

export interface Exec {
  by: string;
  command: Array<string>;
  endedAt: string | null;
  exitCode: number | null;
  id: number;
  message: string | null;
  runId: string;
  signal: string | null;
  startedAt: string;
  state: State;
  stderr: string;
  stderrBase64: string | null;
  /** A byte that is not UTF-8 becomes U+FFFD. A list leaves the output empty. */
  stdout: string;
  /** The exact bytes, where they are not UTF-8. */
  stdoutBase64: string | null;
  /** Not all of the output is here, as when a stream is over 4 MiB. The command's events have the rest. */
  truncated: boolean;
}

export interface ExecEnd {
  execId: number;
  exitCode: number | null;
  /** A sentence for people, when the command did not start or did not end by itself. */
  message: string | null;
  signal: string | null;
  state: State;
}

export interface ExecPage {
  execs: Array<Exec>;
  /** The `after` that gives the next page, if there is one. */
  next: number | null;
}

export interface ExecRequest {
  /** Kill the command once nobody has waited for it or followed its events for this long. */
  abandonAfterMs?: number | null;
  /** End the command when the process that asked for it is gone. */
  attached?: boolean;
  command?: Array<string>;
  /** By default the run's own, at which a relative path starts too. */
  cwd?: string | null;
  /** On top of the run's environment. */
  env?: Env;
  /** Keep stdin open for more. */
  openStdin?: boolean;
  stdin?: string | null;
  timeoutMs?: number | null;
  tty?: boolean;
  ttySize?: TerminalSize | null;
  /** The same as the query's `wait`. */
  wait?: boolean | null;
}

export interface ExecStart {
  /** The caller who asked for it. */
  by: string;
  command: Array<string>;
  cwd: string | null;
  /** Counts from 1 in each run. */
  execId: number;
  idempotency: Idempotency | null;
  tty: boolean;
}

export interface Extension {
  costUsd?: number | null;
  quietTimeoutMs?: number;
  timeoutMs?: number;
  tokens?: number | null;
}

export interface FileChange {
  additions: number;
  binary: boolean;
  deletions: number;
  /** For a rename. */
  oldPath: string | null;
  path: string;
  status: FileStatus;
}

export interface FileGrants {
  read?: Array<string>;
  write?: Array<string>;
}

export interface FilePolicy {
  deny?: Array<string>;
  devices?: Array<string>;
  /** A run's changes to these are held for `pinfold apply`, and the real files are watched. */
  protect?: Array<string>;
  read?: Array<string>;
  write?: Array<string>;
}

export interface FollowUp {
  /** Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`. */
  abandonAfterMs?: number | null;
  /** With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes. */
  acp?: boolean;
  adapter?: string | null;
  add?: RunAdditions | null;
  agent?: string | null;
  args?: Array<string>;
  callerEnv?: Env;
  /** Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails. */
  checkpoint?: boolean | null;
  /** Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails. */
  checkpointByDefault?: boolean;
  command?: Array<string>;
  env?: Env;
  home?: string | null;
  labels?: Record<string, string>;
  mcpServers?: Record<string, McpServer>;
  message: string;
  mode?: Mode | null;
  model?: string | null;
  openStdin?: boolean;
  /** `args` are the CLI's whole command line, and the CLI's streams are the caller's. */
  passthrough?: boolean;
  pipes?: Pipes;
  policies?: Array<PolicyRef>;
  policy?: Policy | null;
  prompt?: string | null;
  quietTimeoutMs?: number | null;
  settings?: SettingsSource | null;
  stdin?: string | null;
  timeoutMinutes?: number | null;
  timeoutMs?: number | null;
  tty?: boolean;
  ttySize?: TerminalSize | null;
  umask?: number | null;
  user?: string | null;
}

export interface FollowUpList {
  followUps: Array<WaitingFollowUp>;
}

export interface Found {
  run: Run;
  /** The words around a match, as plain text. */
  snippet: string;
}

export interface GitPolicy {
  /** Whether the run's commits and tags may be signed with the user's key, which stays outside the run. */
  sign?: boolean | null;
}

export interface Grants {
  /** Also allow the hosts to later runs in this workspace. */
  always?: boolean;
  files?: FileGrants;
  network?: NetworkGrants;
}

export interface Health {
  apiVersion: number;
  connections: number;
  gitSha: string;
  name: string;
  schemaVersion: number;
  /** Names the state directory, and stays the same across restarts. */
  serverId: string;
  status: string;
  uptimeSeconds: number;
  version: string;
}

export interface HeldChange {
  /** The host's file has changed since then, or the host is on another branch. */
  conflict: boolean;
  /** What applying this change would do to the host's file. An agent wrote the text. */
  diff: string;
  kind: ChangeKind;
  path: string;
  /** The last run that changed this path. */
  runId: string;
}

export interface HeldChanges {
  changes: Array<HeldChange>;
  /** Stands for all that is held for the run, as it was before any of it was applied. */
  digest: string;
  /** About changes that could not be held. */
  warnings: Array<string>;
}

export interface HostInfo {
  draining: boolean;
  limits: HostLimits;
  logLevel: LogLevel;
  pid: number;
  /** The caller's runs; everyone's, for root. */
  runs: RunCounts;
  sandbox: SandboxStatus;
  /** Whether this is `serve --system`. */
  system: boolean;
  /** Whether a run request may have `settings`, which an older daemon refuses. */
  takesSettings: boolean;
  version: string;
}

export interface HostLimits {
  enforcedBy: Enforcement;
  maxQueued: number;
  maxRequestBytes: number;
  maxRuns: number;
}

export interface HostTraffic {
  bytesReceived: number;
  bytesSent: number;
  connections: number;
  /** `HOST:PORT`, or `other` for all beyond the first [`Self::MOST`]. */
  target: string;
}

export interface Idempotency {
  key: string;
  request: string;
}

export interface Inspection {
  /** The keys of `[checkpoint]`. */
  checkpoint: Array<Setting>;
  /** The rules of each credential. Each has the key that lists it, such as `credentials.forge.allow`. */
  credentials: Array<Setting>;
  /** Where the command would start. An older daemon leaves it out. */
  cwd: string;
  /** The keys of `[git]`. */
  git: Array<Setting>;
  /** Each is `allow`, `deny`, or the address that it is pinned to. */
  hosts: Array<Setting>;
  limits: Array<Setting>;
  networkMode: NetworkMode;
  /** Each is `read`, `write`, `deny` or `device`. The most specific applies. */
  paths: Array<Setting>;
  sandbox: SandboxReport;
  user: string;
  /** Each is `pass` or `set`. Their values are never shown. */
  variables: Array<Setting>;
  /** On the path or host that was asked about. */
  verdict: Verdict | null;
  warnings: Array<string>;
  workspace: string;
}

export interface Lifecycle {
  cursor: number;
  exitCode: number | null;
  labels: Record<string, string>;
  reason: Reason | null;
  runId: string;
  signal: string | null;
  state: State;
  task: string | null;
  time: string;
  type: Stage;
}

export interface LifecyclePage {
  events: Array<Lifecycle>;
  next: number;
}

export interface LimitPolicy {
  approval?: string | null;
  busy?: string | null;
  /** In US dollars. */
  cost?: string | number | null;
  cpu?: string | number | null;
  grace?: string | null;
  loop?: string | number | null;
  memory?: string | number | null;
  output?: string | number | null;
  processes?: string | number | null;
  quiet?: string | null;
  /** Input and output together. For a task, those of all its runs. */
  tokens?: string | number | null;
  wall?: string | null;
}

export interface LogLevelRequest {
  level: LogLevel;
}

export interface McpServer {
  args?: Array<string>;
  command?: string | null;
  env?: Env;
  headers?: Env;
  /** `stdio`, `http` or `sse`. By default the first for a `command`, and the second for a `url`. */
  type?: McpTransport | null;
  url?: string | null;
}

export interface NetworkGrants {
  allow?: Array<string>;
  /** Revokes these hosts, and closes the connections to them. */
  deny?: Array<string>;
  forward?: Array<number>;
  publish?: Array<number | string>;
}

export interface NetworkPolicy {
  allow?: Array<string>;
  ask?: Array<string>;
  deny?: Array<string>;
  /** Ports of the host's loopback, seen inside. */
  forward?: Array<number>;
  /** Pins a name to an address. A pin allows nothing by itself. */
  hosts?: Record<string, string>;
  /** On macOS, whether the run may listen on any port and reach its own servers. That opens the host's ports to it too. On Linux, a run can always reach its own servers, and this changes nothing. */
  listen?: boolean | null;
  /** Hosts of models, whose answers the proxy reads to count tokens. An adapter has its own here. This allows nothing. */
  meter?: Array<string>;
  mode?: NetworkMode | null;
  /** Ports inside, seen on the host's loopback. "HOST_PORT:PORT" names another port there, and 0 picks a free one. */
  publish?: Array<number | string>;
  sockets?: Array<string>;
}

export interface NewTask {
  /** Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`. */
  abandonAfterMs?: number | null;
  /** With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes. */
  acp?: boolean;
  adapter?: string | null;
  add?: RunAdditions | null;
  agent?: string | null;
  args?: Array<string>;
  autoCommit?: boolean | null;
  base?: string | null;
  callerEnv?: Env;
  /** Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails. */
  checkpoint?: boolean | null;
  /** Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails. */
  checkpointByDefault?: boolean;
  command?: Array<string>;
  env?: Env;
  home?: string | null;
  labels?: Record<string, string>;
  mcpServers?: Record<string, McpServer>;
  mode?: Mode | null;
  model?: string | null;
  name?: string | null;
  openStdin?: boolean;
  /** `args` are the CLI's whole command line, and the CLI's streams are the caller's. */
  passthrough?: boolean;
  pipes?: Pipes;
  policies?: Array<PolicyRef>;
  policy?: Policy | null;
  prompt?: string | null;
  quietTimeoutMs?: number | null;
  repo?: string | null;
  settings?: SettingsSource | null;
  setup?: TaskSetup | null;
  /** In place of `cwd`. */
  source?: WorkspaceSource | null;
  stdin?: string | null;
  timeoutMinutes?: number | null;
  timeoutMs?: number | null;
  tty?: boolean;
  ttySize?: TerminalSize | null;
  umask?: number | null;
  user?: string | null;
}

export interface PathChange {
  /** A directory is listed only if it is empty, is skipped, or has another mode. */
  directory: boolean;
  /** Whether it is in one of git's own directories. */
  git: boolean;
  kind: ChangeKind;
  /** From the workspace. */
  path: string;
  /** Why a checkpoint lacks its contents, if one does. */
  skipped: string | null;
}

export interface Pipes {
  stderr?: boolean;
  stdin?: boolean;
  stdout?: boolean;
}

export interface Policy {
  checkpoint?: CheckpointPolicy;
  credentials?: Record<string, CredentialPolicy>;
  env?: EnvPolicy;
  /** Named policies that come before this one. */
  extends?: Array<string>;
  files?: FilePolicy;
  git?: GitPolicy;
  limits?: LimitPolicy;
  network?: NetworkPolicy;
  sandbox?: SandboxPolicy;
}

export interface PolicyLine {
  key: string;
  value: string;
}

export interface PolicyRefName {
  name: string;
  policy: Policy;
}

export interface ProbeRequest {
  /** Its `PATH` is where the CLIs are looked for. */
  callerEnv?: Env;
  /** Look again, whatever was found before. */
  refresh?: boolean;
  user?: string | null;
  /** Answer only when no adapter is `checking`. */
  wait?: boolean;
}

export interface ProcessState {
  ageMs: number;
  blockedOn: string | null;
  command: Array<string>;
  cpuTimeMs: number;
  parent: number;
  /** As the host sees it, as is the next. */
  pid: number;
  /** `running`, `sleeping`, `uninterruptible`, `stopped` or `zombie`. */
  state: string;
}

export interface Progress {
  done: number;
  error: string | null;
  finished: boolean;
  /** `runs`, and then `search`. */
  stage: string;
  total: number;
}

export interface ProxiedRequest {
  /** The name of the credential whose placeholder it had, or `login` for the user's own login. */
  credential: string | null;
  host: string;
  method: string;
  path: string;
  port: number;
  /** The server's, or the proxy's own if it refused. `None` if no answer came. */
  status: number | null;
}

export interface PublishedPort {
  /** On the host's 127.0.0.1. */
  hostPort: number;
  /** In the run. */
  port: number;
}

export interface Resources {
  cpuTimeMs: number;
  peakMemoryBytes: number;
}

export interface Rework {
  /** Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`. */
  abandonAfterMs?: number | null;
  /** With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes. */
  acp?: boolean;
  adapter?: string | null;
  add?: RunAdditions | null;
  agent?: string | null;
  args?: Array<string>;
  callerEnv?: Env;
  /** Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails. */
  checkpoint?: boolean | null;
  /** Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails. */
  checkpointByDefault?: boolean;
  command?: Array<string>;
  env?: Env;
  home?: string | null;
  labels?: Record<string, string>;
  mcpServers?: Record<string, McpServer>;
  mode?: Mode | null;
  model?: string | null;
  note: string;
  openStdin?: boolean;
  /** `args` are the CLI's whole command line, and the CLI's streams are the caller's. */
  passthrough?: boolean;
  pipes?: Pipes;
  policies?: Array<PolicyRef>;
  policy?: Policy | null;
  prompt?: string | null;
  quietTimeoutMs?: number | null;
  settings?: SettingsSource | null;
  stdin?: string | null;
  timeoutMinutes?: number | null;
  timeoutMs?: number | null;
  tty?: boolean;
  ttySize?: TerminalSize | null;
  umask?: number | null;
  user?: string | null;
}

export interface Run {
  adapter: string | null;
  agent: string | null;
  /** The requests that wait for an approver. */
  approvals: Array<Approval>;
  /** Who asked for it. */
  caller: string;
  checkpoints: RunCheckpoints | null;
  /** Empty for an idle run. */
  command: Array<string>;
  createdAt: string;
  /** Where the command starts. */
  cwd: string;
  denials: Array<DenialCount>;
  durationMs: number | null;
  endedAt: string | null;
  /** How many commands callers have started in it. */
  execs: number;
  exitCode: number | null;
  /** The last changes to what it may reach, such as `allow example.com`. */
  grants: Array<string>;
  /** The protected files that it changed in its private copies. */
  held: Array<string>;
  /** The hosts that it reached. */
  hosts: Array<HostTraffic>;
  id: string;
  labels: Record<string, string>;
  lastOutputAt: string | null;
  limits: RunLimits;
  /** A sentence for people, when pinfold ended or refused the run. */
  message: string | null;
  mode: Mode;
  model: string | null;
  outputBytes: number;
  /** The main process, as the host sees it. */
  pid: number | null;
  /** The request's `policies`. */
  policies: Array<UsedPolicy>;
  /** All that it may do at its start, as one policy. A list of runs leaves this out. */
  policy?: Policy | null;
  /** Its ports that are seen on the host. */
  ports: Array<PublishedPort>;
  /** Where the adapter's CLI was found. */
  program: string | null;
  prompt: string | null;
  reason: Reason | null;
  resources: Resources | null;
  /** The agent's last words. */
  result: string | null;
  resumedFrom: string | null;
  sandbox: SandboxReport;
  /** The names of its credentials, of the variables of those that are the daemon's secrets, and of its own variables that are named like a secret. */
  secrets: Array<string>;
  sessionId: string | null;
  signal: string | null;
  /** What the earlier runs of its task have spent of its budget. */
  spentBefore: Spend | null;
  startedAt: string | null;
  state: State;
  stoppedBy: string | null;
  stream: Stream | null;
  /** The protected files that changed. */
  tampered: Array<string>;
  task: string | null;
  /** The first prompt of an interactive session. */
  title: string | null;
  traceId: string | null;
  tty: boolean;
  /** What this run used, without the earlier runs of its session. */
  usage: Usage | null;
  /** Who it runs as. */
  user: string;
  /** The tree that the run works on, which holds `cwd`. An older daemon leaves it out. */
  workspace: string;
}

export interface RunAdditions {
  env?: Env;
  policies?: Array<PolicyRef>;
  policy?: Policy | null;
}

export interface RunCheckpoints {
  /** What they added to the store, apart from a workspace's first checkpoint. */
  addedBytes: number;
  /** The size of the files in the largest. */
  bytes: number;
  /** What the run changed, once it has ended. */
  changes: ChangeCounts | null;
  /** The last turn that has one. */
  turns: number;
}

export interface RunCounts {
  queued: number;
  running: number;
}

export interface RunLimits {
  busyTimeoutMs: number | null;
  cpu: number | null;
  /** What holds the run to its memory and process limits, once it has started. */
  enforcedBy: Enforcement | null;
  graceMs: number;
  maxCostUsd: number | null;
  maxTokens: number | null;
  memoryBytes: number | null;
  outputBytes: number | null;
  processes: number | null;
  quietTimeoutMs: number | null;
  timeoutMs: number | null;
}

export interface RunPage {
  /** The `after` that gives the next page, if there is one. */
  next: number | null;
  runs: Array<Run>;
}

export interface RunRequest {
  /** Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`. */
  abandonAfterMs?: number | null;
  /** With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes. */
  acp?: boolean;
  adapter?: string | null;
  agent?: string | null;
  /** With `attached` or `abandonAfterMs`: the caller follows the run's events, and so counts as its approver. */
  answersApprovals?: boolean;
  args?: Array<string>;
  attached?: boolean;
  callerEnv?: Env;
  /** Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails. */
  checkpoint?: boolean | null;
  /** Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails. */
  checkpointByDefault?: boolean;
  command?: Array<string>;
  /** Where the command starts, as an absolute path. Required, except with `source`, `login` or `resume`. */
  cwd?: string;
  env?: Env;
  home?: string | null;
  /** In place of a command: a sandbox that waits for commands and files. */
  idle?: boolean;
  labels?: Record<string, string>;
  login?: boolean;
  mcpServers?: Record<string, McpServer>;
  mode?: Mode | null;
  model?: string | null;
  openStdin?: boolean;
  /** `args` are the CLI's whole command line, and the CLI's streams are the caller's. */
  passthrough?: boolean;
  pipes?: Pipes;
  policies?: Array<PolicyRef>;
  policy?: Policy | null;
  prompt?: string | null;
  quietTimeoutMs?: number | null;
  resume?: string | null;
  settings?: SettingsSource | null;
  /** In place of `cwd`. */
  source?: WorkspaceSource | null;
  stdin?: string | null;
  timeoutMs?: number | null;
  tty?: boolean;
  ttySize?: TerminalSize | null;
  umask?: number | null;
  user?: string | null;
  /** The tree that the run works on, as an absolute path. `cwd` must lie inside it, and is its default. */
  workspace?: string | null;
  /** The client chose `workspace`, a repository's top, for a user who named only `cwd`. Relative paths then start at `cwd`, and the keeper refuses a repository that is not plainly the user's own. */
  workspaceInferred?: boolean;
}

export interface SandboxPolicy {
  /** Whether the agent may create user namespaces, for a sandbox of its own. */
  nested?: boolean | null;
  /** Refuse the run if any of these would be a gap. */
  require?: Array<Protection>;
}

export interface SandboxReport {
  backend: string;
  enforced: Array<Protection>;
  gaps: Array<Protection>;
}

export interface SandboxStatus {
  backend: string | null;
  enforced: Array<Protection>;
  gaps: Array<Protection>;
  hint: string | null;
  /** The startup line. */
  note: string;
  state: SandboxState;
}

export interface SavedHosts {
  hosts: Array<string>;
  workspace: string;
}

export interface SearchResults {
  results: Array<Found>;
}

export interface Setting {
  /** The layer that it came from. */
  layer: string;
  name: string;
  value: string;
}

export interface SignalRequest {
  signal: string;
}

export interface SkippedPath {
  path: string;
  /** Such as `rebuildable` or `too large`. */
  reason: string;
}

export interface Spend {
  costUsd: number;
  tokens: number;
}

export interface Task {
  adapter: string | null;
  agent: string | null;
  agentStatus: AgentStatus;
  autoCommit: boolean;
  base: string;
  baseCommit: string;
  /** In the repository, where the agent's commits are fetched to. */
  branch: string;
  /** What the checkout had and the branch did not, after the last run. A merge of the branch leaves that out. */
  branchLacks: string | null;
  /** Its path, while there is one. */
  checkout: string | null;
  command: Array<string>;
  createdAt: string;
  /** How many wait for the live run to end. */
  followUps: number;
  /** The commit that was last fetched there. */
  head: string | null;
  id: string;
  /** Whether a keeper holds the lock of its run. A run that is queued has none yet. */
  isRunning: boolean;
  labels: Record<string, string>;
  name: string | null;
  prompt: string | null;
  /** Why it has failed, or needs a human. */
  reason: string | null;
  repo: string;
  reworkRounds: number;
  /** The latest of `runs` that did more than commit, and its state. */
  runId: string | null;
  runState: State | null;
  runs: Array<string>;
  setup: TaskSetup | null;
  /** What all its runs have used. */
  spent: Spend;
  /** The wall limit of each run, in two units. */
  timeoutMinutes: number | null;
  timeoutMs: number | null;
  updatedAt: string;
  user: string;
  waiting: Array<WaitingFollowUp>;
}

export interface TaskChange {
  /** Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`. */
  abandonAfterMs?: number | null;
  /** With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes. */
  acp?: boolean;
  adapter?: string | null;
  add?: RunAdditions | null;
  agent?: string | null;
  args?: Array<string>;
  callerEnv?: Env;
  /** Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails. */
  checkpoint?: boolean | null;
  /** Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails. */
  checkpointByDefault?: boolean;
  command?: Array<string>;
  env?: Env;
  home?: string | null;
  labels?: Record<string, string>;
  mcpServers?: Record<string, McpServer>;
  mode?: Mode | null;
  model?: string | null;
  openStdin?: boolean;
  /** `args` are the CLI's whole command line, and the CLI's streams are the caller's. */
  passthrough?: boolean;
  pipes?: Pipes;
  policies?: Array<PolicyRef>;
  policy?: Policy | null;
  prompt?: string | null;
  quietTimeoutMs?: number | null;
  settings?: SettingsSource | null;
  stdin?: string | null;
  timeoutMinutes?: number | null;
  timeoutMs?: number | null;
  tty?: boolean;
  ttySize?: TerminalSize | null;
  umask?: number | null;
  user?: string | null;
}

export interface TaskCommit {
  /** Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`. */
  abandonAfterMs?: number | null;
  /** With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes. */
  acp?: boolean;
  adapter?: string | null;
  add?: RunAdditions | null;
  agent?: string | null;
  args?: Array<string>;
  callerEnv?: Env;
  /** Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails. */
  checkpoint?: boolean | null;
  /** Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails. */
  checkpointByDefault?: boolean;
  command?: Array<string>;
  env?: Env;
  home?: string | null;
  labels?: Record<string, string>;
  mcpServers?: Record<string, McpServer>;
  message?: string | null;
  mode?: Mode | null;
  model?: string | null;
  openStdin?: boolean;
  /** `args` are the CLI's whole command line, and the CLI's streams are the caller's. */
  passthrough?: boolean;
  pipes?: Pipes;
  policies?: Array<PolicyRef>;
  policy?: Policy | null;
  prompt?: string | null;
  quietTimeoutMs?: number | null;
  settings?: SettingsSource | null;
  stdin?: string | null;
  timeoutMinutes?: number | null;
  timeoutMs?: number | null;
  tty?: boolean;
  ttySize?: TerminalSize | null;
  umask?: number | null;
  user?: string | null;
}

export interface TaskEventActivity {
  kind: ActivityKind;
  message: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "activity";
}

export interface TaskEventApproval {
  command: Array<string>;
  decidedBy: string | null;
  expiresAt: string;
  /** The run's id, a hyphen and a number. */
  id: string;
  kind: DenialKind;
  /** The person who answered, as the caller in `decidedBy` named them. */
  onBehalfOf?: string | null;
  rule: string;
  runId: string;
  /** Counts from 1, with no gaps. */
  seq: number;
  state: ApprovalState;
  target: string;
  time: string;
  type: "approval";
}

export interface TaskEventBudget {
  maxCostUsd: number | null;
  maxTokens: number | null;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "budget";
}

export interface TaskEventCheckpoint {
  /** What the store did not have yet. */
  addedBytes: number;
  /** The size of those files. */
  bytes: number;
  /** At the end: what the run changed. */
  changes: ChangeCounts | null;
  files: number;
  /** Whether the store had no other checkpoint of this workspace. */
  first: boolean;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  /** The first 100 of what it does not cover. */
  skipped: Array<SkippedPath>;
  skippedCount: number;
  stage: CheckpointStage;
  time: string;
  /** The number of the turn that has ended, from 1. */
  turn: number | null;
  type: "checkpoint";
}

export interface TaskEventDenied {
  /** The same as a line of policy, where adding one would do. */
  allowedBy: PolicyLine | null;
  /** The process that asked; empty if it was gone before it could be named. */
  command: Array<string>;
  /** The adapter's CLI is known to try this host, and to do without it. */
  incidental: boolean;
  /** It was read from the agent's error output, and found to be what the policy would do. */
  inferred: boolean;
  kind: DenialKind;
  /** The command that allows it while the run is live, where one can. */
  liveRemedy?: string | null;
  /** What would allow it. */
  remedy: string;
  rule: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  target: string;
  time: string;
  type: "denied";
}

export interface TaskEventEnded {
  durationMs: number | null;
  exitCode: number | null;
  /** The agent declared a success and did not exit, so pinfold ended it. */
  lingered?: boolean;
  /** A sentence for people, when pinfold ended or refused the run. */
  message: string | null;
  reason: Reason;
  resources: Resources | null;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  signal: string | null;
  state: State;
  stoppedBy: string | null;
  time: string;
  type: "ended";
}

export interface TaskEventExecEnded {
  execId: number;
  exitCode: number | null;
  /** A sentence for people, when the command did not start or did not end by itself. */
  message: string | null;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  signal: string | null;
  state: State;
  time: string;
  type: "exec_ended";
}

export interface TaskEventExecStarted {
  /** The caller who asked for it. */
  by: string;
  command: Array<string>;
  cwd: string | null;
  /** Counts from 1 in each run. */
  execId: number;
  idempotency: Idempotency | null;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  tty: boolean;
  type: "exec_started";
}

export interface TaskEventExecStderrBase64 {
  base64: string;
  execId: number;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "exec_stderr";
}

export interface TaskEventExecStderrText {
  execId: number;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "exec_stderr";
}

export interface TaskEventExecStdoutBase64 {
  base64: string;
  execId: number;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "exec_stdout";
}

export interface TaskEventExecStdoutText {
  execId: number;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "exec_stdout";
}

export interface TaskEventExtended {
  busyTimeoutMs: number | null;
  quietTimeoutMs: number | null;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  timeoutMs: number | null;
  type: "extended";
}

export interface TaskEventGranted {
  by: string;
  grants: Grants;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "granted";
}

export interface TaskEventHeld {
  kind: ChangeKind;
  path: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "held";
}

export interface TaskEventInterrupted {
  by: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "interrupted";
}

export interface TaskEventMessage {
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "message";
}

export interface TaskEventPage {
  events: Array<TaskEvent>;
  next: number;
}

export interface TaskEventPrompt {
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "prompt";
}

export interface TaskEventPublished {
  ports: Array<PublishedPort>;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "published";
}

export interface TaskEventRequest {
  /** The name of the credential whose placeholder it had, or `login` for the user's own login. */
  credential: string | null;
  host: string;
  method: string;
  path: string;
  port: number;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  /** The server's, or the proxy's own if it refused. `None` if no answer came. */
  status: number | null;
  time: string;
  type: "request";
}

export interface TaskEventResult {
  ok: boolean;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "result";
}

export interface TaskEventRevised {
  changes: Array<string>;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "revised";
}

export interface TaskEventSession {
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  sessionId: string;
  time: string;
  type: "session";
}

export interface TaskEventSigned {
  /** `ssh`, `openpgp` or `x509`. */
  format: string;
  /** `commit` or `tag`. */
  object: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  /** The id of a commit's tree, or of what a tag points at. */
  target: string;
  time: string;
  type: "signed";
}

export interface TaskEventSnapshot {
  processes: Array<ProcessState>;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "snapshot";
}

export interface TaskEventStarted {
  limitsEnforcedBy: Enforcement;
  pid: number;
  /** Where an adapter's CLI was found. */
  program?: string | null;
  runId: string | null;
  sandbox: SandboxReport;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "started";
}

export interface TaskEventStderrBase64 {
  base64: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "stderr";
}

export interface TaskEventStderrText {
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "stderr";
}

export interface TaskEventStdoutBase64 {
  base64: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "stdout";
}

export interface TaskEventStdoutText {
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  text: string;
  time: string;
  type: "stdout";
}

export interface TaskEventTampered {
  path: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "tampered";
}

export interface TaskEventTitle {
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  title: string;
  type: "title";
}

export interface TaskEventToolFinished {
  exitCode: number | null;
  name: string;
  ok: boolean;
  output: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  toolId: string;
  type: "tool_finished";
}

export interface TaskEventToolStarted {
  input: unknown;
  name: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  toolId: string;
  type: "tool_started";
}

export interface TaskEventTraffic {
  hosts: Array<HostTraffic>;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "traffic";
}

export interface TaskEventTransfer {
  by: string;
  ok: boolean;
  path: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "transfer";
  /** Into the run, and not out of it. */
  upload: boolean;
}

export interface TaskEventUnknown {
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "unknown";
}

export interface TaskEventUsage {
  /** A part of the input. */
  cacheWriteTokens?: number;
  cachedInputTokens: number;
  /** By the models' prices, or else as the CLI reports it. */
  costUsd: number | null;
  /** Some answer lacked its usage, so its tokens were estimated from its size. */
  estimated?: boolean;
  /** Those read from a cache are included. */
  inputTokens: number;
  outputTokens: number;
  /** More may have been used than this. */
  partial?: boolean;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  /** A part of the output. */
  thinkingTokens?: number;
  time: string;
  type: "usage";
  /** Some model has no price, so the cost lacks its tokens or is the CLI's own figure. */
  unpriced?: boolean;
}

export interface TaskEventWarning {
  about?: Concern | null;
  message: string;
  runId: string | null;
  /** Counts from 1, with no gaps. */
  seq: number;
  time: string;
  type: "warning";
}

export interface TaskList {
  /** The `after` that gives the next page, if there is one. */
  next: number | null;
  tasks: Array<Task>;
}

export interface TaskSetup {
  /** It runs in the sandbox, with the task's policy. */
  command?: Array<string>;
  /** Paths or globs in the repository, such as `.env`. git ignores the copies. */
  copy?: Array<string>;
}

export interface TaskSync {
  /** In place of the task's own base. */
  base?: string | null;
}

export interface TaskUpdate {
  /** Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`. */
  abandonAfterMs?: number | null;
  /** With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes. */
  acp?: boolean;
  adapter?: string | null;
  add?: RunAdditions | null;
  agent?: string | null;
  args?: Array<string>;
  autoCommit?: boolean | null;
  callerEnv?: Env;
  /** Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails. */
  checkpoint?: boolean | null;
  /** Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails. */
  checkpointByDefault?: boolean;
  command?: Array<string>;
  env?: Env;
  home?: string | null;
  labels?: Record<string, string>;
  mcpServers?: Record<string, McpServer>;
  mode?: Mode | null;
  model?: string | null;
  name?: string | null;
  openStdin?: boolean;
  /** `args` are the CLI's whole command line, and the CLI's streams are the caller's. */
  passthrough?: boolean;
  pipes?: Pipes;
  policies?: Array<PolicyRef>;
  policy?: Policy | null;
  prompt?: string | null;
  quietTimeoutMs?: number | null;
  settings?: SettingsSource | null;
  setup?: TaskSetup | null;
  stdin?: string | null;
  timeoutMinutes?: number | null;
  timeoutMs?: number | null;
  tty?: boolean;
  ttySize?: TerminalSize | null;
  umask?: number | null;
  user?: string | null;
}

export interface Tenant {
  name: string;
  /** Its ceiling. */
  policies: Array<string> | null;
  root: string | null;
}

export interface TenantList {
  tenants: Array<Tenant>;
}

export interface TenantRemoval {
  directories: Array<string>;
  runs: number;
  tasks: number;
}

export interface TerminalSize {
  cols: number;
  rows: number;
}

export interface UndoRequest {
  /** Only say what would change. */
  dryRun?: boolean;
  /** Also replace what has changed since the run, and remove what was moved in from a skipped path. A redo brings that back. */
  force?: boolean;
  number?: number | null;
  /** Only the changes at or below these paths. A relative path starts at the workspace. */
  paths?: Array<string>;
  /** Take back an undo instead: the one with `number`, or else the last that still stands. */
  redo?: boolean;
  /** Go back to the end of this turn, and not to the run's start. */
  turn?: number | null;
}

export interface Undone {
  /** `added` is a path that the undo brings back, and `deleted` one that it removes. */
  changes: Array<PathChange>;
  /** The paths that have changed again since the run. */
  conflicts: Array<string>;
  counts: ChangeCounts;
  dryRun: boolean;
  /** The run's changes that stay. */
  left: Array<SkippedPath>;
  /** A run that is at work in the same workspace. Only `force` goes ahead beside it. */
  liveRun: string | null;
  /** For a redo of it. `None` if nothing was changed. */
  number: number | null;
  /** Whether one of the lists is cut short. */
  truncated: boolean;
}

export interface Uploaded {
  /** Of the request's body. */
  bytes: number;
  path: string;
}

export interface Usage {
  /** A part of the input. */
  cacheWriteTokens?: number;
  cachedInputTokens: number;
  /** By the models' prices, or else as the CLI reports it. */
  costUsd: number | null;
  /** Some answer lacked its usage, so its tokens were estimated from its size. */
  estimated?: boolean;
  /** Those read from a cache are included. */
  inputTokens: number;
  outputTokens: number;
  /** More may have been used than this. */
  partial?: boolean;
  /** A part of the output. */
  thinkingTokens?: number;
  /** Some model has no price, so the cost lacks its tokens or is the CLI's own figure. */
  unpriced?: boolean;
}

export interface UsageDay {
  /** `command` for plain commands that reached a metered host. */
  adapter: string;
  /** `None` for runs that named an adapter alone. */
  agent: string | null;
  /** A part of the input. */
  cacheWriteTokens?: number;
  cachedInputTokens: number;
  /** By the models' prices, or else as the CLI reports it. */
  costUsd: number | null;
  day: string;
  /** Some answer lacked its usage, so its tokens were estimated from its size. */
  estimated?: boolean;
  /** Those read from a cache are included. */
  inputTokens: number;
  outputTokens: number;
  /** More may have been used than this. */
  partial?: boolean;
  runs: number;
  /** A part of the output. */
  thinkingTokens?: number;
  /** Some model has no price, so the cost lacks its tokens or is the CLI's own figure. */
  unpriced?: boolean;
}

export interface UsageReport {
  /** The caller's daily budgets, and those of the named agents. */
  budgets?: Array<DailyBudget>;
  days: Array<UsageDay>;
  total: Usage;
}

export interface UsedPolicy {
  /** Of a policy that the client sent, salted with the run's id. */
  digest: string | null;
  name: string;
}

export interface Verdict {
  /** `read`, `write` or `deny` for a path; `allow` or `deny` for a host. */
  access: string;
  rule: string;
  subject: string;
}

export interface WaitingFollowUp {
  /** Its run will have this id. */
  id: string;
  /** The first 4 KiB. */
  message: string;
}

export interface Why {
  class: FaultClass;
  /** The events that show it. */
  evidence: Array<Event>;
  /** Whether it rests on what the agent printed, and not on what pinfold saw. */
  inferred: boolean;
  /** The smallest policy that would have let the run through, as TOML, where one would. */
  policy: string | null;
  remedy: string | null;
  summary: string;
}

export interface WorkspaceSource {
  /** A URL to clone, with the request's own network rules and credentials. */
  git?: string | null;
  /** With `git`, the branch, tag or commit to check out. */
  ref?: string | null;
  /** An earlier run, whose workspace this one works in too. */
  run?: string | null;
}
