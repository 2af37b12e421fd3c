//! The push gate, between real git and `git http-backend`.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::*;

const PINS: &str = "network.hosts = { 'forge.test' = '127.0.0.1' }\n";
const CREDENTIAL: &str = "[credentials.forge]\nenv = 'GH_TOKEN'\nhosts = ['forge.test']\n";
const AGENT: &str = "push = ['refs/heads/agent/*']\n";
const UNTOUCHED: &str = "main second\n";
const START: &str = "set -e; exec 2>&1; cd $(mktemp -d); commit() { git -c user.name=t -c user.email=t@t.test commit -q --allow-empty -m $1; }";
const CLONE: &str = "git clone -q $URL/team/app.git .; commit third";

struct Rig {
    forge: Forge,
    site: Site,
}

impl Rig {
    fn new(backend: &str) -> Self {
        let site = Site::new();
        site.configure(&format!("{}backend = '{backend}'", site.authority()));
        site.serve(&[]);
        Self { forge: Forge::new(&site), site }
    }

    fn command(&self, policy: &str, script: &str) -> Command {
        let policy = self.site.policy(format!("{PINS}{policy}"));
        let mut run = self.site.shell(&[&policy], &format!("{START}; URL={}; {script}", self.forge.url));
        run.env("GH_TOKEN", TOKEN);
        run
    }

    /// Runs `script` in a clone that has one new commit, with a credential that goes on with `keys`.
    #[track_caller]
    fn run(&self, keys: &str, script: &str) -> String {
        self.command(&format!("{CREDENTIAL}{keys}"), &format!("{CLONE}; {script}")).done().ok()
    }

    fn refs(&self) -> String {
        self.forge.refs(&self.site)
    }

    /// Runs it with an approver, who gives these answers. Returns its output and the questions.
    fn approved(&self, policy: &str, script: &str, decisions: &[&str]) -> (String, String) {
        let approver = self.site.curl("/api/approvals?follow=true").begin();
        approver.until_out("approvals");
        let (run, mut questions) = (self.command(policy, script).begin(), String::new());
        for decision in decisions {
            let open = || {
                self.site
                    .cli(&["show", "last", "--json"])
                    .out
                    .parse::<serde_json::Value>()
                    .unwrap_or_default()["approvals"][0]
                    .clone()
            };
            until("the run asks", || open()["id"].as_str().is_some_and(|id| !questions.contains(id)));
            let question = open();
            questions += &question.to_string();
            let path = format!("/api/approvals/{}", question["id"].as_str().unwrap());
            self.site.post(&path, json!({"decision": decision})).json(200);
        }
        (run.finish().ok(), questions)
    }
}

#[test]
fn an_allowed_branch_goes_through_also_from_a_shallow_clone() {
    for backend in ["bwrap", "landlock"] {
        let rig = Rig::new(backend);
        let shallow = "git clone -q --depth 1 $URL/team/app.git shallow; cd shallow; git push origin main; commit fourth";
        rig.run(
            AGENT,
            &format!("git push origin HEAD:agent/a; {shallow}; git push origin HEAD:agent/b; ! git push"),
        );
        assert_eq!(rig.refs(), "agent/a third\nagent/b fourth\nmain second\n");
    }
}

#[test]
fn a_refusal_is_in_gits_output_and_the_forge_hears_nothing() {
    let rig = Rig::new("bwrap");
    rig.run(AGENT, "git push origin HEAD:agent/old");
    let posts = || rig.forge.seen().matches("POST /team/app.git/git-receive-pack").count();
    let before = (rig.refs(), posts());
    let cases = [
        ("main", "main -> main (pinfold policy: this ref is refused: not in credentials.forge.push)"),
        (":agent/old", "(pinfold policy: this deletion is refused: not in credentials.forge.delete)"),
        (
            "HEAD:agent/a main",
            "agent/a (pinfold policy: nothing is pushed, since refs/heads/main is refused)",
        ),
        ("--atomic HEAD:agent/a HEAD:refs/tags/v1", "v1 (pinfold policy: this ref is refused"),
        ("-o merge HEAD:agent/a", "(pinfold policy: push options are not passed on"),
    ];
    for (arguments, expected) in cases {
        assert_has(rig.run(AGENT, &format!("! git push origin {arguments}")), expected);
        assert_eq!(rig.site.last()["denials"][0]["kind"], "push", "{arguments}");
    }
    assert_eq!((rig.refs(), posts()), before);

    rig.run(
        "push = ['refs/*']\ndelete = ['refs/heads/agent/*']",
        "git push origin HEAD:agent/a main :agent/old",
    );
    let url = rig.forge.url.replace("//", &format!("//me:{TOKEN}@"));
    let ungated = format!("URL={url}; {CLONE}; git push -o merge origin HEAD:agent/b");
    rig.command("network.allow = ['forge.test']", &ungated).done().ok();
    assert_eq!(rig.refs(), "agent/a third\nagent/b third\nmain third\n");
}

