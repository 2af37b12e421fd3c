//! The run's proxy, and that it is the only way out.

use crate::support::*;

const STATUS: &str = "curl -s -o /dev/null -w '%{http_code}%{http_connect} '";

/// Python with `proxy()` for a connection to the run's proxy, and `ask(bytes)` for the status of one request.
fn with_proxy(script: &str) -> String {
    "import base64, os, socket, urllib.parse\n\
     url = urllib.parse.urlsplit(os.environ['HTTP_PROXY'])\n\
     def proxy(): return socket.create_connection((url.hostname, url.port))\n\
     def signed(data): return data.replace(b'\\r\\n', b'\\r\\nproxy-authorization: Basic %s\\r\\n' % base64.b64encode(f'{url.username}:{url.password}'.encode()), 1)\n\
     def ask(data):\n s = proxy(); s.sendall(signed(data)); return s.recv(4096)[9:12].decode()\n"
        .to_owned()
        + script
}

#[test]
fn an_allowed_host_is_reached_and_any_other_gets_403() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let (allow, port) = (site.allowing_ok(""), origin.port);
        let fetch = format!("curl -sS http://ok.test:{port}/a?b; curl -sSp http://OK.test.:{port}/");
        assert_eq!(site.sh(&[&allow], &fetch).ok(), "hellohello");
        assert!(
            origin.seen()[0].starts_with("GET /a?b HTTP/1.1")
                && !origin.seen()[0].to_lowercase().contains("proxy")
        );
        let others = format!(
            "for h in no.test a.ok.test ok.test.no.test; do {STATUS} http://$h:{port}/; {STATUS} -p http://$h:{port}/; done; true"
        );
        assert_eq!(site.sh(&[&allow], &others).ok(), "403000 000403 ".repeat(3));
        assert_eq!(origin.seen().len(), 2);
    }
}

#[test]
fn there_is_no_way_round_the_proxy() {
    let origin = Origin::new();
    let direct = format!("curl -s --noproxy '*' http://127.0.0.1:{}/; true", origin.port);
    let [confined, free] = Site::with_and_without();
    assert_eq!(confined.sh(&[&confined.policy("network.mode = 'open'")], &direct).ok(), "");
    assert_eq!(free.sh(&[], &direct).ok(), "hello");
    assert_eq!(confined.sh(&[], "tail -n +3 /proc/net/dev | cut -d: -f1 | xargs").ok(), "lo\n");
}

#[test]
fn the_modes_and_denies_decide() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let script = format!("for h in ok no; do {STATUS} http://$h.test:{}/; done", origin.port);
        let cases = [
            ("", "200000 403000 "),
            ("mode = 'none'", "403000 403000 "),
            ("mode = 'open'", "200000 200000 "),
            ("mode = 'open'\ndeny = ['NO.test']", "200000 403000 "),
            ("deny = ['*.test']", "403000 403000 "),
        ];
        for (more, expected) in cases {
            assert_eq!(site.sh(&[&site.allowing_ok(more)], &script).ok(), expected, "{more}");
        }
    }
}

#[test]
fn the_hosts_loopback_needs_a_literal_rule() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let port = origin.port;
        let spellings = with_proxy(&format!(
            "print(*(ask(b'CONNECT %s:{port} HTTP/1.1\\r\\n\\r\\n' % h) for h in b'127.0.0.1 2130706433 0x7f.1 [::ffff:127.0.0.1] localhost'.split()))"
        ));
        assert_eq!(
            site.python(&[&site.policy("network = { mode = 'open', allow = ['*'] }")], &spellings).ok(),
            "403 403 403 403 403\n"
        );
        assert_eq!(
            site.python(&["--allow-host", &format!("127.0.0.1:{port}")], &spellings).ok(),
            "200 200 200 200 403\n"
        );
        assert_eq!(
            site.sh(&["--allow-host", &format!("localhost:{port}")], &format!("curl -sS localhost:{port}"))
                .ok(),
            "hello"
        );
    }
}

#[test]
fn a_runs_own_server_is_reached_without_the_proxy() {
    for site in Site::each_sandbox() {
        let script = "import http.server as h, threading, urllib.request as u\ns = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)\n\
                  threading.Thread(target=s.serve_forever, daemon=True).start()\nprint(u.urlopen(f'http://127.0.0.1:{s.server_port}/').status)";
        assert_eq!(site.python(&[], script).ok(), "200\n");
    }
}

