"""The sandbox itself, on this guest's kernel and bwrap."""

from machine import CONFIG, HERE, ask, sh, workspace


def end_to_end(selection: str, user: str) -> None:
    """Runs part of the host's own suite against the installed binary. Each test starts a daemon of its own."""
    done = sh(f"env CI=true PINFOLD_TEST_BINARY=/usr/bin/pinfold {HERE}/e2e --test-threads=2 {selection}", user)
    assert " 0 passed" not in done.stdout, done.stdout


def check_every_backend_and_bridge_confines_sockets_files_and_processes() -> None:
    end_to_end("confinement::", "alice")


def check_every_backend_and_bridge_filters_the_network() -> None:
    end_to_end("network::an_allowed_host network::the_hosts_loopback network::a_denial_names", "alice")


def check_the_keeper_makes_a_landlock_runs_socket_calls() -> None:
    """The guest has Yama, and lacks the modules of sock_diag."""
    end_to_end("landlock_network:: names::a_direct_connection_obeys names::a_port_with_no_server", "alice")


def check_every_backend_and_bridge_keeps_to_its_grants() -> None:
    end_to_end("files::only_the files::plan_and_review protected::hooks protected::a_denied_file", "alice")


def check_landlock_works_under_the_units_hardening() -> None:
    CONFIG.write_text('backend = "landlock"\n')
    sh("systemctl restart pinfold")
    secret = workspace("alice").parent / "secret"
    secret.write_text("secret")
    done = sh(f"pinfold run -- sh -c 'cat {secret}; curl -s http://no.test/'", "alice")
    assert done.stdout.startswith("pinfold: the sandbox blocked no.test"), done
    assert ask("show last", "alice")["sandbox"]["backend"] == "landlock"
    assert sh(f"cat {secret}", "alice").stdout == "secret"
