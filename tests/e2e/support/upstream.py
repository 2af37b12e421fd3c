"""A proxy for `user:p@ss` that takes every `.test` name to be loopback, and refuses any other. It prints its port, then
each request that it takes, and serves until its stdin closes. It answers TRACE itself, with the request.
"""
import base64, os, socket, socketserver, sys, threading
from urllib.parse import urlsplit


def pour(read, to):
    try:
        while data := read(1 << 16):
            to.sendall(data)
        to.shutdown(socket.SHUT_WR)
    except OSError:
        pass


class Handler(socketserver.StreamRequestHandler):
    def answer(self, status, body=b""):
        self.wfile.write(b"HTTP/1.1 %d No\r\nconnection: close\r\ncontent-length: %d\r\n\r\n%s" % (status, len(body), body))

    def handle(self):
        method, target, _ = self.rfile.readline().decode().split()
        headers = list(iter(lambda: self.rfile.readline().strip(), b""))
        passed = [line for line in headers if not line.lower().startswith(b"proxy-authorization:")]
        if not any(line.endswith(b" Basic " + base64.b64encode(b"user:p@ss")) for line in headers):
            return self.answer(407)
        os.write(1, f"{method} {target}\n".encode())
        url = urlsplit("//" + target if method == "CONNECT" else target)
        if not url.hostname.endswith(".test"):
            return self.answer(403)
        if method == "TRACE":
            return self.answer(200, b"\n".join(headers))
        with socket.create_connection(("127.0.0.1", url.port)) as server:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(b"\r\n".join([f"{method} {url.path} HTTP/1.1".encode(), *passed, b"connection: close", b"", b""]))
            outward = threading.Thread(target=pour, args=(self.rfile.read1, server), daemon=True)
            outward.start()
            pour(server.recv, self.request)
            outward.join()


server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
server.daemon_threads = True
print(server.server_address[1], flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
