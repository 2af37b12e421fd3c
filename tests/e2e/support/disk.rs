//! A small disk for a site's state. It needs root.

use std::{fs, path::PathBuf, process::Command};

use super::{Exec, Running, Site};

/// It is mounted in a namespace of the test's own, which outlasts its daemons.
pub struct SmallDisk<'a> {
    site: &'a Site,
    state: PathBuf,
    holder: Running,
}

impl<'a> SmallDisk<'a> {
    pub fn new(site: &'a Site, size: &str) -> Self {
        let state = site.base.join("state");
        fs::create_dir(&state).unwrap();
        let mount =
            format!("mount -t tmpfs -o size={size},mode=700 tmpfs \"$0\" && echo up && exec sleep 300");
        let holder = site.command("unshare").args(["--mount", "sh", "-c", &mount]).arg(&state).begin();
        holder.until_out("up");
        Self { site, state, holder }
    }

    fn inside(&self) -> Command {
        let mut command = self.site.command("nsenter");
        command.args(["--mount", "--target", &self.holder.pid().to_string()]);
        command
    }

    pub fn serve(&self, flags: &[&str]) {
        self.site.serve_with(self.inside().arg(&self.site.binary).arg("serve").args(flags));
    }

    /// Runs a script in the state directory.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.inside().args(["sh", "-c", &format!("cd \"$0\"; {script}")]).arg(&self.state).done().ok()
    }

    /// Grows the file `filler` until only this many KiB are free.
    pub fn fill_but(&self, room: u32) {
        self.sh(&format!("cat /dev/zero >> filler; truncate -s -{room}K filler"));
    }
}
