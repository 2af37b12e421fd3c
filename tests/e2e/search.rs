//! `pinfold search`, and building the indexes again.

mod indexer;

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn results(site: &Site, words: &str) -> Vec<Value> {
    site.cli(&["search", "--json", "--", words]).json()["results"].as_array().unwrap().clone()
}

fn found(site: &Site, words: &str) -> Vec<String> {
    results(site, words).iter().map(|it| it["run"]["id"].as_str().unwrap().into()).collect()
}

fn ran(site: &Site, script: &str) -> String {
    let id = site.start(script);
    site.wait(&id);
    id
}

#[test]
fn a_run_is_found_by_its_prompt_command_result_tools_and_output() {
    let site = Site::with_claude("");
    let script = "init; call t1 'grep walrus'; answer t1 false narwhal; words beluga; result manatee";
    let agent = site.ask_claude(script, json!({"prompt": "mend the dugong"}));
    site.wait(&agent);
    let plain = ran(&site, "echo ott$(echo er); echo sea$(echo l) >&2; : orca dugong");
    for word in ["walrus", "narwhal", "beluga", "manatee", "MEND dugong", "dug* mana*"] {
        assert_eq!(found(&site, word), [&*agent], "{word}");
    }
    for word in ["otter", "seal", "orca"] {
        assert_eq!(found(&site, word), [&*plain], "{word}");
    }
    assert_eq!(found(&site, "dugong"), [&*plain, &*agent]);
    assert_eq!(found(&site, "otter walrus"), [""; 0]);
    assert_eq!(site.get("/api/search?q=dugong&limit=1").json(200)["results"][0]["run"]["id"], plain);
    let table = site.cli(&["search", "mend"]).ok();
    assert!(table.contains(&agent) && table.contains("mend the dugong"), "{table}");
}

#[test]
fn a_live_run_is_found_and_so_is_what_it_prints_later() {
    let site = Site::served(&[]);
    let id = site.start_with("echo ear$(echo ly); read line; echo $line", json!({"openStdin": true}));
    site.up(&id);
    assert_eq!(found(&site, "early"), [&*id]);
    site.post(&format!("/api/runs/{id}/stdin"), "belated\n").json(200);
    site.wait(&id);
    assert_eq!(found(&site, "early belated"), [id]);
}

#[test]
fn words_are_never_query_syntax_and_output_is_never_a_terminals() {
    let site = Site::served(&[]);
    let id =
        ran(&site, r"printf '\033[31m%s\033[0m \033]0;title\007 src/main.rs:12 Größe\n' $(echo crim)son");
    for words in ["crimson", "src/main.rs:12", "größe", "\"crimson", "(crimson)"] {
        assert_eq!(found(&site, words), [&*id], "{words}");
    }
    for words in ["crimson OR absent", "NOT", "owner:u0", "u0", "*", "\"", "^ - +", "NEAR(a b)"] {
        assert_eq!(found(&site, words), [""; 0], "{words}");
    }
    assert!(!site.cli(&["search", "crimson"]).ok().contains(['\x1b', '\x07']));
    for query in
        ["", "?q=", "?q=%20", &format!("?q={}", "a+".repeat(33)), &format!("?q={}", "a".repeat(1001))]
    {
        assert_has(site.get(&format!("/api/search{query}")).error(400, "invalid_request"), "1 to 32 words");
    }
}

#[test]
fn of_a_long_output_the_start_and_the_end_are_searched() {
    let site = Site::served(&[]);
    let filler = "yes filler | head -n 50000";
    let id = ran(
        &site,
        &format!("echo al$(echo pha); {filler}; echo mid$(echo dle); {filler}; echo ome$(echo ga)"),
    );
    assert_eq!(found(&site, "alpha omega"), [id]);
    assert_eq!(found(&site, "middle"), [""; 0]);
    assert_has(site.cli(&["search", "middle"]).err, "only the first and the last 128 KiB are searched");
}

