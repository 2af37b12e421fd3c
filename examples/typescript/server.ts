// A small agent server: `npm start -- SOCKET`.
//
// It takes orders on stdin and reports events on stdout, as JSON lines. Those two stand for your own queue or web API.

import { type IncomingMessage, request } from "node:http";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** How long to wait for a daemon that is down or busy. Its runs go on meanwhile. */
const PATIENCE_MS = 60_000;

/** `/api/openapi.json` has all the fields of these two. */
type RunRequest = { cwd: string; workspace?: string; command?: string[]; adapter?: string; prompt?: string };
type RunEvent = { seq: number; time: string; type: string };

type Order = { start: string; request: RunRequest } | { stop: string };

/** The daemon answered with an error. */
class Refused extends Error {
  readonly code: string;
  readonly mayPass: boolean;

  constructor(status: number, body: { code: string; error: string }) {
    super(`${body.code}: ${body.error}`);
    this.code = body.code;
    this.mayPass = status === 429 || status === 503;
  }
}

/** Repeats `attempt`, which must be safe to repeat, while the daemon is down or busy. */
async function retrying<T>(attempt: () => Promise<T>): Promise<T> {
  const deadline = performance.now() + PATIENCE_MS;
  for (let pause = 50; ; pause = Math.min(pause * 2, 1000)) {
    try {
      return await attempt();
    } catch (error) {
      if (performance.now() > deadline || (error instanceof Refused && !error.mayPass)) throw error;
      console.error(`trying again: ${error}`);
    }
    await sleep(pause);
  }
}

/** Whole lines only: one that was cut short is not counted, so it comes again. */
async function* lines(response: IncomingMessage): AsyncGenerator<string> {
  let rest = "";
  try {
    for await (const piece of response.setEncoding("utf8")) {
      const parts = (rest + piece).split("\n");
      rest = parts.pop() ?? "";
      yield* parts;
    }
  } catch (error) {
    console.error(`the stream broke: ${error}`);
  }
}

class Pinfold {
  constructor(private readonly socketPath: string) {}

  /** Returns the run's id. However often this is called with one key, there is one run. */
  async launch(key: string, run: RunRequest): Promise<string> {
    return (await this.post("/api/runs", run, { "Idempotency-Key": key })).id;
  }

  /** Each event once and in order, up to `ended`, also across restarts of the daemon. */
  async *events(run: string, after = 0): AsyncGenerator<RunEvent> {
    for (;;) {
      const response = await retrying(() => this.send("GET", `/api/runs/${run}/events?follow=true&after=${after}`));
      for await (const line of lines(response)) {
        const event: RunEvent = JSON.parse(line);
        after = event.seq;
        yield event;
        if (event.type === "ended") return;
      }
      await sleep(50);
    }
  }

  /** Returns when all of the run's processes are gone. */
  async stop(run: string): Promise<void> {
    try {
      await this.post(`/api/runs/${run}/stop`, {});
    } catch (error) {
      if (!(error instanceof Refused && error.code === "run_ended")) throw error;
    }
  }

  private post(path: string, body: object, headers = {}): Promise<{ id: string }> {
    return retrying(async () => JSON.parse(await text(await this.send("POST", path, JSON.stringify(body), headers))));
  }

  private async send(method: string, path: string, body?: string, more = {}): Promise<IncomingMessage> {
    const headers = { "Content-Type": "application/json", ...more };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      // Without Node's shared agent, which keeps idle connections and puts a time limit on quiet ones.
      request({ socketPath: this.socketPath, agent: false, method, path, headers }, resolve)
        .on("error", reject)
        .end(body);
    });
    const status = response.statusCode ?? 500;
    if (status >= 400) throw new Refused(status, JSON.parse(await text(response)));
    return response;
  }
}

class Server {
  /** The run of each live job. */
  private readonly runs = new Map<string, Promise<string>>();

  constructor(private readonly pinfold: Pinfold) {}

  take(order: Order): void {
    const [job, work] =
      "stop" in order ? [order.stop, this.stop(order.stop)] : [order.start, this.start(order.start, order.request)];
    work.catch((error: Error) => console.log(JSON.stringify({ job, error: error.message })));
  }

  private async start(job: string, wanted: RunRequest): Promise<void> {
    if (this.runs.has(job)) return;
    // The key is the job's own name, so a server that is restarted finds its runs again.
    const launched = this.pinfold.launch(job, wanted);
    this.runs.set(job, launched);
    try {
      const run = await launched;
      for await (const event of this.pinfold.events(run)) console.log(JSON.stringify({ job, run, event }));
    } finally {
      this.runs.delete(job);
    }
  }

  private async stop(job: string): Promise<void> {
    // A launch that fails is reported by `start`.
    const run = await this.runs.get(job)?.catch(() => undefined);
    if (run) await this.pinfold.stop(run);
  }
}

const socket = process.argv[2];
if (!socket) {
  console.error("usage: npm start -- SOCKET");
  process.exit(1);
}
const server = new Server(new Pinfold(socket));
createInterface({ input: process.stdin }).on("line", (line) => server.take(JSON.parse(line)));
