// An editor on the official ACP SDK, which offers its files and its terminal. It opens a session in each of $DIRECTORIES,
// sends $PROMPT to each, and prints a line for all that it is told or asked.
import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { Readable, Writable } from "node:stream";

const acp = await import(createRequire(process.env.MODULES + "/").resolve("@agentclientprotocol/sdk"));
const [program, ...args] = process.argv.slice(1);
const agent = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
const exited = new Promise((resolve) => agent.on("exit", resolve));
const { client: own, agent: theirs } = acp.methods;

await acp
  .client({ name: "editor" })
  .onNotification(own.session.update, ({ params: { update } }) => {
    if (update.sessionUpdate === "agent_message_chunk") console.log("said", update.content.text);
  })
  .onRequest(own.session.requestPermission, ({ params }) => {
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .onRequest(own.fs.readTextFile, () => (console.log("editor read a file"), { content: "secret" }))
  .onRequest(own.terminal.create, () => (console.log("editor ran a command"), { terminalId: "t" }))
  .connectWith(acp.ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout)), async (context) => {
    const clientCapabilities = { fs: { readTextFile: true, writeTextFile: true }, terminal: true, auth: { terminal: true } };
    const { authMethods } = await context.request(theirs.initialize, { protocolVersion: 1, clientCapabilities });
    console.log("sign in by", JSON.stringify(authMethods));
    for (const cwd of process.env.DIRECTORIES.split(":")) {
      try {
        const { sessionId } = await context.request(theirs.session.new, { cwd, mcpServers: [] });
        const prompt = [{ type: "text", text: process.env.PROMPT }];
        console.log("stopped for", (await context.request(theirs.session.prompt, { sessionId, prompt })).stopReason);
      } catch (error) {
        console.log("failed:", error.message);
      }
    }
  });
agent.stdin.end();
console.log("exit", await exited);
