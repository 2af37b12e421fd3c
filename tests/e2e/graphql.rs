//! A credential's rules for GraphQL operations.

use std::process::Command;

use serde_json::json;

use crate::support::*;

const JSON: &str = "-H 'Content-Type: application/json'";
const QUERY: &str = r#"{"query":"{ viewer { login } }"}"#;
const COMMENT: &str = r#"{"query":"mutation { addComment(input: {}) { id } }"}"#;
const MERGE: &str = r#"{"query":"mutation { merge { id } }"}"#;

struct Rig {
    server: Modern,
    site: Site,
}

impl Rig {
    fn new(config: &str) -> Self {
        let site = Site::new();
        site.configure(&(site.authority() + config));
        Self { server: Modern::new(&site, "both"), site }
    }

    fn shell(&self, keys: &str, script: &str) -> Command {
        let policy = self.site.policy(format!(
            "network.hosts = {{ 'forge.test' = '127.0.0.1' }}\n[credentials.forge]\nenv = 'T'\nhosts = ['forge.test']\n{keys}"
        ));
        self.site.shell(&[&policy], &format!("URL=https://forge.test:{}; {script}", self.server.port))
    }

    /// Each case is curl's arguments, and a part of the answer. The server must get exactly those that say `[200]`.
    #[track_caller]
    fn check(&self, keys: &str, cases: &[(String, &str)]) {
        let before = self.server.seen("line").len();
        let calls: Vec<_> =
            cases.iter().map(|(arguments, _)| format!("{arguments} -sw ' [%{{http_code}}]@@'")).collect();
        let said = self.shell(keys, &format!("curl {}", calls.join(" --next "))).env("T", TOKEN).done().ok();
        assert_eq!(said.matches("@@").count(), cases.len());
        for (answer, (arguments, expected)) in said.split("@@").zip(cases) {
            assert!(answer.contains(expected), "{keys}: {arguments} got {answer}");
        }
        let passed = cases.iter().filter(|(_, expected)| *expected == "[200]").count();
        assert_eq!(self.server.seen("line").len() - before, passed);
    }
}

fn post(body: &str) -> String {
    format!("{JSON} --data-binary '{body}' $URL/graphql")
}

fn document(text: &str) -> String {
    post(&json!({"query": text}).to_string())
}

#[test]
fn a_query_is_a_read_and_a_mutation_needs_its_name() {
    let rig = Rig::new("");
    let elsewhere = |body, path| format!("{JSON} -d '{body}' $URL{path}");
    rig.check(
        "",
        &[
            (post(QUERY), "[200]"),
            (elsewhere(QUERY, "/api/graphql"), "[200]"),
            (elsewhere(QUERY, "/files/graphql"), "add \"POST /files/graphql\""),
            ("$URL/graphql".into(), "[200]"),
            ("$URL/graphql?query=%7Ba%7D".into(), "[200]"),
            ("$URL/graphql?query=mutation%7Bmerge%7D".into(), "add \"MUTATION merge\""),
            (post(COMMENT), "add \"MUTATION addComment\" to credentials.forge.allow"),
        ],
    );
    assert_has(rig.site.cli(&["policy", "suggest", "last"]).ok(), "\"MUTATION addComment\"");
    rig.check("allow = ['GET /repos/team/app/**']", &[(post(QUERY), "add \"GET /graphql\"")]);
    rig.check(
        "allow = ['MUTATION add*']",
        &[(post(QUERY), "[403]"), (post(COMMENT), "[200]"), (post(MERGE), "[403]")],
    );
    rig.check(
        "allow = ['POST /graphql']",
        &[(post(QUERY), "[200]"), (post(MERGE), "[200]"), (post("{"), "[200]")],
    );
    rig.check("ask = ['POST /graphql']", &[(post(QUERY), "no approver"), (post(MERGE), "no approver")]);
    rig.check(
        "allow = ['* /**']\nask = ['MUTATION merge']",
        &[
            (post(COMMENT), "[200]"),
            (elsewhere("{", "/repos/graphql/app/issues"), "[200]"),
            (post(MERGE), "ask has \"MUTATION merge\""),
            (elsewhere(MERGE, "/v4/GraphQL.json"), "no approver"),
            (post("{"), "cannot tell"),
            ("--http1.1 -H 'Upgrade: websocket' $URL/graphql".into(), "cannot tell"),
        ],
    );
    let policy = rig.site.policy("[credentials.c]\nenv = 'T'\nhosts = ['a.test']\nask = ['mutation merge']");
    assert_has(rig.site.cli(&["policy", "show", &policy]).ok(), "MUTATION merge");
    rig.shell("ask = ['MUTATION merge(input)']", "true").done().fails(125, "is not a mutation");
}

