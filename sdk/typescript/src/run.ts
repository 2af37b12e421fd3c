// A run of an agent or a command.

import { type Connection, Refused, StdinWriter } from "./connection.js";
import type * as model from "./model.js";

export class Run {
  protected readonly path: string;
  readonly #stdin: StdinWriter;

  constructor(
    protected readonly connection: Connection,
    readonly id: string,
  ) {
    this.path = `/api/runs/${id}`;
    this.#stdin = new StdinWriter(connection, this.path);
  }

  info(): Promise<model.Run> {
    return this.connection.call("GET", this.path);
  }

  /** The run, once it has ended. */
  wait(): Promise<model.Run> {
    return this.connection.call("POST", `${this.path}/wait`, { repeat: true });
  }

  /** Ends the run, unless it has ended. */
  async stop(): Promise<model.Run> {
    try {
      return await this.connection.call("POST", `${this.path}/stop`, { repeat: true });
    } catch (error) {
      if (error instanceof Refused && error.code === "run_ended") return this.wait();
      throw error;
    }
  }

  /** Each event once and in order, up to `ended`. */
  events(after = 0): AsyncGenerator<model.Event> {
    return this.connection.events(this.path, { after });
  }

  /** Writes to a run that has `openStdin`. For an agent, each line is a prompt. Only one object may write to a run. */
  send(data: string | Uint8Array, { close = false } = {}): Promise<void> {
    return this.#stdin.send(data, close);
  }

  /** Ends the agent's turn, and keeps its session. */
  interrupt(): Promise<model.Run> {
    return this.connection.call("POST", `${this.path}/interrupt`);
  }

  /** Deletes the workspace that was made for the run's `source`, with all that is in it. */
  removeWorkspace(): Promise<model.Run> {
    return this.connection.call("DELETE", `${this.path}/workspace`);
  }

  signal(signal: string): Promise<model.Run> {
    return this.connection.call("POST", `${this.path}/signal`, { json: { signal } });
  }

  extend(more: model.Extension): Promise<model.Run> {
    return this.connection.call("POST", `${this.path}/extend`, { json: more });
  }

  why(): Promise<model.Why> {
    return this.connection.call("GET", `${this.path}/why`);
  }

  grant(grants: model.Grants): Promise<model.Run> {
    return this.connection.call("POST", `${this.path}/grants`, { json: grants, repeat: true });
  }

  allow(...hosts: string[]): Promise<model.Run> {
    return this.grant({ network: { allow: hosts } });
  }

  revoke(...hosts: string[]): Promise<model.Run> {
    return this.grant({ network: { deny: hosts } });
  }

  /** Shows a port of the run on its host's loopback, and returns the port that it has there. */
  async publish(port: number, hostPort = 0): Promise<number> {
    const run = await this.grant({ network: { publish: [`${hostPort}:${port}`] } });
    return run.ports.find((it) => it.port === port)!.hostPort;
  }

  /** What a run with checkpoints has changed. */
  changes(paths: string[] = []): Promise<model.ChangeList> {
    return this.connection.call("GET", `${this.path}/changes`, { query: { path: paths } });
  }

  diff(paths: string[] = []): Promise<model.Diff> {
    return this.connection.call("GET", `${this.path}/diff`, { query: { path: paths } });
  }

  undo(request: model.UndoRequest = {}): Promise<model.Undone> {
    return this.connection.call("POST", `${this.path}/undo`, { json: request });
  }
}
