"""cloud.py DIRECTORY MODEL_PORT: an upstream proxy that connects nowhere, and answers as every provider would, with
the certificate in DIRECTORY/cloud.pem. It prints its port, then a line of JSON for each request, and serves until its
stdin closes. A request for a model goes on to `mock_model.py`.

DIRECTORY/generation has the number of the only tokens that are valid, and each refresh raises it. Those of generation
0 have expired. While DIRECTORY/hold exists, a refresh waits.
"""
import base64, http.client, json, pathlib, re, ssl, struct, sys, threading, time, zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

directory, turn = pathlib.Path(sys.argv[1]), threading.Lock()
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(directory / "cloud.pem")
MODEL_PATHS = {"/v1/messages": "/v1/messages", ":streamRawPredict": "/v1/messages", "/responses": "/responses",
               "/invoke-with-response-stream": "/v1/messages", ":streamGenerateContent": ":streamGenerateContent",
               "/chat/completions": "/chat/completions"}


def generation():
    return int((directory / "generation").read_text())


def jwt(signature):
    claims = {"exp": int(time.time()) + 3600, "https://api.openai.com/auth": {"chatgpt_account_id": "account"}}
    return "e30." + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=") + "." + signature


def amazon_event(data):
    headers = b"".join(bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
                       for name, value in [(b":event-type", b"chunk"), (b":message-type", b"event")])
    payload = json.dumps({"bytes": base64.b64encode(data).decode()}).encode()
    start = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = start + struct.pack(">I", zlib.crc32(start)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.request = tls.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False

    def answer(self, status, body, kind="application/json"):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def refresh(self, body):
        while (directory / "hold").exists():
            time.sleep(0.01)
        with turn:
            number = generation() + 1
            if not json.loads(body).get("refresh_token", "").endswith(f"real-refresh-{number - 1}"):
                return self.answer(400, {"error": "invalid_grant", "you_sent": body})
            (directory / "next").write_text(str(number))
            (directory / "next").rename(directory / "generation")
        tokens = {"access_token": f"sk-ant-oat01-real-access-{number}", "refresh_token": f"real-refresh-{number}"}
        if "openai" in self.headers["host"]:
            tokens |= {"access_token": jwt(f"real-access-{number}"), "id_token": jwt(f"real-id-{number}")}
        self.answer(200, tokens | {"expires_in": 3600, "unknown_token": "real-unknown"})

    def model(self, path, body):
        model = http.client.HTTPConnection("127.0.0.1", int(sys.argv[2]))
        model.request("POST", path, body)
        events = model.getresponse().read()
        if not self.path.endswith("/invoke-with-response-stream"):
            return self.answer(200, events, "text/event-stream")
        events = b"".join(map(amazon_event, re.findall(rb"^data: (.*)$", events, re.M)))
        self.answer(200, events, "application/vnd.amazon.eventstream")

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers.get("content-length", 0))), self.path.split("?")[0]
        key = " ".join(self.headers.get(name, "") for name in ["authorization", "x-api-key", "api-key", "x-goog-api-key"])
        seen = {"url": self.headers["host"] + path, "key": key.strip(), "body": body[:500].decode(errors="replace")}
        with turn:
            print(json.dumps(seen), flush=True)
        used = re.search(r"real-access-(\d+)", key)
        model_path = next((to for end, to in MODEL_PATHS.items() if path.endswith(end)), None)
        if path.endswith("/oauth/token"):
            self.refresh(body.decode())
        elif path.endswith("/token"):
            self.answer(200, {"access_token": "signed-in", "token_type": "Bearer", "expires_in": 3600})
        elif used and not 0 < int(used[1]) == generation():
            self.answer(401, {"error": {"message": "expired"}})
        elif "upgrade" in self.headers:
            self.answer(426, {})
        elif path.endswith("/accounts/check"):
            account = {"id": "account", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
            self.answer(200, {"accounts": [account]})
        elif model_path and self.command == "POST":
            self.model(model_path, body)
        else:
            self.answer(200 if path.endswith(("/echo", "/revoke", "/invoke", ":rawPredict")) else 404, seen)

    do_GET = do_HEAD = do_POST


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.daemon_threads, server.handle_error = True, lambda *_: None
print(server.server_address[1], flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
