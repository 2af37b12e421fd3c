"""The cgroups that systemd delegates, and the limits that the kernel enforces through them."""

import os
import signal
from pathlib import Path

from machine import POLICIES, RUNS_CGROUP, Json, ask, detach, ended, outcome, same, unit, until

MIB = 1 << 20


def limited(limit: str, script: str) -> Json:
    (POLICIES / "limited.toml").write_text(f"[limits]\n{limit}\n")
    run = ended(detach(script, options="--policy limited"))
    same(run["limits"]["enforcedBy"], "cgroup")
    return run


def check_a_memory_limit_kills_one_run_and_not_its_neighbour() -> None:
    hog = "dd if=/dev/zero of=/dev/null bs=150M count=1"
    neighbour, holder = detach("sleep 600", "bob"), unit("MainPID", "pinfold-runs")
    run = limited('memory = "100MiB"', hog)
    same(outcome(run), ("failed", "memory_limit"))
    assert 90 * MIB < run["resources"]["peakMemoryBytes"] <= 101 * MIB, run
    assert run["resources"]["cpuTimeMs"] > 0, run

    free = ended(detach(hog))
    same(outcome(free), ("succeeded", "exited"))
    assert free["resources"]["peakMemoryBytes"] > 150 * MIB, free
    same((ask(f"show {neighbour}")["state"], unit("MainPID", "pinfold-runs")), ("running", holder))


def check_a_process_limit_ends_a_run_that_goes_over_it() -> None:
    shell_and_four = "sleep 600 & sleep 600 & sleep 600 & sleep 600 &"
    same(outcome(limited("processes = 5", shell_and_four)), ("succeeded", "exited"))
    same(outcome(limited("processes = 4", shell_and_four)), ("failed", "process_limit"))


def check_a_cpu_limit_slows_a_run() -> None:
    def share(run: Json) -> float:
        return float(run["resources"]["cpuTimeMs"] / run["durationMs"])

    spin = "timeout 3 sh -c 'while :; do :; done'"
    slowed, free = share(limited("cpu = 0.2", spin)), share(ended(detach(spin)))
    assert slowed < 0.3 < free, (slowed, free)


def check_a_run_whose_keeper_is_killed_is_lost_and_leaves_nothing() -> None:
    run = detach("setsid sleep 600 & sleep 600")
    in_cgroup = (RUNS_CGROUP / run / "keeper/cgroup.procs").read_text().split()
    (keeper,) = (pid for pid in in_cgroup if Path(f"/proc/{pid}/comm").read_text() == "pinfold-keeper\n")
    os.kill(int(keeper), signal.SIGKILL)
    same(outcome(ended(run)), ("lost", "keeper_lost"))
    assert not (RUNS_CGROUP / run).exists()


def check_a_run_has_a_cgroup_until_it_ends() -> None:
    run = detach("sleep 600")
    assert str(ask(f"show {run}")["pid"]) in (RUNS_CGROUP / run / "agent/cgroup.procs").read_text().split()
    ask(f"stop {run}")
    until("only the holder's is left", lambda: [path.name for path in RUNS_CGROUP.glob("*/")] == ["holder"])
