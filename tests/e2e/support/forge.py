"""forge.py ROOT PEM TOKEN: a forge and a package registry. It prints its HTTPS and ssh ports, then a line for each request,
and serves until its stdin closes.

/team/ is `git http-backend` with Git LFS, and /repos/ is an API; both take TOKEN. Any other path is a file under ROOT. Each
connection to the ssh port gets the script ROOT/sshd.
"""
import base64, json, os, socketserver, ssl, subprocess, sys, threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

root, pem, token = sys.argv[1:]
os.chdir(root)
stored = {}


class Web(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in [*headers, ("content-length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        os.write(1, f"{self.command} {self.path}\n".encode())
        body, (path, _, query) = self.body(), self.path.partition("?")
        if not path.startswith(("/team/", "/repos/")):
            return super().do_GET()
        scheme, _, given = self.headers.get("authorization", "").partition(" ")
        if token != (base64.b64decode(given).decode().partition(":")[2] if scheme == "Basic" else given):
            return self.answer(401, [("www-authenticate", 'Basic realm="forge"')])
        if path.startswith("/repos/"):
            return self.answer(200, [], b"opened")
        if "/info/lfs/" in path:
            return self.lfs(*path.split("/info/lfs/"), body)
        env = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in self.headers.items()}
        env |= dict(PATH=os.environ["PATH"], GIT_PROJECT_ROOT=root, GIT_HTTP_EXPORT_ALL="1", REMOTE_USER="agent", PATH_INFO=path,
                    QUERY_STRING=query, REQUEST_METHOD=self.command, CONTENT_TYPE=self.headers.get("content-type", ""))
        head, _, body = subprocess.run(["git", "http-backend"], input=body, env=env, stdout=subprocess.PIPE).stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200")[:3]), headers.items(), body)

    def lfs(self, repository, route, body):
        kind, base = [("content-type", "application/vnd.git-lfs+json")], f"https://{self.headers['host']}{repository}/info/lfs"
        if route == "objects/batch":
            batch = json.loads(body)
            for item in batch["objects"]:
                item["actions"] = {batch["operation"]: {"href": f"{base}/objects/{item['oid']}"}, "verify": {"href": f"{base}/verify"}}
            self.answer(200, kind, json.dumps(batch).encode())
        elif self.command == "GET":
            self.answer(200, [], stored[route])
        else:
            stored[route] = body
            self.answer(200, kind, b"{}")

    do_POST = do_PUT = do_GET


class Ssh(socketserver.BaseRequestHandler):
    def handle(self):
        subprocess.run(["sh", "sshd"], stdin=self.request, stdout=self.request)


servers = [ThreadingHTTPServer(("127.0.0.1", 0), handler) for handler in (Web, Ssh)]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(pem)
servers[0].socket = tls.wrap_socket(servers[0].socket, server_side=True, do_handshake_on_connect=False)
print(*(server.server_address[1] for server in servers), flush=True)
for server in servers:
    threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
