//! The backend for macOS: turns a plan into a profile for sandbox-exec, and says what that leaves open. Pure.
//!
//! Seatbelt matches resolved paths, which a plan's are, and the last rule that matches wins. But a rule for one
//! operation outranks a rule for its family, so an allow and the deny that narrows it name the same operations.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::{
    model::{Access, NetworkRules, Plan, Protection},
    policy::network::loopback_names,
};

/// Never one from `PATH`.
pub const PROGRAM: &str = "/usr/bin/sandbox-exec";

const BASE: &str = include_str!("base.sb");
/// One longer string voids the whole profile.
const MAX_STRING: usize = 1024;

/// A second name for /Users and the like. It is no symbolic link, so it survives in a plan.
const DATA_VOLUME: &str = "/System/Volumes/Data";

const READ: &str = "file-read* file-map-executable process-exec";
const WRITE: &str = "file-write* file-link";
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty"];
/// The host's keychain and password hashes, which a wide grant would open to a run as root.
const SECRETS: [&str; 3] = ["/Library/Keychains", "/private/var/db/SystemKey", "/private/var/db/dslocal"];

/// What any run lacks.
pub const WEAKNESSES: &[Protection] =
    &[Protection::SharedShm, Protection::SharedLoopback, Protection::Metadata];

/// What a run lacks because of its network.
pub fn gaps(network: &NetworkRules) -> Vec<Protection> {
    let mut gaps = Vec::new();
    if is_online(network) {
        gaps.push(Protection::TrustService);
    }
    if network.listen || !network.publish.is_empty() {
        gaps.push(Protection::HostPorts);
    }
    gaps
}

/// Whether the run may reach any host. Only then does it get the trust service, which is a way round the proxy.
fn is_online(network: &NetworkRules) -> bool {
    !network.is_closed()
}

/// What any run can do with a path under /dev.
pub fn device_access(path: &Path) -> Access {
    let standard = DEVICES.iter().chain(&["/dev/ptmx", "/dev/fd"]).any(|device| path.starts_with(device));
    if standard { Access::Write } else { Access::Deny }
}

pub struct ProfileInputs<'a> {
    pub plan: &'a Plan,
    /// pinfold's own, which runs inside as init.
    pub binary: &'a Path,
    pub proxy_port: u16,
    pub network: &'a NetworkRules,
}

#[derive(Debug, thiserror::Error)]
pub enum UnfitPath {
    #[error("Seatbelt cannot have a rule for {0:?}, which is longer than {MAX_STRING} bytes")]
    TooLong(PathBuf),
    #[error("Seatbelt would not match a rule for {0:?}; name it without {DATA_VOLUME}")]
    Alias(PathBuf),
}

pub struct Profile {
    /// What follows [`BASE`]. No path of the run is in it, so none needs quoting.
    rules: String,
    /// The values of the parameters `P0`, `P1` and so on.
    paths: Vec<PathBuf>,
}

impl Profile {
    pub fn of(run: &ProfileInputs) -> Result<Self, UnfitPath> {
        let mut profile = Self { rules: String::new(), paths: Vec::new() };
        profile.grants(run.plan);
        profile.devices(run.plan);
        profile.covers(run);
        profile.ways_there(run);
        profile.own_servers(run.network);
        profile.network(run);
        for path in &profile.paths {
            if path.as_os_str().len() > MAX_STRING {
                return Err(UnfitPath::TooLong(path.clone()));
            } else if path.starts_with(DATA_VOLUME) {
                return Err(UnfitPath::Alias(path.clone()));
            }
        }
        Ok(profile)
    }

    /// sandbox-exec's options, without the command.
    pub fn arguments(&self) -> Vec<OsString> {
        let mut arguments = vec!["-p".into(), format!("{BASE}{}", self.rules).into()];
        for (index, path) in self.paths.iter().enumerate() {
            let mut definition = OsString::from(format!("-DP{index}="));
            definition.push(path);
            arguments.push(definition);
        }
        arguments
    }

    /// Parents come first in a plan, so the most specific rule is the last to match.
    fn grants(&mut self, plan: &Plan) {
        for grant in &plan.grants {
            let mut tree = self.filter("subpath", &grant.path);
            if grant.path == Path::new("/") {
                // /dev has the user's other terminals.
                tree = format!("(require-all {tree} (require-not (subpath \"/dev\")))");
            }
            self.rule(if grant.access == Access::Deny { "deny" } else { "allow" }, READ, &tree);
            if grant.access == Access::Write {
                self.writing("allow", &tree, &grant.path);
            } else if plan.access_around(grant) == Access::Write {
                self.writing("deny", &tree, &grant.path);
            }
        }
    }

    fn devices(&mut self, plan: &Plan) {
        let standard = DEVICES.map(|device| format!("(literal \"{device}\")")).join(" ");
        let granted: Vec<_> = plan.devices.iter().map(|device| self.filter("subpath", device)).collect();
        for filter in [standard].iter().chain(&granted) {
            self.rule("allow", "file-read* file-write* file-ioctl", filter);
        }
    }

