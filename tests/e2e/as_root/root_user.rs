//! A private daemon whose owner is root.

use std::os::unix::process::CommandExt;

use crate::support::*;

#[test]
fn root_cannot_read_the_hosts_secrets_and_the_run_says_that_it_is_root() {
    let Some(site) = super::site() else { return };
    let script = "for f in /etc/shadow /etc/passwd; do (: < $f) 2>/dev/null && echo $f; done";
    for flags in [&[][..], &["--read", "/etc"], &["--read", "/"]] {
        assert_eq!(site.sh(flags, script).ok(), "/etc/passwd\n");
    }
    assert!(has_gap(&site.last(), "root_user"));
    assert_eq!(Site::unconfined().sh(&[], script).ok(), "/etc/shadow\n/etc/passwd\n");
}

#[test]
fn another_user_is_refused_even_if_the_socket_is_opened_to_them() {
    let Some(site) = super::site() else { return };
    site.serve(&[]);
    let as_nobody = || site.curl("/api/runs").uid(65534).gid(65534).done();
    assert_eq!(as_nobody().code, 7);
    site.command("chmod").arg("666").arg(&site.socket).done().ok();
    assert_has(as_nobody().ok(), "serves only its owner");
}
