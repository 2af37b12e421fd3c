//! Programs that ignore the proxy: their lookups, and their direct connections.

use serde_json::{Value, json};

use crate::support::*;

/// With no variable that could name the proxy.
const BARE: &str = "env -i PATH=\"$PATH\"";

/// Python with `ask(name, kind, over_tcp)` for the response code and the number of answers.
const RESOLVER: &str = "import socket, struct\n\
    def ask(name, kind=1, over_tcp=False):\n \
    query = struct.pack('>6H', 7, 256, 1, 0, 0, 0) + b''.join(bytes([len(l)]) + l for l in name.split(b'.')) + struct.pack('>BHH', 0, kind, 1)\n \
    s = socket.socket(type=socket.SOCK_STREAM if over_tcp else socket.SOCK_DGRAM); s.connect(('127.0.0.53', 53))\n \
    s.send(struct.pack('>H', len(query)) * over_tcp + query); reply = s.recv(512)[2 * over_tcp:]\n \
    return reply[3] & 15, reply[7]\n";

fn denials(site: &Site) -> Vec<Value> {
    site.events_of(site.last()["id"].as_str().unwrap(), "denied")
}

#[test]
fn an_allowed_host_is_reached_with_no_variable_set() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let (port, url) = (origin.port, format!("http://ok.test:{}/", origin.port));
        let script = format!(
            "{BARE} curl -sS {url}\n\
             {BARE} {PYTHON} -c \"import http.client as h; c = h.HTTPConnection('OK.test', {port}); c.request('GET', '/'); print(c.getresponse().read().decode(), end='')\"\n\
             {BARE} node -e \"fetch('{url}').then(r => r.text()).then(t => process.stdout.write(t))\"\n\
             {BARE} node -e \"dns.resolve4('ok.test', (e, a) => http.get({{host: a[0], port: {port}}}, r => r.pipe(process.stdout)))\""
        );
        let done = site.sh(&[&site.allowing_ok("")], &script);
        assert_eq!((done.err.clone(), done.ok()), (String::new(), "hello".repeat(4)));
        let host = &site.last()["hosts"][0];
        assert_eq!((&host["target"], &host["connections"]), (&json!(format!("ok.test:{port}")), &json!(4)));
    }
}

#[test]
fn any_other_name_does_not_exist_and_the_denial_names_its_command() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let (pins, url) = (site.allowing_ok(""), format!("http://no.test:{}/", origin.port));
        let script = format!("{BARE} curl -s {url}");
        site.sh(&[&pins], &script).fails(6, "to allow it: --allow-host no.test");
        let denied = &denials(&site)[0];
        assert_eq!((&denied["target"], &denied["command"]), (&json!("no.test"), &json!(["curl", "-s", url])));
        assert!(origin.seen().is_empty());
        assert_eq!(site.sh(&[&pins, "--allow-host=no.test"], &script).ok(), "hello");
    }
}

#[test]
fn a_direct_connection_obeys_the_rules_for_ports() {
    for site in Site::each_sandbox() {
        let [open, other] = [Origin::new(), Origin::new()];
        let script =
            format!("for p in {} {}; do {BARE} curl -s ok.test:$p; echo $?; done", open.port, other.port);
        let only = site.policy(format!(
            "network = {{ allow = ['ok.test:{}'], hosts = {{ 'ok.test' = '127.0.0.1' }} }}",
            open.port
        ));
        assert_eq!(site.sh(&[&only], &script).ok(), "hello0\n7\n");
        assert_eq!(denials(&site)[0]["target"], format!("ok.test:{}", other.port));
        let but = site.allowing_ok(&format!("deny = ['ok.test:{}']", other.port));
        assert_eq!(site.sh(&[&but], &script).ok(), "hello0\n7\n");
        assert!(other.seen().is_empty());
        assert_eq!(site.sh(&[&site.allowing_ok("")], &script).ok(), "hello0\nhello0\n");
    }
}

#[test]
fn a_port_with_no_server_refuses_the_connection_as_it_does_outside() {
    for site in Site::each_sandbox() {
        // Bound, so that nobody else takes it, and not listening.
        let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        closed.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let port = closed.local_addr().unwrap().as_socket().unwrap().port();
        let script = format!(
            "import errno, socket\nfor wait in None, 30:\n s = socket.socket(); s.settimeout(wait)\n \
             print(errno.errorcode[s.connect_ex(('ok.test', {port}))])"
        );
        assert_eq!(site.python(&[&site.allowing_ok("")], &script).ok(), "ECONNREFUSED\n".repeat(2));
        assert!(denials(&site).is_empty());
        let proxied = site.sh(&[&site.allowing_ok("")], &format!("curl -s http://ok.test:{port}/"));
        assert_has(&proxied.out, "is allowed, but cannot be reached");
        proxied.fails(18, "");
    }
}

