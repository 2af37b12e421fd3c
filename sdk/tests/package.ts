// The TypeScript package, as it is installed from its tarball. The daemon is killed during the command in argv.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { existsSync, writeFileSync } from "node:fs";

import { Pinfold, Refused, Unreachable, outputOf } from "pinfold";

const pinfold = new Pinfold();
const cwd = process.cwd();
await assert.rejects(new Pinfold({ socket: "/nowhere" }).run({ cwd, command: ["true"] }), Unreachable);
await assert.rejects(pinfold.run({ cwd, command: ["cat"], stdin: "x".repeat(9 << 20) }), /body_too_large/);
assert.throws(() => new Pinfold({ address: "https://localhost:1", caFile: "/dev/null" }), /certificate authority/);

let ended;
{
  await using box = await pinfold.sandbox({ cwd });
  ended = box;
  const command = await box.spawn(process.argv[2]!, { key: "once" });
  const waited = box.exec(process.argv[2]!, { key: "once" });
  for await (const event of command.events()) {
    if (event.type === "stdout") process.stdout.write(outputOf(event));
  }
  assert.equal((await waited).exitCode, 0);

  const content = randomBytes(3 << 20);
  await box.write("deep/bytes", content);
  await box.download("deep", "/dev/null");
  await box.writeArchive("copy", await box.read("deep"));
  assert.ok((await box.exec("cat deep/bytes copy/bytes")).stdoutBytes.equals(Buffer.concat([content, content])));
  await assert.rejects(box.read("missing"), (error) => error instanceof Refused && error.code === "file_not_found");
}
assert.equal((await ended.info()).state, "stopped");
await assert.rejects(ended.write("late", Buffer.alloc(30 << 20)), /run_ended/);

const script = "echo new > made; until [ -e answered ]; do curl -s http://asked.test/; sleep 0.1; done";
const run = await pinfold.run({ cwd, command: ["sh", "-c", script], checkpoint: true, policy: { network: { ask: ["*"] } } });
for await (const approval of pinfold.approvals()) {
  writeFileSync("answered", "");
  assert.equal((await pinfold.answer(approval.id, "deny")).state, "denied");
  break;
}
await run.stop();
await run.undo({ paths: ["made"] });
assert.ok(!existsSync("made"));

const task = await pinfold.newTask({ repo: cwd, command: ["sh", "-c", "cat >> notes"], autoCommit: true });
await task.followUp("one");
assert.equal((await task.wait()).branchLacks, null);
assert.equal((await task.diff()).files[0]?.path, "notes");
