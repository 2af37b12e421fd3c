//! A tenant's root holds all that it names, and the workspaces that pinfold makes for it.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use crate::support::*;

const OUTSIDE: &str = "outside the tenant's root";

fn serve(site: &Site, backend: &str) {
    site.configure(&format!(
        "backend = '{backend}'\n{}{}[tenants.free]\nroot = '/'",
        site.authority(),
        site.rooted_tenants()
    ));
    site.serve(&[]);
}

#[test]
fn no_workspace_or_grant_leaves_the_root() {
    for backend in ["bwrap", "landlock"] {
        let site = Site::new();
        serve(&site, backend);
        let (a, b, free) = (site.tenant("a"), site.tenant("b"), site.tenant("free"));
        let secret = site.write("outside/a/ws/secret", "private");
        let (theirs, read) = (a.ws.to_str().unwrap(), format!("cat {secret}"));
        symlink(&a.ws, b.root.join("link")).unwrap();
        let link = b.root.join("link").display().to_string();
        let policy = site.policy(format!("files.read = [{theirs:?}]"));
        let glob = format!("{}/*/ws/secret", site.outside.display());
        for flags in [
            ["-C", theirs],
            ["--read", theirs],
            ["--write", "../../a"],
            ["--read", &link],
            ["--read", &glob],
            [&policy, "--no-checkpoint"],
        ] {
            b.sh(&flags, &read).fails(125, OUTSIDE);
            assert_eq!(free.sh(&flags, &read).ok(), "private");
        }
        for cwd in
            [link.clone(), format!("{}/../a/ws", b.root.display()), format!("{}/absent", a.root.display())]
        {
            let run = b.post("/api/runs", json!({"command": ["true"], "cwd": cwd})).json(201);
            let ended =
                b.post(&format!("/api/runs/{}/wait", run["id"].as_str().unwrap()), json!(null)).json(200);
            assert_has(ended["message"].as_str().unwrap(), OUTSIDE);
        }
        b.cli(&["run", "-e", &format!("PATH={theirs}:/usr/bin:/bin"), "--", "sh", "-c", &read])
            .fails(1, "secret");

        assert!(!b.sh(&[], &read).err.contains("blocked"));
        assert_has(free.sh(&[], &read).err, "blocked");

        // The admin's own policy can name a path outside.
        site.write("pf/policies/shared.toml", format!("files.read = [{secret:?}]"));
        assert_eq!(b.sh(&["--policy", "shared"], &read).ok(), "private");

        a.repository();
        site.command("git")
            .args(["worktree", "add", "-q"])
            .arg(b.root.join("tree"))
            .current_dir(&a.ws)
            .done()
            .ok();
        b.sh(&["-C", "../tree"], "git log").fails(125, OUTSIDE);
        assert_has(
            b.post("/api/tasks", json!({"repo": link, "command": ["true"]})).error(400, "invalid_request"),
            OUTSIDE,
        );
        if backend == "bwrap" {
            let idle = b.cli(&["run", "--idle"]).ok();
            b.cli(&["allow", idle.trim(), "--read", &link]).fails(1, OUTSIDE);
        }
    }
}

#[test]
fn an_undo_does_not_follow_a_link_that_has_taken_the_workspaces_place() {
    let site = Site::new();
    serve(&site, "bwrap");
    let (a, b) = (site.tenant("a"), site.tenant("b"));
    site.write("outside/a/ws/inner/file", "theirs");
    for (replaced, target) in [("up/inner", a.ws.join("inner")), ("up", a.ws.clone())] {
        b.sh(&[], "rm -rf up; mkdir -p up/inner; echo own > up/inner/file").ok();
        b.sh(&["--checkpoint", "-C", "up/inner"], "rm file").ok();
        let run = b.cli(&["show", "last", "--json"]).json()["id"].as_str().unwrap().to_owned();
        b.sh(&[], &format!("rm -r {replaced}; ln -s {} {replaced}", target.display())).ok();
        b.post(&format!("/api/runs/{run}/undo"), json!({"force": true}));
        assert_eq!(fs::read_to_string(a.ws.join("inner/file")).unwrap(), "theirs");
    }
}

