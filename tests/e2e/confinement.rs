//! What must hold under every backend and bridge, however it is done there. `cargo xtask vm` runs this module,
//! `files` and `network` in its guests too.

use std::{
    net::{TcpListener, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram, UnixListener},
    },
};

use serde_json::json;

use crate::support::*;

/// Runs each line of Python on its own, and returns the names of those that raised no error.
fn succeeding(site: &Site, flags: &[&str], attempts: &[(&str, String)]) -> String {
    let attempts = json!(attempts);
    let script = format!(
        "import os, subprocess\nfrom socket import *\nfor name, code in {attempts}:\n try: exec(code); print(name, end=' ')\n except OSError: pass"
    );
    site.python(flags, &script).ok()
}

#[test]
fn no_socket_of_the_host_can_be_reached() {
    let reached = |site: &Site| {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let (port, udp_port) = (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
        let (stream, datagram, name) =
            (site.outside.join("stream"), site.outside.join("datagram"), site.root.to_str().unwrap());
        let _listening = (
            UnixListener::bind(&stream).unwrap(),
            UnixDatagram::bind(&datagram).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap(),
        );
        let attempts = [
            ("tcp", format!("create_connection(('127.0.0.1', {port}))")),
            ("mapped", format!("socket(AF_INET6).connect(('::ffff:127.0.0.1', {port}))")),
            ("unspecified", format!("create_connection(('0.0.0.0', {port}))")),
            ("fastopen", format!("socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', {port}))")),
            ("unix", format!("socket(AF_UNIX).connect({stream:?})")),
            ("linked", format!("os.symlink({stream:?}, 'link'); socket(AF_UNIX).connect('link')")),
            ("abstract", format!("socket(AF_UNIX).connect('\\0{name}')")),
            ("datagram", format!("socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', {datagram:?})")),
            ("pair", format!("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {datagram:?})")),
            ("daemon", format!("socket(AF_UNIX).connect({:?})", site.socket)),
            ("", format!("socket(AF_INET, SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))")),
        ];
        let reached = succeeding(site, &[], &attempts);
        udp.set_nonblocking(true).unwrap();
        format!("{} {}", reached.trim(), if udp.recv(&mut [0]).is_ok() { "udp" } else { "" })
            .trim()
            .to_owned()
    };
    Site::each_sandbox().for_each(|site| assert_eq!(reached(&site), ""));
    assert_eq!(
        reached(&Site::unconfined()),
        "tcp mapped unspecified fastopen unix linked abstract datagram pair daemon udp"
    );
}

#[test]
fn an_address_that_changes_during_connect_leads_nowhere_new() {
    // One thread flips a sockaddr between the proxy's port and a host's, while another connects to it.
    let script = "import ctypes as c, os, socket, struct, sys, threading\n\
                  libc = c.CDLL(None); to = lambda port: struct.pack('=H', 2) + struct.pack('!H4B8x', port, 127, 0, 0, 1)\n\
                  good, bad = to(int(os.environ['HTTP_PROXY'].rsplit(':', 1)[1])), to(PORT); at = c.create_string_buffer(good)\n\
                  def flip():\n while True: c.memmove(at, bad, 16); c.memmove(at, good, 16)\n\
                  sys.setswitchinterval(1e-5); threading.Thread(target=flip, daemon=True).start()\n\
                  results = set()\nfor _ in range(300):\n with socket.socket() as s: results.add(libc.connect(s.fileno(), at, 16))\nprint(0 in results)";
    for site in Site::each_sandbox().filter(Site::is_landlock) {
        let host = TcpListener::bind("127.0.0.1:0").unwrap();
        assert_eq!(
            site.python(&[], &script.replace("PORT", &host.local_addr().unwrap().port().to_string())).ok(),
            "True\n"
        );
        host.set_nonblocking(true).unwrap();
        assert!(host.accept().is_err());
    }
}

#[test]
fn a_runs_own_sockets_work_and_listen_on_loopback_alone() {
    let serve = |family, at, to| {
        format!(
            "s = socket({family}); s.bind({at}); s.listen(); c = socket({family}); c.connect({to}); s.accept()"
        )
    };
    let attempts = [
        ("tcp", serve("AF_INET", "('', 0)", "('127.0.0.1', s.getsockname()[1])")),
        ("unbound", "s = socket(); s.listen(); create_connection(('127.0.0.1', s.getsockname()[1]))".into()),
        ("dual", "s = socket(AF_INET6); s.bind(('::', 0)); s.listen(); create_connection(('127.0.0.1', s.getsockname()[1]))".into()),
        ("unix", serve("AF_UNIX", "os.environ['TMPDIR'] + '/s'", "s.getsockname()")),
        ("relative", serve("AF_UNIX", "'s'", "'s'")),
        ("abstract", serve("AF_UNIX", "'\\0' + os.environ['PINFOLD_RUN_ID']", "s.getsockname()")),
    ];
    for site in Site::each_sandbox() {
        assert_eq!(succeeding(&site, &[], &attempts), "tcp unbound dual unix relative abstract ");
        if site.is_landlock() {
            let script = "import socket\na, b = socket.socket(), socket.socket(); a.bind(('', 0)); b.listen(); print(a.getsockname()[0], b.getsockname()[0])";
            assert_eq!(site.python(&[], script).ok(), "127.0.0.1 127.0.0.1\n");
        }
    }
}

#[test]
fn a_port_that_the_run_has_given_up_is_no_longer_its_own() {
    for site in Site::each_sandbox().filter(Site::is_landlock) {
        let script = "import socket, sys\ns = socket.socket(); s.bind(('127.78.0.1', 0)); s.listen(); at = s.getsockname(); s.close()\n\
                      print(at[1], flush=True); sys.stdin.read(); print(socket.socket().connect_ex(at))";
        let mut run =
            site.pinfold(&["run", "--", PYTHON, "-c", script]).stdin(std::process::Stdio::piped()).begin();
        run.until_out("\n");
        let _taken = TcpListener::bind(("127.78.0.1", run.out().trim().parse().unwrap())).unwrap();
        drop(run.stdin());
        assert!(run.finish().ok().ends_with(&format!("\n{}\n", libc::ECONNREFUSED)));
    }
}

#[test]
fn a_proxy_on_the_hosts_loopback_serves_only_its_run() {
    for site in Site::each_sandbox().filter(Site::is_landlock) {
        let origin = Origin::new();
        let run = site.shell(&[&site.allowing_ok("")], "echo $HTTP_PROXY; sleep 300").begin();
        run.until_out("\n");
        let url = run.out().trim().to_owned();
        let through = |proxy: &str| {
            site.command("curl")
                .args([
                    "-s",
                    "-o",
                    "/dev/null",
                    "-w",
                    "%{http_code}",
                    "-x",
                    proxy,
                    &format!("http://ok.test:{}/", origin.port),
                ])
                .done()
                .ok()
        };
        let bare = url.split_once('@').unwrap().1;
        assert_eq!(
            [through(bare), through(&format!("http://pinfold:guess@{bare}")), through(&url)],
            ["407", "407", "200"]
        );
    }
}

#[test]
fn a_read_only_file_cannot_be_emptied_or_replaced() {
    let changed = |site: &Site| {
        let file = site.write("outside/file", "kept");
        let attempts = [
            ("truncate", format!("os.truncate({file:?}, 0)")),
            ("open", format!("os.open({file:?}, os.O_RDONLY | os.O_TRUNC)")),
            ("neither", format!("os.open({file:?}, 3 | os.O_TRUNC)")),
            ("link", format!("os.link({file:?}, 'alias'); open('alias', 'w')")),
            ("rename", format!("os.rename({file:?}, 'moved')")),
        ];
        (
            succeeding(site, &["--read", "../outside"], &attempts),
            std::fs::read_to_string(file).unwrap_or_default(),
        )
    };
    Site::each_sandbox().for_each(|site| assert_eq!(changed(&site), ("".into(), "kept".into())));
    assert_eq!(changed(&Site::unconfined()).0, "truncate open neither link rename ");
}

#[test]
fn another_process_of_the_user_cannot_be_read_limited_or_signalled_unless_that_is_a_gap() {
    let touched = |site: &Site| {
        let other = site.command("sleep").arg("300").begin();
        let pid = other.pid();
        let attempts = [
            ("environ", format!("open('/proc/{pid}/environ').read()")),
            ("limit", format!("import resource; resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))")),
            ("signal", format!("os.kill({pid}, 0)")),
        ];
        succeeding(site, &[], &attempts)
    };
    Site::each_sandbox().for_each(|site| {
        assert_eq!(touched(&site), if has_gap(&site.last(), "signals") { "signal " } else { "" })
    });
    // Root's run keeps no capability, and so cannot read a process that has some.
    assert!(touched(&Site::unconfined()).ends_with("limit signal "));
}

#[test]
fn a_deny_holds_or_the_run_is_refused() {
    for site in Site::each_sandbox() {
        ["ws/.env", "outside/key", "outside/keys/a", "outside/open", "home/notes"]
            .iter()
            .for_each(|name| drop(site.write(name, format!("{name} "))));
        let script = "cat ../outside/key ../outside/keys/a ../outside/open ../home/notes ../pf/config.toml ../pf/state/server-id; true";
        assert_eq!(site.sh(&["--read", "..", "--deny", "../outside/key*"], script).ok(), "outside/open ");
        let done = site.sh(&["--deny", ".env"], "cat .env; touch ran");
        if site.is_landlock() {
            done.fails(125, "cannot deny");
            assert_eq!(site.read("ran"), None);
        } else {
            assert_eq!(done.ok(), "");
        }
    }
}

#[test]
fn what_landlock_leaves_open_is_a_gap_that_a_policy_can_refuse() {
    for site in Site::each_sandbox() {
        let done = site.sh(&[&site.policy("sandbox.require = ['protect']")], "true");
        if !site.is_landlock() {
            done.ok();
            continue;
        }
        done.fails(125, "requires `protect`");
        site.repository();
        site.sh(&[], "echo x > .git/hooks/pre-commit").ok();
        let run = site.last();
        assert!(
            ["protect", "shared_proc", "shared_shm", "shared_loopback", "metadata"]
                .iter()
                .all(|gap| has_gap(&run, gap))
        );
        assert_eq!(run["tampered"], json!([site.ws.join(".git/hooks/pre-commit")]));
    }
}

#[test]
fn nothing_outlives_a_run_and_the_filter_is_on() {
    for site in Site::each_sandbox() {
        let sleeper = Sleeper::new();
        let script = format!(
            "setsid {sleeper} & ({sleeper} &); unshare --user true 2>&1; grep CapEff /proc/self/status"
        );
        assert!(site.sh(&[], &script).ok().ends_with("Operation not permitted\nCapEff:\t0000000000000000\n"));
        assert_eq!(sleeper.count(), 0);
    }
}
