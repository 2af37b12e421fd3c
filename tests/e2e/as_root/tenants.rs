//! Tenants of the system daemon, whose runs are another user's.

use std::fs;

use crate::support::*;

#[test]
fn a_tenants_runs_are_its_users_and_that_user_deletes_its_files() {
    let Some(site) = super::site() else { return };
    let places = "socket = 'pinfold.sock'\nstate_dir = 'state'\nsocket_group = 'root'";
    site.configure(&format!("{places}\n{}user = 'nobody'", site.rooted_tenants()));
    site.serve(&["--system", "--config", site.base.join("config.toml").to_str().unwrap()]);
    let state = site.base.join("state");
    let a = site.tenant("a");
    site.command("chown").args(["-R", "nobody"]).arg(&a.root).done().ok();
    assert_eq!(a.sh(&["--fresh"], "id -un; mkdir ~/closed; chmod 0 ~/closed").ok(), "nobody\n");
    a.sh(&["--user", "daemon"], "true").fails(125, "may not run as");
    site.cli(&["tenant", "delete", "a", "--force"]).ok();
    let homes: Vec<_> =
        fs::read_dir(state.join("homes")).unwrap().map(|it| it.unwrap().file_name()).collect();
    assert!(!homes.iter().any(|name| name.to_string_lossy().ends_with(".a")), "{homes:?}");
    assert!(!a.root.join("fresh-workspaces").exists());
}
