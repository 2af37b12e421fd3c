// Commands and files in a live run.

import { createReadStream, createWriteStream } from "node:fs";
import { stat } from "node:fs/promises";
import type { IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";

import { type Connection, type Keyed, PinfoldError, StdinWriter } from "./connection.js";
import type * as model from "./model.js";
import { Run } from "./run.js";

/** A directory came without the entries that the run cannot read, or a command's output is lost in part. */
export class Incomplete extends PinfoldError {}

/** With all of the output, however long. */
export type ExecResult = model.Exec & { ok: boolean; stdoutBytes: Buffer; stderrBytes: Buffer };

type ExecOptions = Omit<model.ExecRequest, "command" | "wait"> & Keyed;

/** The bytes of a `stdout` or `stderr` event. */
export function outputOf(event: { text: string } | { base64: string }): Buffer {
  return "text" in event ? Buffer.from(event.text) : Buffer.from(event.base64, "base64");
}

/** A command that has been started in a run. */
export class Command {
  readonly #path: string;
  readonly #stdin: StdinWriter;

  constructor(
    private readonly connection: Connection,
    run: string,
    readonly id: number,
  ) {
    this.#path = `/api/runs/${run}/exec/${id}`;
    this.#stdin = new StdinWriter(connection, this.#path);
  }

  /** `exec_started`, each piece of `stdout` and `stderr` once, and `exec_ended`. */
  events(after = 0): AsyncGenerator<model.Event> {
    return this.connection.events(this.#path, { after });
  }

  async wait(): Promise<ExecResult> {
    return resultOf(this, await this.connection.call("POST", `${this.#path}/wait`, { repeat: true }));
  }

  /** Writes to a command that has `openStdin` or `tty`. */
  send(data: string | Uint8Array, { close = false } = {}): Promise<void> {
    return this.#stdin.send(data, close);
  }

  async signal(signal = "SIGTERM"): Promise<void> {
    await this.connection.call("POST", `${this.#path}/signal`, { json: { signal } });
  }

  async resize(rows: number, cols: number): Promise<void> {
    await this.connection.call("POST", `${this.#path}/resize`, { json: { rows, cols }, repeat: true });
  }
}

async function resultOf(command: Command, done: model.Exec): Promise<ExecResult> {
  const pieces: Record<"stdout" | "stderr", Buffer[]> = { stdout: [], stderr: [] };
  if (done.truncated) {
    for await (const event of command.events()) {
      if (event.type === "warning") throw new Incomplete(event.message);
      if (event.type === "stdout" || event.type === "stderr") pieces[event.type].push(outputOf(event));
    }
  } else {
    for (const name of ["stdout", "stderr"] as const) {
      const base64 = done[`${name}Base64`];
      pieces[name].push(outputOf(base64 ? { base64 } : { text: done[name] }));
    }
  }
  const [stdoutBytes, stderrBytes] = [Buffer.concat(pieces.stdout), Buffer.concat(pieces.stderr)];
  const whole = { stdoutBytes, stderrBytes, stdout: stdoutBytes.toString(), stderr: stderrBytes.toString(), truncated: false };
  return { ...done, ...whole, ok: done.state === "succeeded" };
}

/** A run with commands and files going in and out. With `await using`, the run stops at the end of the block. */
export class Sandbox extends Run {
  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
  }

  /** Runs a command once, and waits for it. A string is for `sh -c`. */
  async exec(line: string | string[], options: ExecOptions = {}): Promise<ExecResult> {
    const done = await this.#start(line, options, true);
    return resultOf(new Command(this.connection, this.id, done.id), done);
  }

  /** Starts a command once. */
  async spawn(line: string | string[], options: ExecOptions = {}): Promise<Command> {
    return new Command(this.connection, this.id, (await this.#start(line, options, false)).id);
  }

  #start(line: string | string[], options: ExecOptions, wait: boolean): Promise<model.Exec> {
    const request = { ...options, command: typeof line === "string" ? ["sh", "-c", line] : line };
    return this.connection.once(`${this.path}/exec`, request, { wait });
  }

  /** A file's content, or a directory as a tar archive. */
  read(path: string): Promise<Buffer> {
    return this.#fetch(path, buffer);
  }

  /** The same, of any size, into the file `local`. */
  download(path: string, local: string): Promise<void> {
    return this.#fetch(path, (response) => pipeline(response, createWriteStream(local)));
  }

  /** Makes the directories above the file too. */
  write(path: string, body: string | Uint8Array, { mode }: { mode?: number } = {}): Promise<model.Uploaded> {
    return this.connection.call("PUT", `${this.path}/files`, { query: { path, mode: mode?.toString(8) }, body, repeat: true });
  }

  /** Unpacks a tar archive at `path`. */
  writeArchive(path: string, body: Uint8Array): Promise<model.Uploaded> {
    return this.connection.call("PUT", `${this.path}/files`, { query: { path, archive: true }, body, repeat: true });
  }

  /** Copies the file `local`, of any size. With `archive`, it is a tar archive to unpack at `path`. */
  async upload(local: string, path: string, { archive = false } = {}): Promise<model.Uploaded> {
    const query = { path, archive, keepMode: true, mode: ((await stat(local)).mode & 0o777).toString(8) };
    return this.connection.repeating(() => this.connection.call("PUT", `${this.path}/files`, { query, body: createReadStream(local) }));
  }

  #fetch<T>(path: string, take: (response: IncomingMessage) => Promise<T>): Promise<T> {
    return this.connection.repeating(async () => {
      const response = await this.connection.open("GET", `${this.path}/files`, { query: { path } });
      const taken = await take(response).catch((error) => Promise.reject(error.code === "ECONNRESET" ? this.connection.broken(error) : error));
      const skipped = response.headers["pinfold-skipped"];
      if (skipped) throw new Incomplete(`copied all but ${decodeURIComponent(String(skipped))}`);
      return taken;
    });
  }
}
