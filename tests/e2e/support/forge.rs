//! A forge that is also a package registry, and an upstream proxy that can lead to it.

use std::{path::PathBuf, process::Stdio};

use super::{Exec, PYTHON, Running, Site};

/// What the forge takes as a password.
pub const TOKEN: &str = "ghp_forge-token-0451";

/// `forge.py`, with the repository `team/app.git`, whose `main` has two commits.
pub struct Forge {
    /// `https://forge.test:PORT`.
    pub url: String,
    pub ssh_port: u16,
    /// `outside/forge`, whose files it serves.
    pub root: PathBuf,
    server: Running,
}

impl Forge {
    pub fn new(site: &Site) -> Self {
        site.authority();
        site.write("outside/forge/hello", "hello");
        let root = site.outside.join("forge");
        let seed = "git init -q --bare -b main team/app.git && cd team/app.git && \
                    git config receive.advertisePushOptions true && git config core.compression 0 && \
                    commit() { git -c user.name=t -c user.email=t@t.test commit-tree $(git mktree </dev/null) \"$@\"; } && \
                    git update-ref refs/heads/main $(commit -m second -p $(commit -m first))";
        site.command("sh").args(["-c", seed]).current_dir(&root).done().ok();
        let mut python = site.command(PYTHON);
        python.args(["-c", include_str!("forge.py")]).arg(&root).arg(site.outside.join("server.pem"));
        let server = python.arg(TOKEN).stdin(Stdio::piped()).begin();
        server.until_out("\n");
        let ports: Vec<u16> = server.out().split_whitespace().map(|port| port.parse().unwrap()).collect();
        Self { url: format!("https://forge.test:{}", ports[0]), ssh_port: ports[1], root, server }
    }

    /// Sets up sshd for the user `git`, and returns a directory with that user's `key` and `known_hosts`.
    pub fn with_ssh(&self, site: &Site) -> String {
        let (root, keys) = (self.root.display(), site.outside.join("keys").display().to_string());
        site.write("outside/forge/passwd", format!("git:x:1000:1000::{root}:/bin/sh\n"));
        site.write("outside/forge/group", "git:x:1000:\n");
        // Whoever runs the test, sshd takes itself for an ordinary user with a shell and a home.
        let sshd = format!(
            "exec unshare --map-user=1000 --map-group=1000 env LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD={root}/passwd \
             NSS_WRAPPER_GROUP={root}/group /usr/sbin/sshd -i -e -f /dev/null -h {root}/host -o StrictModes=no \
             -o AuthorizedKeysFile={keys}/key.pub"
        );
        site.write("outside/forge/sshd", sshd);
        let script = format!(
            "mkdir {keys} && for key in host {keys}/key; do ssh-keygen -q -t ed25519 -N '' -f $key; done && \
             echo \"[forge.test]:{} $(cat host.pub)\" > {keys}/known_hosts",
            self.ssh_port
        );
        site.command("sh").args(["-c", &script]).current_dir(&self.root).done().ok();
        keys
    }

    /// A line for each ref: its name, and its commit's subject.
    pub fn refs(&self, site: &Site) -> String {
        let mut git = site.command("git");
        git.args(["for-each-ref", "--format=%(refname:short) %(subject)"]);
        git.current_dir(self.root.join("team/app.git")).done().ok()
    }

    /// The method and path of each request so far, a line each.
    pub fn seen(&self) -> String {
        self.server.out()
    }
}

impl Drop for Forge {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the forge said:\n{}{}", self.server.out(), self.server.err());
        }
    }
}

/// `upstream.py`.
pub struct Upstream {
    port: u16,
    server: Running,
}

impl Upstream {
    /// Percent-encoded.
    pub const PASSWORD: &str = "p%40ss";

    pub fn new(site: &Site) -> Self {
        let server =
            site.command(PYTHON).args(["-c", include_str!("upstream.py")]).stdin(Stdio::piped()).begin();
        server.until_out("\n");
        Self { port: server.out().trim().parse().unwrap(), server }
    }

    /// The line of config that leads to it.
    pub fn config(&self, password: &str, bypass: &[&str]) -> String {
        format!(
            "upstream_proxy = {{ url = 'http://user:{password}@127.0.0.1:{}', bypass = {bypass:?} }}\n",
            self.port
        )
    }

    /// The method and target of each request that had the password.
    pub fn seen(&self) -> Vec<String> {
        self.server.out().lines().skip(1).map(String::from).collect()
    }
}