#[test]
fn a_denial_names_its_command_and_the_flag_that_would_allow_it() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let (pins, url) = (site.allowing_ok(""), format!("http://no.test:{}/", origin.port));
        let (script, flag) = (
            format!("curl -s {url}; curl -s {url} >/dev/null"),
            format!("--allow-host no.test:{}", origin.port),
        );
        let done = site.sh(&[&pins], &script);
        assert_has(&done.out, &flag);
        assert_eq!(
            done.err,
            format!(
                "pinfold: blocked no.test:{} 2 times (curl -s {url}); to allow it: {flag}\n",
                origin.port
            )
        );
        let run = site.last();
        let denied = &site.events_of(run["id"].as_str().unwrap(), "denied")[0];
        assert_eq!(
            (&denied["kind"], &denied["command"]),
            (&"network".into(), &serde_json::json!(["curl", "-s", url]))
        );
        assert_eq!((outcome(&run), &run["denials"][0]["count"]), ("succeeded/exited".into(), &2.into()));
        assert_eq!(site.sh(&[&pins, &flag.replace(' ', "=")], &script).ok(), "hello");
    }
}

#[test]
fn every_request_on_a_connection_is_checked_and_goes_to_the_host_that_was() {
    let (site, origin) = (Site::new(), Origin::new());
    let script = with_proxy(&format!(
        "import http.client\nc = http.client.HTTPConnection('x'); c.sock = s = proxy()\nfor h in 'ok', 'no', 'ok':\n \
         c.request('GET', f'http://{{h}}.test:{}/', headers={{'Host': 'no.test'}}); r = c.getresponse(); r.read(); print(r.status, c.sock is s)",
        origin.port
    ));
    assert_eq!(site.python(&[&site.allowing_ok("")], &script).ok(), "200 True\n403 True\n200 True\n");
    assert!(origin.seen().len() == 2 && !origin.seen().concat().contains("no.test"), "{:?}", origin.seen());
}

#[test]
fn a_half_close_is_passed_on() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let script = with_proxy(&format!(
            "s = proxy(); s.sendall(signed(b'CONNECT ok.test:{} HTTP/1.1\\r\\n\\r\\nGET /count HTTP/1.1\\r\\n\\r\\n')); s.recv(4096)\n\
         s.sendall(bytes(3000000)); s.shutdown(socket.SHUT_WR); print(s.makefile().read())",
            origin.port
        ));
        assert_eq!(site.python(&[&site.allowing_ok("")], &script).ok(), "3000000\n");
    }
}

#[test]
fn a_response_is_streamed() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let run = site
            .shell(&[&site.allowing_ok("")], &format!("curl -sSN http://ok.test:{}/drip", origin.port))
            .begin();
        run.until_out("..");
        origin.release();
        assert!(run.finish().ok().ends_with(".end"));
    }
}

#[test]
fn bad_requests_are_refused_and_the_run_goes_on() {
    let (site, origin) = (Site::new(), Origin::new());
    let script = with_proxy(&format!(
        "for line in [b'\\x16\\x03 nonsense', b'GET / HTTP/1.1', b'GET ftp://ok.test/ HTTP/1.1', b'CONNECT ok.test HTTP/1.1',\n \
         b'GET http://ok.test:99999/ HTTP/1.1', b'CONNECT ok..test:80 HTTP/1.1', b'GET http://ok.test@no.test/ HTTP/1.1',\n \
         b'CONNECT ok.test:{} HTTP/1.1']:\n print(ask(line + b'\\r\\n\\r\\n'), end=' ')\n\
         held = [proxy() for _ in range(512)]\nprint(ask(b'CONNECT ok.test:1 HTTP/1.1\\r\\n\\r\\n'))",
        origin.port
    ));
    assert_eq!(site.python(&[&site.allowing_ok("")], &script).ok(), "400 400 400 400 400 400 403 200 503\n");
}

#[test]
fn a_retry_loop_cannot_flood_the_log() {
    let site = Site::new();
    let script = with_proxy(
        "for h in [b'a'] * 100 + [b'b']: assert ask(b'CONNECT %s.test:443 HTTP/1.1\\r\\n\\r\\n' % h) == '403'",
    );
    site.python(&[], &script).ok();
    let counts: Vec<_> =
        site.last()["denials"].as_array().unwrap().iter().map(|denial| denial["count"].clone()).collect();
    assert_eq!(counts, [20, 1]);
}
