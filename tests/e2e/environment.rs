//! A run's environment, and where its values never go.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::*;

#[test]
fn the_environment_is_built_from_empty() {
    for backend in ["--backend=bwrap", "--backend=landlock", "--sandbox=off"] {
        let site = Site::new();
        site.serve_with(site.pinfold(&["serve", backend]).env("DAEMON_SECRET", "x"));
        let policy = site.policy("env = { pass = ['APP_*'], set = { CI = '1' } }");
        let mut run =
            site.pinfold(&["run", &policy, "-e", "PASSED", "-e", "UNSET", "-e", "SET=a=b", "--", "env"]);
        let env = run
            .envs([("PASSED", "p"), ("APP_ONE", "1"), ("TZ", "UTC"), ("AWS_SECRET_ACCESS_KEY", "x")])
            .done()
            .ok();
        let names: BTreeSet<_> = env.lines().map(|line| line.split('=').next().unwrap()).collect();
        let is_for_the_sandbox = |name: &str| {
            name.to_lowercase().ends_with("_proxy")
                || ["GIT_CONFIG_SYSTEM", "GIT_SSH_COMMAND", "TMPPREFIX", "TMUX_TMPDIR"].contains(&name)
        };
        let names: Vec<_> = names.into_iter().filter(|name| !is_for_the_sandbox(name)).collect();
        assert_eq!(
            names.join(" "),
            "APP_ONE CI HOME LANG LOGNAME PASSED PATH PINFOLD_RUN_ID SET TMPDIR TZ USER"
        );
        assert_has(&env, "SET=a=b\n");
        assert_has(&env, &format!("PINFOLD_RUN_ID={}\n", site.last()["id"].as_str().unwrap()));
    }
}

#[test]
fn path_has_a_default_and_pinfolds_own_variables_win() {
    let site = Site::served(&[]);
    let id =
        site.start_with("echo $PATH $https_proxy", json!({"env": {"https_proxy": "http://elsewhere.test"}}));
    site.wait(&id);
    assert!(output_of(&site.events(&id)).starts_with(b"/usr/local/bin:/usr/bin:/bin http://127.0.0.1:"));
    assert_has(site.events_of(&id, "warning")[0].to_string(), "https_proxy is set by pinfold");
}

#[test]
fn no_value_reaches_an_argument_list_a_log_or_the_history() {
    let site = Site::served(&["--log-level", "trace"]);
    let more = json!({"env": {"A": "hush-a"}, "callerEnv": {"B": "hush-b"}, "stdin": "hush-in",
                      "policy": {"env": {"pass": ["B"], "set": {"C": "hush-c"}}}});
    let id = site.start_with("curl -s -H \"x: $A $B $C\" http://no.test/; exec sleep 300", more);
    let run = site.up(&id);
    assert_has(site.events_of(&id, "denied")[0]["command"].to_string(), "x: $A $B $C");
    let process = |pid: i64, file| {
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
            .into_owned()
    };
    for helper in ["pinfold-init", "bwrap", "pinfold-keeper"].map(|name| ancestor(&run, name)) {
        assert!(!(process(helper, "cmdline") + &process(helper, "environ")).contains("hush"));
    }
    until("the agent's own environment shows them", || {
        process(run["pid"].as_i64().unwrap(), "environ").contains("hush-c")
    });
    assert_eq!(site.files_with(&site.base, "hush-"), "");
    assert!(!site.daemon_log().contains("hush"));
}

#[test]
fn a_preload_takes_effect_in_the_agent_alone() {
    let complaints = Site::new().cli(&["run", "-e", "LD_PRELOAD=/absent.so", "--", "true"]).err;
    assert_eq!(complaints.matches("/absent.so").count(), 1, "{complaints}");
}

#[test]
fn what_the_daemon_ignores_or_holds_is_not_inherited() {
    let site = Site::new();
    let script = "trap '' INT HUP; umask 077; exec 9</; exec \"$0\" serve";
    site.serve_with(site.command("sh").args(["-c", script]).arg(&site.binary));
    let seen = site
        .command("env")
        .args(["--default-signal", "sh", "-c", "umask 027; exec \"$@\"", "sh"])
        .arg(&site.binary)
        .args(["run", "--", "sh", "-c"])
        .arg("umask; ls /proc/$$/fd; exec grep -E 'Sig(Ign|Blk)' /proc/self/status")
        .done()
        .ok();
    assert_eq!(seen, "0027\n0\n1\n2\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}
