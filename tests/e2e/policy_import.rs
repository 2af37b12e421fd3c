//! `pinfold policy import` and `pinfold policy schema`.

use serde_json::{Value, json};

use crate::support::*;

fn import(site: &Site, settings: impl AsRef<[u8]>) -> Done {
    site.cli(&["policy", "import", &site.write("srt.json", settings)])
}

#[test]
fn an_imported_policy_allows_and_denies_what_srt_would() {
    let site = Site::new();
    ["outside/secret", "outside/open/file", "outside/locked/sub/file", "ws/.env"]
        .iter()
        .for_each(|path| drop(site.write(path, "")));
    let outside = |path: &str| site.outside.join(path).to_str().unwrap().to_owned();
    let settings = json!({
        "network": {"allowedDomains": ["*.example.org", "example.com:443"], "deniedDomains": ["ads.example.org"]},
        "filesystem": {
            "allowWrite": [".", outside("open"), outside("locked/sub")],
            "denyWrite": [outside("locked")],
            "denyRead": [".env", outside("secret")],
        },
    });
    let policy = site.policy(import(&site, settings.to_string()).ok());
    let verdicts = [
        ("a.b.example.org", "allow"),
        ("example.org", "deny"),
        ("ads.example.org", "deny"),
        ("example.com:443", "allow"),
        ("example.com:80", "deny"),
        (&outside("open/file"), "write"),
        (&outside("secret"), "deny"),
        ("./.env", "deny"),
    ];
    let verdict = |subject| {
        site.cli(&["policy", "check", "--json", &policy, subject]).out.parse::<Value>().unwrap()["verdict"]["access"].clone()
    };
    verdicts.iter().for_each(|(subject, access)| assert_eq!(verdict(subject), *access, "{subject}"));
    assert_ne!(verdict(&outside("locked/sub/file")), "write");
}

#[test]
fn what_cannot_be_carried_over_is_listed_without_its_value() {
    let site = Site::new();
    let settings = json!({
        "network": {"allowedDomains": ["ok.test", "http://bad/", 7], "allowAllUnixSockets": true, "parentProxy": "http://u:hunter2@p"},
        "bwrapPath": "/tmp/hunter2", "credentials": {"files": ["hunter2"]}, "x\nallow = ['*']": 1,
    });
    let done = import(&site, format!("\u{feff}{settings}"));
    for named in [
        "allowAllUnixSockets",
        "parentProxy",
        "bwrapPath",
        "credentials.files",
        "http://bad/",
        "not a string",
        "--mode review",
    ] {
        assert_has(&done.err, named);
    }
    assert!(!format!("{}{}", done.out, done.err).contains("hunter2"));
    let policy: toml::Table = done.ok().parse().unwrap();
    assert_eq!(json!(policy), json!({"network": {"allow": ["ok.test"]}}));
}

#[test]
fn a_file_that_is_not_settings_is_refused_by_name() {
    let site = Site::new();
    import(&site, "[1, 2]").fails(1, "srt.json: it is not a JSON object");
    import(&site, "{\n\"network\": }").fails(1, "line 2");
    site.cli(&["policy", "import", "absent.json"]).fails(1, "cannot read absent.json");
}

#[test]
fn the_published_schema_is_the_binarys() {
    let printed = Site::new().cli(&["policy", "schema"]).ok();
    assert!(
        printed == include_str!("../../docs/policy.schema.json"),
        "run `pinfold policy schema > docs/policy.schema.json`"
    );
}

#[test]
fn the_hosts_loopback_stays_closed_in_every_spelling() {
    let site = Site::new();
    let closed = [
        "localhost",
        "LOCALHOST.:3000",
        "127.0.0.1",
        "127.1.2.3:80",
        "[::1]:80",
        "0.0.0.0",
        "*.localhost",
        "*",
        "0.0.0.0/0",
    ];
    let done = import(
        &site,
        json!({"network": {"allowedDomains": ([&closed[..], &["ok.test"]].concat())}}).to_string(),
    );
    for entry in closed {
        assert_has(&done.err, &format!("{entry:?} is left out"));
    }
    let policy: toml::Table = done.ok().parse().unwrap();
    assert_eq!(json!(policy), json!({"network": {"allow": ["ok.test"]}}));
}

#[test]
fn paths_keep_the_meaning_that_srt_gives_them() {
    let site = Site::new();
    let cases = [
        (
            json!({"allowWrite": ["src/gen", "a/gen/b", "doc"], "denyWrite": ["src/**", "**/gen"]}),
            "write",
            json!(["doc"]),
        ),
        (json!({"allowWrite": ["src"], "allowGitConfig": true}), "write", json!(["src"])),
        (json!({"allowWrite": ["."], "allowGitConfig": true}), "write", json!([".git/config"])),
        (json!({"allowWrite": ["{a,b}", "/dev/null"]}), "write", json!(["\\{a,b\\}"])),
        (
            json!({"allowWrite": ["."], "allowRead": ["src", "k/pub"], "denyRead": ["k"]}),
            "read",
            json!(["k/pub"]),
        ),
        (json!({"denyRead": ["k/**.pem"]}), "deny", json!(["k/*.pem", "k/*/**/*.pem"])),
    ];
    for (files, key, expected) in cases {
        let policy: toml::Table =
            import(&site, json!({"filesystem": files}).to_string()).ok().parse().unwrap();
        assert_eq!(json!(policy)["files"][key], expected, "{files}");
    }
}
