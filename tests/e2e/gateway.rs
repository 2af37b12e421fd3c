//! `pinfold gateway`, in front of one daemon.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::{fs::PermissionsExt, net::UnixListener},
    process::Command,
};

use serde_json::{Value, json};

use crate::support::*;

const NOBODY: u32 = 65534;

/// A daemon with tenants, and a directory for tokens. Under root, the gateway and the runs are `nobody`'s.
struct Host {
    site: Site,
}

struct Gateway<'a> {
    site: &'a Site,
    url: String,
    process: Running,
}

impl Host {
    fn without_daemon() -> Self {
        let mut site = Site::new();
        if is_root() {
            site.command("install").arg(binary()).arg(&site.root).done().ok();
            site.binary = site.root.join("pinfold");
        }
        site.command("mkdir").args(["-m755", "../tokens"]).done().ok();
        Self { site }
    }

    fn new() -> Self {
        let host = Self::without_daemon();
        let site = &host.site;
        let uid = if is_root() { NOBODY.into() } else { nix::unistd::geteuid() };
        let user = nix::unistd::User::from_uid(uid).unwrap().unwrap().name;
        site.command("mkdir").args(["-m777", "a", "b"]).done().ok();
        site.write("pf/policies/ceiling.toml", "");
        let system = format!("socket = 'pinfold.sock'\nstate_dir = 'state'\nsocket_group = '{NOBODY}'\n");
        let (system, ws) = (if is_root() { system.as_str() } else { "" }, site.ws.display());
        let tenant = format!("callers = ['{user}']\nuser = '{user}'\n");
        let fit = format!("{tenant}root = '{ws}/{{tenant}}'\npolicies = ['ceiling']\n");
        site.configure(&format!("{system}[tenants.a]\n{fit}[tenants.b]\n{fit}[tenants.unfit]\n{tenant}"));
        let config = site.base.join("config.toml");
        let flags = ["--system", "--config", config.to_str().unwrap()];
        site.serve(if is_root() { &flags } else { &[] });
        host
    }

    fn tokens(&self, arguments: &[&str]) -> Done {
        self.site.pinfold(&["gateway", "--tokens", "../tokens", "token"]).args(arguments).done()
    }

    fn token(&self, tenant: &str) -> String {
        self.tokens(&["create", tenant]).ok().trim().into()
    }

    fn id_of(&self, tenant: &str) -> String {
        let list = self.tokens(&["list", "--json"]).json();
        let record = list.as_array().unwrap().iter().find(|record| record["tenant"] == tenant);
        record.unwrap()["id"].as_str().unwrap().into()
    }

    /// Writes NAME.pem and NAME.key into the workspace.
    fn certificate(&self, name: &str) {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        for (extension, tag, der) in [
            ("pem", "CERTIFICATE", made.cert.der().to_vec()),
            ("key", "PRIVATE KEY", made.signing_key.serialize_der()),
        ] {
            let path =
                self.site.write(&format!("ws/{name}.{extension}"), pem::encode(&pem::Pem::new(tag, der)));
            fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
        }
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = self.site.command(if is_root() { "setpriv" } else { "env" });
        if is_root() {
            command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}"), "--clear-groups".into()]);
        }
        command.arg(&self.site.binary).args(["gateway", "--tokens", "../tokens", "--socket"]);
        command.arg(&self.site.socket).args(flags);
        command
    }

    fn plain(&self, flags: &[&str]) -> Gateway<'_> {
        let mut process = self.command(&["--listen", "127.0.0.1:0"]).args(flags).begin();
        until("the gateway listens", || {
            assert!(!process.has_ended(), "the gateway exited: {}", process.err());
            process.err().contains("listens on") && process.err().ends_with('\n')
        });
        let url = process.err().split_whitespace().last().unwrap().into();
        Gateway { site: &self.site, url, process }
    }

    fn tls(&self) -> Gateway<'_> {
        self.certificate("server");
        self.plain(&["--cert", "server.pem", "--key", "server.key"])
    }
}

