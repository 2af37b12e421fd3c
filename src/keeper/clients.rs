//! The variables by which each kind of client finds the proxy, trusts the run's certificates and gets its
//! placeholder. Pure.

use std::path::Path;

use crate::{
    model::{Credential, Env, NetworkRules, Origin, certificates::FILE_VARIABLES},
    policy::network,
    proxy::helpers::{CONNECT_ROLE, PASSWORD_ROLE},
};

/// In the run's `TMPDIR`: the system's authorities, those of `ca_files`, and the run's own.
const CA_FILE: &str = "pinfold-ca.pem";
/// Built with GnuTLS, wget takes no variable that names them.
const WGET_FILE: &str = "pinfold-wgetrc";

/// How a run reaches its proxy.
#[derive(Default)]
pub struct ProxyEndpoint {
    pub port: u16,
    /// `NAME:PASSWORD`, where the proxy takes one.
    pub user_info: Option<String>,
    /// Whether a program that does not use the proxy reaches nothing.
    pub is_only_way: bool,
    /// By their variables.
    pub placeholders: Env,
    pub ca_bundle: Option<String>,
    /// What the bundle has beside the system's, in DER.
    pub authorities: Vec<Vec<u8>>,
}

impl ProxyEndpoint {
    fn url(&self) -> String {
        let user_info = self.user_info.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        format!("http://{user_info}127.0.0.1:{}", self.port)
    }
}

/// The variables that the run cannot work without, whatever was asked for.
pub fn needed(endpoint: &ProxyEndpoint, rules: &NetworkRules, temp_dir: &Path) -> Env {
    let mut env = endpoint.placeholders.clone();
    let (url, direct) = (endpoint.url(), network::unproxied(rules).join(","));
    // Programs disagree on the letter case.
    for (name, value) in
        [("HTTP_PROXY", &url), ("HTTPS_PROXY", &url), ("ALL_PROXY", &url), ("NO_PROXY", &direct)]
    {
        env.set(name, value);
        env.set(&name.to_lowercase(), value);
    }
    if !rules.credentials.is_empty() {
        for name in FILE_VARIABLES {
            env.set(name, temp_dir.join(CA_FILE).to_string_lossy());
        }
    }
    env
}

/// Adds to `env` for the clients that take no notice of those, and keeps what it already says to them.
pub fn amend(
    env: &mut Env,
    endpoint: &ProxyEndpoint,
    rules: &NetworkRules,
    temp_dir: &Path,
    helper: Option<&Path>,
) {
    let mut default = |name: &str, value: String| {
        env.0.entry(name.into()).or_insert(value);
    };
    default("NODE_USE_ENV_PROXY", "1".into());
    // From version 2, Yarn reads only its own.
    for name in ["YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"] {
        default(name, endpoint.url());
    }
    if endpoint.ca_bundle.is_some() {
        default("SYSTEM_WGETRC", temp_dir.join(WGET_FILE).to_string_lossy().into());
        for name in FILE_VARIABLES {
            default(name, temp_dir.join(CA_FILE).to_string_lossy().into());
        }
    }

    let Some(helper) = helper.and_then(|path| shlex::try_quote(path.to_str()?).ok()) else { return };
    let connect = format!("ProxyCommand={} {CONNECT_ROLE} %h %p", helper.replace('%', "%%"));
    let ssh = env.get("GIT_SSH_COMMAND").unwrap_or("ssh");
    env.set("GIT_SSH_COMMAND", format!("{ssh} -o {}", shlex::try_quote(&connect).unwrap_or_default()));

    let for_git = |it: &&Credential| {
        !matches!(it.origin, Origin::Adapter(_)) && endpoint.placeholders.get(&it.env).is_some()
    };
    let known = rules
        .credentials
        .iter()
        .filter(for_git)
        .flat_map(|it| it.scope.hosts.iter().map(|host| format!("{}={host}", it.env)));
    let known = known.collect::<Vec<_>>().join(",");
    if !known.is_empty() {
        add_git_setting(env, "credential.helper", format!("!{helper} {PASSWORD_ROLE} '{known}'"));
    }
}

/// A setting that wins over every config file.
pub fn add_git_setting(env: &mut Env, key: &str, value: String) {
    let count = env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse::<u16>().ok()).map_or(0, u32::from);
    env.set(&format!("GIT_CONFIG_KEY_{count}"), key);
    env.set(&format!("GIT_CONFIG_VALUE_{count}"), value);
    env.set("GIT_CONFIG_COUNT", (count + 1).to_string());
}

/// What those variables name in `temp_dir`, each with its text.
pub fn files(endpoint: ProxyEndpoint, temp_dir: &Path) -> Vec<(String, String)> {
    let for_wget = format!("ca_certificate = {}\n", temp_dir.join(CA_FILE).display());
    endpoint
        .ca_bundle
        .map_or(Vec::new(), |bundle| vec![(CA_FILE.into(), bundle), (WGET_FILE.into(), for_wget)])
}
