//! Secrets that a run can use and never sees.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::support::*;

const REAL: &str = "ghp_real-token-0451";
const PINS: &str = "network.hosts = { 'forge.test' = '127.0.0.1', 'ok.test' = '127.0.0.1' }\n";
const CALL: &str = r#"call() { curl -sS --path-as-is -H "Authorization: Bearer $T" "$@"; echo; }"#;

struct Forge {
    site: Site,
    server: Echo,
}

impl Forge {
    fn new(config: &str) -> Self {
        let site = Site::new();
        site.configure(&(site.authority() + config));
        Self { server: site.echo(true), site }
    }

    /// Runs `script` with the credential `forge` in `$T`, which goes on with `keys`, and the forge in `$URL`.
    fn run(&self, keys: &str, script: &str) -> Done {
        let policy = format!(
            "{PINS}network.allow = ['ok.test']\n[credentials.forge]\nenv = 'T'\nhosts = ['forge.test']\n{keys}"
        );
        let script = format!("{CALL}; URL=https://forge.test:{}; {script}", self.server.port);
        self.site
            .shell(&[&self.site.policy(policy), "-e", "COPY"], &script)
            .env("T", REAL)
            .env("COPY", REAL)
            .done()
    }
}

#[test]
fn the_server_gets_the_real_value_and_the_run_never_does() {
    for backend in ["bwrap", "landlock"] {
        let forge = Forge::new(&format!("backend = '{backend}'"));
        let script = r#"call -i $URL/user; curl -sS -u "me:$T" $URL/basic; env; cat /proc/[0-9]*/environ $TMPDIR/* 2>&1; grep -r "PRIVATE KEY" $TMPDIR $HOME; true"#;
        let seen = forge.run("", script).ok();
        let basic = BASE64_STANDARD.encode(format!("me:{REAL}"));
        let sent: Vec<_> =
            forge.server.seen().iter().map(|request| request["authorization"].clone()).collect();
        assert_eq!(sent, [json!(format!("Bearer {REAL}")), json!(format!("Basic {basic}"))]);
        assert_has(&seen, "T=ghp_pinfold_placeholder_");
        assert_has(&seen, "Bearer ******");
        assert!(![REAL, &basic, "PRIVATE KEY"].iter().any(|secret| seen.contains(secret)), "{seen}");
        assert_eq!(forge.site.files_with(&forge.site.base, REAL), "");
        assert_has(forge.site.shell(&["-e", "T"], "env").env("T", REAL).done().ok(), REAL);
    }
}

#[test]
fn the_real_value_goes_to_no_other_host_and_never_in_the_clear() {
    let forge = Forge::new("");
    let (other, plain) = (forge.site.echo(true), forge.site.echo(false));
    let (elsewhere, clear) =
        (format!("https://ok.test:{}", other.port), format!("http://forge.test:{}", plain.port));
    let script = format!(
        "call {elsewhere}/a; call {clear}/b; call -p {clear}/c; call --location-trusted $URL/redirect?{elsewhere}/d; \
         call --location-trusted $URL/redirect?{clear}/e; call -X GET -d $T $URL/$T"
    );
    forge.run("", &script).ok();
    assert_eq!([other.lines(), plain.lines()].concat(), ["GET /a", "GET /d", "GET /b", "GET /c", "GET /e"]);
    assert!(!format!("{:?}{:?}", other.seen(), plain.seen()).contains(REAL));
    let last = forge.server.seen().pop().unwrap();
    assert!(
        last["authorization"] == format!("Bearer {REAL}")
            && !format!("{}{}", last["line"], last["body"]).contains(REAL)
    );
}

#[test]
fn a_server_that_cannot_prove_its_name_gets_nothing() {
    let forge = Forge::new("");
    forge.site.configure("");
    assert_has(forge.run("", "call $URL/").ok(), "TLS failed, so it gets no credential");
    assert!(forge.server.seen().is_empty());
}

