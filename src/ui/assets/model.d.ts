// The parts of the API's JSON that the console reads. src/model is the source.

interface Sandbox {
  backend: string | null;
  enforced: string[];
  gaps: string[];
}
interface Counts {
  running: number;
  queued: number;
}
interface Host {
  version: string;
  draining: boolean;
  sandbox: Sandbox & { state: "on" | "off" | "unavailable"; note: string; hint: string | null };
  runs: Counts;
}

interface Usage {
  inputTokens: number;
  cachedInputTokens: number;
  outputTokens: number;
  costUsd: number | null;
  estimated?: boolean;
  partial?: boolean;
  unpriced?: boolean;
}
interface Budget {
  maxTokens: number | null;
  maxCostUsd: number | null;
}
interface Spend {
  tokens: number;
  costUsd: number;
}
interface UsageDay extends Usage {
  day: string;
  agent: string | null;
  adapter: string;
  runs: number;
}

interface Question {
  kind: string;
  target: string;
  command: string[];
  rule: string;
}
interface Denial extends Question {
  remedy: string;
  inferred: boolean;
  incidental: boolean;
  allowedBy: { key: string; value: string } | null;
  liveRemedy?: string;
}
interface Approval extends Question {
  id: string;
  runId: string;
  state: string;
  expiresAt: string;
  decidedBy: string | null;
  onBehalfOf?: string;
}

/** What a run or a task was asked to do. */
interface Work {
  id: string;
  command: string[];
  prompt: string | null;
  title?: string | null;
  adapter: string | null;
  agent: string | null;
  user: string;
}
interface Ending {
  state: string;
  reason: string | null;
  exitCode: number | null;
  signal: string | null;
  message: string | null;
}

interface Run extends Work, Ending {
  pid: number | null;
  cwd: string;
  workspace?: string;
  spentBefore?: Spend | null;
  mode: string;
  model: string | null;
  task: string | null;
  stream: string | null;
  startedAt: string | null;
  endedAt: string | null;
  durationMs: number | null;
  outputBytes: number;
  sandbox: Sandbox;
  denials: (Denial & { count: number })[];
  hosts: { target: string; bytesSent: number; bytesReceived: number }[];
  tampered: string[];
  held: string[];
  approvals: Approval[];
  grants: string[];
  ports: Port[];
  checkpoints: RunCheckpoints | null;
  limits: Budget;
  secrets: string[];
  usage: Usage | null;
  resources: { peakMemoryBytes: number; cpuTimeMs: number } | null;
}

interface Port {
  port: number;
  hostPort: number;
}
interface Grants {
  network: Record<string, (string | number)[]>;
  files: Record<string, string[]>;
  always?: boolean;
}
interface Output {
  type: "stdout" | "stderr" | "exec_stdout" | "exec_stderr";
  execId?: number;
  text?: string;
  base64?: string;
}

type RunEvent = { seq: number; time: string } & (
  | { type: "started"; pid: number; sandbox: Sandbox }
  | Output
  | { type: "exec_started"; execId: number; command: string[]; by: string }
  | ({ type: "exec_ended"; execId: number } & Omit<Ending, "reason">)
  | { type: "transfer"; path: string; upload: boolean; ok: boolean; by: string }
  | { type: "granted"; grants: Grants; by: string }
  | { type: "revised"; changes: string[] }
  | { type: "published"; ports: Port[] }
  | { type: "interrupted"; by: string }
  | ({ type: "budget" } & Budget)
  | { type: "warning"; message: string }
  | ({ type: "denied" } & Denial)
  | ({ type: "approval" } & Approval)
  | { type: "snapshot"; processes: { pid: number; state: string; command: string[]; blockedOn: string | null }[] }
  | { type: "message" | "prompt"; text: string }
  | { type: "request"; method: string; host: string; path: string; status: number | null; credential: string | null }
  | { type: "tool_started"; name: string; input: unknown }
  | { type: "tool_finished"; name: string; ok: boolean; output: string }
  | { type: "result"; ok: boolean; text: string }
  | { type: "tampered"; path: string }
  | { type: "held"; path: string; kind: string }
  | { type: "checkpoint"; stage: string; turn: number | null; files: number }
  | { type: "signed"; object: string; target: string; format: string }
  | ({ type: "ended" } & Ending)
  | { type: "extended"; timeoutMs: number | null; quietTimeoutMs: number | null }
  | { type: "session" | "title" | "usage" | "traffic" }
);

interface Why {
  class: string;
  summary: string;
  evidence: RunEvent[];
  remedy: string | null;
  inferred: boolean;
  policy: string | null;
}

interface Task extends Work {
  agentStatus: string;
  repo: string;
  base: string;
  branch: string;
  runs: string[];
  updatedAt: string;
  name: string | null;
  labels: Record<string, string>;
  reason: string | null;
  branchLacks: string | null;
  head: string | null;
  checkout: string | null;
  runId: string | null;
  runState: string | null;
  reworkRounds: number;
  waiting: { id: string; message: string }[];
  spent: Spend;
}
type TaskEvent = { runId: string | null } & (
  RunEvent | { seq: number; time: string; type: "activity"; kind: string; message: string }
);
interface FileChange {
  path: string;
  oldPath: string | null;
  status: string;
  additions: number;
  deletions: number;
  binary: boolean;
}
interface Diff {
  diff: string;
  files: FileChange[];
  additions: number;
  deletions: number;
  truncated: boolean;
}

interface ChangeCounts {
  added: number;
  modified: number;
  deleted: number;
  git: number;
}
interface RunCheckpoints {
  turns: number;
  changes: ChangeCounts | null;
}
interface PathChange {
  path: string;
  kind: string;
  directory: boolean;
  git: boolean;
}
interface ChangeList {
  changes: PathChange[];
  truncated: boolean;
  skipped: { path: string }[];
  warnings: string[];
}
interface HeldChanges {
  changes: { path: string; kind: string; conflict: boolean; diff: string }[];
  digest: string;
  warnings: string[];
}
interface Undone {
  changes: PathChange[];
  conflicts: string[];
  left: { path: string }[];
  liveRun: string | null;
}

interface Adapter {
  name: string;
  state: string;
  version: string | null;
  path: string | null;
  message: string | null;
  capabilities: string[];
}
interface Agent {
  name: string;
  adapter: string;
  model: string | null;
  mode: string | null;
  policies: string[];
  runs: Counts;
}

type Child = Node | string | null | undefined | false | Child[];

/** What a view is given. `signal` aborts when the user leaves it. */
interface Place {
  root: HTMLElement;
  id: string;
  query: URLSearchParams;
  signal: AbortSignal;
}
