//! A real CLI that is signed in outside with a subscription.

use std::fs;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::json;

use super::{providers::in_the_cloud, rig::Cli};
use crate::{logins::claudes_login, support::*};

/// With tokens that have expired.
fn codexs_login() -> String {
    let claims = json!({"exp": 1, "email": "a@ok.test", "https://api.openai.com/auth": {"chatgpt_account_id": "account"}});
    let jwt = |signature| format!("e30.{}.{signature}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    let tokens = json!({
        "id_token": jwt("real-id-0"),
        "access_token": jwt("real-access-0"),
        "refresh_token": "real-refresh-0",
        "account_id": "account",
    });
    json!({"auth_mode": "chatgpt", "OPENAI_API_KEY": null, "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"})
        .to_string()
}

pub fn borrows_and_refreshes_the_users_login(cli: &Cli) {
    let (site, cloud, _model) = in_the_cloud(cli, "bwrap");
    // The mock reads no compressed request.
    let (file, args, status, logout): (_, &[&str], &[&str], &[&str]) = match cli.name {
        "claude" => (
            site.write("home/.claude/.credentials.json", claudes_login(0)),
            &[],
            &["auth", "status"],
            &["auth", "logout"],
        ),
        _ => (
            site.write("home/.codex/auth.json", codexs_login()),
            &["--disable", "enable_request_compression"],
            &["login", "status"],
            &["logout"],
        ),
    };
    let path = std::env::var("PATH").unwrap();
    let run = || site.pinfold(&[&["run", "--model", cli.model, cli.name, "go", "--"], args].concat());
    for run in [(); 2].map(|()| run().env("PATH", &path).begin()) {
        let done = run.finish();
        assert!(!done.err.contains("lent only"), "{}", done.err);
        assert_has(done.ok(), "MOCK DONE");
    }
    assert_eq!(cloud.seen("/oauth/token").len(), 1);
    assert_has(site.read("dump").unwrap(), "pinfold_placeholder_refresh_token");
    for top in [&site.ws, &site.base] {
        assert_eq!(site.files_with(top, "real-"), "");
    }

    let refreshed = fs::read_to_string(&file).unwrap();
    assert_has(&refreshed, "real-refresh-1");
    let body = json!({"adapter": cli.name, "passthrough": true, "args": logout, "settings": "user", "cwd": site.ws,
        "callerEnv": {"PATH": path, "HOME": site.home}});
    let id = site.post("/api/runs", body).json(201)["id"].as_str().unwrap().to_owned();
    site.cli(&["wait", &id]).ok();
    let [revocation] = cloud.seen("/revoke").try_into().unwrap();
    assert!(!revocation.to_string().contains("real-"), "{revocation}");
    assert_eq!(fs::read_to_string(&file).unwrap(), refreshed);

    // The CLI outside reads the file that pinfold wrote. Its proxy is a port that is closed.
    let mut outside = site.command(&cli.program);
    outside.args(status).env("PATH", &path).env("HTTPS_PROXY", "http://127.0.0.1:1").done().ok();
}
