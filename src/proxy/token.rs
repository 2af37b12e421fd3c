//! The password of a proxy whose port other processes can reach.

use std::io;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{HeaderMap, header::PROXY_AUTHORIZATION};
use ring::digest::{SHA256, digest};

pub struct Token(String);

impl Token {
    pub fn random() -> io::Result<Self> {
        let half = || getrandom::u64().map_err(io::Error::other);
        Ok(Self(format!("pinfold:{:016x}{:016x}", half()?, half()?)))
    }

    /// As it goes before the `@` in the proxy's URL.
    pub fn user_info(&self) -> &str {
        &self.0
    }

    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        if let Some(value) = headers.get(PROXY_AUTHORIZATION)
            && let Ok(value) = value.to_str()
            && let Some((scheme, code)) = value.split_once(' ')
            && scheme.eq_ignore_ascii_case("basic")
            && let Ok(given) = BASE64_STANDARD.decode(code)
        {
            return self.is(&given);
        }
        false
    }

    pub fn is(&self, user_info: &[u8]) -> bool {
        // Digests, so that the time of the comparison tells nothing of the token.
        digest(&SHA256, user_info).as_ref() == digest(&SHA256, self.0.as_ref()).as_ref()
    }
}