#[test]
fn a_fresh_workspace_is_empty_or_uploaded_or_an_earlier_runs() {
    let site = Site::new();
    serve(&site, "bwrap");
    let a = site.tenant("a");
    let first = a.sh(&["--fresh"], "ls -A; pwd; echo one > made").ok();
    assert!(first.starts_with(a.root.to_str().unwrap()), "{first}");
    assert_eq!(a.sh(&["--workspace-of", "last"], "pwd; cat made").ok(), first + "one\n");
    site.write("ws/deep/my file", "sent");
    assert_eq!(a.sh(&["--upload", site.ws.to_str().unwrap()], "ls; cat deep/*").ok(), "deep\nsent");
    a.repository();
    a.cli(&["task", "new", "--name", "sent", "--upload", ".", "--", "test", "-f", "a.txt"]).ok();
    a.cli(&["task", "run", "-f", "sent"]).ok();
    site.sh(&["--fresh"], "true").fails(125, "name a tenant");
    a.post("/api/runs", json!({"command": ["true"], "cwd": a.ws, "source": {}}))
        .error(400, "invalid_request");
}

#[test]
fn a_fresh_workspace_is_removed_on_request_and_no_other_directory_is() {
    let site = Site::new();
    serve(&site, "bwrap");
    let (a, b) = (site.tenant("a"), site.tenant("b"));
    let remove = |run: &str| a.cli(&["workspace", "rm", "--force", run]);
    let made = a.sh(&["--fresh"], "mkdir closed; touch closed/file; chmod 500 closed; pwd").ok();
    let made = std::path::Path::new(made.trim());
    a.cli(&["workspace", "rm", "last"]).fails(1, "add --force");
    let live = a.cli(&["run", "--idle", "--workspace-of", "last"]).ok();
    remove(live.trim()).fails(1, "stop it first");
    a.cli(&["stop", live.trim()]).ok();
    assert!(made.exists());
    remove(live.trim()).ok();
    assert!(!made.exists());

    a.sh(&[], "true").ok();
    remove("last").fails(1, "only a workspace that it made");
    a.repository();
    a.cli(&["task", "new", "--upload", ".", "--", "true"]).ok();
    remove("last").fails(1, "has its repository there");

    // A link that one tenant has left leads to another's workspaces.
    let theirs = b.sh(&["--fresh"], "touch work; pwd").ok();
    let theirs = std::path::Path::new(theirs.trim());
    std::fs::rename(a.root.join("fresh-workspaces"), a.root.join("moved")).unwrap();
    std::os::unix::fs::symlink(theirs.parent().unwrap(), a.root.join("fresh-workspaces")).unwrap();
    let through_link = a.root.join("fresh-workspaces").join(theirs.file_name().unwrap());
    assert!(through_link.join("work").exists());
    a.post("/api/runs", json!({"command": ["true"], "cwd": through_link})).json(201);
    a.cli(&["wait", "last"]).fails(125, "root");
    remove("last").fails(1, "symbolic link");
    assert!(theirs.join("work").exists());
}

#[test]
fn a_clone_goes_through_the_runs_own_proxy_and_credential_and_is_made_once() {
    let site = Site::new();
    let forge = Forge::new(&site);
    serve(&site, "bwrap");
    let (a, url) = (site.tenant("a"), format!("{}/team/app.git", forge.url));
    let mut request =
        json!({"command": ["git", "log", "--format=%s", "origin/main"], "source": {"git": url}});
    assert_has(a.post("/api/runs", request.clone()).error(409, "clone_failed"), "forge.test");

    request["callerEnv"] = json!({"FORGE": TOKEN});
    site.write("pf/policies/forge.toml", "network.hosts = { 'forge.test' = '127.0.0.1' }\n[credentials.forge]\nenv = 'FORGE'\nhosts = ['forge.test']");
    request["policies"] = json!(["forge"]);
    let [run, again] =
        [0, 1].map(|_| a.request("POST", "/api/runs", &["Idempotency-Key: k"], &request).json(201));
    assert_eq!(run["id"], again["id"]);
    assert_eq!(a.cli(&["logs", "-f", run["id"].as_str().unwrap()]).ok(), "second\nfirst\n");
    assert_eq!(a.get("/api/runs").json(200)["runs"].as_array().unwrap().len(), 3);

    request["command"] = json!(["git", "commit", "--allow-empty", "-m", "third"]);
    let origin = format!("-C {}/team/app.git", forge.root.display());
    site.git(&format!("{origin} branch dev main~"));
    request["base"] = json!("dev");
    let task = a.post("/api/tasks", request.clone()).json(201);
    let id = task["id"].as_str().unwrap();
    a.cli(&["task", "run", "-f", id]).ok();
    a.cli(&["run", "--workspace-of=last", "--", "true"]).fails(125, "pinfold task exec");

    site.git(&format!("{origin} branch -f dev main"));
    a.cli(&["task", "sync", id]).ok();
    assert_eq!(
        a.cli(&["task", "exec", id, "--", "git", "log", "--format=%s", "pinfold/base"]).ok(),
        "second\nfirst\n"
    );
    request["base"] = json!("missing");
    assert_has(a.post("/api/tasks", request).error(409, "clone_failed"), "invalid reference: missing");
}
