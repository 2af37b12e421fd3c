// Gets requests to a daemon or a gateway, and rides out its restarts.

import { execFile } from "node:child_process";
import { X509Certificate, randomUUID } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { homedir } from "node:os";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

const SYSTEM_SOCKET = `${process.platform === "darwin" ? "/var" : ""}/run/pinfold/pinfold.sock`;
/** Nothing was done, and the same request may soon succeed. */
const TEMPORARY = ["rate_limited", "too_many_connections", "run_busy", "node_unreachable", "daemon_unreachable"];
const MAX_BODY = 8 << 20;

/** Any failure of a call. */
export class PinfoldError extends Error {}

/** No answer came. A call that is safe to repeat has been repeated for `patienceMs`. */
export class Unreachable extends PinfoldError {}

/** The daemon answered with an error. docs/api.md lists each `code`. */
export class Refused extends PinfoldError {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
  ) {
    super(`${code}: ${message}`);
  }
}

/** The defaults are the command line's. */
export interface Options {
  socket?: string;
  /** Of a gateway, in place of `socket`. */
  address?: string;
  token?: string;
  caFile?: string;
  tenant?: string;
  patienceMs?: number;
}

/** A request with the same key has its effect once. */
export interface Keyed {
  key?: string;
}

export type Query = Record<string, string | number | boolean | string[] | null | undefined>;

interface Call {
  query?: Query;
  json?: unknown;
  body?: string | Uint8Array | Readable;
  headers?: Record<string, string>;
  repeat?: boolean;
}

function ignore(): void {}

function defaultSocket(): string {
  const { PINFOLD_HOME, XDG_RUNTIME_DIR, XDG_STATE_HOME } = process.env;
  if (PINFOLD_HOME) return `${PINFOLD_HOME}/pinfold.sock`;
  if (existsSync(SYSTEM_SOCKET)) return SYSTEM_SOCKET;
  return `${XDG_RUNTIME_DIR || XDG_STATE_HOME || `${homedir()}/.local/state`}/pinfold/pinfold.sock`;
}

function readAuthority(file: string): Buffer {
  try {
    const certificates = readFileSync(file);
    // Node ignores what is no certificate, and then trusts nobody.
    new X509Certificate(certificates);
    return certificates;
  } catch (cause) {
    throw new PinfoldError(`cannot read the certificate authority in ${file}: ${cause}`, { cause });
  }
}

export class Connection {
  readonly #place: string;
  readonly #base: string;
  readonly #options: https.RequestOptions;
  readonly #startsDaemon: boolean;
  readonly #patience: number;
  #wasThere = false;

  constructor({ socket, address, token, caFile, tenant, patienceMs }: Options) {
    const { env } = process;
    if (!socket && !address) [socket, address] = [env.PINFOLD_SOCKET, env.PINFOLD_ADDRESS];
    this.#place = address || socket || defaultSocket();
    this.#base = address || "http://pinfold";
    this.#startsDaemon = !address && !socket && this.#place !== SYSTEM_SOCKET;
    this.#patience = patienceMs ?? 60_000;
    const headers: Record<string, string> = {};
    if ((tenant ??= env.PINFOLD_TENANT)) headers["pinfold-tenant"] = tenant;
    this.#options = { headers, socketPath: this.#place };
    if (address) {
      const url = new URL(address);
      if (url.protocol !== "https:" && !["localhost", "127.0.0.1", "[::1]"].includes(url.hostname)) {
        throw new PinfoldError(`${address} would send the token in the clear; use https://`);
      }
      if ((token ??= env.PINFOLD_TOKEN)) headers.authorization = `Bearer ${token.trim()}`;
      caFile ??= env.PINFOLD_CA_FILE;
      this.#options = { headers, ca: caFile ? readAuthority(caFile) : undefined };
    }
  }

