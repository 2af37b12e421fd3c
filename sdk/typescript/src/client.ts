// The entry point.

import { Connection, type Keyed, type Options, PinfoldError, type Query } from "./connection.js";
import type * as model from "./model.js";
import { Sandbox } from "./sandbox.js";
import { Task } from "./task.js";

export class Pinfold {
  readonly #connection: Connection;

  constructor(options: Options = {}) {
    this.#connection = new Connection(options);
  }

  /** Starts a run. Commands and files can go in and out beside its agent. */
  async run(request: model.RunRequest & Keyed): Promise<Sandbox> {
    const made = await this.#connection.once<model.Run>("/api/runs", request);
    if (request.idle && made.reason === "spawn_error") throw new PinfoldError(made.message ?? made.reason);
    return new Sandbox(this.#connection, made.id);
  }

  /** A run with no command of its own. */
  sandbox(request: model.RunRequest & Keyed): Promise<Sandbox> {
    return this.run({ ...request, idle: true });
  }

  /** The run with this id, or prefix of one, or `last`. */
  async get(name: string): Promise<Sandbox> {
    const run = await this.#connection.call<model.Run>("GET", `/api/runs/${encodeURIComponent(name)}`);
    return new Sandbox(this.#connection, run.id);
  }

  /** Newest first. A label is `NAME` or `NAME=VALUE`. */
  async *runs({ labels, states }: { labels?: string[]; states?: model.State[] } = {}): AsyncGenerator<model.Run> {
    for await (const page of this.#pages<model.RunPage>("/api/runs", { label: labels, state: states })) yield* page.runs;
  }

  /** When each run is queued, starts and ends, for ever. */
  events({ after, labels }: { after?: number; labels?: string[] } = {}): AsyncGenerator<model.Lifecycle> {
    return this.#connection.follow<model.Lifecycle>("/api/events", { after, label: labels }, (it) => ({ after: it.cursor }), false);
  }

  /** Each request that waits for an answer, once. While this is iterated, runs wait for your answers. */
  async *approvals(): AsyncGenerator<model.Approval> {
    let seen: string[] = [];
    for await (const { approvals } of this.#connection.follow<model.ApprovalList>("/api/approvals", {}, () => ({}), false)) {
      yield* approvals.filter((it) => !seen.includes(it.id));
      seen = approvals.map((it) => it.id);
    }
  }

  answer(approval: string, decision: model.Answer, { onBehalfOf }: { onBehalfOf?: string } = {}): Promise<model.Approval> {
    return this.#connection.call("POST", `/api/approvals/${encodeURIComponent(approval)}`, { json: { decision, onBehalfOf } });
  }

  async newTask(request: model.NewTask & Keyed): Promise<Task> {
    return new Task(this.#connection, (await this.#connection.once<model.Task>("/api/tasks", request)).id);
  }

  /** The task with this name or id. */
  async task(name: string): Promise<Task> {
    const task = await this.#connection.call<model.Task>("GET", `/api/tasks/${encodeURIComponent(name)}`);
    return new Task(this.#connection, task.id);
  }

  async *tasks({ labels }: { labels?: string[] } = {}): AsyncGenerator<model.Task> {
    for await (const page of this.#pages<model.TaskList>("/api/tasks", { label: labels })) yield* page.tasks;
  }

  usage({ within, labels }: { within?: string; labels?: string[] } = {}): Promise<model.UsageReport> {
    return this.#connection.call("GET", "/api/usage", { query: { within, label: labels } });
  }

  async *#pages<T extends { next?: number | null }>(path: string, query: Query): AsyncGenerator<T> {
    do {
      const page: T = await this.#connection.call<T>("GET", path, { query });
      yield page;
      query = { ...query, after: page.next };
    } while (query.after !== null);
  }
}