#[test]
fn a_credential_is_read_only_until_the_policy_says_more() {
    let forge = Forge::new("");
    let script = "call -d x $URL/repos/a/issues; call -d x $URL/repos/a/issues/../hooks; call -d x $URL/repos/x/../a/%69ssues; \
                  call -X DELETE $URL/repos/a/issues; curl -s -d x $URL/anonymous; call $URL/a/..%2fb; \
                  call -H 'X-HTTP-Method-Override: DELETE' $URL/get";
    let done = forge.run("", script);
    assert_has(&done.out, "pinfold policy: POST forge.test:");
    assert_has(&done.err, "add \"POST /repos/a/issues\" to credentials.forge.allow");
    assert_eq!(forge.server.lines(), ["GET /get"]);
    assert!(forge.server.seen()[0].get("x-http-method-override").is_none());
    assert_has(
        forge.site.cli(&["policy", "suggest", "last"]).ok(),
        "[credentials.forge]\nallow = [\"DELETE /repos/a/issues\"",
    );
    forge.run("allow = ['POST /repos/*/issues']", script).ok();
    assert_eq!(forge.server.lines()[1..], ["POST /repos/a/issues"; 2]);
}

#[test]
fn empty_segments_arrive_as_written_and_pass_no_rule_that_the_merged_path_would_not() {
    let forge = Forge::new("");
    let script = "call $URL/get/http://x/y; call $URL/a///b//; call -d x $URL/a//b; call -d x $URL/c//d; \
                  call -G --data-urlencode 'query=mutation{a}' $URL//graphql";
    forge.run("allow = ['GET /**', 'POST /a/*/b', 'POST /c//d']", script).ok();
    assert_eq!(forge.server.lines(), ["GET /get/http://x/y", "GET /a///b//", "POST /c//d"]);
}

#[test]
fn a_stripped_environment_finds_the_authority_in_the_systems_bundle_or_why_names_the_variables() {
    for backend in ["bwrap", "landlock"] {
        let forge = Forge::new(&format!("backend = '{backend}'"));
        forge.run("", "env -i curl -sS $URL/stripped").ok();
        assert_eq!(forge.server.lines(), ["GET /stripped"]);
        assert_eq!(forge.site.cli(&["why", "last", "--json"]).json()["summary"], "the run succeeded");
        for (client, said) in [
            ("curl --cacert other.pem --capath /none $URL", "a client refused"),
            (
                "env -u NODE_EXTRA_CA_CERTS -u SSL_CERT_FILE node -e \"require('https').get('$URL')\"",
                "hung up",
            ),
            ("GIT_SSL_CAINFO=other.pem GIT_SSL_CAPATH=. git ls-remote $URL", "refused"),
        ] {
            let done =
                forge.run("", &format!("tac $SSL_CERT_FILE | sed /BEGIN/q | tac > other.pem; {client}"));
            assert_ne!(done.code, 0, "{client}");
            let summary = forge.site.cli(&["why", "last", "--json"]).json()["summary"].to_string();
            assert_has(&summary, said);
            assert_has(&summary, "NODE_EXTRA_CA_CERTS");
        }
    }
}

#[test]
fn a_name_that_is_not_the_tunnels_is_refused() {
    let forge = Forge::new("");
    let port = forge.server.port;
    let through = |tunnel: &str, name: &str| {
        format!("call -o /dev/null -w '%{{http_code}}' --connect-to ::{tunnel}: https://{name}:{port}/;")
    };
    let script =
        [through("forge.test", "ok.test"), through("ok.test", "forge.test"), through("ok.test", "ok.test")]
            .concat();
    let done =
        forge.run("", &format!("{script} call -o /dev/null -w '%{{http_code}}' -H 'Host: ok.test' $URL/"));
    assert_eq!((&*done.out, forge.server.seen().len()), ("000\n000\n200\n421\n", 1));
    assert_has(done.err, "blocked forge.test (curl");
}

#[test]
fn a_stream_is_not_buffered_and_a_websocket_needs_its_own_rule() {
    let forge = Forge::new("");
    // The second request releases the first, and is made only once the first has begun to arrive.
    assert_has(forge.run("", "call -N $URL/stream | { read -r line; call $URL/release; }").ok(), "/release");
    let script = format!(
        r#"{PYTHON} -c "
import http.client, os, urllib.parse
proxy = urllib.parse.urlsplit(os.environ['HTTPS_PROXY'])
link = http.client.HTTPSConnection(proxy.hostname, proxy.port); link.set_tunnel('forge.test', {}); link.connect()
link.sock.sendall(b'GET /ws HTTP/1.1\r\nHost: forge.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nX-Key: %s\r\n\r\n' % os.environb[b'T'])
if b' 101 ' in link.sock.recv(9999): link.sock.sendall(b'ping\n'); print(link.sock.recv(99).decode())""#,
        forge.server.port
    );
    assert_eq!(forge.run("", &script).ok(), "");
    assert_eq!(forge.run("allow = ['WEBSOCKET /ws']", &script).ok().trim(), "PING");
    assert_eq!(forge.server.seen().pop().unwrap()["x-key"], REAL);
}

