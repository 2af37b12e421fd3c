//! `policy show` and `policy check`, and that the kernel agrees with them.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use crate::support::*;

#[test]
fn show_gives_each_part_with_its_layer_and_no_value() {
    let site = Site::new();
    site.repository();
    site.write("ws/.env", "");
    site.write(
        "pf/policies/team.toml",
        "network.allow = ['a.test']\nlimits.wall = '2h'\nenv = { set = { KEY = 'hush' }, pass = ['MINE'] }",
    );
    let show = |more: &[&str]| {
        site.pinfold(&["policy", "show", "--policy", "team", "--deny", ".env"])
            .args(more)
            .env("MINE", "hush")
            .done()
    };
    let shown = show(&["--json"]).json();
    let expected = [
        ("paths", json!(site.ws), "write", "edit"),
        ("paths", json!(site.ws.join(".git/hooks")), "read", "base"),
        ("paths", json!(site.ws.join(".env")), "deny", "the request"),
        ("hosts", json!("a.test"), "allow", "policy team"),
        ("variables", json!("MINE"), "pass", "policy team"),
        ("variables", json!("HOME"), "set", "pinfold"),
        ("limits", json!("wall"), "2h", "policy team"),
    ];
    for (part, name, value, layer) in expected {
        assert!(
            shown[part].as_array().unwrap().contains(&json!({"name": name, "value": value, "layer": layer})),
            "{name} in {}",
            shown[part]
        );
    }
    let table = show(&[]).ok();
    assert!(
        ["read-write", "read-only", "denied", "KEY"].iter().all(|word| table.contains(word))
            && !(table + &shown.to_string()).contains("hush")
    );
    assert_eq!(site.get("/api/runs").json(200)["runs"], json!([]));
}

#[test]
fn check_gives_the_verdict_and_its_rule() {
    let site = Site::new();
    site.write("ws/notes.txt", "");
    let policy = site.policy("[network]\nallow = ['*.a.test:443']\ndeny = ['bad.a.test']");
    let cases = [
        ("notes.txt", 0, "write ", "from edit"),
        ("/usr/bin", 0, "read ", "from base"),
        ("~/.ssh", 1, "deny ", "no rule grants it"),
        ("b.a.test", 0, "allow b.a.test:443", "\"*.a.test:443\", from policy"),
        ("b.a.test:22", 1, "deny ", "--allow-host b.a.test:22"),
        ("bad.a.test", 1, "deny ", "network.deny"),
    ];
    for (subject, code, verdict, rule) in cases {
        let done = site.cli(&["policy", "check", subject, &policy]);
        assert!(done.code == code && done.out.starts_with(verdict) && done.out.contains(rule), "{done:?}");
    }
    assert!(site.cli(&["policy", "check", "absent/new.rs"]).ok().starts_with("write /"));
    site.cli(&["policy", "check", "https://b.a.test/x"]).fails(1, "write \"b.a.test\"");
}

/// A random tree in and beside the workspace: its files and links, and its directories.
fn random_tree(site: &Site, top: &str, random: &mut fastrand::Rng) -> (Vec<String>, Vec<String>) {
    let mut directories: Vec<_> =
        ["ws", "outside"].iter().map(|side| format!("{}/{side}/{top}", site.root.display())).collect();
    directories.iter().try_for_each(fs::create_dir).unwrap();
    let mut files: Vec<String> = Vec::new();
    for name in 0..14 {
        let path = format!("{}/{name}", random.choice(&directories).unwrap());
        match (random.u8(..5), random.choice(&files).cloned()) {
            (0 | 1, _) => fs::create_dir(&path).map(|()| directories.push(path)),
            (2, Some(target)) => symlink(target, &path).map(|()| files.push(path)),
            _ => fs::write(&path, "").map(|()| files.push(path)),
        }
        .unwrap();
    }
    (files, directories)
}

#[test]
fn check_and_the_kernel_agree_on_every_path_of_random_trees_and_policies() {
    for site in Site::bwrap_and_landlock() {
        let (mut compared, mut verdicts) = (0, std::collections::BTreeSet::new());
        for seed in 0..25 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (files, directories) = random_tree(&site, &format!("tree{seed}"), random);
            let all = [&files[..], &directories, &directories].concat();
            let mut rule = |kind| {
                let paths: Vec<_> = (0..random.usize(..3))
                    .map(|_| {
                        format!("{}{}", random.choice(&all).unwrap(), ["", "", "", "/*1"][random.usize(..4)])
                    })
                    .collect();
                format!("{kind} = {}\n", json!(paths))
            };
            let text = format!("[files]\n{}", ["read", "write", "deny", "protect"].map(&mut rule).concat());
            let flags = [site.policy(&text), format!("--mode={}", random.choice(["edit", "plan"]).unwrap())];
            let flags = flags.each_ref().map(String::as_str);

            let probe = "for f; do if test -e $f && (echo >> $f); then echo write; elif (: < $f); then echo read; else echo deny; fi; done 2>/dev/null";
            let kernel = site.shell(&flags, probe).arg("sh").args(&files).done();
            if kernel.code == 125 {
                // A policy that cannot be enforced is refused by both, for the same reason.
                assert_eq!(
                    site.cli(&[&["policy", "show"], &flags[..]].concat()).err,
                    kernel.err,
                    "seed {seed}"
                );
                continue;
            }
            for (file, seen) in files.iter().zip(kernel.ok().lines()) {
                // A write that has landed in a private copy is none.
                let seen =
                    if seen == "write" && fs::metadata(file).unwrap().len() == 0 { "read" } else { seen };
                let said = site.cli(&[&["policy", "check", file], &flags[..]].concat()).out;
                assert!(
                    said.starts_with(seen),
                    "seed {seed}: the kernel gives {seen} on {file}, and check says {said}{text}"
                );
                verdicts.insert(seen.to_owned());
                compared += 1;
            }
        }
        assert!(
            compared > 50 && verdicts.len() == 3,
            "only {compared} paths were compared, with {verdicts:?}"
        );
    }
}