impl Gateway<'_> {
    fn pinfold(&self, token: &str, arguments: &[&str]) -> Command {
        let mut pinfold = self.site.pinfold(arguments);
        pinfold.env("PINFOLD_ADDRESS", &self.url).env("PINFOLD_TOKEN", token);
        if self.url.starts_with("https") {
            pinfold.env("PINFOLD_CA_FILE", "server.pem");
        }
        pinfold
    }

    fn curl(&self, token: &str, path: &str) -> Command {
        let mut curl = self.site.command("curl");
        curl.args(["-sSN", "--path-as-is", "-H", "Expect:"]).arg(format!("{}{path}", self.url));
        if self.url.starts_with("https") {
            curl.args(["--cacert", "server.pem"]);
        }
        if !token.is_empty() {
            curl.args(["-H", &format!("Authorization: Bearer {token}")]);
        }
        curl
    }

    #[track_caller]
    fn call(&self, token: &str, path: &str, flags: &[&str]) -> Reply {
        let text = self.curl(token, path).arg("-i").args(flags).done().ok();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }

    #[track_caller]
    fn post(&self, token: &str, path: &str, body: Value) -> Reply {
        self.call(token, path, &["-d", &body.to_string()])
    }

    /// A run that prints `ready`, and then copies its stdin. Returns the run's path.
    #[track_caller]
    fn start(&self, token: &str) -> String {
        let body = json!({"command": ["sh", "-c", "echo ready; cat"], "source": {}, "openStdin": true});
        format!("/api/runs/{}", self.post(token, "/api/runs", body).json(201)["id"].as_str().unwrap())
    }

    fn follow(&self, token: &str, run: &str) -> Running {
        let stream = self.curl(token, &format!("{run}/events?follow=true")).begin();
        stream.until_out("ready");
        stream
    }
}

#[test]
fn runs_streams_files_and_terminals_work_through_tls() {
    let host = Host::new();
    let (gateway, token) = (host.tls(), host.token("a"));
    let run = gateway.start(&token);
    let lines = gateway.follow(&token, &run);
    let sse =
        gateway.curl(&token, &format!("{run}/events")).args(["-H", "Accept: text/event-stream"]).begin();
    gateway.call(&token, &format!("{run}/stdin"), &["-d", "typed"]).json(200);
    lines.until_out("typed");
    sse.until_out("typed");
    assert_has(sse.out(), "id: 1\ndata: ");

    // Larger than any other body may be.
    let content = "0123456789".repeat(1 << 20);
    host.site.write("ws/large", &content);
    gateway.call(&token, &format!("{run}/files?path=copy"), &["-T", "large"]).json(200);
    assert!(gateway.call(&token, &format!("{run}/files?path=copy"), &[]).body == content);

    let script = "read line; echo $line $(stty size)";
    let body = json!({"command": ["sh", "-c", script], "tty": true});
    let exec = gateway.post(&token, &format!("{run}/exec?wait=false"), body).json(200);
    let exec = format!("{run}/exec/{}", exec["id"].to_string().trim_matches('"'));
    gateway.post(&token, &format!("{exec}/resize"), json!({"rows": 50, "cols": 132})).json(200);
    gateway.call(&token, &format!("{exec}/stdin"), &["--data-binary", "size\n"]).json(200);
    assert_has(gateway.call(&token, &format!("{exec}/wait"), &["-XPOST"]).body, "size 50 132");

    assert_eq!(gateway.call(&token, &format!("{run}/stop"), &["-XPOST"]).json(200)["state"], "stopped");
    assert_has(lines.finish().ok(), "\"ended\"");
    assert!(!gateway.process.err().contains(&token), "the log has the token");
}

#[test]
fn the_command_line_works_with_an_address_and_a_token() {
    let host = Host::new();
    let (gateway, token) = (host.tls(), host.token("a"));
    let done = gateway.pinfold(&token, &["run", "--fresh", "--", "sh", "-c", "cat; exit 3"]).fed(b"typed");
    assert_eq!((done.code, done.out.as_str()), (3, "typed"), "{}", done.err);
    let run = gateway.start(&token);
    let id = run.rsplit('/').next().unwrap();
    assert_has(gateway.pinfold(&token, &["exec", "-t", id, "--", "tty"]).done().ok(), "/dev/");
    assert_has(gateway.pinfold(&token, &["ps", "--json"]).done().ok(), id);
    gateway.pinfold("pinfold_wrong", &["ps"]).done().fails(1, "unknown, revoked or expired");
}