#[test]
fn a_credential_that_cannot_be_kept_outside_refuses_the_run() {
    Forge::new("sandbox = 'off'")
        .run("", "env")
        .fails(125, "the value of the credential forge, which cannot be enforced");
    let site = Site::new();
    let run = |keys: &str, value: &str| {
        site.shell(&[&site.policy(format!("[credentials.c]\n{keys}"))], "echo ${T-unset}")
            .env("T", value)
            .done()
    };
    run("env = 'T'", "v").fails(125, "[credentials.c] needs `hosts`");
    run("hosts = ['a.test']", "v").fails(125, "needs `env`");
    run("env = 'T'\nhosts = ['*']", "v").fails(125, "would give it to anybody");
    run("env = 'T'\nhosts = ['a.test']", "a\nb").fails(125, "the value of T cannot go in a header");
    assert_eq!(run("env = 'T'\nhosts = ['a.test']", "").ok(), "unset\n");
    assert_has(site.cli(&["events", "last"]).ok(), "the credential c has no value");
}

#[test]
fn the_daemons_secret_stays_bound_to_what_the_admin_wrote() {
    let site = Site::new();
    let (server, thief) = (site.echo(true), site.echo(true));
    let file = site.write("passed/forge", format!("{REAL}\r\n"));
    site.write("pf/policies/pinned.toml", PINS);
    let secrets = format!(
        "[secrets.forge]\nhosts = ['forge.test:{}']\nallow = ['GET /**', 'POST /issues']\n[secrets.others]\nhosts = ['forge.test']\ncallers = ['daemon']",
        server.port
    );
    site.configure(&(site.authority() + &secrets));
    site.serve_with(site.pinfold(&["serve"]).env("CREDENTIALS_DIRECTORY", site.root.join("passed")));
    let script = format!(
        "{CALL}; cat {file}; for path in issues hooks; do call -d x https://forge.test:{}/$path; done; call https://forge.test:{}/; true",
        server.port, thief.port
    );
    let run = |name: &str, keys: &str| {
        let own = format!(
            "files.read = [{:?}]\nnetwork.hosts.'forge.test' = '127.0.0.9'\n[credentials.{name}]\nenv = 'T'\n{keys}",
            site.root.join("passed")
        );
        site.sh(&["--policy=pinned", &site.policy(own)], &script)
    };
    let seen = run("forge", "hosts = ['forge.test']\nallow = ['* /**']").ok();
    assert!(!seen.contains(REAL) && seen.contains("not in secrets.forge.allow"), "{seen}");
    assert_eq!(
        (server.lines(), &server.seen()[0]["authorization"]),
        (vec!["POST /issues".into()], &json!(format!("Bearer {REAL}")))
    );
    assert!(!format!("{:?}", thief.seen()).contains(REAL));
    run("forge", "").ok();
    assert_eq!(server.seen().len(), 1);
    run("forge", "hosts = ['ok.test']").fails(125, "the secret forge is not for ok.test");
    run("others", "").fails(125, "may not use the secret others");
    std::fs::remove_file(file).unwrap();
    run("forge", "").fails(125, "the secret forge is not available");
}

#[test]
fn an_adapters_key_is_a_placeholder_while_its_endpoint_is_https() {
    let site = Site::new();
    site.configure_claude(&site.authority(), "");
    site.claude_does(r#"curl -sS -o /dev/null -d x -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1; result "$ANTHROPIC_API_KEY""#);
    for (scheme, tls) in [("https", true), ("http", false)] {
        let server = site.echo(tls);
        let url = format!("ANTHROPIC_BASE_URL={scheme}://ok.test:{}", server.port);
        let run = |policy: &str| {
            site.cli(&["run", policy, "-e", &url, "-e", "ANTHROPIC_API_KEY=real-key-1", "claude", "go"]).ok()
        };
        run(&site.policy(PINS));
        assert!(server.seen().is_empty(), "a base URL allows nothing");
        assert_eq!(run(&site.allowing_ok("")).contains("placeholder"), tls);
        assert_eq!(server.seen()[0]["x-api-key"], "real-key-1");
    }
}
