// Drives the Codex SDK, and prints what it saw.
import { writeFileSync } from "node:fs";

const [sdk, shim, root, image] = process.argv.slice(1);
const { Codex } = await import(`${sdk}/node_modules/@openai/codex-sdk/dist/index.js`);

const codex = new Codex({ codexPathOverride: shim });
const options = {
  model: "scripted",
  workingDirectory: `${root}/other`,
  additionalDirectories: [`${root}/extra`],
  sandboxMode: "workspace-write",
};
const path = `${root}/outside/picture.png`;
writeFileSync(path, Buffer.from(image, "base64"));

const thread = codex.startThread(options);
const first = await thread.run([{ type: "text", text: "first-turn" }, { type: "local_image", path }]);
const outputSchema = { type: "object", properties: { "from-the-schema": { type: "number" } } };
const second = await codex.resumeThread(thread.id, options).run("second-turn", { outputSchema });
const seen = { session: thread.id, results: [first.finalResponse, second.finalResponse] };

const controller = new AbortController();
try {
  for await (const event of (await thread.runStreamed("third-turn", { signal: controller.signal })).events) {
    if (event.item?.type === "command_execution") controller.abort();
  }
} catch (error) {
  seen.results.push(error.name);
}
console.log(JSON.stringify(seen));
