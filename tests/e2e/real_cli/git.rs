//! git in a real CLI's shell, which may have ideas of its own about git's settings.

use serde_json::json;

use super::rig::{Cli, PROMPT, Rig};
use crate::support::*;

/// The first time it commits, leaves a file and hangs.
const WORK: &str =
    "test -e loose || { echo two >> a.txt; git commit -qam second; echo x > loose; sleep 300; }";

pub fn gives_git_the_users_name_and_a_placeholder(cli: &Cli) {
    let ask = "git config user.name > seen; echo url=https://forge.test | git credential fill >> seen";
    let rig = Rig::new(cli, &["--command", ask]);
    rig.site.write("home/.gitconfig", "[user]\n\tname = Ann Example\n");
    let mut fields = rig.fields();
    fields["policy"] = json!({"credentials": {"forge": {"env": "FORGE_TOKEN", "hosts": ["forge.test"]}}});
    fields["callerEnv"]["FORGE_TOKEN"] = json!("the-real-token");
    fields["callerEnv"]["HOME"] = json!(rig.site.home);
    rig.run(fields, "succeeded/exited");
    let seen = rig.site.read("seen").unwrap();
    ["Ann Example\n", "password=pinfold_placeholder_"].iter().for_each(|part| assert_has(&seen, part));
}

pub fn follows_up_on_a_task_that_was_stopped(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", WORK]);
    rig.site.repository();
    let mut fields = rig.fields();
    fields["command"] = json!(null);
    let task = rig.site.task("", fields);
    let first = task.run();
    until("the agent has worked", || task.changes().len() == 2);
    assert_eq!(task.post("/stop", json!({}))["agentStatus"], "failed");
    assert_eq!(task.changes(), ["modified a.txt", "added loose"]);
    assert_has(rig.site.git(&format!("log -1 pinfold/{}", task.id)), &first);

    let asked = rig.model.requests().len();
    let second = task.post("/follow-up", json!({"message": "carry on"}))["runId"].clone();
    assert_eq!(task.rested()["agentStatus"], "complete");
    assert_eq!(rig.site.show(second.as_str().unwrap())["resumedFrom"], first);
    [PROMPT, "carry on"].iter().for_each(|sent| assert_has(rig.request(asked + 1), sent));
    assert_eq!((task.changes().len(), rig.site.read("loose")), (2, None));
}

pub fn follows_up_on_a_task_whose_state_has_moved(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", "pwd >> places"]);
    rig.site.repository();
    let mut fields = rig.fields();
    fields["command"] = json!(null);
    let task = rig.site.task("", fields);
    task.complete();
    rig.site.cli(&["shutdown"]).ok();
    let moved = rig.site.root.join("moved");
    std::fs::rename(rig.site.base.join("state"), &moved).unwrap();
    rig.site.serve(&["--state-dir", moved.to_str().unwrap()]);

    let asked = rig.model.requests().len();
    let second = task.post("/follow-up", json!({"message": "carry on"}))["runId"].clone();
    assert_eq!(task.rested()["agentStatus"], "complete", "{:?}", rig.site.events(second.as_str().unwrap()));
    for sent in [PROMPT, "carry on"] {
        assert_has(rig.request(asked + 1), sent);
    }
}

pub fn works_in_a_worktree_of_its_own(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", "echo two >> a.txt; git commit -qam second; pwd > place"]);
    rig.site.write("home/.gitconfig", "[user]\nname = t\nemail = t@t.test\n");
    rig.site.write("ws/.claude/settings.json", "{}");
    rig.site.repository();
    let mut fields = rig.fields();
    fields["callerEnv"]["HOME"] = json!(rig.site.home);
    fields["args"] = json!(["--worktree", "x"]);
    // The model calls a tool only in the first run. The second run finds the worktree there.
    for _ in 0..2 {
        let (id, run) = rig.run(fields.clone(), "succeeded/exited");
        assert_eq!((&run["held"], &run["tampered"]), (&json!([]), &json!([])));
        assert_has(rig.site.read(".claude/worktrees/x/place").unwrap(), ".claude/worktrees/x\n");
        assert_eq!(rig.site.git("-C .claude/worktrees/x log --oneline").lines().count(), 2);
        assert_has(String::from_utf8(output_of(&rig.site.events(&id))).unwrap(), "/.claude/worktrees/x\"");
    }
}