#[test]
fn a_run_is_found_by_its_id_and_by_a_word_in_a_sentence_without_spaces() {
    let site = Site::served(&[]);
    let id = site.start_with("echo 我们用cargo构建时数据库连接失败了", json!({"labels": {"team": "a"}}));
    site.wait(&id);
    for words in [&id, &id[..8], "数据库", "失败 连接", "cargo", "库"] {
        assert_eq!(found(&site, words), [&*id], "{words}");
    }
    assert_eq!(found(&site, "库据"), [""; 0]);
    assert_has(results(&site, "数据库")[0]["snippet"].as_str().unwrap(), "构建时数据库连接");
    for (label, count) in [("team=a", 1), ("team=b", 0)] {
        let page = site.get(&format!("/api/search?q={id}&label={label}")).json(200);
        assert_eq!(page["results"].as_array().unwrap().len(), count);
    }
}

#[test]
fn a_removed_run_leaves_the_index() {
    let site = Site::served(&[]);
    let id = ran(&site, "echo ephem$(echo eral)");
    assert_eq!(found(&site, "ephemeral"), [id]);
    site.cli(&["gc", "--older-than", "0s"]).ok();
    assert_eq!(found(&site, "ephemeral"), [""; 0]);
    site.cli(&["shutdown"]).ok();
    let index = rusqlite::Connection::open(site.base.join("state/search.db")).unwrap();
    assert_eq!(index.query_row("SELECT count(*) FROM documents", [], |row| row.get(0)), Ok(0));
}

/// All that is listed from an index.
fn history(site: &Site) -> Value {
    let [runs, usage, tasks] = ["ps -a", "usage", "task list"]
        .map(|line| site.cli(&[line.split(' ').collect(), vec!["--json"]].concat()).json());
    json!([runs, usage, tasks, results(site, "manatee"), results(site, "otter")])
}

#[test]
fn history_comes_back_from_indexes_that_were_deleted_or_damaged() {
    let site = Site::with_claude("");
    site.repository();
    site.wait(&site.ask_claude("init; result manatee", json!({"labels": {"a": "b"}})));
    site.task("echo otter", Value::Null).complete();
    let keyed = || {
        site.request(
            "POST",
            "/api/runs",
            &["Idempotency-Key: k"],
            site.body("exit 3", Value::Null).to_string().as_bytes(),
        )
    };
    let id = keyed().json(201)["id"].clone();
    site.wait(id.as_str().unwrap());
    let before = history(&site);
    assert_eq!(
        [&before[0]["runs"], &before[2]["tasks"], &before[3], &before[4]]
            .map(|it| it.as_array().unwrap().len()),
        [3, 1, 1, 1]
    );

    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    let damages: [Damage; 4] = [
        |_| None,
        |_| Some(b"this is not a database".repeat(500)),
        |whole| Some(whole[..whole.len() / 2].into()),
        // The head and the schema are whole, so it opens.
        |whole| Some([&whole[..4096], &vec![0x55; whole.len() - 4096]].concat()),
    ];
    for damage in damages {
        site.cli(&["shutdown"]).ok();
        for file in ["index.db", "search.db"].map(|name| site.base.join("state").join(name)) {
            damage(fs::read(&file).unwrap())
                .map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes))
                .unwrap();
        }
        assert_eq!(site.cli(&["reindex"]).ok(), "indexed 3 runs\n");
        assert_eq!(history(&site), before);
        assert_eq!(keyed().json(201)["id"], id);
    }
}

#[test]
fn a_run_that_is_live_during_a_reindex_goes_on_and_is_listed() {
    let site = Site::served(&[]);
    let (old, live) = (ran(&site, "true"), site.start_with("cat", json!({"openStdin": true})));
    fs::remove_file(site.base.join("state/index.db")).unwrap();
    let progress = site.post("/api/reindex", "").body;
    let last: Value = progress.lines().last().unwrap().parse().unwrap();
    assert_eq!(last["finished"], true, "{progress}");
    site.post(&format!("/api/runs/{live}/stdin?close=true"), "survivor").json(200);
    assert_eq!(outcome(&site.wait(&live)), "succeeded/exited");
    site.crash();
    let runs = site.cli(&["ps", "-a", "--json"]).json();
    assert_eq!([&runs["runs"][0]["id"], &runs["runs"][1]["id"]], [&json!(live), &json!(old)]);
    assert_eq!(found(&site, "survivor"), [live]);
}
