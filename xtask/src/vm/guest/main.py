"""Installs the package in this guest, and runs every check in order. The host counts the PASS and FAIL lines."""

import signal
import sys
import termios
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import confinement
import ending
import limits
import machine
import manuals
import service
import survival
import users

TIME_LIMIT = 600
# Some checks reboot the guest. This holds the one under way, which is then entered again.
PROGRESS = Path("/var/tmp/check-under-way")


def checks() -> list[tuple[str, Callable[[], object]]]:
    own = [
        (name.removeprefix("check_").replace("_", " "), check)
        for module in (service, manuals, users, limits, confinement, survival, ending)
        for name, check in vars(module).items()
        if name.startswith("check_")
    ]
    only, skip = ((machine.HERE / option).read_text() for option in ("only", "skip"))
    return [(name, check) for name, check in own if only in name and not any(it in name for it in skip.splitlines())]


def out_of_time(*_: object) -> None:
    raise TimeoutError(f"the check took over {TIME_LIMIT} seconds")


def attempt(name: str, check: Callable[[], object], fresh: bool) -> bool:
    began = time.monotonic()
    signal.alarm(TIME_LIMIT)
    try:
        if fresh:
            machine.reset()
        check()
        print(f"PASS {name} ({time.monotonic() - began:.0f}s)")
        return True
    except Exception:
        journal = machine.sh("journalctl -n 30 -o short-monotonic", check=False).stdout
        print(f"FAIL {name}")
        print(*(f"    {line}" for line in (traceback.format_exc() + journal).splitlines()), sep="\n")
        return False
    finally:
        signal.alarm(0)


def main() -> None:
    signal.signal(signal.SIGALRM, out_of_time)
    resumed = int(PROGRESS.read_text()) if PROGRESS.exists() else None
    if resumed is not None or attempt("the package installs and starts the daemon", machine.install, fresh=False):
        for number, (name, check) in list(enumerate(checks()))[resumed:]:
            PROGRESS.write_text(str(number))
            attempt(name, check, fresh=number != resumed)
    print("finished")
    termios.tcdrain(sys.stdout)
    machine.sh("systemctl poweroff --force --force")


main()