#[test]
fn a_remote_run_gets_the_variables_that_its_own_policy_passes_and_no_others() {
    let host = Host::new();
    let (gateway, token) = (host.plain(&[]), host.token("a"));
    host.site.write("pf/policies/ceiling.toml", "env.pass = ['APP_*', 'PRIVATE']");
    let policy = host.site.policy("env = { pass = ['APP_*'], set = { APP_MODE = 'set' } }");
    let remote = |arguments: &[&str]| {
        let mut pinfold = gateway.pinfold(&token, arguments);
        pinfold.envs([("APP_KEY", "passed"), ("APP_MODE", "own"), ("PRIVATE", "kept")]);
        pinfold
    };
    let script = "echo $APP_KEY $APP_MODE $PRIVATE";
    assert_eq!(remote(&["run", "--fresh", &policy, "--", "sh", "-c", script]).done().ok(), "passed set\n");

    let init = "git init -q; git -c user.name=A -c user.email=a@example.com commit -qm one --allow-empty";
    remote(&["run", "--fresh", "--", "sh", "-ec", init]).done().ok();
    remote(&["task", "new", "--workspace-of", "last", "-e", "APP_KEY", "--", "sh", "-c", script]).done().ok();
    assert_eq!(gateway.pinfold(&token, &["task", "run", "-f", "last"]).done().ok(), "passed\n");
}

#[test]
fn a_run_that_nobody_follows_any_more_is_abandoned() {
    let host = Host::new();
    let (gateway, token) = (host.plain(&[]), host.token("a"));
    let body = json!({"command": ["sh", "-c", "echo ready; cat"], "source": {}, "openStdin": true, "abandonAfterMs": 4000});
    let start = || {
        let run = gateway.post(&token, "/api/runs", body.clone()).json(201);
        let run = format!("/api/runs/{}", run["id"].as_str().unwrap());
        (gateway.follow(&token, &run), run)
    };
    let ((_following, followed), (leaving, left)) = (start(), start());
    drop(leaving);
    assert_eq!(gateway.call(&token, &format!("{left}/wait"), &["-XPOST"]).json(200)["reason"], "client_gone");
    assert_eq!(gateway.call(&token, &followed, &[]).json(200)["state"], "running");

    let id =
        gateway.pinfold(&token, &["run", "--fresh", "--", "sh", "-c", "echo $PINFOLD_RUN_ID"]).done().ok();
    assert_has(host.site.files_with(&host.site.base, "\"abandonAfter\":\"1m\""), id.trim());
}

#[test]
fn a_remote_command_ends_with_its_client_or_its_reader() {
    let host = Host::new();
    let (gateway, token) = (host.plain(&[]), host.token("a"));
    let id = gateway.pinfold(&token, &["run", "--idle", "--fresh"]).done().ok();
    let exec = format!("/api/runs/{}/exec", id.trim());
    let state =
        |number: u32| gateway.call(&token, &format!("{exec}/{number}"), &[]).json(200)["state"].clone();
    let waited = json!({"command": ["sleep", "3"], "abandonAfterMs": 2000});
    assert_eq!(gateway.post(&token, &exec, waited).json(200)["state"], "succeeded");
    gateway
        .post(&token, &exec, json!({"command": ["sleep", "300"], "abandonAfterMs": 100, "wait": false}))
        .json(200);
    until("the abandoned command ends", || state(2) == "failed");

    let script = "more='while :; do echo more; sleep 0.05; done'
        \"$0\" exec last -- sh -c \"$more\" | head -1; \"$0\" run --fresh -- sh -c \"$more\" | head -1";
    let mut shell = host.site.command("sh");
    shell
        .args(["-c", script])
        .arg(&host.site.binary)
        .env("PINFOLD_ADDRESS", &gateway.url)
        .env("PINFOLD_TOKEN", &token);
    assert_eq!(shell.done().ok(), "more\nmore\n");
    assert_eq!(gateway.call(&token, "/api/runs/last", &[]).json(200)["state"], "stopped");
    until("the unread command ends", || state(3) == "failed");
}

#[test]
fn a_remote_policy_show_needs_no_workspace_and_leaves_none() {
    let host = Host::new();
    let (gateway, token) = (host.plain(&[]), host.token("a"));
    assert_has(gateway.pinfold(&token, &["policy", "show"]).done().ok(), "/a/");
    assert_eq!(host.site.command("find").args(["a", "-mindepth", "2"]).done().ok(), "");
}

#[test]
fn ask_puts_its_question_on_the_terminal_of_a_remote_client() {
    let host = Host::new();
    let (gateway, token) = (host.plain(&[]), host.token("a"));
    let origin = Origin::new();
    host.site
        .write("pf/policies/ceiling.toml", "network = { ask = ['*'], hosts = { 'ok.test' = '127.0.0.1' } }");
    let dialogue = format!(
        "set timeout 40; spawn {} run --fresh --ask -- sh -c {{curl -sf http://ok.test:{}/; echo status $?}}
         expect {{wants ok.test*eny? }}; send o\\r; expect eof",
        host.site.binary.display(),
        origin.port
    );
    let mut expect = host.site.command("expect");
    expect.args(["-c", &dialogue]).env("PINFOLD_ADDRESS", &gateway.url).env("PINFOLD_TOKEN", &token);
    assert_has(expect.done().ok(), "status 0");
}

