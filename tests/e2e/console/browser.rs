//! The page in a real browser. Each test sets a site up, and runs one of the scenarios beside this file.

use std::{env, path::PathBuf, time::Duration};

use serde_json::{Value, json};

use super::Console;
use crate::support::*;

const PLAYWRIGHT: &str = "playwright-core@1.64.1";
/// A scenario has many steps, and gives up by itself on any one of them.
const SCENARIO_TIME: Duration = Duration::from_secs(600);

struct Browser {
    chromium: PathBuf,
    node: PathBuf,
    modules: PathBuf,
}

fn on_path(program: &str) -> Option<PathBuf> {
    let found = env::split_paths(&env::var_os("PATH")?).map(|it| it.join(program)).find(|it| it.exists());
    found.or_else(|| {
        skip(&format!("{program} is not on PATH"));
        None
    })
}

impl Browser {
    fn find() -> Option<Self> {
        Some(Self {
            chromium: on_path("chromium")?,
            node: on_path("node")?,
            modules: installed_package(PLAYWRIGHT)?,
        })
    }

    /// The scenario gets the fields of `more` as `given`.
    #[track_caller]
    fn drive(&self, site: &Site, scenario: &str, more: Value) {
        let console = Console::of(site);
        let mut given = json!({
            "chromium": self.chromium, "url": console.url, "key": console.key, "binary": site.binary, "socket": site.socket,
        });
        given.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        site.write("browser.cjs", include_str!("browser.cjs"));
        let mut node = site.command(&self.node);
        node.env("NODE_PATH", &self.modules).env("GIVEN", given.to_string());
        node.arg(site.write("scenario.cjs", scenario)).begin().finish_within(SCENARIO_TIME).ok();
    }
}

#[test]
fn a_click_answers_only_the_request_that_was_pointed_at_and_every_tab_shows_the_outcome() {
    let Some(browser) = Browser::find() else { return };
    let (site, origin) = (Site::served(&[]), Origin::new());
    browser.drive(&site, include_str!("approvals.cjs"), json!({"port": origin.port}));
}

#[test]
fn the_list_of_runs_keeps_its_place_under_the_pointer_and_after_back() {
    let Some(browser) = Browser::find() else { return };
    browser.drive(&Site::served(&[]), include_str!("list.cjs"), Value::Null);
}

#[test]
fn a_log_has_whole_lines_stays_where_it_is_put_and_opens_at_a_match() {
    let Some(browser) = Browser::find() else { return };
    browser.drive(&Site::served(&[]), include_str!("log.cjs"), Value::Null);
}

#[test]
fn a_runs_page_allows_undoes_applies_and_says_what_is_cut() {
    let Some(browser) = Browser::find() else { return };
    let (site, origin) = (Site::with_claude(""), Origin::new());
    site.serve(&[]);
    site.write("ws/.vscode/a", "old\n");
    site.repository();
    let spending = json!({"policy": {"limits": {"tokens": 5_000_000}}});
    let result = r#"{"type":"result","is_error":false,"result":"ok","total_cost_usd":1.23456,"usage":{"input_tokens":1234567,"output_tokens":7}}"#;
    let agent = site.ask_claude(&format!("init; say '{result}'"), spending);
    site.wait(&agent);
    browser.drive(&site, include_str!("run.cjs"), json!({"port": origin.port, "agent": agent}));
}

#[test]
fn three_tasks_go_from_new_through_a_conflict_to_merged() {
    let Some(browser) = Browser::find() else { return };
    let site = Site::served(&[]);
    site.write("ws/shared", "base\n");
    site.repository();
    site.git("config user.name Reviewer");
    site.git("config user.email reviewer@example.com");
    browser.drive(&site, include_str!("tasks.cjs"), Value::Null);
    assert_eq!(site.read("shared").unwrap() + &site.read("own").unwrap(), "both\nthree\n");
}

#[test]
fn it_watches_stops_reads_a_diff_and_approves() {
    let Some(browser) = Browser::find() else { return };
    let (site, origin) = (Site::with_claude(""), Origin::new());
    site.serve(&[]);
    site.repository();
    let task = site.task("echo '<b>two</b>' > a.txt", json!({}));
    task.complete();
    let long = site.start("seq 300000");
    site.wait(&long);

    // The browser's script makes the files that these two wait for.
    let ask = format!(
        "for turn in once deny run run; do until [ -e $turn ]; do sleep 0.1; done; curl -s http://ask.test:{}/; done",
        origin.port
    );
    let policy = json!({"network": {"ask": ["ask.test"], "hosts": {"ask.test": "127.0.0.1"}}});
    let asking = site.start_with(&ask, json!({"policy": policy}));
    let script = r"init; words '<img src=x onerror=alert(1)>'
        until [ -e go ]; do sleep 0.1; done
        call t1 'make test'; answer t1 false '\u001b[31mred\u001b[0m\u001b7\u001b[1C\u202eflipped\u0007'; sleep 300";
    let live = site.ask_claude(script, json!({"prompt": "go on ".repeat(100) + "to the end"}));
    let idle = site.start("sleep 300");

    browser.drive(&site, include_str!("tour.cjs"), json!({"live": live, "long": long, "task": task.id}));

    assert_eq!(outcome(&site.wait(&live)), "stopped/stopped_by_user");
    assert_eq!(outcome(&site.wait(&asking)), "succeeded/exited");
    let answers = site.events_of(&asking, "approval").into_iter().skip(1).step_by(2);
    let answers: Vec<_> = answers.map(|event| event["state"].clone()).collect();
    assert_eq!(answers, ["allowed_once", "denied", "allowed_for_run"]);
    assert_eq!(origin.seen().len(), 3);
    assert_eq!(outcome(&site.wait(&idle)), "stopped/stopped_by_user");
}
