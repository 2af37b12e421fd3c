"""A private daemon for each test. `cargo xtask sdk` installs the packages, and names the binary."""

import os
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest


def until(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.02)


class Site:
    def __init__(self, top):
        self.top, self.workspace, self.socket = top, top / "workspace", top / "home/pinfold.sock"
        self.workspace.mkdir()
        self.env = {"PATH": os.environ["PATH"], "PINFOLD_HOME": str(top / "home"), "HOME": str(top)}
        self.serve()

    def cli(self, *words, **more):
        command = [os.environ["PINFOLD_TEST_BINARY"], *words]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=50, check=False, **more)

    def serve(self):
        self.daemon = subprocess.Popen([os.environ["PINFOLD_TEST_BINARY"], "serve"], env=self.env, stderr=subprocess.DEVNULL)
        until(lambda: self.cli("--socket", self.socket, "status").returncode == 0)

    def crash_at(self, started, finished):
        """Kills the daemon once the run has made `started`, makes `down`, and comes back once it has made `finished`."""
        until((self.workspace / started).exists)
        self.daemon.kill()
        self.daemon.wait()
        (self.workspace / "down").touch()
        until((self.workspace / finished).exists)
        self.serve()

    @contextmanager
    def behind_one_hangup(self):
        """A socket that hangs up on the first request, and is the daemon's from then on."""
        path, link = self.top / "flaky.sock", self.top / "link"
        with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
            listener.bind(str(path))
            listener.listen()
            listener.settimeout(50)

            def hang_up():
                with listener.accept()[0] as connection:
                    connection.recv(1)
                    link.symlink_to(self.socket)
                    link.replace(path)

            hung_up = pool.submit(hang_up)
            yield path
            hung_up.result()

    def repository(self):
        for words in ["init -q", "-c user.name=A -c user.email=a@example.com commit -q --allow-empty -m first"]:
            subprocess.run(["git", *words.split()], cwd=self.workspace, env=self.env, check=True)


@pytest.fixture
def site():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        made = Site(Path(top))
        yield made
        made.cli("shutdown")
        made.daemon.wait()


# It runs once, and writes most of its output while there is no daemon.
THROUGH_A_CRASH = "echo ran >> count; echo before; touch up; until [ -e down ]; do sleep 0.02; done; seq 30000; touch printed"
ITS_OUTPUT = "before\n" + "".join(f"{number}\n" for number in range(1, 30001))
