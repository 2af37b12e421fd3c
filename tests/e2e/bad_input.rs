//! Each mistake gets an error that names its cause, and nothing starts.

use serde_json::json;

use crate::support::*;

#[test]
fn a_malformed_request_is_a_400_that_names_the_field() {
    let site = Site::served(&[]);
    let cases = [
        (json!({"command": []}), "an array that starts with the program"),
        (json!({"command": "ls"}), "command: invalid type"),
        (json!({"command": ["a\u{0}"]}), "NUL"),
        (json!({"command": ["echo", "x".repeat(200_000)]}), "128 KiB"),
        (json!({"cwd": "relative"}), "`cwd` must be the absolute path"),
        (json!({"timeoutMs": 0}), "`timeoutMs` must be from 1"),
        (json!({"quietTimeoutMs": u64::MAX}), "`quietTimeoutMs` must be from 1"),
        (json!({"timeout": 5}), "did you mean `timeoutMs`"),
        (json!({"mode": "yolo"}), "edit, plan, review"),
        (json!({"home": "../escape"}), "`home` is a name"),
        (json!({"labels": {"a=b": ""}}), "`labels`"),
        (json!({"env": {"A=B": ""}}), "not a variable's name"),
        (json!({"policy": {"env": {"pass": ["?".repeat(200)]}}}), "128 bytes each"),
        (json!({"umask": 512}), "`umask`"),
        (json!({"adapter": "codex"}), "give only one of"),
        (json!({"prompt": "hi"}), "`prompt` needs an adapter"),
        (json!({"policy": {"network": {"forward": [0]}}}), "policy.network.forward[0]"),
        (json!({"policy": {"network": {"allow": ["https://a.test/v1"]}}}), "write \"a.test\""),
    ];
    for (more, cause) in cases {
        assert_has(site.post("/api/runs", site.body("true", more)).error(400, "invalid_request"), cause);
    }
    for body in ["", "{", "[]", &format!("{{\"policy\": {}", "[".repeat(100_000))] {
        site.post("/api/runs", body).error(400, "invalid_request");
    }
    assert_has(
        site.post("/api/runs", site.body("true", json!({"policies": ["../config"]})))
            .error(400, "invalid_policy"),
        "no policy named",
    );
    let patient = site.body("true", json!({"policy": {"limits": {"grace": "1h"}}}));
    assert_has(site.post("/api/runs", patient).error(400, "invalid_policy"), "5m at most");
    let long_key = format!("Idempotency-Key: {}", "k".repeat(256));
    site.request("POST", "/api/runs", &[&long_key], site.body("true", json!({})).to_string().as_bytes())
        .error(400, "invalid_request");
    assert_eq!(site.get("/api/runs").json(200)["runs"], json!([]));
}

#[test]
fn every_other_error_has_the_same_shape() {
    let site = Site::served(&[]);
    site.get("/api/runs/nothing").error(404, "run_not_found");
    site.get("/api/runs/%ff").error(400, "invalid_request");
    site.get("/api/nothing").error(404, "no_such_route");
    site.request("DELETE", "/api/runs", &[], b"").error(405, "method_not_allowed");
    for query in ["limit=0", "limit=x", "after=-1", "state=done", "stat=running"] {
        site.get(&format!("/api/runs?{query}")).error(400, "invalid_request");
    }
    let huge = site.body("true", json!({"stdin": "x".repeat(9 << 20)})).to_string();
    for headers in [&[][..], &["Transfer-Encoding: chunked"]] {
        assert_has(
            site.request("POST", "/api/runs", headers, huge.as_bytes()).error(413, "body_too_large"),
            "8MiB",
        );
    }
}

#[test]
fn a_bad_flag_is_refused_with_125() {
    let site = Site::new();
    let cases = [
        ("--timeout=90", "write a number and a unit"),
        ("--quiet-timeout=-1s", "is not a duration"),
        ("--timeout=0s", "\"none\""),
        ("--allow-host=https://API.example.com/v1", "write \"api.example.com\""),
        ("--cwd=absent", "cannot use \"absent\" as the workspace"),
        ("--write=absent", "cannot grant"),
        ("--read=/proc/cpuinfo", "a /proc and a /dev of its own"),
        ("--deny=.", "the policy denies it"),
        ("--policy=absent.toml", "cannot read the policy absent.toml"),
        ("--policy=/dev/zero", "over 256 KiB"),
        ("--policy=reveiw", "did you mean \"review\""),
        ("--user=daemon", "serve --system"),
        ("--model=m", "`model` needs an adapter"),
        ("make", "put -- before it: pinfold run -- make"),
    ];
    for (flag, cause) in cases {
        let done = site.sh(&[flag], "touch ran");
        assert!(done.err.starts_with("pinfold: "), "{}", done.err);
        done.fails(125, cause);
    }
    site.cli(&["run"]).fails(125, "no command to run");
    assert_eq!(site.read("ran"), None);
}

