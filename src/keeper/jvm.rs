//! What the JVM needs, which takes no notice of `HOME`, `TMPDIR` or the proxy's variables.
//!
//! Every variable that sets a property makes the JVM print a notice, so a property is the last resort. On Linux the JVM
//! connects directly, finds the private home in the user's entry, and keeps its temporary files in /tmp.

use std::{io, path::Path};

use super::clients::ProxyEndpoint;
use crate::{
    model::{Env, NetworkRules},
    policy::network,
    sandbox::{java_trust, trust_stores::MountedStore},
};

pub fn amend(env: &mut Env, endpoint: &ProxyEndpoint, rules: &NetworkRules, can_write_tmp: bool) {
    let [home, temp_dir] = ["HOME", "TMPDIR"].map(|name| env.get(name).unwrap_or_default().to_owned());
    if endpoint.is_only_way {
        add_properties(env, &proxy_properties(endpoint, rules));
        add_properties(env, &[("user.home", home)]);
    }
    if endpoint.is_only_way || !can_write_tmp {
        add_properties(env, &[("java.io.tmpdir", temp_dir)]);
    }
}

/// Fills the trust stores that bwrap has mounted, and returns a warning for each that stays as it was.
pub fn fill_stores(
    stores: &mut Vec<MountedStore>,
    authorities: &[Vec<u8>],
    env: &mut Env,
) -> io::Result<Vec<String>> {
    let mut warnings = Vec::new();
    for mut store in stores.drain(..) {
        warnings.extend(store.fill(authorities)?);
        if store.place == Path::new(java_trust::APART) {
            add_properties(env, &[("javax.net.ssl.trustStore", java_trust::APART.into())]);
        }
    }
    Ok(warnings)
}

fn proxy_properties(endpoint: &ProxyEndpoint, rules: &NetworkRules) -> Vec<(&'static str, String)> {
    let (host, port) = ("127.0.0.1".to_owned(), endpoint.port.to_string());
    vec![
        ("http.nonProxyHosts", network::unproxied(rules).join("|").replace("::1", "[::1]")),
        ("http.proxyHost", host.clone()),
        ("http.proxyPort", port.clone()),
        ("https.proxyHost", host),
        ("https.proxyPort", port),
    ]
}

/// Sets system properties. Those that `env` already has come later, and so win.
pub fn add_properties(env: &mut Env, properties: &[(&str, String)]) {
    // It knows both kinds of quotes, and no escape.
    let quoted = |value: &str| {
        if value.contains(|c: char| c.is_whitespace() || "'\"".contains(c)) {
            format!("'{}'", value.replace('\'', r#"'"'"'"#))
        } else {
            value.into()
        }
    };
    let options = properties.iter().map(|(name, value)| format!("-D{name}={}", quoted(value)));
    let options: Vec<_> = options.chain(env.0.remove("JAVA_TOOL_OPTIONS")).collect();
    env.set("JAVA_TOOL_OPTIONS", options.join(" "));
}