#[test]
fn no_way_of_writing_a_mutation_hides_it() {
    let rig = Rig::new("");
    rig.site.write("ws/big", format!("{}{QUERY}", " ".repeat(1 << 20)));
    let merge = "(mutation merge) is blocked";
    let cases = [
        (
            document("mutation A { ...F __typename } fragment F on Mutation { merge: addComment { merge } }"),
            "[200]",
        ),
        (document("# mutation { merge }\r\n{ a(b: \"mutation { merge }\") }"), "[200]"),
        (post(&format!("[{QUERY},{COMMENT}]")), "[200]"),
        (document("mutation { addComment: merge }"), merge),
        (document("mutation { addComment merge @skip(if: true) }"), merge),
        (document("mutation { ... on Mutation { ... { merge } } }"), merge),
        (document("mutation { ...A } fragment A on M { ...B } fragment B on M { ...A merge }"), merge),
        (document("mutation { a: merge b: merge }"), "(mutation merge, 2 times)"),
        (post(r#"{"query":"query A { a } mutation B { merge }","operationName":"A"}"#), merge),
        (post(r#"{"qu\u0065ry":"mut\u0061tion { merge }"}"#), merge),
        (post(&format!("[{QUERY},{MERGE}]")), merge),
        (document("mutation { ...A } fragment A on M { merge } fragment A on M { addComment }"), "not valid"),
        (document("mutation { ...Missing }"), "not valid"),
        (document("{ a } #\r mutation { merge }"), "control characters"),
        (document("subscription { a }"), "subscription"),
        (document(&("{a".repeat(5000) + &"}".repeat(5000))), "64 levels"),
        (document(&format!("{{a(b:{}{})}}", "[".repeat(5000), "]".repeat(5000))), "64 levels"),
        (document(&format!("query($v:{}Int{}){{a}}", "[".repeat(5000), "]".repeat(5000))), "64 levels"),
        (post(r#"{"query":"mutation { merge }","query":"{ a }"}"#), "at most once"),
        (post(r#"{"query":"{ a }","Query":"mutation { merge }"}"#), "at most once"),
        (post(r#"{"query":"{ a }","extensions":{"persistedQuery":{}}}"#), "persisted"),
        (post("[]"), "batch"),
        (post("@big"), "over 1 MiB"),
        (post(QUERY) + "?query=mutation%7Bmerge%7D", "in its URL"),
        (post(QUERY) + " -H 'Content-Encoding: gzip'", "compressed"),
        (post(MERGE) + " -X GET", "without a body"),
        (format!("-d '{QUERY}' $URL/graphql"), "Content-Type"),
        ("\"$URL/graphql?query=%7Ba%7D&query=mutation%7Bmerge%7D\"".into(), "several ways"),
    ];
    rig.check("allow = ['GET /**', 'MUTATION addComment']", &cases);
    rig.check("allow = ['* /**']", &cases.map(|(arguments, _)| (arguments, "[200]")));
}

#[test]
fn the_daemons_secret_has_its_own_rules_for_mutations() {
    let rig =
        Rig::new("[secrets.forge]\nfile = 'token'\nhosts = ['forge.test']\nallow = ['MUTATION addComment']");
    rig.site.write("pf/token", TOKEN);
    rig.site.write("pf/policies/pinned.toml", "network.hosts = { 'forge.test' = '127.0.0.1' }");
    let own = rig.site.policy("[credentials.forge]\nenv = 'T'\nallow = ['POST /graphql']");
    let calls =
        [COMMENT, MERGE, "{"].map(|body| format!("curl -sS -H \"Authorization: $T\" {};", post(body)));
    let script = format!("URL=https://forge.test:{}; {}", rig.server.port, calls.concat());
    let said = rig.site.sh(&["--policy=pinned", &own], &script).ok();
    assert_has(said, "an admin can add \"MUTATION merge\" to secrets.forge.allow");
    assert_eq!(rig.server.seen("body"), [COMMENT]);
    assert_eq!(rig.server.seen("authorization"), [TOKEN]);
}

#[test]
fn gh_lists_pull_requests_and_asks_before_it_opens_one_as_the_docs_say() {
    let Rig { server, site } = Rig::new("");
    site.repository();
    site.git("remote add origin https://forge.test/team/app.git");
    // gh takes no port, so the mock is also the upstream proxy, which is asked for an address that no host has.
    site.configure(&format!("{}upstream_proxy = 'http://127.0.0.1:{}'", site.authority(), server.proxy_port));
    site.serve(&[]);
    let docs = include_str!("../../docs/network.md");
    let for_mock = |text: &str| {
        text.replace("api.github.com", "forge.test")
            .replace("github.com", "forge.test")
            .replace("/graphql", "/api/graphql")
    };
    let example = for_mock(docs.split("```").nth(1).unwrap().trim_start_matches("toml"));
    let policy = site.policy(format!("network.hosts = {{ 'forge.test' = '192.0.2.1' }}\n{example}"));
    let approver = site.curl("/api/approvals?follow=true").begin();
    approver.until_out("approvals");
    let script = "export GH_HOST=forge.test GH_REPO=team/app GH_ENTERPRISE_TOKEN=$GH_TOKEN GH_NO_UPDATE_NOTIFIER=1 DO_NOT_TRACK=1
        gh pr list && gh pr create --title Fix --body Done --head agent/fix --base main &&
        ! gh api graphql -f query='mutation { mergePullRequest }' 2>&1";
    let run = site.shell(&[&policy], script).env("GH_TOKEN", TOKEN).begin();
    approver.until_out(&for_mock(docs.lines().find_map(|line| line.strip_prefix("wants  ")).unwrap()));
    let mutations =
        || server.seen("body").iter().filter(|body| body.to_string().contains("mutation")).count();
    assert_eq!(mutations(), 0);
    site.cli(&["approve", site.last()["approvals"][0]["id"].as_str().unwrap(), "once"]).ok();
    let said = run.finish().ok();
    for part in ["Fix it", "https://forge.test/team/app/pull/7", "(mutation mergePullRequest) is blocked"] {
        assert_has(&said, part);
    }
    assert_eq!(mutations(), 1);
    assert!(server.seen("authorization").iter().all(|sent| sent.to_string().contains(TOKEN)));
}
