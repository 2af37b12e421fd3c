//! Tenants: each sees only its own, has its own limits, and can be deleted whole.

use serde_json::{Value, json};

use crate::support::*;

const PINS: &str = "network.hosts = { 'ok.test' = '127.0.0.1', 'other.test' = '127.0.0.1' }";
const MARK: &str = "zebrafinch";

fn served(more: &str) -> Site {
    let site = Site::new();
    site.configure(&format!("{more}\n{}", site.rooted_tenants()));
    site.serve(&[]);
    site
}

/// A body that the route takes, so that nothing but whose it is stands in the way.
fn body_for(operation: &str) -> Value {
    match operation {
        "followUp" => json!({"message": "more"}),
        "requestChanges" => json!({"note": "more"}),
        "decide" => json!({"decision": "allow"}),
        "setLogLevel" => json!({"level": "debug"}),
        _ => Value::Null,
    }
}

#[test]
fn no_route_shows_or_touches_what_is_another_tenants() {
    let site = served("");
    let (a, b) = (site.tenant("a"), site.tenant("b"));
    a.repository();
    let script = format!("echo {MARK}; curl -s http://{MARK}.test; cat");
    let run = json!({"command": ["sh", "-c", script], "cwd": a.ws, "openStdin": true, "checkpoint": true,
        "labels": {"word": MARK}, "policy": {"network": {"ask": ["*.test"]}}});
    a.get("/api/approvals").json(200);
    let run = a.post("/api/runs", run).json(201)["id"].as_str().unwrap().to_owned();
    until("the run asks", || a.get("/api/approvals").body.contains(MARK));
    let approval = a.get("/api/approvals").json(200)["approvals"][0]["id"].as_str().unwrap().to_owned();
    a.cli(&["exec", &run, "--", "true"]).ok();
    a.cli(&["allow", &run, "--always", &format!("{MARK}.example")]).ok();
    a.sh(&[], &format!("echo {MARK}")).ok();
    let task = a.post("/api/tasks", json!({"repo": a.ws, "name": MARK, "command": ["true"]})).json(201);
    let task = task["id"].as_str().unwrap();
    until("the runs are indexed", || a.get(&format!("/api/search?q={MARK}")).body.contains(MARK));

    let description = site.get("/api/openapi.json").json(200);
    let ids = [("run", &*run), ("task", task), ("approval", &approval), ("tenant", "a")];
    let parts = [("exec", "1"), ("followUp", &*run), ("adapter", "claude")];
    let mut shown_to_owner = 0;
    for (route, methods) in description["paths"].as_object().unwrap() {
        for (method, about) in methods.as_object().unwrap() {
            let (method, mut path) = (method.to_uppercase(), route.clone() + "?");
            for (name, value) in ids.iter().chain(&parts) {
                path = path.replace(&format!("{{{name}}}"), value);
            }
            assert!(!path.contains('{'), "give {route} something of the first tenant's to name");
            for parameter in about["parameters"].as_array().unwrap() {
                match parameter["name"].as_str().unwrap() {
                    _ if parameter["in"] != "query" => {}
                    "q" => path += &format!("q={MARK}&"),
                    "path" => path += "path=a.txt&",
                    "workspace" => path += &format!("workspace={}&", a.ws.display()),
                    "olderThan" => path += "olderThan=0s&",
                    _ => {}
                }
            }
            let reply = b.request(&method, &path, &[], &body_for(about["operationId"].as_str().unwrap()));
            let is_admins = ["/api/tenants", "/api/drain", "/api/shutdown", "/api/log-level", "/api/reindex"];
            if is_admins.iter().any(|start| route.starts_with(start)) {
                assert_eq!(reply.status, 403, "{method} {path}: {reply:?}");
            } else if ids.iter().any(|(name, _)| route.contains(&format!("{{{name}}}"))) {
                assert_eq!(reply.status, 404, "{method} {path}: {reply:?}");
            } else {
                let shows = |body: &str| [MARK, &run, task].iter().any(|own| body.contains(own));
                assert!(!shows(&reply.body), "{method} {path}: {reply:?}");
                shown_to_owner += usize::from(method == "GET" && shows(&a.get(&path).body));
            }
        }
    }
    assert!(shown_to_owner >= 6, "the owner sees its own in {shown_to_owner} lists");
    assert_eq!(a.get(&format!("/api/runs/{run}")).json(200)["state"], "running");
    assert_eq!(a.get("/api/runs").json(200)["runs"].as_array().unwrap().len(), 2);
    assert_eq!(b.get("/api/usage").json(200)["days"], json!([]));
    assert_ne!(a.get("/metrics").body, b.get("/metrics").body);
    for (field, value) in [("resume", json!(run)), ("source", json!({"run": run}))] {
        b.post("/api/runs", json!({"adapter": "claude", "prompt": "x", field: value}))
            .error(404, "run_not_found");
    }
    a.cli(&["stop", &run]).ok();
}

