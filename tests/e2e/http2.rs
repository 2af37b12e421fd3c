//! HTTP/2 to a credential's host, and URLs that are not strictly valid.

use std::process::Command;

use serde_json::json;

use crate::support::*;

/// `open(path, headers)` starts a stream on the one connection, and `call` also ends it and returns what came.
const CLIENT: &str = r#"
const [http2, net, tls, { once }] = ["http2", "net", "tls", "events"].map(require);
const [url, proxy] = [new URL(process.env.URL), new URL(process.env.HTTPS_PROXY)];
let socket = net.connect(proxy.port, proxy.hostname);
socket.write(`CONNECT ${url.host} HTTP/1.1\r\nProxy-Authorization: Basic ${btoa(`${proxy.username}:${proxy.password}`)}\r\n\r\n`);
await once(socket, "data");
if (url.protocol === "https:") socket = tls.connect({ socket, servername: url.hostname, ALPNProtocols: ["h2"] });
const session = http2.connect(url, { createConnection: () => socket });
const open = (path, headers, options) =>
  session.request({ ":method": "POST", ":path": path, authorization: process.env.T, te: "trailers", ...headers }, options);
const call = async (path, headers, body) => {
  const stream = open(path, headers).end(body);
  const [head, flags] = await once(stream, "response");
  let text = "";
  for await (const piece of stream) text += piece;
  return { head, flags, text };
};"#;

fn site() -> Site {
    let site = Site::new();
    site.configure(&site.authority());
    site
}

fn shell(site: &Site, keys: &str, url: &str, script: &str) -> Command {
    let policy = site.policy(format!(
        "network.hosts = {{ 'forge.test' = '127.0.0.1' }}\n[credentials.forge]\nenv = 'T'\nhosts = ['forge.test']\n{keys}"
    ));
    let mut run = site.shell(&[&policy], &format!("export URL={url}; {script}"));
    run.env("T", TOKEN);
    run
}

fn node(site: &Site, keys: &str, url: &str, script: &str) -> Command {
    site.write("ws/client.js", format!("(async () => {{ {CLIENT}\n{script}\nsession.close(); }})()"));
    shell(site, keys, url, "node client.js")
}

fn https(port: u16) -> String {
    format!("https://forge.test:{port}")
}