#[test]
fn a_read_only_credential_fetches_and_having_none_looks_different() {
    let rig = Rig::new("bwrap");
    assert_has(rig.run("", "git fetch; ! git push origin HEAD:agent/a"), "pinfold policy: ");
    let mut without = rig.command(&format!("{CREDENTIAL}{AGENT}"), "! git clone $URL/team/app.git");
    let said = without.env_remove("GH_TOKEN").done().ok();
    assert_has(&said, "could not read Username");
    assert!(!said.contains("pinfold policy"), "{said}");
    assert_eq!(rig.refs(), UNTOUCHED);
}

#[test]
fn a_pack_of_100_mb_is_refused_or_passed_on_and_never_held() {
    let rig = Rig::new("bwrap");
    let script = format!(
        "{CLONE}; echo cloned; read _; git config core.compression 0; git config core.bigFileThreshold 1m; \
         head -c 100M /dev/zero > big; git add big; commit big; \
         git push origin main || git push origin HEAD:agent/big; echo pushed; read _"
    );
    let mut run = rig
        .command(&format!("{CREDENTIAL}{AGENT}"), &format!("trap 'echo pushed' EXIT; {script}"))
        .stdin(Stdio::piped())
        .begin();
    let mut stdin = run.stdin();
    run.until_out("cloned");
    let keeper = ancestor(&rig.site.last(), "pinfold-keeper");
    let before = peak_memory(keeper);
    std::io::Write::write_all(&mut stdin, b"\n").unwrap();
    run.until_out("pushed");
    assert_has(run.out(), "main -> main (pinfold policy: this ref is refused");
    assert_eq!(rig.refs(), "agent/big big\nmain second\n", "{}", run.out());
    let grown = peak_memory(keeper) - before;
    assert!(grown < 16 << 20, "the keeper grew by {grown} bytes");
    drop(stdin);
    run.finish();
    let sent = rig.site.last()["hosts"][0]["bytesSent"].as_u64().unwrap();
    assert_eq!(sent / (100 << 20), 1, "one whole pack reaches the forge");
}

#[test]
fn a_push_can_wait_for_an_approver() {
    let rig = Rig::new("bwrap");
    let policy = format!("{CREDENTIAL}ask = ['PUSH refs/heads/*']");
    let script = format!("{CLONE}; git push origin main || git push origin HEAD:asked");
    let (said, questions) = rig.approved(&policy, &script, &["deny", "allow_once"]);
    assert_has(said, "main -> main (pinfold policy: this ref is refused: credentials.forge.ask has");
    assert_has(questions, "push refs/heads/asked to forge.test");
    assert_eq!(rig.refs(), "asked third\nmain second\n");
}

#[test]
fn the_example_in_the_docs_is_true() {
    let docs = include_str!("../../docs/network.md");
    let policy =
        docs.split("```").nth(1).unwrap().trim_start_matches("toml").replace("github.com", "forge.test");
    let script = format!(
        "{CLONE}; git push origin HEAD:agent/fix; git push origin main || git ls-remote $URL/team/other.git || \
         curl -sS -H \"Authorization: token $GH_TOKEN\" $URL/repos/team/app"
    );
    let rig = Rig::new("bwrap");
    let said = rig.command(&policy, &script).done().ok();
    assert_has(&said, docs.lines().find(|line| line.contains("[remote rejected]")).unwrap());
    assert_has(&said, "remote: pinfold policy: GET forge.test");
    assert_has(&said, "opened");
    assert_eq!(rig.refs(), "agent/fix third\nmain second\n");
    assert!(!rig.forge.seen().contains("other.git"));
}

#[test]
fn lfs_works_with_the_rules_in_the_docs_and_with_those_of_policy_init() {
    let rig = Rig::new("bwrap");
    let docs = include_str!("../../docs/network.md");
    let documented =
        docs.split("```toml").find(|block| block.contains("info/lfs")).unwrap().split("```").next();
    rig.site.repository();
    rig.site.git(&format!("remote add origin {}/team/app.git", rig.forge.url));
    let written = rig.site.cli(&["policy", "init", "-o", "-"]).ok();
    let written =
        written[written.find("# allow").unwrap()..written.find("# push").unwrap()].replace("# ", "");
    let script = |branch: &str| {
        format!(
            "git lfs install --skip-repo; git lfs install --local; git lfs track '*.bin'; echo large {branch} > a.bin
             git add .; commit large; git -c lfs.locksverify=true push origin HEAD:agent/{branch} || exit 0
             git clone -qb agent/{branch} $URL/team/app.git again; cat again/a.bin"
        )
    };
    assert!(!rig.run(AGENT, &script("none")).contains("large none"));
    for (branch, rules) in [("docs", documented.unwrap()), ("init", &written)] {
        assert_has(rig.run(&format!("{AGENT}{rules}"), &script(branch)), &format!("large {branch}\n"));
        assert_eq!(rig.site.events_of(rig.site.last()["id"].as_str().unwrap(), "denied").len(), 0);
    }
    assert_has(rig.forge.seen(), "POST /team/app.git/info/lfs/locks/verify");
}
