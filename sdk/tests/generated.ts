// Drives a run with openapi-fetch, and the types that openapi-typescript made.

import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import { Agent, fetch as fetchBy } from "undici";

import type { paths } from "./api.js";

const dispatcher = new Agent({ connect: { socketPath: process.env.PINFOLD_SOCKET } });
const overSocket = async (request: Request) =>
  (await fetchBy(request.url, { method: request.method, body: (await request.text()) || undefined, dispatcher })) as unknown as Response;
const client = createClient<paths>({ baseUrl: "http://pinfold", fetch: overSocket });

const made = await client.POST("/api/runs", { body: { cwd: process.cwd(), command: ["echo", "hello"] } });
const params = { path: { run: made.data!.id } };
assert.equal((await client.POST("/api/runs/{run}/wait", { params })).data!.state, "succeeded");
const page = (await client.GET("/api/runs/{run}/events", { params })).data;
assert.ok(typeof page === "object" && "events" in page);
for (const event of page.events) {
  if (event.type === "stdout" && "text" in event) console.log(event.text);
}
await dispatcher.close();
