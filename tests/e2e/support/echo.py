"""echo.py LOG [PEM]: a web server that logs each request and says it back. It prints its port, and serves until its
stdin closes. With PEM, a key and certificate, it speaks TLS.

/stream sends one line and waits for /release. /cut ends too soon. /redirect?URL redirects.
/early refuses a body unread. /odd?N has N more headers, and two in old forms. An Upgrade gets a 101, and then an echo.
"""
import json, ssl, sys, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

released = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        if self.path == "/early":
            return self.answer(413, connection="close", content_length=0)
        if self.path.startswith("/odd?"):
            more = {f"h{n}": "" for n in range(int(self.path[5:]))}
            return self.answer(200, content_length=0, folded="a\r\n b", **{"spaced ": "a"}, **more)
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        seen = json.dumps({"line": f"{self.command} {self.path}", "body": body} | {k.lower(): v for k, v in self.headers.items()})
        with open(sys.argv[1], "a") as log:
            print(seen, file=log)
        if "upgrade" in self.headers:
            self.answer(101, upgrade="websocket", connection="Upgrade")
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True
        elif self.path == "/stream":
            self.answer(200, connection="close")
            self.wfile.write(b"first\n")
            released.wait(60)
        elif self.path == "/cut":
            self.answer(200, connection="close", content_length=9)
            self.wfile.write(b"part")
        elif self.path.startswith("/redirect?"):
            self.answer(307, location=self.path.split("?", 1)[1], content_length=0)
        else:
            if self.path == "/release":
                released.set()
            self.answer(200, content_length=len(seen), x_you_sent=self.headers.get("authorization", ""))
            self.wfile.write(seen.encode())

    do_POST = do_PUT = do_DELETE = do_GET


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.daemon_threads, server.handle_error = True, lambda *_: None
if sys.argv[2:]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2])
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_address[1], flush=True)
sys.stdin.read()
