//! The commands that report on runs.

use serde_json::Value;

use crate::support::*;

#[test]
fn ps_shows_live_runs_at_a_glance_and_all_on_request() {
    let site = Site::served(&[]);
    site.sh(&[], "exit 3");
    let id = site.sh(&["-d", "--label", "team=a"], "echo up; sleep 300").ok().trim().to_owned();
    let pid = site.up(&id)["pid"].to_string();
    let table = site.cli(&["ps"]).ok();
    let [heading, row] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
    for (column, value) in
        [("ID", &*id), ("STATE", "running"), ("PID", &pid), ("COMMAND", "sh -c 'echo up; sleep 300'")]
    {
        assert!(row[heading.find(column).unwrap()..].starts_with(value), "{table}");
    }
    assert!(
        ["DURATION", "STARTED", "LAST OUTPUT"].iter().all(|column| heading.contains(column))
            && row.contains(" ago ")
    );
    assert_has(site.cli(&["ps", "-a"]).ok(), "failed (exit 3)");
    let count = |flags: &[&str]| {
        site.cli(&[&["ps", "--json"], flags].concat()).json()["runs"].as_array().unwrap().len()
    };
    assert_eq!(
        [
            count(&[]),
            count(&["-a"]),
            count(&["-a", "-n", "1"]),
            count(&["--state", "failed"]),
            count(&["-a", "--label", "team=b"])
        ],
        [1, 2, 1, 1, 0]
    );
}

#[test]
fn show_logs_events_and_wait_report_a_run() {
    let site = Site::new();
    let id = site
        .sh(&["-d"], "echo out; echo err >&2; until test -e go; do sleep 0.05; done; echo more; exit 3")
        .ok()
        .trim()
        .to_owned();
    let (follower, waiter) =
        (site.pinfold(&["logs", "-f", &id[..8]]).begin(), site.pinfold(&["wait", "--json", "last"]).begin());
    follower.until_out("out");
    assert_eq!(site.cli(&["logs", &id]).ok(), "out\n");
    site.write("ws/go", "");
    let (followed, waited) = (follower.finish(), waiter.finish());
    assert_eq!((followed.code, &*followed.out, &*followed.err, waited.code), (0, "out\nmore\n", "err\n", 3));
    assert_eq!(waited.out.parse::<Value>().unwrap(), site.show(&id));
    let events: Vec<Value> =
        site.cli(&["events", "--json", &id]).ok().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(events, site.events(&id));
    assert_has(site.cli(&["events", &id]).ok(), "ended     failed (exit 3)");
    assert_has(site.cli(&["show", &id]).ok(), "state      failed (exit 3)");
    site.cli(&["show", "ffffffffffff"]).fails(1, "there is no run");
    site.cli(&["wait", "ffffffffffff"]).fails(125, "there is no run");
}

#[test]
fn only_commands_that_exit_as_a_run_did_fail_with_125() {
    let site = Site::new();
    let code = |words: &str| {
        site.cli(&[&["--socket", "absent.sock"], &words.split(' ').collect::<Vec<_>>()[..]].concat()).code
    };
    let passing = ["run -- true", "wait x", "attach x", "login claude"];
    let of_tasks = ["task run x", "task follow-up x more", "task request-changes x more"];
    for words in passing.into_iter().chain(of_tasks) {
        let mistyped = words.replace(" x", " x --nonsense").replace(" -- ", " --nonsense -- ");
        assert_eq!((code(words), code(&mistyped)), (125, 125), "{words}");
    }
    for words in ["search run", "show wait", "task status run"] {
        assert_eq!((code(words), code(&format!("{words} --nonsense"))), (1, 2), "{words}");
    }
    site.cli(&["search", "run", "--nonsense"]).fails(2, "--nonsense");
}

#[test]
fn an_ambiguous_prefix_lists_its_candidates() {
    let site = Site::served(&["--max-runs", "1"]);
    // Seventeen ids, and sixteen first digits.
    let ids: Vec<_> = (0..17).map(|_| site.start("sleep 300")).collect();
    let shared = ids.iter().find(|id| ids.iter().filter(|other| other[..1] == id[..1]).count() > 1).unwrap();
    site.cli(&["stop", &shared[..1]]).fails(1, "starts more than one run's id");
    assert_eq!(site.cli(&["stop", "--all"]).ok().matches("stopped").count(), 17);
}

#[test]
fn text_from_a_run_cannot_drive_the_terminal() {
    let site = Site::new();
    site.sh(
        &["--label", "a=\x1b[2J"],
        "printf '\x1b]0;title\x07'; curl -s -A '\x1b[2J' http://no.test/ >/dev/null",
    );
    let on_a_terminal = |arguments: &[&str]| {
        let mut python = site.command(PYTHON);
        python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).arg(&site.binary).args(arguments);
        python.stdin(std::process::Stdio::piped()).done().ok()
    };
    for arguments in [&["ps", "-a"][..], &["show", "last"], &["events", "last"], &["logs", "last"]] {
        let shown = on_a_terminal(arguments);
        assert!(shown.contains("\\u{1b}") && !shown.contains(['\x1b', '\x07']), "{shown:?}");
    }
    assert_eq!(on_a_terminal(&["logs", "--raw", "last"]), "\x1b]0;title\x07");
}

#[test]
fn every_command_has_help() {
    let site = Site::new();
    for command in
        "run attach doctor policy ps show logs events wait stop extend status gc drain shutdown log-level config serve".split(' ')
    {
        assert_has(site.cli(&["--help"]).ok(), &format!("\n  {command} "));
        assert_has(site.cli(&[command, "--help"]).ok(), &format!("Usage: pinfold {command}"));
    }
    assert!(!site.socket.exists());
}