#[test]
fn a_direct_connection_has_the_peer_that_was_dialled_and_passes_a_half_close_on() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let script = format!(
            "import socket\naddress = socket.gethostbyname('ok.test'), {}\n\
             s = socket.create_connection(address); assert s.getpeername() == address\n\
             s.sendall(b'GET /count HTTP/1.1\\r\\n\\r\\n' + bytes(3000000)); s.shutdown(socket.SHUT_WR)\n\
             print(s.makefile().read(), socket.gethostbyaddr(address[0])[0])",
            origin.port
        );
        assert_eq!(site.python(&[&site.allowing_ok("")], &script).ok(), "3000000 ok.test\n");
    }
}

#[test]
fn a_direct_connection_waits_for_its_approval() {
    for site in Site::each_sandbox() {
        let (origin, approver) = (Origin::new(), site.curl("/api/approvals?follow=true").begin());
        approver.until_out("approvals");
        let script = format!("for i in 1 2; do {BARE} curl -s ask.test:{}; echo $?; done", origin.port);
        let policy = json!({"network": {"ask": ["ask.test"], "hosts": {"ask.test": "127.0.0.1"}}});
        let id = site.start_with(&script, json!({"policy": policy}));
        for decision in ["deny", "allow_once"] {
            until("the run asks", || site.show(&id)["approvals"] != json!([]));
            let question = &site.show(&id)["approvals"][0];
            assert_eq!((&question["command"][0], origin.seen().len()), (&json!("curl"), 0));
            let path = format!("/api/approvals/{}", question["id"].as_str().unwrap());
            site.post(&path, json!({"decision": decision})).json(200);
        }
        site.wait(&id);
        assert_eq!(output_of(&site.events(&id)), b"7\nhello0\n");
    }
}

#[test]
fn a_direct_connection_gets_a_credential_and_its_rules() {
    for backend in ["backend = 'bwrap'", "bridge = 'socat'", "backend = 'landlock'"] {
        let site = Site::new();
        site.configure(&format!("{backend}\n{}", site.authority()));
        let server = site.echo(true);
        let policy = site.policy(
            "network.hosts = { 'forge.test' = '127.0.0.1' }\n[credentials.forge]\nenv = 'T'\nhosts = ['forge.test']",
        );
        let script = format!(
            "for method in GET DELETE; do curl -s --noproxy '*' -o /dev/null -w '%{{http_code}} ' -X $method \
             -H \"Authorization: $T\" https://forge.test:{}/; done",
            server.port
        );
        assert_eq!(site.shell(&[&policy], &script).env("T", "the-real-token").done().ok(), "200 403 ");
        let sent: Vec<_> = server.seen().iter().map(|request| request["authorization"].clone()).collect();
        assert_eq!(sent, ["the-real-token"]);
    }
}

#[test]
fn a_port_of_the_hosts_loopback_is_reached_directly_only_if_a_rule_names_it() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let script =
            format!("for h in localhost 127.0.0.1; do {BARE} curl -s $h:{}; done; true", origin.port);
        assert_eq!(site.sh(&[&site.policy("network.mode = 'open'")], &script).ok(), "");
        for host in ["localhost", "127.0.0.1"] {
            assert_eq!(
                site.sh(&[&format!("--allow-host={host}:{}", origin.port)], &script).ok(),
                "hellohello"
            );
        }
    }
}

#[test]
fn a_query_is_answered_from_the_policy_over_udp_and_tcp() {
    for site in Site::each_sandbox() {
        let script = format!(
            "{RESOLVER}for tcp in False, True: print(ask(b'ok.test', 1, tcp), ask(b'ok.test', 28, tcp), ask(b'no.test', 1, tcp))\n\
             print(ask(b'ok.test', 16), ask(b'a\\x1b[2J b.test'))"
        );
        let answers = site.python(&[&site.allowing_ok("")], &script).ok();
        assert_eq!(answers, "(0, 1) (0, 0) (3, 0)\n".repeat(2) + "(5, 0) (3, 0)\n");
        assert_eq!(denials(&site).last().unwrap()["target"], "the TXT record of ok.test");
    }
}

#[test]
fn a_runs_own_server_answers_to_every_name_for_it() {
    for site in Site::each_sandbox() {
        let script = "import http.server as h, socket, threading, urllib.request as u\n\
            class Server(h.HTTPServer): address_family = socket.AF_INET6\n\
            s = Server(('::', 0), h.SimpleHTTPRequestHandler)\n\
            threading.Thread(target=s.serve_forever, daemon=True).start()\n\
            for host in '0.0.0.0 [::1] [::] localhost 127.0.0.1 app.localhost'.split():\n \
            print(u.urlopen(f'http://{host}:{s.server_port}/').status, end=' ')";
        assert_eq!(site.python(&[], script).ok(), "200 ".repeat(6));
        assert!(denials(&site).is_empty());
    }
}

#[test]
fn a_run_can_listen_on_the_port_that_it_has_dialled() {
    let (site, origin) = (Site::new(), Origin::new());
    let script = format!(
        "import socket\nport = {}\n\
         def fetch(): s = socket.create_connection(('ok.test', port)); s.send(b'GET / HTTP/1.1\\r\\n\\r\\n'); return s, s.makefile().read()[-5:]\n\
         before = fetch(); own = socket.create_server(('', port)); print(before[1], fetch()[1])",
        origin.port
    );
    assert_eq!(site.python(&[&site.allowing_ok("")], &script).ok(), "hello hello\n");
}
