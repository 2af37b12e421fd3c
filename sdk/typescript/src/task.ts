// A task: a series of runs on its own checkout of a repository.

import type { Connection, Keyed } from "./connection.js";
import type * as model from "./model.js";

/** These hold for the run that a call starts. */
type RunFields = model.TaskChange & Keyed;

export class Task {
  readonly #path: string;

  constructor(
    private readonly connection: Connection,
    readonly id: string,
  ) {
    this.#path = `/api/tasks/${id}`;
  }

  #start(route: string, body: RunFields & { message?: string; note?: string }): Promise<model.Task> {
    return this.connection.once(`${this.#path}/${route}`, body);
  }

  info(): Promise<model.Task> {
    return this.connection.call("GET", this.#path);
  }

  run(fields: RunFields = {}): Promise<model.Task> {
    return this.#start("run", fields);
  }

  followUp(message: string, fields: RunFields = {}): Promise<model.Task> {
    return this.#start("follow-up", { ...fields, message });
  }

  requestChanges(note: string, fields: RunFields = {}): Promise<model.Task> {
    return this.#start("request-changes", { ...fields, note });
  }

  /** Starts a command in the checkout, such as its tests. Its run is the answer's `runId`. */
  exec(command: string[], fields: RunFields = {}): Promise<model.Task> {
    return this.#start("exec", { ...fields, command });
  }

  cancelFollowUp(id: string): Promise<model.Task> {
    return this.connection.call("DELETE", `${this.#path}/follow-ups/${id}`);
  }

  /** The task, once it has no live run and no follow-up that waits. */
  wait(): Promise<model.Task> {
    return this.connection.call("POST", `${this.#path}/wait`, { repeat: true });
  }

  stop(): Promise<model.Task> {
    return this.connection.call("POST", `${this.#path}/stop`);
  }

  commit(message?: string): Promise<model.Task> {
    return this.connection.call("POST", `${this.#path}/commit`, { json: { message }, repeat: true });
  }

  /** Brings the base's new commits into the checkout. */
  sync(): Promise<model.Task> {
    return this.connection.call("POST", `${this.#path}/sync`, { repeat: true });
  }

  diff(): Promise<model.Diff> {
    return this.connection.call("GET", `${this.#path}/diff`);
  }

  /** The events of all its runs, until the task is at rest. */
  events(after = 0): AsyncGenerator<model.TaskEvent> {
    return this.connection.events(this.#path, { after, untilRest: true });
  }

  cleanUp({ force = false } = {}): Promise<model.Cleanup> {
    return this.connection.call("POST", `${this.#path}/cleanup-worktree`, { query: { force } });
  }

  delete(): Promise<model.Cleanup> {
    return this.connection.call("DELETE", this.#path);
  }
}