#[test]
fn homes_keys_and_queue_shares_are_each_tenants_own_also_after_a_restart() {
    let site = Site::new();
    site.configure("[tenants.default]\ncallers = '*'\nmax_runs = 1");
    site.serve(&[]);
    let (a, b) = (site.tenant("a"), site.tenant("b"));
    a.sh(&["--home", "same"], "echo private > ~/mine").ok();
    site.crash();
    site.serve(&[]);
    assert_eq!(a.sh(&["--home", "same"], "cat ~/mine").ok(), "private\n");
    b.sh(&["--home", "same"], "cat ~/mine").fails(1, "No such file");
    site.sh(&["--home", "same"], "cat ~/mine").fails(1, "No such file");

    let waits = site.body("cat", json!({"openStdin": true}));
    let [first, second] =
        [&a, &b].map(|it| it.request("POST", "/api/runs", &["Idempotency-Key: k"], &waits).json(201));
    assert_ne!(first["id"], second["id"]);
    assert_eq!((&first["caller"], &second["state"]), (&json!("tenant:a"), &json!("running")));
    assert_eq!(a.post("/api/runs", waits).json(201)["state"], "queued");
}

#[test]
fn only_a_listed_caller_names_a_tenant_and_a_remote_one_needs_a_ceiling_and_a_root() {
    let site = Site::new();
    site.write("pf/policies/small.toml", "");
    site.configure(
        "[tenants.theirs]\ncallers = ['nobody-at-all']\n[tenants.open]\ncallers = '*'\n\
         [tenants.held]\ncallers = '*'\npolicies = 'small'\n[tenants.fit]\ncallers = '*'\npolicies = 'small'\nroot = '/srv/fit'",
    );
    site.serve(&[]);
    for name in ["theirs", "unknown"] {
        assert_has(site.tenant(name).get("/api/runs").error(403, "forbidden"), "`callers` under");
    }
    for bad in ["Pinfold-Tenant: ../a", "Pinfold-Tenant: A", "Pinfold-Tenant;", "Pinfold-Remote: true"] {
        site.request("GET", "/api/runs", &[bad], b"").error(400, "invalid_request");
    }
    site.tenant("open").get("/for-tenant/api/runs").json(200);
    site.get("/for-tenant/api/runs").error(404, "no_such_route");
    let remote =
        |name| site.tenant(name).request("GET", "/api/runs", &["Pinfold-Remote: true"], &Value::Null);
    site.tenant("open").get("/api/runs").json(200);
    assert_has(remote("open").error(403, "tenant_unfit"), "`policies`");
    assert_has(remote("held").error(403, "tenant_unfit"), "`root`");
    remote("fit").json(200);
    let wider = site.body("true", json!({"policy": {"network": {"allow": ["example.test"]}}}));
    site.tenant("held").post("/api/runs", wider.clone()).error(403, "forbidden");
    site.tenant("open").post("/api/runs", wider).json(201);
}

#[test]
fn a_secret_is_for_the_tenants_that_it_names() {
    let site = Site::new();
    let echo = site.echo(true);
    let table = |name: &str, value: &str| {
        format!("[{name}]\nfile = {:?}\nhosts = ['ok.test']\n", site.write(&format!("pf/{value}"), value))
    };
    let tables =
        [table("secrets.forge", "key-of-the-host"), table("tenants.a.secrets.forge", "key-of-the-first")];
    site.write("pf/policies/base.toml", PINS);
    site.configure(&format!("{}{}{}", site.authority(), tables.concat(), site.rooted_tenants()));
    site.serve(&[]);
    let policy = site.policy("[credentials.forge]\nenv = 'FORGE'");
    let script = format!("curl -fsS -H \"Authorization: Bearer $FORGE\" https://ok.test:{}/", echo.port);
    site.sh(&[&policy], &script).ok();
    site.tenant("a").sh(&[&policy], &script).ok();
    site.tenant("b").sh(&[&policy], &script).fails(125, "tenant:b");
    let keys: Vec<_> = echo.seen().iter().map(|request| request["authorization"].clone()).collect();
    assert_eq!(keys, ["Bearer key-of-the-host", "Bearer key-of-the-first"]);
}

#[test]
fn a_tenant_is_deleted_whole_and_no_other_is_touched() {
    let site = served("");
    let (a, b) = (site.tenant("a"), site.tenant("b"));
    for (tenant, word) in [(&a, MARK), (&b, "bystander")] {
        tenant.repository();
        let script = format!("echo {word} | tee note ~/note");
        tenant.sh(&["--fresh", "--checkpoint"], &script).ok();
        tenant.cli(&["task", "new", "--name", "work", "--", "sh", "-c", &script]).ok();
        tenant.cli(&["task", "run", "-f", "work"]).ok();
    }
    assert_has(a.cli(&["search", MARK]).ok(), MARK);
    let sleeper = Sleeper::new();
    a.sh(&["-d"], &sleeper.to_string()).ok();
    until("it sleeps", || sleeper.count() == 1);
    assert_has(site.cli(&["tenant", "list"]).ok(), &format!("a  {}", a.root.display()));
    site.cli(&["tenant", "delete", "a"]).fails(1, "--force");
    assert_ne!(site.files_with(&site.base, MARK), "");

    let removal = site.cli(&["tenant", "delete", "a", "--force", "--json"]).json();
    assert_eq!((&removal["runs"], &removal["tasks"], sleeper.count()), (&json!(3), &json!(1), 0));
    assert_eq!(site.files_with(&site.base, MARK), "");
    assert_eq!(site.files_with(&a.root, MARK), "");
    assert!(a.ws.join("a.txt").exists());
    site.cli(&["tenant", "delete", "a", "--force"]).fails(1, "there is no tenant");
    assert_eq!(a.get("/api/runs").json(200)["runs"], json!([]));
    assert_has(b.cli(&["task", "diff", "work"]).ok(), "+bystander");
    assert_eq!(b.get("/api/runs").json(200)["runs"].as_array().unwrap().len(), 2);
}
