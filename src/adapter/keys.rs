//! Makes an adapter's keys credentials, so that its CLI gets only placeholders.

use std::collections::BTreeMap;

use super::{Adapter, catalogue::Endpoint};
use crate::model::{CredentialPolicy, Env, HostPattern};

/// Each key that will travel only over HTTPS, for the run with this command and environment. One for a plain
/// HTTP endpoint is left out: the proxy never puts a real value there, so the CLI must have it.
pub fn credentials(adapter: &Adapter, command: &[String], env: &Env) -> BTreeMap<String, CredentialPolicy> {
    let credential = |(key, endpoint): (&String, &Endpoint)| {
        let in_command = command.iter().filter(|word| endpoint.url_in.iter().any(|name| word.contains(name)));
        let texts =
            endpoint.url_in.iter().filter_map(|name| env.get(name)).chain(in_command.map(String::as_str));
        let others: Option<Vec<_>> = texts.flat_map(urls).map(|url| secure_host(&url)).collect();
        let hosts = [endpoint.hosts.clone(), others?].concat();
        let allow = Some("* /**".parse().into_iter().collect());
        Some((
            key.clone(),
            CredentialPolicy { env: Some(key.clone()), hosts, allow, ..CredentialPolicy::default() },
        ))
    };
    adapter.credentials.iter().filter_map(credential).collect()
}

/// A setting may be a URL, or JSON or TOML that holds one as a base URL.
fn urls(text: &str) -> Vec<url::Url> {
    let words: Vec<_> = text
        .split(['"', '\'', '=', ',', '{', '}', ' ', '\n'])
        .filter(|word| !matches!(*word, "" | ":"))
        .collect();
    let is_base = |at: usize| {
        at == 0 || words[at - 1].to_lowercase().replace('_', "").trim_end_matches(':').ends_with("baseurl")
    };
    let found = words.iter().enumerate().filter(|(at, word)| word.contains("://") && is_base(*at));
    found.filter_map(|(_, word)| word.parse().ok()).collect()
}

fn secure_host(url: &url::Url) -> Option<HostPattern> {
    if url.scheme() != "https" {
        return None;
    }
    format!("{}:{}", url.host_str()?, url.port_or_known_default()?).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::{super::catalogue::tests::catalogue, *};

    #[test]
    fn a_key_follows_its_endpoint_while_that_is_https() {
        let json = r#"{"$schema": "https://schema.test/", "provider": {"x": {"options": {"baseURL": "https://b.test:8/v1"}}}}"#;
        let cases = [
            ("claude", "ANTHROPIC_API_KEY", "", ("A", ""), Some("api.anthropic.com:443")),
            (
                "claude",
                "ANTHROPIC_API_KEY",
                "",
                ("ANTHROPIC_BASE_URL", "https://B.test/x"),
                Some("b.test:443"),
            ),
            ("claude", "ANTHROPIC_API_KEY", "", ("ANTHROPIC_BASE_URL", "http://b.test"), None),
            (
                "codex",
                "CODEX_API_KEY",
                "openai_base_url=\"https://b.test:8/v1\"",
                ("A", ""),
                Some("b.test:8"),
            ),
            (
                "codex",
                "CODEX_API_KEY",
                "model_providers.x={name='x', base_url = 'http://b.test'}",
                ("A", ""),
                None,
            ),
            ("opencode", "OPENAI_API_KEY", "", ("OPENCODE_CONFIG_CONTENT", json), Some("b.test:8")),
            (
                "copilot",
                "COPILOT_PROVIDER_BEARER_TOKEN",
                "",
                ("COPILOT_PROVIDER_BASE_URL", "https://b.test"),
                Some("b.test:443"),
            ),
        ];
        for (adapter, key, argument, (name, value), last_host) in cases {
            let env = Env([(name.into(), value.into())].into());
            let found =
                credentials(catalogue("").unwrap().adapter(adapter).unwrap(), &[argument.into()], &env);
            assert_eq!(
                found.get(key).map(|it| it.hosts.last().unwrap().to_string()).as_deref(),
                last_host,
                "{argument}{value}"
            );
        }
    }
}
