//! The servers that the jobs of `parity/tools` use, and how each side reaches them by name.

use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::job::{Job, Scheme};
use crate::support::{Exec, Forge, PYTHON, Running, Site, TOKEN};

const POLICY: &str = "[network]\nallow = ['ok.test', 'forge.test']\n\
                      hosts = { 'ok.test' = '127.0.0.1', 'forge.test' = '127.0.0.1' }\n";
const CREDENTIAL: &str = "[credentials.forge]\nenv = 'GH_ENTERPRISE_TOKEN'\nhosts = ['forge.test']\n";
/// How a user makes each tool trust a private authority. A run gets none of these, and has `ca_files`.
const TRUST: [&str; 5] =
    ["SSL_CERT_FILE", "npm_config_cafile", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO"];

pub struct Servers {
    /// The site's `outside`, with the certificates. `served` in it has the registry's files.
    top: PathBuf,
    /// For HTTP and HTTPS.
    registry_ports: Vec<u16>,
    /// `$SERVER_PORT` and `$FREE_PORT`.
    spare_ports: [u16; 2],
    forge: Forge,
    keys: String,
    _registry: Running,
    /// The table's own.
    server: Option<Running>,
}

impl Servers {
    /// `script` is the table's `server`.
    pub fn new(site: &Site, world: &Path, script: &str) -> Self {
        let top = site.outside.clone();
        let forge = Forge::new(site);
        let keys = forge.with_ssh(site);
        fs::create_dir(top.join("served")).unwrap();
        let mut python = site.command(PYTHON);
        python.args(["-c", include_str!("tools/registry.py"), "served", "server.pem", TOKEN]);
        let registry =
            python.arg(world.join("remotes/pulls")).current_dir(&top).stdin(Stdio::piped()).begin();
        registry.until_out("\n");
        let registry_ports = registry.out().split_whitespace().map(|port| port.parse().unwrap()).collect();

        site.write(
            "outside/hosts",
            fs::read_to_string("/etc/hosts").unwrap() + "\n127.0.0.1 ok.test forge.test\n",
        );
        // The JVM and ssh take the home from here, and not from `HOME`.
        let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap();
        let home = world.join("home");
        site.write(
            "outside/passwd",
            format!("{}:x:{}:{}::{}:/bin/sh\n", user.name, user.uid, user.gid, home.display()),
        );

        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let spare_ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let mut server = None;
        if !script.is_empty() {
            let mut shell = site.command("sh");
            shell.args(["-ec", script]).env("SERVER_PORT", spare_ports[0].to_string());
            server.insert(shell.current_dir(&top).stdin(Stdio::piped()).begin()).until_out("ready");
        }
        Self { top, registry_ports, spare_ports, forge, keys, _registry: registry, server }
    }

    /// Both sides get these.
    pub fn variables(&self, scheme: Scheme) -> Vec<(&'static str, String)> {
        let registry = match scheme {
            Scheme::Http => format!("http://ok.test:{}", self.registry_ports[0]),
            Scheme::Https => format!("https://ok.test:{}", self.registry_ports[1]),
            Scheme::Credential => format!("https://forge.test:{}", self.registry_ports[1]),
        };
        vec![
            ("REGISTRY", registry),
            ("SSH_PORT", self.forge.ssh_port.to_string()),
            ("SERVER_PORT", self.spare_ports[0].to_string()),
            ("FREE_PORT", self.spare_ports[1].to_string()),
        ]
    }

    /// A shell outside pinfold. bwrap confines nothing here. It only gives the shell a host on which the names resolve
    /// and the authority is trusted, and ends any daemon that a job leaves.
    pub fn shell_outside(&self, mut bwrap: Command) -> Command {
        bwrap.args(["--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--die-with-parent"]);
        for (file, place) in [
            ("hosts", "/etc/hosts"),
            ("passwd", "/etc/passwd"),
            ("served/cacerts", "/etc/ssl/certs/java/cacerts"),
        ] {
            bwrap.arg("--ro-bind-try").arg(self.top.join(file)).arg(place);
        }
        bwrap.envs(TRUST.map(|name| (name, self.top.join("ca.pem")))).env("GH_ENTERPRISE_TOKEN", TOKEN);
        bwrap.env("SERVED", self.top.join("served")).env("SSH_KEYS", &self.keys).arg("sh");
        bwrap
    }

    /// Adds what lets `job` reach the servers to a `pinfold run`.
    pub fn allow(&self, site: &Site, job: &Job, pinfold: &mut Command) {
        let mut policy = POLICY.to_owned();
        if job.way.scheme == Scheme::Credential {
            policy += CREDENTIAL;
            policy += &job.credential;
        }
        pinfold.arg(site.policy(policy)).env("GH_ENTERPRISE_TOKEN", TOKEN);
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        if let Some(mut server) = self.server.take() {
            drop(server.stdin());
            server.finish();
        }
    }
}
