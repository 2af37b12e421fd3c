//! The launchd job, as far as it can be checked without launchd.

use std::process::Command;

use serde_json::{Value, json};

const TO_JSON: &str =
    "import json, plistlib, sys; json.dump(plistlib.load(open(sys.argv[1], 'rb')), sys.stdout)";

#[test]
fn the_job_parses_and_starts_a_system_daemon_whose_runs_outlive_it() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/launchd/pinfold.plist");
    let parsed = Command::new("python3").args(["-c", TO_JSON, file]).output().unwrap();
    assert!(parsed.status.success(), "{}", String::from_utf8_lossy(&parsed.stderr));
    let job: Value = serde_json::from_slice(&parsed.stdout).unwrap();
    assert_eq!(job["Label"], "pinfold");
    assert_eq!(job["KeepAlive"], json!({"SuccessfulExit": false}));
    assert_eq!(job["AbandonProcessGroup"], true);

    let words: Vec<String> = serde_json::from_value(job["ProgramArguments"].clone()).unwrap();
    assert!(words[0].starts_with('/') && words.contains(&"--system".into()));
    // An unknown word before `--help` is an error.
    let asked = Command::new(env!("CARGO_BIN_EXE_pinfold")).args(&words[1..]).arg("--help").output().unwrap();
    assert!(asked.status.success(), "{}", String::from_utf8_lossy(&asked.stderr));
}
