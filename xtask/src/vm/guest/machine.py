"""The guest as the checks see it: its commands, its users, its units and pinfold's runs."""

import json
import os
import pwd
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")
Json = dict[str, Any]

HERE = Path(__file__).parent
CONFIG = Path("/etc/pinfold/config.toml")
POLICIES = Path("/etc/pinfold/policies")
RUNS_CGROUP = Path("/sys/fs/cgroup/system.slice/pinfold-runs.service")
NOTE = Path("/var/tmp/note-from-last-boot")
PATIENCE = 60

_clients: list[subprocess.Popen[str]] = []


def workspace(user: str) -> Path:
    return Path("/tmp" if user == "root" else f"/home/{user}/work")


def start(command: str, user: str = "root") -> subprocess.Popen[str]:
    """Starts a command, with no shell, as if `user` had logged in and gone to their workspace."""
    account = pwd.getpwnam(user)
    client = subprocess.Popen(
        shlex.split(command),
        user=account.pw_uid,
        group=account.pw_gid,
        extra_groups=os.getgrouplist(user, account.pw_gid),
        cwd=workspace(user),
        env={"PATH": "/usr/sbin:/usr/bin", "HOME": account.pw_dir},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    _clients.append(client)
    return client


def sh(command: str, user: str = "root", check: bool = True) -> subprocess.CompletedProcess[str]:
    client = start(command, user)
    stdout, stderr = client.communicate()
    assert not check or client.returncode == 0, f"{command} exited {client.returncode}: {stdout}{stderr}"
    return subprocess.CompletedProcess(command, client.returncode, stdout.strip(), stderr.strip())


def refused(command: str, user: str, saying: str) -> None:
    done = sh(command, user, check=False)
    assert done.returncode != 0 and saying in done.stderr, done


def same(found: object, wanted: object) -> None:
    assert found == wanted, f"found {found!r}, wanted {wanted!r}"


def until(what: str, condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return found


def unit(setting: str, name: str = "pinfold.service") -> str:
    return sh(f"systemctl show --value --property {setting} {name}").stdout


def journal(match: str) -> list[Json]:
    return [json.loads(line) for line in sh(f"journalctl -b -o json {match}").stdout.splitlines()]


def ask(words: str, user: str = "root") -> Json:
    answer: Json = json.loads(sh(f"pinfold {words} --json", user, check=False).stdout)
    return answer


def detach(script: str, user: str = "alice", options: str = "") -> str:
    return sh(f"pinfold run -d {options} -- sh -c {shlex.quote(script)}", user).stdout


def ended(run: str) -> Json:
    sh(f"pinfold wait {run}", check=False)
    return ask(f"show {run}")


def outcome(run: Json) -> tuple[str, str | None]:
    return run["state"], run["reason"]


def configure(text: str) -> None:
    """Returns once the daemon has taken the new config."""

    def reloads() -> int:
        return sh("journalctl -b -t pinfold -o cat").stdout.count("config reloaded")

    before = reloads()
    CONFIG.write_text(text)
    sh("systemctl reload pinfold")
    until("the config is reloaded", lambda: reloads() > before)


def processes_of_runs() -> list[str]:
    """The command line of each of pinfold's own processes, and of all that belong to a user of runs."""
    uids = {pwd.getpwnam(name).pw_uid for name in ("alice", "bob", "pinfold-agent")}
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if process.stat().st_uid in uids or (process / "comm").read_text().startswith("pinfold"):
                found.append((process / "cmdline").read_text())
        except OSError:
            continue
    return found


def reboot(note: str, cleanly: bool) -> NoReturn:
    """The check is entered again after the boot, and gets `note` from `note_from_last_boot`."""
    NOTE.write_text(note)
    os.sync()
    if cleanly:
        sh("systemctl reboot")
    else:
        Path("/proc/sysrq-trigger").write_text("b")
    while True:
        signal.pause()


def note_from_last_boot() -> str | None:
    note = NOTE.read_text() if NOTE.exists() else None
    NOTE.unlink(missing_ok=True)
    return note


def install() -> None:
    """alice and bob may use the daemon, and carol may not. alice may use sudo."""
    # The image is set to leave man pages out.
    sh(f"dpkg --path-include=/usr/share/man/* -i {HERE}/pinfold.deb")
    for name in ("alice", "bob", "carol"):
        sh(f"useradd --create-home {'' if name == 'carol' else '--groups pinfold'} {name}")
        sh(f"install -d -m 700 -o {name} -g {name} {workspace(name)}")
    Path("/etc/sudoers.d/alice").write_text("alice ALL=(ALL) NOPASSWD: ALL\n")
    (HERE / "config.toml").write_text(CONFIG.read_text())
    same(sh("systemctl is-active pinfold.service pinfold.socket pinfold-runs.service").stdout.split(), ["active"] * 3)
    same(sh("systemctl is-enabled pinfold.service pinfold.socket").stdout.split(), ["enabled"] * 2)


def reset() -> None:
    """Leaves a running daemon with the shipped config and no live run, whatever the last check did."""
    while _clients:
        _clients.pop().kill()
    shipped = (HERE / "config.toml").read_text()
    changed = CONFIG.read_text() != shipped
    CONFIG.write_text(shipped)
    sh(f"systemctl {'restart' if changed else 'start'} pinfold")
    sh("pinfold stop --all")
