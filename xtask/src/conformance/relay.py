"""A port on loopback that leads to a Unix socket, since schemathesis speaks only TCP."""

import socket
import threading
from contextlib import suppress
from pathlib import Path


def pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while piece := source.recv(1 << 16):
            sink.sendall(piece)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def join(client: socket.socket, path: Path) -> None:
    with client, socket.socket(socket.AF_UNIX) as daemon:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        daemon.connect(str(path))
        answers = threading.Thread(target=pump, args=(daemon, client), daemon=True)
        answers.start()
        pump(client, daemon)
        answers.join()


def start(port: int, path: Path) -> None:
    listener = socket.create_server(("127.0.0.1", port))

    def accept() -> None:
        while True:
            threading.Thread(target=join, args=(listener.accept()[0], path), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
