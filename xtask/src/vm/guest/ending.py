"""The ways in which the whole service ends. Removal is last, since it leaves nothing to check."""

import subprocess
from pathlib import Path

import machine
from machine import CONFIG, RUNS_CGROUP, ask, configure, detach, ended, outcome, refused, same, sh, unit, until

# It leaves a process in a session of its own, which only a kill of the whole tree reaches.
LINGERER = "setsid sleep 600 & echo up; sleep 600"


def attached() -> tuple[subprocess.Popen[str], str]:
    client = machine.start(f"pinfold run -- sh -c '{LINGERER}'", "alice")
    assert client.stdout
    same(client.stdout.readline(), "up\n")
    return client, ask("show last", "alice")["id"]


def nothing_is_left() -> None:
    until("the runs' cgroup is gone", lambda: not RUNS_CGROUP.exists())
    same(machine.processes_of_runs(), [])


def were_shut_down(*runs: str) -> None:
    same([outcome(ended(run)) for run in runs], [("stopped", "shutdown")] * len(runs))


def check_a_stop_ends_every_run_and_leaves_nothing() -> None:
    configure("max_runs = 2")
    client, live = attached()
    deaf, queued = detach(f"trap '' TERM; {LINGERER}", "bob"), detach("true", "bob")
    agents = [Path(f"/proc/{ask(f'show {run}')['pid']}") for run in (live, deaf)]
    sh("systemctl stop pinfold")
    same([agent for agent in agents if agent.exists()], [])
    same(client.wait(timeout=10), 143)
    nothing_is_left()
    refused("pinfold ps", "alice", "systemctl start pinfold")
    same(unit("ActiveState"), "inactive")
    sh("systemctl start pinfold")
    were_shut_down(live, deaf, queued)


def check_a_stop_ends_runs_while_the_daemon_is_down_and_a_client_reconnects() -> None:
    client, live = attached()
    CONFIG.write_text("not toml")
    refused("systemctl restart pinfold", "root", "failed")
    sh("systemctl stop pinfold")
    until("the runs' cgroup is gone", lambda: not RUNS_CGROUP.exists())
    same((client.poll(), unit("ActiveState", "pinfold.socket"), unit("MainPID")), (None, "inactive", "0"))
    CONFIG.write_text("")
    sh("systemctl start pinfold")
    same(client.wait(timeout=30), 143)
    were_shut_down(live)


def check_pinfold_shutdown_ends_runs_and_the_daemon_until_the_next_call() -> None:
    client, live = attached()
    refused("pinfold shutdown", "alice", "root")
    sh("sudo pinfold shutdown", "alice")
    same(client.wait(timeout=10), 143)
    nothing_is_left()
    same(unit("ActiveState"), "inactive")
    were_shut_down(live)


def check_a_reboot_is_a_shutdown() -> None:
    were_shut_down(machine.note_from_last_boot() or machine.reboot(detach(LINGERER), cleanly=True))


def check_a_power_cut_is_a_host_restart() -> None:
    run = machine.note_from_last_boot() or machine.reboot(detach(LINGERER), cleanly=False)
    same(unit("ActiveState"), "active")
    same(outcome(ended(run)), ("lost", "host_restart"))


def check_removal_stops_everything_and_a_purge_deletes_the_state() -> None:
    run = detach(LINGERER)
    sh("dpkg --remove pinfold")
    nothing_is_left()
    sh(f"dpkg -i {machine.HERE}/pinfold.deb")
    same(unit("ActiveState"), "active")
    were_shut_down(run)
    sh("dpkg --purge pinfold")
    nothing_is_left()
    same([path for path in ("/etc/pinfold/config.toml", "/run/pinfold", "/var/lib/pinfold") if Path(path).exists()], [])