#[test]
fn streams_go_both_ways_with_trailers_and_each_is_judged() {
    let script = r#"
        const chat = open("/chat", {}, { waitForTrailers: true }).on("wantTrailers", () => chat.sendTrailers({ mine: "m" }));
        const trailers = once(chat, "trailers");
        // The first ends as the real value begins, and the next is sent only once all of it is back.
        for (const word of ["ping", "pong!"]) {
          chat.write(word);
          let back = "";
          while (back !== word) back += (await once(chat, "data"))[0];
        }
        chat.end().resume();
        console.log(JSON.stringify((await trailers)[0]));
        const status = await call("/status");
        console.log(status.head["grpc-status"], status.flags & 1);
        const refused = (await call("/pkg.Service/Drop", { "content-type": "application/grpc" })).head;
        console.log(refused["grpc-status"], refused["grpc-message"].includes("not in credentials.forge.allow"));
        console.log((await call("/chat", { ":authority": "ok.test" })).head[":status"]);
        console.log((await call("/chat", { big: "~".repeat(40000) })).head[":status"]);"#;
    for backend in ["bwrap", "landlock"] {
        let site = Site::new();
        site.configure(&format!("{}backend = '{backend}'", site.authority()));
        let server = Modern::new(&site, "h2");
        let said = node(&site, "allow = ['POST /{chat,status}']", &https(server.port), script).done().ok();
        let trailers =
            format!(r#"{{"grpc-status":"0","you-sent":"{}","your-trailer":"m"}}"#, "*".repeat(TOKEN.len()));
        assert_eq!(said, format!("{trailers}\n5 1\n7 true\n421\n200\n"));
        assert_eq!(server.seen("authorization"), [TOKEN; 2]);
        assert_eq!(server.seen("te"), ["trailers"; 2]);
    }
}

#[test]
fn a_stream_that_waits_for_an_approver_holds_up_no_other() {
    let site = site();
    site.serve(&[]);
    let approver = site.curl("/api/approvals?follow=true").begin();
    approver.until_out("approvals");
    let script = r#"
        const held = call("/held", {}, "x".repeat(3 << 20));
        const met = await Promise.all(Array.from({ length: 40 }, () => call("/meet?40", { cookie: ["a=1", "b=2"] }, "y".repeat(9999))));
        console.log(met.filter(({ text }) => text === "met").length, "met");
        console.log((await held).head[":status"]);"#;
    for (kind, version) in [("h2", "2.0"), ("h1", "1.1")] {
        let server = Modern::new(&site, kind);
        let run =
            node(&site, "allow = ['POST /meet']\nask = ['POST /held']", &https(server.port), script).begin();
        run.until_out("40 met");
        assert_eq!(server.seen("cookie"), ["a=1; b=2"; 40]);
        until("the run asks", || site.last()["approvals"][0].is_object());
        site.cli(&["approve", site.last()["approvals"][0]["id"].as_str().unwrap(), "once"]).ok();
        assert_eq!(run.finish().ok(), "40 met\n200\n");
        assert_eq!(server.seen("length").pop(), Some(json!(3 << 20)));
        assert_eq!(server.seen("version"), [version; 41]);
    }
}

#[test]
fn a_client_gets_the_version_that_it_gets_outside() {
    let site = site();
    let script = r#"for flag in --http2 --http1.1; do
        curl -sS $flag -H "Authorization: $T" -o /dev/null -w '%{http_version} ' $URL/; done"#;
    for (kind, client, server) in
        [("both", "2 1.1 ", ["2.0", "1.1"]), ("h1", "1.1 1.1 ", ["1.1"; 2]), ("h2", "2 1.1 ", ["2.0"; 2])]
    {
        let modern = Modern::new(&site, kind);
        assert_eq!(shell(&site, "", &https(modern.port), script).done().ok(), client, "{kind}");
        assert_eq!(modern.seen("version"), server);
        assert_eq!(modern.seen("authorization"), [TOKEN; 2]);
    }
}

#[test]
fn a_request_with_too_many_headers_is_not_decoded() {
    let site = site();
    let server = Modern::new(&site, "h2");
    let script = r#"for count in 100 600; do
        seq -f 'x-%g: y' $count > headers; curl -so /dev/null -w '%{http_code} ' -H @headers $URL/; done; true"#;
    assert_eq!(shell(&site, "", &https(server.port), script).done().ok(), "200 000 ");
    assert_eq!(server.seen("line").len(), 1);
}

#[test]
fn http2_without_tls_is_judged_and_gets_no_real_value() {
    let site = site();
    let server = Modern::new(&site, "h2c");
    let script = r#"for (const path of ["/a", "/b"]) console.log((await call(path)).head[":status"]);"#;
    let url = format!("http://forge.test:{}", server.port);
    assert_eq!(node(&site, "allow = ['POST /a']", &url, script).done().ok(), "200\n403\n");
    let [sent] = server.seen("authorization").try_into().unwrap();
    assert_has(sent.to_string(), "placeholder");
}

#[test]
fn a_server_gets_the_bytes_of_an_odd_url() {
    let site = site();
    // A body that looks like a request must stay as it is, and so must the requests after it.
    let client = r#"
import http.client, os, ssl, socket, urllib.parse
url, proxy = (urllib.parse.urlsplit(os.environ[name]) for name in ('URL', 'HTTPS_PROXY'))
link, start = socket.create_connection((proxy.hostname, proxy.port)), os.environb[b'URL']
if url.scheme == 'https':
    link.sendall(b'CONNECT %s HTTP/1.1\r\n\r\n' % url.netloc.encode()); link.recv(999)
    link, start = ssl.create_default_context().wrap_socket(link, server_hostname=url.hostname), b''
body = b'GET /"<> HTTP/1.1\r\n\r\n'
for path in b'/plain', b'/a?q="x"<y>{|}`^[]\\', b'/"<b>`{|}%2f', b'/caf\xc3\xa9/\xe9?\xff\xc4\xa2', b'/plain':
    link.sendall(b'POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s' % (start + path, url.netloc.encode(), len(body), body))
    answer = http.client.HTTPResponse(link); answer.begin(); answer.read()"#;
    site.write("ws/client.py", client);
    let paths = [
        "/plain",
        "/a?q=\"x\"<y>{|}`^[]\\",
        "/\"<b>`{|}%2f",
        "/caf\u{c3}\u{a9}/\u{e9}?\u{ff}\u{c4}\u{a2}",
        "/plain",
    ];
    for (scheme, host) in [("https", "forge.test"), ("http", "forge.test"), ("http", "ok.test")] {
        let server = site.echo(scheme == "https");
        let (url, script) = (format!("{scheme}://{host}:{}", server.port), format!("{PYTHON} client.py"));
        match host {
            "ok.test" => site.sh(&[&site.allowing_ok("")], &format!("URL={url} {script}")).ok(),
            _ => shell(&site, "allow = ['POST /**']", &url, &script).done().ok(),
        };
        assert_eq!(server.lines(), paths.map(|path| format!("POST {path}")), "{url}");
        assert!(server.seen().iter().all(|seen| seen["body"] == "GET /\"<> HTTP/1.1\r\n\r\n"));
    }
    let script = r#"for flag in --http2 --http1.1; do
        curl -gsS $flag -H 'Transfer-Encoding: chunked' -d '"<' $URL/a $URL'/<b>?q="x"' $URL'/c?`' $URL'/no"'; done"#;
    for kind in ["both", "h2"] {
        let server = Modern::new(&site, kind);
        let said = shell(&site, "allow = ['POST /{a,<b>,c}']", &https(server.port), script).done().ok();
        assert_eq!(server.seen("line"), ["POST /a", "POST /<b>?q=\"x\"", "POST /c?`"].repeat(2), "{kind}");
        assert_eq!(server.seen("body"), ["\"<"; 6]);
        assert_has(said, "/no\" is blocked");
    }
}
