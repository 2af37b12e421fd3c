//! Who may call the console: its own page, with the token that only its user has seen.
//!
//! The token is in an address and in the browser's storage, from where it can be stolen. The action key is in neither.

use std::io;

use hyper::{HeaderMap, StatusCode, header};
use ring::digest::{SHA256, digest};

use super::error::ConsoleError;

pub struct ConsoleAuth {
    port: u16,
    token: String,
    key: String,
}

impl ConsoleAuth {
    pub fn new(port: u16) -> io::Result<Self> {
        Ok(Self { port, token: new_secret()?, key: new_secret()? })
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/#token={}", self.port, self.token)
    }

    /// Another site can point a name of its own at loopback, but the browser then sends that name as `Host`.
    pub fn check_site(&self, headers: &HeaderMap) -> Result<(), ConsoleError> {
        let refuse = |code, sentence| ConsoleError::new(StatusCode::FORBIDDEN, code, sentence);
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let host = host
            .filter(|host| self.is_own(host))
            .ok_or_else(|| refuse("wrong_host", "use the address that `pinfold ui` printed"))?;
        if headers.get_all(header::ORIGIN).iter().any(|origin| *origin != format!("http://{host}")) {
            return Err(refuse("wrong_origin", "only the console's own page may call it"));
        }
        Ok(())
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), ConsoleError> {
        let given = headers.get(header::AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
        if is_secret(given, &self.token) {
            return Ok(());
        }
        Err(ConsoleError::new(
            StatusCode::UNAUTHORIZED,
            "wrong_token",
            "open the whole address that `pinfold ui` printed, with its token",
        ))
    }

    pub fn check_key(&self, headers: &HeaderMap) -> Result<(), ConsoleError> {
        if is_secret(headers.get("action-key").map(|it| it.as_bytes()), &self.key) {
            return Ok(());
        }
        Err(ConsoleError::new(
            StatusCode::FORBIDDEN,
            "wrong_key",
            "this needs the action key that `pinfold ui` printed",
        ))
    }

    fn is_own(&self, host: &str) -> bool {
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        matches!(name, "127.0.0.1" | "localhost") && port == self.port.to_string()
    }
}

fn new_secret() -> io::Result<String> {
    let half = || getrandom::u64().map_err(io::Error::other);
    Ok(format!("{:016x}{:016x}", half()?, half()?))
}

/// Compares digests, so that the time of the comparison tells nothing of the secret.
fn is_secret(given: Option<&[u8]>, secret: &str) -> bool {
    given.is_some_and(|given| digest(&SHA256, given).as_ref() == digest(&SHA256, secret.as_ref()).as_ref())
}
