//! Interactive sessions, and what `--resume` keeps.

use serde_json::json;

use crate::support::*;

/// Notes each prompt as claude does. `/clear` begins another session.
const CHAT: &str = r#"mkdir -p ~/.claude/projects/p; session=$SESSION; echo "$@" > args; echo ready
while read -r line; do
  [ "$line" = /clear ] && session=$session-2
  printf '{"type":"user","message":{"role":"user","content":"%s"},"entrypoint":"cli","sessionId":"%s"}\n' "$line" "$session" \
    >> ~/.claude/projects/p/$session.jsonl
done"#;

#[test]
fn each_interactive_run_has_its_own_session_and_title_and_can_be_resumed() {
    let site = Site::with_claude("");
    let open = |session: &str| {
        let id = site.ask_claude(CHAT, json!({"tty": true, "prompt": null, "env": {"SESSION": session}}));
        until("it is ready", || output_of(&site.events(&id)).starts_with(b"ready"));
        id
    };
    let say =
        |id: &str, line: &str| site.post(&format!("/api/runs/{id}/stdin"), format!("{line}\r")).json(200);
    let has = |id: &str, session: &str, title: &str| {
        until(title, || {
            let run = site.show(id);
            run["sessionId"] == session && run["title"] == title
        })
    };
    let [one, other] = ["a", "b"].map(open);
    say(&one, "mend the  parser");
    say(&other, "write the manual");
    has(&one, "a", "mend the parser");
    has(&other, "b", "write the manual");
    let table = site.cli(&["ps"]).ok();
    assert_has(&table, "claude: mend the parser");
    assert_has(&table, site.ws.to_str().unwrap());

    say(&one, "/clear");
    say(&one, "start afresh");
    has(&one, "a-2", "start afresh");
    say(&one, "and go on");
    site.cli(&["stop", &one]).ok();
    site.claude_does("echo \"$@\" > args");
    site.cli(&["run", "-t", "--resume", &one]).ok();
    assert_has(site.read("args").unwrap(), "--resume a-2");
    assert_eq!(site.last()["title"], "start afresh");
}

#[test]
fn a_resumed_run_keeps_its_policies_and_says_where_it_works() {
    let site = Site::with_claude("");
    site.claude_does("init; result \"$FROM_FILE $NAMED\"");
    site.write("pf/policies/named.toml", "env.set.NAMED = 'named'");
    site.write("ws/team.toml", "env.set.FROM_FILE = 'value-0451'");
    let first = site.cli(&["run", "--policy", "team.toml", "--policy", "named", "claude", "go"]);
    assert_eq!(first.ok(), "value-0451 named\n");
    let resume = ["run", "--resume", "last", "go on"];
    let here = site.cli(&resume);
    assert_eq!((here.err.clone(), here.ok()), (String::new(), "value-0451 named\n".into()));
    let elsewhere = site.pinfold(&resume).current_dir(&site.outside).done();
    assert_has(&elsewhere.err, &format!("goes on in {:?}", site.ws));
    assert_eq!(elsewhere.ok(), "value-0451 named\n");

    // As the agent could have.
    site.write("ws/team.toml", "env.set.FROM_FILE = 'changed'");
    site.cli(&resume).fails(
        125,
        "has changed or cannot be read from here; to use that file as it is now, give --policy team.toml",
    );
    assert_eq!(site.cli(&[&resume[..], &["--policy", "team.toml"]].concat()).ok(), "changed \n");
}
