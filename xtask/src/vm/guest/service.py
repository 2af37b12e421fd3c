"""The daemon as a systemd service: its start, its log, its privileges and its config."""

import json
import re
import socket
import stat
from pathlib import Path

from machine import CONFIG, ask, configure, detach, ended, journal, refused, same, sh, unit, until

STARTUP_LINE = r"agent sandbox ON \(bwrap [\d.]+, seccomp, builtin bridge\)"


def check_the_startup_line_is_in_the_journal_and_the_status() -> None:
    line = unit("StatusText")
    assert re.fullmatch(STARTUP_LINE, line), line
    logged = until("it is logged", lambda: journal(f"-t pinfold _PID={unit('MainPID')}"))
    same([entry["MESSAGE"] for entry in logged if "sandbox" in entry["MESSAGE"]], [line])


def check_systemd_finds_no_fault_in_the_units() -> None:
    verdict = sh("systemd-analyze verify pinfold.service pinfold.socket pinfold-runs.service")
    same([line for line in verdict.stderr.splitlines() if "pinfold" in line], [])


def check_the_journal_has_structured_fields() -> None:
    run = detach("exit 3")
    (entry,) = until("the end is logged", lambda: journal(f"RUN_ID={run} REASON=exited"))
    same([entry[field] for field in ("USER", "ADAPTER", "STATE", "EXIT_CODE")], ["alice", "command", "failed", "3"])


def check_the_daemon_has_four_capabilities_and_a_run_has_none() -> None:
    def capabilities(status: str) -> set[int]:
        return {int(mask, 16) for mask in re.findall(r"Cap(?:Prm|Eff|Bnd):\s+(\w+)", status)}

    chown, kill, setgid, setuid = (1 << bit for bit in (0, 5, 6, 7))
    same(capabilities(Path(f"/proc/{unit('MainPID')}/status").read_text()), {chown | kill | setgid | setuid})
    same(capabilities(sh("pinfold run -- cat /proc/self/status", "alice").stdout), {0})


def check_a_search_works_under_the_units_restrictions() -> None:
    sh("pinfold run -- echo pelican", "alice")
    assert "pelican" in sh("pinfold search pelican", "alice").stdout


def check_every_key_in_the_shipped_config_is_valid() -> None:
    Path("/tmp/uncommented.toml").write_text(re.sub(r"(?m)^#(?=[a-z\[])", "", CONFIG.read_text()))
    sh("pinfold config check --system /tmp/uncommented.toml")


def check_the_daemon_feeds_the_watchdog() -> None:
    started = int(unit("ActiveEnterTimestampMonotonic"))
    until("it is fed", lambda: int(unit("WatchdogTimestampMonotonic")) > started + 1_000_000)
    same(int(unit("ActiveEnterTimestampMonotonic")), started)


def check_a_reload_takes_a_good_config_and_keeps_it_over_a_bad_one() -> None:
    daemon = unit("MainPID")
    configure("max_runs = 7")
    CONFIG.write_text("max_runs = 9\nmax_rns = 1")
    refused("systemctl reload pinfold", "root", "failed")
    # Past the unit's own check, the daemon has to refuse it too.
    sh("systemctl kill --kill-whom=main --signal=HUP pinfold")
    until("it is refused", lambda: any("max_rns" in entry["MESSAGE"] for entry in journal(f"_PID={daemon}")))
    host = ask("status")
    same((host["pid"], host["limits"]["maxRuns"]), (int(daemon), 7))


def check_a_connection_activates_the_daemon() -> None:
    sh("systemctl stop pinfold")
    sh("systemctl start pinfold.socket")
    same(unit("ActiveState"), "inactive")
    same(sh("pinfold run -- echo woken", "alice").stdout, "woken")
    same(unit("ActiveState"), "active")
    file = Path("/run/pinfold/pinfold.sock")
    same((stat.S_IMODE(file.stat().st_mode), file.group()), (0o660, "pinfold"))


def check_the_health_address_serves_health_alone() -> None:
    def get(path: str) -> list[str]:
        with socket.create_connection(("127.0.0.1", 9464)) as connection:
            connection.sendall(f"GET {path} HTTP/1.1\r\nHost: guest\r\n\r\n".encode())
            return connection.makefile(newline="").read().split("\r\n")

    CONFIG.write_text('health_address = "127.0.0.1:9464"')
    sh("systemctl restart pinfold")
    same(json.loads(get("/healthz")[-1])["status"], "ok")
    same(get("/api/runs")[0], "HTTP/1.1 404 Not Found")


def check_keep_awake_holds_a_lock_while_a_run_is_live() -> None:
    def locked() -> bool:
        return "pinfold" in sh("systemd-inhibit --list").stdout

    run = detach("sleep 600")
    assert not locked()
    configure("keep_awake = true")
    until("the lock is taken", locked)
    sh(f"pinfold stop {run}")
    ended(run)
    until("the lock is released", lambda: not locked())
