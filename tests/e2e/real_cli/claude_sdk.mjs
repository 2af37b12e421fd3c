// Drives the Claude Agent SDK as `claude_sdk.py` does, and prints what it saw.
import { createRequire } from "node:module";

const [sdk, shim, root, image] = process.argv.slice(1);
const find = createRequire(`${sdk}/`).resolve;
const { query, tool, createSdkMcpServer } = await import(find("@anthropic-ai/claude-agent-sdk"));

const seen = { asked: [], results: [] };
const common = { pathToClaudeCodeExecutable: shim, cwd: `${root}/other`, model: "claude-sonnet-4-5" };
const user = (content) => ({ type: "user", message: { role: "user", content }, parent_tool_use_id: null });
let turnEnded;

async function* prompts() {
  const picture = { type: "image", source: { type: "base64", media_type: "image/png", data: image } };
  for (const content of [[{ type: "text", text: "first-turn" }, picture], "second-turn"]) {
    const ended = new Promise((resolve) => (turnEnded = resolve));
    yield user(content);
    await ended;
  }
}

const tools = [
  tool("answer", "Answers", {}, async () => ({ content: [{ type: "text", text: "from-the-program" }] })),
  tool("wait", "Never answers", {}, () => new Promise(() => session.interrupt())),
];
const session = query({
  prompt: prompts(),
  options: {
    ...common,
    permissionMode: "default",
    additionalDirectories: [`${root}/extra`],
    mcpServers: { own: createSdkMcpServer({ name: "own", tools }) },
    canUseTool: async (name, input) => {
      seen.asked.push(name);
      return input.command === "touch refused" ? { behavior: "deny", message: "no" } : { behavior: "allow", updatedInput: input };
    },
  },
});
try {
  for await (const message of session) {
    if (message.type === "result") {
      seen.results.push(message.subtype);
      seen.session = message.session_id;
      turnEnded();
    }
  }
} catch (error) {
  // The CLI exits with 1 after an interrupted last turn.
  if (seen.results.length < 2) throw error;
}

const outputFormat = { type: "json_schema", schema: { type: "object", properties: { answer: { type: "number" } } } };
for await (const message of query({ prompt: "third-turn", options: { ...common, resume: seen.session, outputFormat } })) {
  if (message.type === "result") seen.output = message.structured_output;
}
console.log(JSON.stringify(seen));
