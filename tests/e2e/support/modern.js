// modern.js PEM KIND: a server of HTTP/2, where KIND is h2, both (with HTTP/1.1 too), h1 or h2c. It prints its port and the
// port of a proxy that leads every tunnel to it, then a line of JSON for each request, and serves until its stdin closes.
//
// /chat says each piece back at once, and ends with trailers. /status is only headers. /meet?N answers when N have come.
// /api/graphql knows what gh asks for a pull request. Any other path says its request back.
const [fs, http2, https, net] = ["fs", "http2", "https", "net"].map(require);
const [pem, kind] = process.argv.slice(1);
const tls = { key: fs.readFileSync(pem), cert: fs.readFileSync(pem), allowHTTP1: kind === "both" };
const waiting = [];

function graphql(query) {
  const pull = { id: "PR_1", number: 7, title: "Fix it", state: "OPEN", headRefName: "agent/fix", url: "https://forge.test/team/app/pull/7" };
  if (query.includes("createPullRequest")) return { createPullRequest: { pullRequest: pull } };
  if (query.includes("__type")) return {};
  if (query.includes("PullRequestList")) return { repository: { pullRequests: { totalCount: 1, nodes: [pull] } } };
  if (query.includes("pullRequests")) return { repository: { pullRequests: { nodes: [] }, defaultBranchRef: { name: "main" } } };
  const repository = { id: "R_1", name: "app", owner: { login: "team" }, defaultBranchRef: { name: "main" }, viewerPermission: "WRITE" };
  return query.includes("repo_000") ? { repo_000: repository } : { repository };
}

async function answer(request, response) {
  const { authorization = "", te, cookie } = request.headers;
  const seen = { line: `${request.method} ${request.url}`, version: request.httpVersion, authorization, te, cookie, body: "" };
  if (request.url === "/status") return request.stream.respond({ "grpc-status": "5" }, { endStream: true });
  if (request.url === "/chat") response.writeHead(200);
  for await (const piece of request) {
    seen.body += piece;
    if (request.url === "/chat") response.write(piece);
  }
  fs.writeSync(1, JSON.stringify({ ...seen, body: seen.body.slice(0, 9999), length: seen.body.length }) + "\n");
  if (request.url === "/chat") {
    response.addTrailers({ "grpc-status": "0", "you-sent": authorization, "your-trailer": request.trailers.mine ?? "" });
    response.end();
  } else if (request.url.startsWith("/meet?")) {
    if (waiting.push(response) === Number(request.url.slice(6))) waiting.splice(0).forEach((other) => other.end("met"));
  } else if (request.url === "/api/graphql") {
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify({ data: graphql(seen.body) }));
  } else {
    response.end(JSON.stringify({ ...seen, body: seen.body.slice(0, 99) }));
  }
}

const server = kind === "h2c" ? http2.createServer() : kind === "h1" ? https.createServer(tls) : http2.createSecureServer(tls);
server.on("request", (request, response) => answer(request, response).catch(() => {}));
const proxy = net.createServer((client) => {
  client.on("error", () => {}).once("data", () => {
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    client.pipe(net.connect(server.address().port, "127.0.0.1").on("error", () => {})).pipe(client);
  });
});
// console.log would make stdout non-blocking, and a write to a full pipe would then be cut short.
server.listen(0, "127.0.0.1", () => proxy.listen(0, "127.0.0.1", () => fs.writeSync(1, `${server.address().port} ${proxy.address().port}\n`)));
process.stdin.on("end", process.exit).resume();
