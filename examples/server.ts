// A small agent server. It takes orders on stdin and reports on stdout, where yours would have a queue or a web API.

import { createInterface } from "node:readline";

import { Pinfold, type Run, type model } from "pinfold";

type Order = { start: string; request: model.RunRequest } | { stop: string };

const pinfold = new Pinfold();
const jobs = new Map<string, Promise<Run>>();

function report(job: string, fields: object): void {
  console.log(JSON.stringify({ job, ...fields }));
}

async function obey(job: string, order: Order): Promise<void> {
  if ("stop" in order) {
    await (await jobs.get(job))?.stop();
    return;
  }
  // With the job's name as the key, a restarted server gets the same run again.
  const starting = pinfold.run({ ...order.request, key: job });
  jobs.set(job, starting);
  const run = await starting;
  for await (const event of run.events()) report(job, { run: run.id, event });
}

for await (const line of createInterface(process.stdin)) {
  const order: Order = JSON.parse(line);
  const job = "stop" in order ? order.stop : order.start;
  obey(job, order).catch((error) => report(job, { error: String(error) }));
}
