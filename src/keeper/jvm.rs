//! What the JVM needs, which takes no notice of `HOME`, `TMPDIR` or the proxy's variables.

use std::{net::Ipv4Addr, path::Path};

use super::clients::ProxyEndpoint;
use crate::{
    model::{Env, NetworkRules},
    policy::network,
};

pub fn amend(env: &mut Env, endpoint: &ProxyEndpoint, rules: &NetworkRules, home: &Path, temp_dir: &Path) {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    add_properties(env, &proxy_properties(endpoint, rules));
    add_properties(env, &[("user.home", text(home)), ("java.io.tmpdir", text(temp_dir))]);
}

fn proxy_properties(endpoint: &ProxyEndpoint, rules: &NetworkRules) -> Vec<(&'static str, String)> {
    let (host, port) =
        (endpoint.vouched.unwrap_or(Ipv4Addr::LOCALHOST).to_string(), endpoint.port.to_string());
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
