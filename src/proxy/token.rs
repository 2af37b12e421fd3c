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
        let given = headers.get(PROXY_AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
            .and_then(|(_, code)| BASE64_STANDARD.decode(code).ok());
        given.is_some_and(|given| self.is(&given))
    }

    pub fn is(&self, user_info: &[u8]) -> bool {
        // Digests, so that the time of the comparison tells nothing of the token.
        digest(&SHA256, user_info.as_ref()).as_ref() == digest(&SHA256, self.0.as_ref()).as_ref()
    }
}