    /// What holds whatever was granted. Nothing can have been granted below a path that is absent.
    fn covers(&mut self, ProfileInputs { plan, binary, .. }: &ProfileInputs) {
        for rule in &plan.absent {
            let tree = self.filter("subpath", &rule.path);
            if rule.access == Access::Deny {
                self.rule("deny", READ, &tree);
            }
            self.writing("deny", &tree, &rule.path);
        }
        let secrets = SECRETS.map(|secret| format!("(subpath \"{secret}\")")).join(" ");
        self.rule("deny", &format!("{READ} {WRITE}"), &secrets);
        // The next keeper is started from this path, outside any sandbox.
        let binary = self.filter("literal", binary);
        self.rule("allow", READ, &binary);
        self.rule("deny", WRITE, &binary);
    }

    /// The directories and links that lead to a rule's path can be looked at, and stay where they are: a rename
    /// would carry files out from under a rule or in under it, and a link in a grant's place would move the grant.
    fn ways_there(&mut self, ProfileInputs { plan, binary, .. }: &ProfileInputs) {
        let granted =
            plan.grants.iter().filter(|grant| grant.access != Access::Deny).map(|grant| &*grant.path);
        let links = plan.links.iter().map(|link| &*link.path);
        let reached = granted.chain(links).chain(plan.devices.iter().map(PathBuf::as_path)).chain([*binary]);
        let unseen = reached.flat_map(Path::ancestors).filter(|path| plan.access(path) == Access::Deny);
        for path in unseen.collect::<BTreeSet<_>>() {
            let place = self.filter("literal", path);
            self.rule("allow", "file-read-metadata", &place);
        }
        let ruled = plan.grants.iter().chain(&plan.absent).map(|rule| &*rule.path).chain([*binary]);
        let movable = ruled.flat_map(Path::ancestors).filter(|path| plan.access(path) == Access::Write);
        for path in movable.collect::<BTreeSet<_>>() {
            let place = self.filter("literal", path);
            self.rule("deny", "file-write-unlink file-write-create", &place);
        }
    }

    /// Seatbelt cannot tell the run's servers from the host's, and its `localhost` is every address of the host.
    fn own_servers(&mut self, network: &NetworkRules) {
        let ports: Vec<String> = if network.listen {
            vec!["*".into()]
        } else {
            network.publish.iter().map(u16::to_string).collect()
        };
        for port in &ports {
            self.rule("allow", "network-bind network-inbound", &format!("(local tcp \"localhost:{port}\")"));
            self.rule("allow", "network-outbound", &format!("(remote tcp \"localhost:{port}\")"));
        }
        // A direct connection would go round the proxy, which is what enforces these.
        for rule in network.deny.iter().chain(&network.ask) {
            if loopback_names().iter().any(|host| rule.value.matches_host(host)) {
                let port = rule.value.port().map_or("*".into(), |port| port.to_string());
                self.rule("deny", "network-outbound", &format!("(remote tcp \"localhost:{port}\")"));
            }
        }
    }

    fn network(&mut self, run: &ProfileInputs) {
        // A filter on the local address would match every connection.
        self.rule("allow", "network-outbound", &format!("(remote tcp \"localhost:{}\")", run.proxy_port));
        for port in &run.network.forward {
            self.rule("allow", "network-outbound", &format!("(remote tcp \"localhost:{port}\")"));
        }
        for socket in &run.plan.sockets {
            let socket = self.filter("literal", socket);
            self.rule("allow", "network-outbound", &format!("(remote unix-socket {socket})"));
        }
        if is_online(run.network) {
            // Go and Apple's own libraries have it check certificates. It fetches the addresses that are in one.
            self.rule("allow", "mach-lookup", "(global-name \"com.apple.trustd.agent\")");
        }
    }

    /// Unix sockets count as network, and can be used just where files can be written.
    fn writing(&mut self, verdict: &str, tree: &str, path: &Path) {
        self.rule(verdict, WRITE, tree);
        let sockets = self.filter("subpath", path);
        self.rule(verdict, "network-bind network-inbound", &format!("(local unix-socket {sockets})"));
        self.rule(verdict, "network-outbound", &format!("(remote unix-socket {sockets})"));
    }

    fn rule(&mut self, verdict: &str, operations: &str, filter: &str) {
        self.rules += &format!("({verdict} {operations} {filter})\n");
    }

    fn filter(&mut self, kind: &str, path: &Path) -> String {
        let index = self.paths.iter().position(|known| known == path).unwrap_or_else(|| {
            self.paths.push(path.into());
            self.paths.len() - 1
        });
        format!("({kind} (param \"P{index}\"))")
    }
}

#[cfg(test)]
mod tests;
