"""Runs outlive the daemon."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from machine import (
    CONFIG,
    HERE,
    ask,
    configure,
    detach,
    ended,
    outcome,
    processes_of_runs,
    refused,
    same,
    sh,
    start,
    unit,
    until,
    workspace,
)

COUNTER = "n=0; until [ -e enough ]; do echo $((n += 1)); sleep 0.1; done; echo $n >count; exit 7"


@contextmanager
def a_run_that_must_survive() -> Iterator[None]:
    """An attached run prints all through the block, which replaces the daemon. No line may be lost or repeated."""
    enough = workspace("alice") / "enough"
    enough.unlink(missing_ok=True)
    client = start(f"pinfold run -- sh -c '{COUNTER}'", "alice")
    assert client.stdout and client.stderr
    same(client.stdout.readline(), "1\n")
    daemon, holder = unit("MainPID"), unit("MainPID", "pinfold-runs")
    yield
    until("a new daemon is up", lambda: unit("MainPID") not in (daemon, "0") and unit("ActiveState") == "active")
    same((ask("show last", "alice")["state"], unit("MainPID", "pinfold-runs")), ("running", holder))
    enough.touch()
    lines = client.stdout.read().split()
    same((client.wait(), client.stderr.read()), (7, ""))
    same(lines, [str(n + 1) for n in range(1, int((workspace("alice") / "count").read_text()))])


def check_a_run_survives_a_restart() -> None:
    with a_run_that_must_survive():
        sh("systemctl restart pinfold")


def check_a_run_survives_sigkill() -> None:
    with a_run_that_must_survive():
        sh("systemctl kill --signal=KILL pinfold")


def check_a_run_survives_sigterm() -> None:
    with a_run_that_must_survive():
        sh("systemctl kill --kill-whom=main --signal=TERM pinfold")


def check_a_run_survives_a_daemon_that_hangs() -> None:
    impatient = Path("/run/systemd/system/pinfold.service.d/watchdog.conf")
    impatient.parent.mkdir(exist_ok=True)
    impatient.write_text("[Service]\nWatchdogSec=8s\n")
    try:
        sh("systemctl daemon-reload")
        sh("systemctl restart pinfold")
        with a_run_that_must_survive():
            sh("systemctl kill --kill-whom=main --signal=STOP pinfold")
        assert "Watchdog timeout" in sh("journalctl -b -u pinfold -o cat").stdout
    finally:
        impatient.unlink()
        sh("systemctl daemon-reload")
        sh("systemctl restart pinfold")


def check_a_run_survives_a_daemon_that_cannot_start() -> None:
    def failures() -> int:
        return sh("journalctl -b -u pinfold -o cat").stdout.count("Failed to start")

    with a_run_that_must_survive():
        before = failures()
        CONFIG.write_text("not toml")
        refused("systemctl restart pinfold", "root", "failed")
        # More often than systemd's default limit on starts allows.
        until("it has failed again and again", lambda: failures() > before + 5)
        CONFIG.write_text("")


def check_a_run_survives_a_package_upgrade() -> None:
    CONFIG.write_text("max_runs = 9")
    with a_run_that_must_survive():
        sh(f"dpkg -i {HERE}/upgrade.deb")
    same(str(Path(f"/proc/{unit('MainPID')}/exe").readlink()), "/usr/bin/pinfold")
    same(ask("status")["limits"]["maxRuns"], 9)
    run = ended(detach("true"))
    same((run["state"], run["limits"]["enforcedBy"]), ("succeeded", "cgroup"))


def check_a_queued_run_keeps_its_environment_through_a_restart() -> None:
    configure("max_runs = 1")
    first, queued = detach("sleep 600"), detach("echo $WORD", options="-e WORD=kept")
    sh("systemctl restart pinfold")
    same(ask(f"show {queued}")["state"], "queued")
    sh(f"pinfold stop {first}")
    ended(queued)
    same(sh(f"pinfold logs {queued}").stdout, "kept")


def check_the_unit_that_holds_runs_cannot_be_restarted_by_hand() -> None:
    refused("systemctl restart pinfold-runs", "root", "refused")


def check_a_crash_of_that_unit_loses_its_runs_and_no_later_one() -> None:
    run, holder = detach("setsid sleep 600 & sleep 600"), unit("MainPID", "pinfold-runs")
    until("it has started", lambda: ask(f"show {run}")["state"] == "running")
    sh("systemctl kill --kill-whom=main --signal=KILL pinfold-runs")
    same(outcome(ended(run)), ("lost", "keeper_lost"))
    assert not any(command.startswith("sleep") for command in processes_of_runs())
    until("it is back", lambda: unit("MainPID", "pinfold-runs") not in (holder, "0"))
    until("it is ready", lambda: unit("ActiveState", "pinfold-runs") == "active")
    later = ended(detach("true"))
    same((later["state"], later["limits"]["enforcedBy"]), ("succeeded", "cgroup"))
