//! The user's own login, lent to a run whose CLI is a shell.

use std::fs;

use serde_json::{Value, json};

use crate::{providers::with_shells, support::*};

const FILE: &str = "home/.claude/.credentials.json";
/// `token NAME` prints one of the run's. `ask PATH [FLAGS]` and `refresh [FIELDS]` print the answer and its status.
const PRELUDE: &str = r#"
token() { sed "s/.*\"$1Token\":\"\([^\"]*\)\".*/\1/" ~/.claude/.credentials.json; }
ask() { path=$1; shift; curl -s -w ' %{http_code}\n' -H "Authorization: Bearer $(token access)" "https://api.anthropic.com$path" "$@"; }
oauth() { curl -s -w ' %{http_code}\n' "https://platform.claude.com/v1/oauth/$1" -d "$2"; }
refresh() { oauth token "{\"grant_type\": \"refresh_token\", \"refresh_token\": \"$(token refresh)\" $1}"; }
"#;

/// claude's file with the tokens of this generation, of which 0 has expired.
pub fn claudes_login(generation: u64) -> String {
    let login = json!({
        "accessToken": format!("sk-ant-oat01-real-access-{generation}"),
        "refreshToken": format!("real-refresh-{generation}"),
        "expiresAt": generation * 4_000_000_000_000,
        "scopes": ["user:inference", "user:profile"],
        "subscriptionType": "max",
    });
    json!({"claudeAiOauth": login, "mcpOAuth": {"server": {"accessToken": "real-key"}}}).to_string()
}

fn signed_in(config: &str, generation: u64) -> (Site, Cloud) {
    let (site, cloud) = with_shells(config);
    site.write(FILE, claudes_login(generation));
    site.write("outside/generation", generation.to_string());
    (site, cloud)
}

fn claude(site: &Site, flags: &[&str], script: &str) -> std::process::Command {
    site.pinfold(&[&["run"], flags, &["claude", &format!("{PRELUDE}{script}")]].concat())
}

fn saved(site: &Site) -> Value {
    fs::read_to_string(site.root.join(FILE)).unwrap().parse().unwrap()
}

#[test]
fn a_run_uses_and_refreshes_the_users_login_and_sees_no_token() {
    for backend in ["bwrap", "landlock"] {
        let (site, cloud) = signed_in(&format!("backend = '{backend}'"), 0);
        let script = format!(
            "cat ~/.claude/.credentials.json {:?}; ask /echo; refresh ', \"scope\": \"less\", \"expires_in\": 1'; ask /echo",
            site.root.join(FILE)
        );
        let out = claude(&site, &[], &script).done().ok();
        let statuses: Vec<_> = out.lines().map(|line| line.rsplit(' ').next().unwrap()).collect();
        assert_eq!(statuses, ["401", "200", "200"], "{out}");
        assert_has(&out, "\"access_token\":\"sk-ant-oat01-pinfold_placeholder_");
        assert!(!out.contains("real-"), "{out}");
        assert_eq!(cloud.seen("/echo")[1]["key"], "Bearer sk-ant-oat01-real-access-1");
        let sent: Value = cloud.seen("/token")[0]["body"].as_str().unwrap().parse().unwrap();
        let scope = "user:inference user:profile";
        assert_eq!(
            sent,
            json!({"grant_type": "refresh_token", "refresh_token": "real-refresh-0", "scope": scope})
        );

        let mut expected: Value = claudes_login(1).parse().unwrap();
        expected["claudeAiOauth"]["expiresAt"] = saved(&site)["claudeAiOauth"]["expiresAt"].clone();
        assert_eq!(saved(&site), expected);
        assert!(expected["claudeAiOauth"]["expiresAt"].as_u64() > Some(1_700_000_000_000));
        let left = site
            .command("sh")
            .args(["-c", "cd ~; find . -mindepth 1 -printf '%p %m\n' | grep -v '^./.claude '"])
            .done();
        assert_eq!(left.ok(), "./.claude/.credentials.json 600\n");
        assert_eq!(site.files_with(&site.base, "real-"), "");
    }
}

#[test]
fn the_login_is_lent_for_nothing_but_work_with_the_model() {
    let (site, cloud) = signed_in("", 1);
    let script = r#"
        ask /api/oauth/claude_cli/create_api_key -X POST
        refresh ', "grant_type": "token-exchange"'
        oauth token/revoke "{\"token\": \"$(token refresh)\"}"
        curl -s https://api.anthropic.com/echo -H "x-api-key: $(token access)"
        rm ~/.claude/.credentials.json"#;
    let done = claude(&site, &[], script).done();
    assert_has(&done.out, "lent only for work with the model");
    assert_has(&done.out, "can only be refreshed");
    assert_has(&done.err, "blocked POST api.anthropic.com:443/api/oauth/claude_cli/create_api_key");
    assert_eq!(cloud.seen("").len(), 2);
    assert!(!json!(cloud.seen("")).to_string().contains("real-"));
    assert_eq!(fs::read_to_string(site.root.join(FILE)).unwrap(), claudes_login(1));

    // The next run is still signed in. A refusal that quotes the token does not show it.
    site.write("outside/generation", "2");
    let out = claude(&site, &[], "refresh").done().ok();
    assert!(out.contains("invalid_grant") && out.ends_with(" 400\n") && !out.contains("real-"), "{out}");
    assert_has(cloud.seen("/token").pop().unwrap().to_string(), "real-refresh-1");
}

