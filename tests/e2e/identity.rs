//! A run's user has a name, wherever the host keeps it, and an entry that names the private home.

use std::{fs, path::Path};

use crate::support::*;

#[test]
fn the_user_has_a_name_and_an_entry_with_the_private_home() {
    let script = "echo $USER $LOGNAME $(whoami) $(id -gn) $SHELL; getent passwd daemon; getent group daemon; id daemon";
    for site in Site::bwrap_and_landlock() {
        let outside = format!("USER=$(whoami) LOGNAME=$(whoami); {script}");
        let outside = site.command("sh").args(["-c", &outside]).env("SHELL", "/bin/dash").done().ok();
        assert_eq!(site.shell(&[], script).env("SHELL", "/bin/dash").done().ok(), outside);
        let homes = "import os, pwd; own = pwd.getpwuid(os.getuid())\n\
                     print({own.pw_dir, pwd.getpwnam(own.pw_name).pw_dir} == {os.environ['HOME']})";
        assert_eq!(site.python(&[], homes).ok(), "True\n");
    }
}

#[test]
fn ssh_finds_the_users_files_that_the_run_may_read_and_no_others() {
    for site in Site::bwrap_and_landlock() {
        site.write("home/.ssh/config", "Host forge\n  HostName forge.test\n");
        site.write("home/.ssh/known_hosts", "known\n");
        site.write("home/.ssh/id_ed25519", "hush\n");
        let script = "ssh -G forge | grep -e ^hostname; cat ~/.ssh/*; true";
        assert_eq!(site.sh(&[], script).ok(), "hostname forge\n");
        assert_eq!(
            site.sh(&["--read", "~/.ssh/config"], script).ok(),
            "hostname forge.test\nHost forge\n  HostName forge.test\nknown\n"
        );
        assert_has(site.sh(&["--read", "~/.ssh"], script).ok(), "hush");
        assert_eq!(site.sh(&[], script).ok(), "hostname forge\n");
    }
}

/// Runs `script` as a user whom only libnss-extrausers knows, in a mount namespace with an /etc of its own. Like a
/// directory service's socket, that module's files are out of a run's reach. `$0` is pinfold.
fn as_directory_user(backend: &str, script: &str) -> Option<String> {
    if !is_root() {
        return None;
    }
    if !Path::new("/var/lib/extrausers").exists() {
        skip("libnss-extrausers is not installed");
        return None;
    }
    let site = Site::new();
    site.configure(&format!("backend = '{backend}'"));
    let home = site.home.display();
    site.write(
        "users/passwd",
        format!("ann:x:61234:61234:Ann:{home}:/bin/sh\nbob:x:61235:61234::/:/bin/sh\n"),
    );
    site.write("users/group", "staffers:x:61234:bob\n");
    site.write("upper/nsswitch.conf", "passwd: files extrausers\ngroup: files extrausers\n");
    fs::copy(&site.binary, site.root.join("pinfold")).unwrap();
    let set_up = "cd \"$0\" && mkdir work && chown -R 61234:61234 ws home pf && chown 61234 upper \
                  && mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work overlay /etc \
                  && mount --bind users /var/lib/extrausers && cd ws \
                  && exec setpriv --reuid 61234 --regid 61234 --clear-groups sh -c \"$1\" \"$0/pinfold\"";
    let script = format!("{script}; $0 shutdown >/dev/null");
    Some(site.command("unshare").args(["-m", "sh", "-c", set_up]).arg(&site.root).arg(script).done().ok())
}

#[test]
fn a_user_from_a_directory_service_has_a_name_and_the_others_there_stay_unknown() {
    let asks = "whoami; id -gn; ssh -G host | grep ^user.ann; id -un bob 2>/dev/null; getent group staffers";
    for backend in ["bwrap", "landlock"] {
        let Some(said) = as_directory_user(backend, &format!("{asks}; $0 run -- sh -c '{asks}'")) else {
            return;
        };
        let (outside, inside) = ("bob\nstaffers:x:61234:bob\n", "staffers:x:61234:\n");
        assert_eq!(said, format!("ann\nstaffers\nuser ann\n{outside}ann\nstaffers\nuser ann\n{inside}"));
    }
}

#[test]
fn the_entry_outlasts_the_hosts_replacing_its_file() {
    let inside = "echo >started; read _ <replaced; for _ in $(seq 2000); do whoami 2>/dev/null && break; done; id -un new";
    let script = format!(
        "mkfifo started replaced; $0 run -- sh -c '{inside}' & read _ <started; \
         (cat /etc/passwd; echo new:x:61236:1::/:/bin/sh) >/etc/passwd.new; mv -f /etc/passwd.new /etc/passwd; \
         echo >replaced; wait"
    );
    if let Some(said) = as_directory_user("bwrap", &script) {
        assert_eq!(said, "ann\nnew\n");
    }
}