#[test]
fn a_token_reaches_its_own_tenant_alone() {
    let host = Host::new();
    let gateway = host.tls();
    let [a, b, unfit] = ["a", "b", "unfit"].map(|tenant| host.token(tenant));
    let run = gateway.start(&a);
    gateway.call(&a, &run, &["-H", "Pinfold-Tenant: a"]).json(200);
    gateway.call(&b, &run, &[]).error(404, "run_not_found");
    gateway.call(&b, &run, &["-H", "Pinfold-Tenant: a"]).error(403, "forbidden");
    gateway.call(&b, &run, &["-H", "Pinfold-Tenant: b", "-H", "Pinfold-Tenant: a"]).error(403, "forbidden");
    gateway.call(&unfit, "/api/runs", &["-H", "Pinfold-Remote: false"]).error(403, "tenant_unfit");
    for wrong in ["", "pinfold_0", &a[..a.len() - 1]] {
        gateway.call(wrong, &run, &[]).error(401, "unauthorized");
    }

    let any = host.tokens(&["create", "--any-tenant"]).ok();
    gateway.call(any.trim(), &run, &["-H", "Pinfold-Tenant: a"]).json(200);
    gateway.call(any.trim(), &run, &[]).error(400, "invalid_request");
    gateway.call(any.trim(), &run, &["-H", "Pinfold-Tenant: ../a"]).error(400, "invalid_request");
}

#[test]
fn a_token_is_stored_hashed_and_revoking_it_closes_its_streams() {
    let host = Host::new();
    let gateway = host.tls();
    let [a, b] = ["a", "b"].map(|tenant| host.token(tenant));
    assert_eq!(host.site.files_with(&host.site.root.join("tokens"), &a["pinfold_".len()..]), "");
    let [run_a, run_b] = [&a, &b].map(|token| gateway.start(token));
    let (revoked, kept) = (gateway.follow(&a, &run_a), gateway.follow(&b, &run_b));

    let id = host.id_of("a");
    assert_has(host.tokens(&["list"]).ok(), &id);
    host.tokens(&["revoke", &id]).ok();
    gateway.call(&a, &run_a, &[]).error(401, "unauthorized");
    assert_ne!(revoked.finish().code, 0, "a stream that is cut must not look complete");
    gateway.call(&b, &format!("{run_b}/stdin"), &["-d", "still here"]).json(200);
    kept.until_out("still here");
    host.tokens(&["revoke", &id]).fails(1, "there is no token");
    host.tokens(&["revoke", &a]).fails(1, &format!("there is no token {id}"));

    let brief = host.tokens(&["create", "a", "--valid-for", "1s"]).ok();
    until("the token expires", || gateway.call(brief.trim(), &run_a, &[]).status == 401);
}

#[test]
fn a_client_certificate_stands_for_the_tenant_that_it_was_registered_for() {
    let host = Host::new();
    let gateway = host.tls();
    let run = gateway.start(&host.token("a"));
    host.certificate("client");
    host.certificate("stranger");
    host.tokens(&["create", "b", "--certificate", "client.pem"]).ok();
    let with = |name: &str, path: &str| {
        gateway.call("", path, &["--cert", &format!("{name}.pem"), "--key", &format!("{name}.key")])
    };
    assert_eq!(with("client", "/api/runs").json(200)["runs"], json!([]));
    with("client", &run).error(404, "run_not_found");
    with("stranger", "/api/runs").error(401, "unauthorized");
    host.tokens(&["create", "a", "--certificate", "client.pem"]).fails(1, "is there already");
    host.tokens(&["revoke", &host.id_of("b")]).ok();
    with("client", "/api/runs").error(401, "unauthorized");
}