  /** One try. The response is a success, and its body is unread. */
  async open(method: string, path: string, call: Call): Promise<http.IncomingMessage> {
    if (!this.#wasThere) await this.#startDaemon();
    const url = new URL(path, this.#base);
    for (const [name, value] of Object.entries(call.query ?? {})) {
      for (const one of [value ?? []].flat()) url.searchParams.append(name, String(one));
    }
    const sent = call.json === undefined ? call.body : JSON.stringify(call.json);
    // The daemon would hang up before it has read it all, and that looks like an outage.
    if (method !== "PUT" && !(sent instanceof Readable) && Buffer.byteLength(sent ?? "") > MAX_BODY) {
      throw new Refused(413, "body_too_large", "a request can have 8 MiB; send more as a file, or in pieces");
    }
    const options = { ...this.#options, method, headers: { ...this.#options.headers, ...call.headers } };
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const request = (url.protocol === "https:" ? https : http).request(url, options, resolve);
      request.on("error", (error: NodeJS.ErrnoException) => {
        // A daemon may die between taking the first request and answering it.
        this.#wasThere ||= this.#options.socketPath !== undefined && error.syscall !== "connect";
        reject(this.broken(error));
      });
      // After an early answer, the request no longer passes on its socket's errors.
      request.on("socket", (socket) => {
        if (!socket.listeners("error").includes(ignore)) socket.on("error", ignore);
      });
      if (sent instanceof Readable) {
        sent.on("error", (error) => {
          reject(error);
          request.destroy();
        });
        sent.pipe(request);
      } else {
        request.end(sent);
      }
    });
    this.#wasThere = true;
    if (response.statusCode! < 300) return response;
    const body = await this.#text(response);
    const { code, error } = response.headers["content-type"]?.includes("json") ? JSON.parse(body) : { code: "unknown", error: body };
    throw new Refused(response.statusCode!, code, error);
  }

  broken(cause: unknown): Unreachable {
    return new Unreachable(`no answer from ${this.#place}: ${cause}`, { cause });
  }

  /** A GET is always safe to repeat. */
  call<T>(method: string, path: string, call: Call = {}): Promise<T> {
    const attempt = async () => JSON.parse(await this.#text(await this.open(method, path, call))) as T;
    return call.repeat || method === "GET" ? this.repeating(attempt) : attempt();
  }

  /** Takes effect once, however often it must be sent. */
  once<T>(path: string, { key, ...json }: Keyed & object, query?: Query): Promise<T> {
    return this.call("POST", path, { query, json, headers: { "idempotency-key": key ?? randomUUID() }, repeat: true });
  }

  async repeating<T>(attempt: () => Promise<T>): Promise<T> {
    for (let outage; ; ) {
      const began = performance.now();
      try {
        return await attempt();
      } catch (error) {
        // A call that a daemon held for a while has met a new outage.
        if (outage === undefined || performance.now() - began > 15_000) outage = performance.now();
        await this.#pause(outage, error);
      }
    }
  }

  /** Each line once and in order. `resume` gives the query that goes on after a line. */
  async *follow<T>(path: string, query: Query, resume: (entry: T) => Query, ends: boolean): AsyncGenerator<T> {
    for (let outage; ; ) {
      try {
        const response = await this.open("GET", path, { query: { ...query, follow: true } });
        outage = undefined;
        for await (const line of this.#lines(response)) {
          const entry: T = JSON.parse(line);
          query = { ...query, ...resume(entry) };
          yield entry;
        }
        if (ends) return;
        throw this.broken("it has closed the stream");
      } catch (error) {
        await this.#pause((outage ??= performance.now()), error);
      }
    }
  }

  /** A run's, a command's or a task's events. */
  events<T extends { seq: number }>(path: string, query: Query): AsyncGenerator<T> {
    return this.follow<T>(`${path}/events`, query, (event) => ({ after: event.seq }), true);
  }

  async *#lines(response: http.IncomingMessage): AsyncGenerator<string> {
    let rest = "";
    try {
      for await (const piece of response.setEncoding("utf8")) {
        const lines = (rest + piece).split("\n");
        rest = lines.pop()!;
        yield* lines.filter(Boolean);
      }
    } catch (error) {
      throw this.broken(error);
    }
  }

  #text(response: http.IncomingMessage): Promise<string> {
    return text(response).catch((error) => Promise.reject(this.broken(error)));
  }

  /** Throws `error` if another try makes no sense. */
  async #pause(since: number, error: unknown): Promise<void> {
    const waited = performance.now() - since;
    const isTemporary = error instanceof Refused ? TEMPORARY.includes(error.code) : error instanceof Unreachable && this.#wasThere;
    if (!isTemporary || waited > this.#patience) throw error;
    await setTimeout(Math.min(Math.max(waited / 4, 20), 1000));
    await this.#startDaemon();
  }

  /** A per-user daemon leaves when it is idle. Any command of pinfold's starts it again. */
  async #startDaemon(): Promise<void> {
    if (this.#startsDaemon) await new Promise((done) => execFile("pinfold", ["status"], done));
  }
}

/** Writes to a stdin by offset, so that a repeated request is harmless. Writes take turns. */
export class StdinWriter {
  #sent = 0;
  #last: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly connection: Connection,
    private readonly path: string,
  ) {}

  async send(data: string | Uint8Array, close: boolean): Promise<void> {
    const body = Buffer.from(data);
    const query = { offset: this.#sent, close };
    this.#sent += body.length;
    await (this.#last = this.#last.then(() => this.connection.call("POST", `${this.path}/stdin`, { query, body, repeat: true })));
  }
}