#[test]
fn runs_at_once_spend_a_refresh_token_once() {
    let (site, cloud) = signed_in("", 0);
    let script = "echo ready; until [ -e go ]; do sleep 0.01; done; refresh >/dev/null; ask /echo";
    let runs = [(); 3].map(|()| claude(&site, &[], script).begin());
    runs.iter().for_each(|run| run.until_out("ready"));
    site.write("ws/go", "");
    runs.into_iter().for_each(|run| assert_has(run.finish().ok(), " 200\n"));
    assert_eq!(cloud.seen("/token").len(), 1);
    assert_eq!(saved(&site)["claudeAiOauth"]["refreshToken"], "real-refresh-1");
}

#[test]
fn a_refresh_outside_is_waited_for_or_taken_over() {
    // claude has its lock, and then saves new tokens.
    let (site, cloud) = signed_in("", 0);
    let (lock, inner_lock) = (site.home.join(".claude.lock"), site.home.join(".claude/.oauth_refresh.lock"));
    fs::create_dir(&lock).unwrap();
    let run = claude(&site, &[], "refresh; ask /echo").begin();
    until("the run waits for the lock", || inner_lock.exists());
    site.write(FILE, claudes_login(1));
    site.write("outside/generation", "1");
    fs::remove_dir(&lock).unwrap();
    assert_eq!(run.finish().ok().matches(" 200\n").count(), 2);
    assert!(cloud.seen("/token").is_empty() && !inner_lock.exists());

    // A CLI that takes no lock spends the token first.
    let hold = site.write("outside/hold", "");
    let run = claude(&site, &[], "refresh; ask /echo").begin();
    until("the refresh is sent", || !cloud.seen("/token").is_empty());
    site.write(FILE, claudes_login(2));
    site.write("outside/generation", "2");
    fs::remove_file(hold).unwrap();
    assert_eq!(run.finish().ok().matches(" 200\n").count(), 2);
    assert_eq!(fs::read_to_string(site.root.join(FILE)).unwrap(), claudes_login(2));
}

#[test]
fn a_run_that_ends_in_a_refresh_still_saves_the_new_token() {
    let (site, cloud) = signed_in("", 0);
    let hold = site.write("outside/hold", "");
    let sleeper = Sleeper::new();
    let run =
        claude(&site, &[], &format!("refresh & {sleeper} & until [ -e go ]; do sleep 0.01; done")).begin();
    until("the refresh is sent", || !cloud.seen("/token").is_empty() && sleeper.count() == 1);
    site.write("ws/go", "");
    until("the run's processes are gone", || sleeper.count() == 0);
    fs::remove_file(hold).unwrap();
    run.finish().ok();
    assert_eq!(saved(&site)["claudeAiOauth"]["refreshToken"], "real-refresh-1");
}

#[test]
fn which_login_a_run_gets() {
    let (site, _cloud) = signed_in("", 1);
    let show = |flags: &[&str]| claude(&site, flags, "cat ~/.claude/.credentials.json; true");
    assert_has(show(&["--settings", "none"]).done().err, "pinfold login claude");
    assert_eq!(show(&[]).env("ANTHROPIC_API_KEY", "a-key-of-mine").done().ok(), "");
    assert_eq!(show(&[]).env("CLAUDE_CODE_USE_VERTEX", "1").done().ok(), "");
    let done = show(&[]).env("ANTHROPIC_BASE_URL", "http://ok.test").done();
    assert_has(done.err, "never sends your login over plain HTTP");

    site.write(
        "outside/moved/.credentials.json",
        format!("\u{feff}{}\r\n", claudes_login(1).replace("max", "team")),
    );
    assert_has(show(&[]).env("CLAUDE_CONFIG_DIR", site.outside.join("moved")).done().ok(), "team");

    // One in the private home comes first, as `pinfold login` has stored it.
    let homes = fs::read_dir(site.base.join("state/homes")).unwrap().next().unwrap().unwrap().path();
    fs::write(homes.join("adapter-claude/.claude/.credentials.json"), claudes_login(7)).unwrap();
    assert_eq!(show(&[]).done().ok(), claudes_login(7));

    site.write(FILE, "{");
    assert_has(show(&["--home", "other"]).done().err, "it is not JSON");
}
