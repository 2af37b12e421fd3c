//! The real CLIs at a limit on tokens.

use serde_json::json;

use super::{
    interactive,
    rig::{Cli, Rig, answers, tokens},
};

fn is_stopped_with_what_was_served(cli: &Cli, start: impl Fn(&Rig, serde_json::Value) -> String) {
    let rig = Rig::new(cli, &["--command", "echo $RANDOM", "--repeat"]);
    rig.site.git("init -q");
    let id = start(&rig, json!({"policy": {"limits": {"tokens": 400}}}));
    let run = rig.ended(&id, "failed/budget");
    let served = rig.model.requests().len() as u64;
    assert_eq!((tokens(&run["usage"]), &run["usage"]["estimated"]), (answers(served), &json!(null)));
    assert!((4..=5).contains(&served), "{served}");
}

pub fn is_stopped_at_a_token_limit(cli: &Cli) {
    is_stopped_with_what_was_served(cli, |rig, fields| rig.start(fields));
}

pub fn is_stopped_at_a_token_limit_on_a_terminal(cli: &Cli) {
    is_stopped_with_what_was_served(cli, interactive::open);
}
