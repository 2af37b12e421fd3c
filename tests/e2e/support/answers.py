"""Answers each request as the request's own JSON says, so that a test can play any model. It prints its port, and then a
line for each request.

    reply    the text of the answer, or on a WebSocket a list of messages
    coding   gzip or deflate; any other is only claimed
    status   by default 200
    hang     keep the answer open after the text
"""
import base64, gzip, hashlib, json, ssl, struct, sys, threading, zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        sys.stdout.write(f"{self.path} {self.headers['accept-encoding']}\n")
        sys.stdout.flush()
        coding = asked.get("coding", "identity")
        body = {"gzip": gzip.compress, "deflate": zlib.compress}.get(coding, bytes)(asked["reply"].encode())
        self.send_response(asked.get("status", 200))
        self.send_header("content-encoding", coding)
        self.send_header("content-length", len(body) + asked.get("hang", 0))
        self.end_headers()
        self.wfile.write(body)
        if asked.get("hang"):
            threading.Event().wait()

    def do_GET(self):
        key = self.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("upgrade", "websocket")
        self.send_header("connection", "Upgrade")
        self.send_header("sec-websocket-accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.end_headers()
        while head := self.rfile.read(8):
            message = bytes(byte ^ head[4 + at % 4] for at, byte in enumerate(self.rfile.read(struct.unpack(">H", head[2:4])[0])))
            print("websocket", self.headers["sec-websocket-extensions"], flush=True)
            for reply in json.loads(message)["reply"]:
                reply = json.dumps(reply).ljust(126).encode()
                self.wfile.write(struct.pack(">BBH", 0x81, 126, len(reply)) + reply)


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.daemon_threads, server.handle_error = True, lambda *_: None
if sys.argv[1:]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[1])
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
print(server.server_address[1], flush=True)
server.serve_forever()