#[test]
fn every_route_but_the_admins_passes() {
    let host = Host::new();
    let (gateway, token) = (host.plain(&[]), host.token("a"));
    let description = host.site.get("/api/openapi.json").json(200);
    let mut refused = Vec::new();
    for path in description["paths"].as_object().unwrap().keys() {
        // The daemon has no route with this method, so it does nothing.
        let reply = gateway.call(&token, &path.replace(['{', '}'], ""), &["-XOPTIONS"]);
        assert!(!reply.body.contains("lists the routes"), "the gateway does not know {path}");
        if reply.body.contains("does not serve the admin routes") && !path.starts_with("/api/tenants") {
            refused.push(path.as_str());
        }
    }
    assert_eq!(refused, ["/api/drain", "/api/log-level", "/api/reindex", "/api/shutdown"]);
}

#[test]
fn the_daemon_gets_no_admin_request_and_no_header_of_the_clients_choice() {
    let host = Host::without_daemon();
    let daemon = UnixListener::bind(&host.site.socket).unwrap();
    fs::set_permissions(&host.site.socket, fs::Permissions::from_mode(0o666)).unwrap();
    let (gateway, token) = (host.plain(&[]), host.token("a"));
    for path in ["drain", "shutdown", "log-level", "reindex", "tenants", "tenants/a"] {
        gateway.call(&token, &format!("/api/{path}"), &["-XPOST"]).error(403, "forbidden");
    }
    for path in ["/api/runs/../shutdown", "//api/shutdown", "/api/%73hutdown", "/"] {
        gateway.call(&token, path, &["-XPOST"]).error(404, "no_such_route");
    }
    let headers = ["-H", "Pinfold-Remote: false", "-H", "Pinfold-Other: 1", "-H", "Idempotency-Key: k"];
    let call = gateway.curl(&token, "/api/runs?limit=1").args(headers).begin();
    let (mut stream, mut head) = (daemon.accept().unwrap().0, Vec::new());
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    let mut lines: Vec<_> = str::from_utf8(&head).unwrap().trim().lines().collect();
    lines.sort();
    let expected = "GET /for-tenant/api/runs?limit=1 HTTP/1.1, accept: */*, host: localhost, idempotency-key: k, \
                    pinfold-remote: true, pinfold-tenant: a";
    assert_eq!(lines.join(", "), expected);
    drop(stream);
    assert_has(call.finish().ok(), "daemon_unreachable");
}

#[test]
fn size_rate_open_requests_and_idle_connections_are_limited() {
    let host = Host::new();
    let [a, b] = ["a", "b"].map(|tenant| host.token(tenant));
    let gateway = host.plain(&[]);
    let run = gateway.start(&a);
    let too_long = format!("Content-Length: {}", (8 << 20) + 1);
    gateway.call(&a, "/api/runs", &["-XPOST", "-H", &too_long]).error(413, "body_too_large");

    let gateway = host.plain(&["--max-rate", "1"]);
    let many = gateway.curl(&a, "/api/runs?limit=[1-200]").done().ok();
    assert_has(&many, "\"runs\"");
    assert_has(&many, "rate_limited");
    gateway.call(&b, "/api/runs", &[]).json(200);

    let gateway = host.plain(&["--max-open", "1"]);
    let stream = gateway.follow(&a, &run);
    gateway.call(&a, &run, &[]).error(429, "too_many_connections");
    gateway.call(&b, "/api/runs", &[]).json(200);
    gateway.call(&a, &format!("{run}/stop"), &["-XPOST"]).json(200);
    stream.finish().ok();
    until("the stream's place is free", || gateway.call(&a, &run, &[]).status == 200);

    let gateway = host.plain(&["--idle-timeout", "1s"]);
    let mut idle = TcpStream::connect(gateway.url.strip_prefix("http://").unwrap()).unwrap();
    idle.set_read_timeout(Some(PATIENCE)).unwrap();
    let _ = idle.write_all(b"GET /healthz HTTP/1.1\r\n");
    let end = idle.read_to_end(&mut Vec::new());
    assert!(end.is_ok() || end.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset));
}

#[test]
fn it_does_not_start_where_it_would_be_unsafe() {
    let host = Host::without_daemon();
    host.command(&["--listen", "0.0.0.0:0"]).done().fails(1, "cannot serve plain HTTP");
    host.command(&["--cert", "none.pem", "--key", "none.key"]).done().fails(1, "none.pem");
    host.tokens(&["create", "No/Tenant"]).fails(2, "a tenant's name");
    if is_root() {
        host.site.cli(&["gateway", "--listen", "127.0.0.1:0"]).fails(1, "cannot run as root");
    }
    fs::remove_dir(host.site.root.join("tokens")).unwrap();
    host.command(&["--listen", "127.0.0.1:0"]).done().fails(1, "cannot read the tokens");
}
