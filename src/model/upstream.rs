//! The proxy through which a host reaches the internet.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::HostPattern;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Upstream {
    pub host: String,
    pub port: u16,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<String>,
    pub bypass: Vec<HostPattern>,
}

impl Upstream {
    /// The error never quotes the URL, which may hold a password.
    pub fn parse(url: &str, bypass: Vec<HostPattern>) -> Result<Self, &'static str> {
        let url = url.trim();
        let url = url::Url::parse(&if url.contains("://") { url.into() } else { format!("http://{url}") });
        let url = url.ok().filter(|url| url.scheme() == "http" && url.path() == "/");
        let url =
            url.ok_or("upstream_proxy must be http://HOST:PORT, with any USER:PASSWORD@ percent-encoded")?;
        let user = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        Ok(Self {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(80),
            authorization: (user != ":").then(|| {
                format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&user).collect::<Vec<_>>()))
            }),
            bypass,
        })
    }
}

/// Without its password.
impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_url_with_or_without_a_password() {
        let parse = |url| Upstream::parse(url, Vec::new()).map(|it| format!("{it:?} {:?}", it.authorization));
        assert_eq!(parse("proxy.test:3128").unwrap(), "proxy.test:3128 None");
        assert_eq!(parse("http://a:p%40@[::1]:8/").unwrap(), "::1:8 Some(\"Basic YTpwQA==\")");
        assert!(
            ["https://proxy.test", "socks5://proxy.test", "http://a/b.pac", ""]
                .iter()
                .all(|url| parse(url).is_err())
        );
    }
}
