"""Who a run is, and what each user and run can reach."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

from machine import ask, configure, detach, refused, same, sh, workspace


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()


def check_homes_and_tmp_are_usable_workspaces() -> None:
    sh("mkdir /tmp/project", "alice")
    for directory in (workspace("alice"), Path("/tmp/project")):
        sh(f"pinfold run -C {directory} -- touch made", "alice")
        same((directory / "made").owner(), "alice")


def check_a_run_reaches_only_the_hosts_that_it_was_allowed() -> None:
    with HTTPServer(("127.0.0.1", 0), Greeter) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        script = (
            "exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; "
            rf'printf "GET http://{address}/ HTTP/1.1\r\nHost: {address}\r\n\r\n" >&3; head -1 <&3'
        )
        for options, status in ((f"--allow-host {address}", "200"), ("", "403")):
            same(sh(f"pinfold run {options} -- bash -c '{script}'", "alice").stdout.split()[1], status)
        server.shutdown()


def check_two_users_are_kept_apart() -> None:
    runs = {user: detach("echo private; sleep 600", user) for user in ("alice", "bob")}
    for user, other in (("alice", "bob"), ("bob", "alice")):
        same([run["id"] for run in ask("ps", user)["runs"]], [runs[user]])
        for verb in ("show", "logs", "stop"):
            refused(f"pinfold {verb} {runs[other]}", user, "no run")
        same(Path(f"/proc/{ask(f'show {runs[user]}', user)['pid']}").owner(), user)
    refused("pinfold run --user bob -- true", "alice", "may not run as")
    refused("ls /var/lib/pinfold/runs", "alice", "Permission denied")
    same({run["id"] for run in ask("ps")["runs"]}, set(runs.values()))


def check_a_user_outside_the_group_is_turned_away() -> None:
    refused("pinfold run -- true", "carol", "join the group")


def check_sudo_runs_as_the_invoking_user() -> None:
    same(sh("sudo pinfold run -- id -un", "alice").stdout, "alice")


def check_root_runs_as_the_default_user_and_never_as_root() -> None:
    sh("install -d -o pinfold-agent /srv/job")
    refused("pinfold run -C /srv/job -- true", "root", "cannot run as root")
    configure('default_user = "pinfold-agent"')
    same(sh("pinfold run -C /srv/job -- id -un").stdout, "pinfold-agent")
    refused("pinfold run -C /srv/job --user root -- true", "root", "cannot run as root")


def check_run_as_lets_one_caller_name_another_user() -> None:
    sh("install -d -o pinfold-agent /srv/job")
    configure('[callers.bob]\nrun_as = "pinfold-agent"')
    command = "pinfold run -C /srv/job --user pinfold-agent -- id -un"
    same(sh(command, "bob").stdout, "pinfold-agent")
    refused(command, "alice", "may not run as")
