//! The record of what runs did and had, and how it is found, exported and kept.

use serde_json::{Value, json};

use crate::support::*;

fn ids(page: &Value) -> Vec<&str> {
    page["runs"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()).collect()
}

#[test]
fn requests_are_recorded_without_their_secrets_and_runs_are_found_by_host_secret_and_time() {
    let site = Site::new();
    site.write("outside/token", "the-real-token");
    let secret = format!("[secrets.forge]\nfile = {:?}\nhosts = ['ok.test']", site.outside.join("token"));
    site.configure(&(site.authority() + &secret));
    site.write("pf/policies/base.toml", "network.hosts = { 'ok.test' = '127.0.0.1' }");
    let server = site.echo(true);
    let policy = site.allowing_ok("[credentials.forge]\nenv = 'GH_TOKEN'");
    let url = format!("https://ok.test:{}", server.port);
    let script = format!(
        "curl -s -H \"Authorization: Bearer $GH_TOKEN\" \"{url}/a/$MINE?q=hidden\"; curl -s -d x {url}/b; curl -s http://no.test/c"
    );
    site.sh(&[&policy, "-e", "MINE=my-own-value"], &script).ok();
    let run = site.last();
    let id = run["id"].as_str().unwrap();
    let brief = |it: &Value| {
        format!("{} {} {} {} {}", it["method"], it["host"], it["path"], it["status"], it["credential"])
            .replace('"', "")
    };
    let expected = ["GET ok.test /a/$MINE 200 forge", "POST ok.test /b 403 null", "GET no.test /c 403 null"];
    assert_eq!(site.events_of(id, "request").iter().map(brief).collect::<Vec<_>>(), expected);
    assert_eq!(
        (&run["secrets"], &run["policy"]["network"]["allow"]),
        (&json!(["forge", "GH_TOKEN"]), &json!(["ok.test"]))
    );
    assert!(run["policy"]["env"]["pass"].as_array().unwrap().contains(&json!("MINE")));

    site.cli(&["ps", "--since=2026-03-17", "--until=2026-03-17"]).fails(1, "later than --since");
    site.sh(&[], "true").ok();
    let (later, made) = (
        site.last()["id"].as_str().unwrap().to_owned(),
        site.last()["createdAt"].as_str().unwrap().to_owned(),
    );
    for _ in ["recorded", "indexed again"] {
        let found = |flags: &[&str]| ids(&site.cli(&[&["ps", "--json"], flags].concat()).json()).join(" ");
        for flags in [["--host", "OK.test"], ["--host", &url[8..]], ["--secret", "forge"], ["--until", &made]]
        {
            assert_eq!(found(&flags), id, "{flags:?}");
        }
        assert_eq!(
            (found(&["--since", &made]), found(&["--since=1h"])),
            (later.clone(), format!("{later} {id}"))
        );
        assert_eq!([found(&["--host=no.test"]), found(&["--until=2020-01-01"])], ["", ""]);
        site.cli(&["reindex"]).ok();
    }
    site.get("/api/runs?since=tuesday").error(400, "invalid_request");
}

#[test]
fn labels_narrow_usage_events_search_and_stop() {
    let site = Site::with_claude("");
    let script = "init; result otter; read -r _; sleep 300";
    let [a, b] =
        ["a", "b"].map(|team| site.ask_claude(script, json!({"labels": {"team": team}, "openStdin": true})));
    until("both have usage", || [&a, &b].iter().all(|id| site.show(id)["result"] == "otter"));
    assert_eq!(ids(&site.cli(&["stop", "--label=team=a", "--json"]).json()), [&a]);
    for (label, runs) in
        [("team=a", vec![&a]), ("team=b", vec![&b]), ("team", vec![&a, &b]), ("other", vec![])]
    {
        let used = site.cli(&["usage", "--json", "--label", label]).json();
        assert_eq!(used["total"]["inputTokens"], 100 * runs.len(), "{label}");
        for command in [&["search", "otter"][..], &["events"]] {
            let printed = site.cli(&[command, &["--label", label]].concat()).ok();
            assert_eq!(
                Vec::from_iter([&a, &b].into_iter().filter(|id| printed.contains(*id))),
                runs,
                "{command:?} {label}"
            );
        }
    }
}

#[test]
fn an_export_has_the_whole_record_with_later_prompts_and_changed_files() {
    let site = Site::with_claude("");
    let more = json!({"checkpoint": true, "openStdin": true, "labels": {"job": "1"}, "env": {"KEY": "my-own-value"}});
    let id = site.ask_claude("init; while read -r _; do touch made; result done; done", more);
    site.post(&format!("/api/runs/{id}/stdin"), "use my-own-").json(200);
    site.post(&format!("/api/runs/{id}/stdin?close=true"), "value\n\"two\\nlines\"").json(200);
    site.wait(&id);
    site.sh(&[], "true").ok();
    assert_eq!(site.cli(&["export"]).ok().lines().count(), 2);
    let record = site.cli(&["export", "--label=job=1"]).json();
    assert_eq!((&record["id"], &record["changes"][0]["path"]), (&json!(id), &json!("made")));
    assert_eq!(record["events"], json!(site.events(&id)));
    let prompts: Vec<_> = site.events_of(&id, "prompt").iter().map(|it| it["text"].clone()).collect();
    assert_eq!(prompts, ["use $KEY", "two\nlines"]);
    assert!(!site.cli(&["export", &id, "--no-output"]).ok().contains("\"type\":\"stdout\""));
}

#[test]
fn min_retention_holds_against_gc_and_quotas_and_each_removal_is_logged() {
    for (config, is_kept) in [("min_retention = '1h'", true), ("", false)] {
        let site = Site::new();
        site.configure(&format!("user_quota = '100KiB'\n{config}"));
        site.serve(&[]);
        let id = site.start("head -c 200000 /dev/zero");
        site.wait(&id);
        assert_eq!(site.cli(&["gc", "--older-than=0s"]).ok().contains("min_retention keeps 1 run"), is_kept);
        assert_eq!(site.get(&format!("/api/runs/{id}")).status == 200, is_kept);
        assert_eq!(site.daemon_log().contains(&format!("removes run {id}")), !is_kept);
        assert_eq!(site.sh(&[], "true").err.contains("fill your quota"), is_kept);
    }
}

#[test]
fn a_secret_that_a_run_had_as_a_variable_is_found_too() {
    let site = Site::new();
    site.sh(&["-e", "NPM_TOKEN=dummy", "-e", "COLOUR=red"], "true").ok();
    assert_eq!(site.last()["secrets"], json!(["NPM_TOKEN"]));
    assert_eq!(ids(&site.cli(&["ps", "--json", "--secret=NPM_TOKEN"]).json()).len(), 1);
}
