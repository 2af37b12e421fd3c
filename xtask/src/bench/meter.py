"""Streams a model's answer to itself through the proxy, and prints a chunk's delay at the 99th percentile, in seconds.

`serve` runs outside, and prints its port. `read URL` runs inside. Both read the same monotonic clock.
"""

import json
import socket
import sys
import time
import urllib.request

CHUNKS = 2000


def serve() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        print(server.getsockname()[1], flush=True)
        while True:
            client, _ = server.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with client:
                request = b""
                while not request.endswith(b"}"):
                    request += client.recv(65536)
                client.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
                for _ in range(CHUNKS):
                    event = {"type": "content_block_delta", "delta": {"text": "a few words"}, "sent": time.monotonic()}
                    client.sendall(f"data: {json.dumps(event)}\n\n".encode())
                    time.sleep(0.0005)


def read(url: str) -> None:
    with urllib.request.urlopen(url, b'{"model": "m"}') as answer:
        delays = sorted(time.monotonic() - json.loads(line[5:])["sent"] for line in answer if line.strip())
    print(delays[len(delays) * 99 // 100])


if sys.argv[1] == "serve":
    serve()
else:
    read(sys.argv[2])
