"""registry.py ROOT PEM TOKEN PULLS: a package registry, and as much of GitHub's API as `gh` needs. It prints its HTTP and
HTTPS ports, and serves until its stdin closes.

/api/ takes TOKEN, and adds each pull request that is opened to the file PULLS. Any other path is a file under ROOT, in
which @REGISTRY@ stands for the URL by which the client came.
"""
import json, mimetypes, os, re, ssl, sys, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

root, pem, token, pulls = sys.argv[1:]
REPOSITORY = dict(id="R1", name="app", owner=dict(login="team"), viewerPermission="WRITE", defaultBranchRef=dict(name="main"))
OPEN = dict(number=7, title="An earlier change", state="OPEN", headRefName="earlier")


def graphql(request, url):
    query, variables = request["query"], request.get("variables") or {}
    if "createPullRequest" in query:
        with open(pulls, "a") as file:
            print(json.dumps(variables["input"], sort_keys=True), file=file)
        return dict(createPullRequest=dict(pullRequest=dict(id="P8", url=f"{url}/team/app/pull/8")))
    if "pullRequests(" in query:
        found = [] if variables.get("headRefName") else [OPEN]
        return dict(repository=dict(pullRequests=dict(totalCount=len(found), nodes=found)))
    if re.search(r"\bviewer\s*\{", query):
        return dict(viewer=dict(login="alice"))
    return dict(repository=REPOSITORY) if "repository(" in query else {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        url = f"{'https' if isinstance(self.request, ssl.SSLSocket) else 'http'}://{self.headers['host']}"
        path = unquote(urlsplit(self.path).path)
        if path.startswith("/api/"):
            if self.headers.get("authorization", "").partition(" ")[2] != token:
                return self.answer(401, b'{"message": "Bad credentials"}')
            found = dict(data=graphql(json.loads(body), url)) if path == "/api/graphql" else REPOSITORY
            return self.answer(200, json.dumps(found).encode())
        file = root + path + ("index.html" if path.endswith("/") else "")
        if not os.path.isfile(file):
            return self.answer(404)
        with open(file, "rb") as content:
            kind = mimetypes.guess_type(file)[0] or "application/octet-stream"
            self.answer(200, content.read().replace(b"@REGISTRY@", url.encode()), kind)

    do_HEAD = do_POST = do_GET


ThreadingHTTPServer.request_queue_size = 128
servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(pem)
servers[1].socket = tls.wrap_socket(servers[1].socket, server_side=True, do_handshake_on_connect=False)
print(*(server.server_address[1] for server in servers), flush=True)
for server in servers:
    threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
