"""work.py KIND [COUNT]: does one kind of work in the current directory, and prints the seconds that it took.

`work.py prepare REGISTRY` first makes a tree, a package of each directory in it, and a project that depends on them all.
"""

import base64
import gzip
import hashlib
import io
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

PACKAGES = 100
FILES_IN_PACKAGE = 20
MAX_SECONDS = 60


def prepare(registry: str) -> None:
    Path("packages").mkdir()
    locked: dict[str, object] = {}
    names = [f"package{number}" for number in range(PACKAGES)]
    for name in names:
        top, text = Path("tree", name), random.Random(name)
        (top / "lib").mkdir(parents=True)
        (top / "package.json").write_text(json.dumps({"name": name, "version": "1.0.0"}))
        for number in range(1, FILES_IN_PACKAGE):
            (top / f"lib/{number}.js").write_text(f"// {text.randbytes(2000).hex()}\n")
        locked[f"node_modules/{name}"] = {
            "version": "1.0.0",
            "resolved": f"{registry}/{name}.tgz",
            "integrity": pack(top, Path(f"packages/{name}.tgz")),
        }
    project = {"name": "project", "dependencies": dict.fromkeys(names, "1.0.0")}
    Path("package.json").write_text(json.dumps(project))
    Path("package-lock.json").write_text(json.dumps({"lockfileVersion": 3, "packages": {"": project, **locked}}))
    Path(".npmrc").write_text(f"registry={registry}\ncache=cache\naudit=false\nfund=false\nupdate-notifier=false\n")


def pack(top: Path, package: Path) -> str:
    """Returns npm's digest of the package. Every workspace gets the same bytes, since one registry serves them all."""

    def timeless(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.mtime = 0
        return entry

    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        archive.add(top, "package", filter=timeless)
    package.write_bytes(gzip.compress(plain.getvalue(), mtime=0))
    return "sha512-" + base64.b64encode(hashlib.sha512(package.read_bytes()).digest()).decode()


def files(count: int) -> None:
    for _ in range(count):
        os.close(os.open("old", os.O_WRONLY | os.O_CREAT))
        os.rename("old", "new")
        os.unlink("new")


def processes(count: int) -> None:
    for _ in range(count):
        _, status = os.waitpid(os.posix_spawn("/bin/true", ["true"], os.environ), 0)
        assert status == 0


def connections(count: int) -> None:
    server = socket.create_server(("127.0.0.1", 0))
    child = os.fork()
    if child == 0:
        signal.alarm(MAX_SECONDS)
        for _ in range(count):
            with server.accept()[0] as client:
                client.sendall(client.recv(1))
        os._exit(0)
    address = server.getsockname()
    for _ in range(count):
        with socket.socket() as client:
            client.connect(address)
            client.sendall(b"x")
            assert client.recv(1) == b"x"
    os.waitpid(child, 0)


def shell(script: str) -> None:
    subprocess.run(script, shell=True, check=True, stdout=subprocess.DEVNULL)


def measure(kind: str, count: int) -> float:
    signal.alarm(MAX_SECONDS)
    began = time.perf_counter()
    if kind == "tree":
        shell("cp -r tree copy && rm -r copy")
    elif kind == "npm":
        shell("npm ci")
    else:
        {"files": files, "processes": processes, "connections": connections}[kind](count)
    seconds = time.perf_counter() - began
    if kind == "npm":
        assert len(list(Path("node_modules").glob("*/lib/*.js"))) == PACKAGES * (FILES_IN_PACKAGE - 1)
        shell("rm -r node_modules cache")
    return seconds


if sys.argv[1] == "prepare":
    prepare(sys.argv[2])
else:
    print(measure(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 0))