#[test]
fn a_workspace_that_is_missing_fails_the_run_with_its_name() {
    let site = Site::served(&[]);
    let run = site.wait(&site.start_with("true", json!({"cwd": site.root.join("absent")})));
    assert_eq!(outcome(&run), "failed/spawn_error");
    assert_has(run["message"].as_str().unwrap(), "absent\" as the workspace: No such file");
}

#[test]
fn a_policy_works_as_people_save_it_and_its_mistakes_have_a_line() {
    let site = Site::new();
    site.configure("\u{feff}# saved on Windows\r\nmax_runs = 3\r\nretention_size = \"4G\"\r\n");
    site.write(
        "pf/policies/team.toml",
        "\u{feff}[limits]\r\nwall = \"1h 30m\"\r\nmemory = \"4G\"\r\nquiet = '5m'\r\n",
    );
    site.sh(&[&site.policy("extends = ['team']\r\nlimits.quiet = '90s'\r\n")], "true").ok();
    let limits = &site.last()["limits"];
    assert_eq!(
        json!([limits["timeoutMs"], limits["memoryBytes"], limits["quietTimeoutMs"]]),
        json!([5_400_000, 4u64 << 30, 90_000])
    );
    assert_eq!(site.cli(&["status", "--json"]).json()["limits"]["maxRuns"], 3);

    site.sh(&[&site.policy("[network]\n\nalow = []\n")], "true")
        .fails(125, "policy2.toml, line 3: unknown key `alow`; did you mean `allow`?");
    site.write("pf/policies/team.toml", "\n[limits]\nwall = 'soon'");
    site.sh(&["--policy", "team"], "true").fails(125, "team.toml, line 3: \"soon\" is not a duration");
}

#[test]
fn policies_apply_in_the_order_given_and_none_is_taken_from_the_workspace() {
    let site = Site::new();
    site.write("pf/policies/named.toml", "limits.wall = '1h'");
    let file = site.policy("limits.wall = '2h'");
    let wall = |flags: &[&str]| {
        site.sh(flags, "true").ok();
        site.last()["limits"]["timeoutMs"].as_u64().unwrap() / 3_600_000
    };
    assert_eq!(
        [wall(&["--policy=named", &file]), wall(&[&file, "--policy=named"]), wall(&["--timeout=3h", &file])],
        [2, 1, 3]
    );
    site.write("ws/planted", "");
    site.sh(&["--policy", "planted"], "true").fails(125, "no policy named");
}

#[test]
fn a_bad_config_stops_the_daemon_from_starting_and_says_why() {
    let site = Site::new();
    let cases = [
        ("\nmax_rnus = 1", "config.toml, line 2: unknown key `max_rnus`; did you mean `max_runs`?"),
        ("max_runs = 0", "line 1"),
        ("max_runs = '8'", "write a whole number of 1 or more, without quotes"),
        ("sandbox = 'of'", "did you mean `off`"),
        ("upstream_proxy = 'socks5://x'", "must be http://HOST:PORT"),
        ("ca_files = ['config.toml']", "is not a PEM file"),
        ("secrets.s.file = 'x'", "[secrets.s] needs `hosts`"),
        ("agents.a.adapter = 'x'", "[agents.a] there is no adapter"),
        ("backend = 'landlock'\nbridge = 'socat'", "needs bwrap"),
        ("default_user = 'root'", "cannot run as root"),
        ("[callers.default]\npolicies = ['absent']", "no policy named"),
    ];
    for (config, cause) in cases {
        site.configure(config);
        site.cli(&["serve"]).fails(1, cause);
        site.cli(&["config", "check"]).fails(1, cause);
        site.sh(&[], "true").fails(125, cause);
    }
    site.configure("");
    assert_has(site.cli(&["config", "check"]).ok(), "is valid");
    site.write("pf/policies/unused.toml", "nonsense");
    site.cli(&["config", "check"]).fails(1, "unused.toml, line 1");
}
