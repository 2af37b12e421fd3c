//! A run's real credentials, and the placeholders that stand for them inside.

use std::{io, rc::Rc};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    HeaderMap,
    header::{AUTHORIZATION, HOST, HeaderName, HeaderValue},
};

use super::{login::lent::Login, prefix::prefix_of};
use crate::{
    model::{Credential, Env, Target, UsersLogin, hex_digest},
    policy::credential::applies,
};

/// A shorter value would be found in text that has nothing to do with it.
pub const MIN_SECRET_LENGTH: usize = 8;

pub struct VaultEntry {
    pub credential: Credential,
    pub placeholder: String,
    real: Option<String>,
}

pub struct Vault {
    entries: Vec<VaultEntry>,
    login: Option<Rc<Login>>,
}

impl Vault {
    pub fn new(credentials: &[Credential], values: &Env, login: Option<UsersLogin>) -> io::Result<Self> {
        let entry = |credential: &Credential| {
            let real = values.get(&credential.name);
            let prefix = prefix_of(real.unwrap_or_default());
            // claude asks whether to use a key, and remembers the answer by its last 20 characters.
            let random = getrandom::u64().map_err(io::Error::other)?;
            let end = hex_digest(&[credential.name.as_bytes()]);
            let placeholder = format!("{prefix}pinfold_placeholder_{random:016x}{}", &end[..20]);
            Ok(VaultEntry { credential: credential.clone(), placeholder, real: real.map(String::from) })
        };
        let entries = credentials.iter().map(entry).collect::<io::Result<_>>()?;
        Ok(Self { entries, login: login.map(|users| Rc::new(Login { users })) })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.login.is_none()
    }

    pub fn login_for(&self, target: &Target) -> Option<&Rc<Login>> {
        self.login.as_ref().filter(|login| login.concerns(target))
    }

    pub fn for_target(&self, target: &Target) -> Vec<&VaultEntry> {
        self.entries.iter().filter(|entry| applies(&entry.credential, target)).collect()
    }

    /// Those that have a value.
    pub fn filled(&self) -> impl Iterator<Item = &VaultEntry> {
        self.entries.iter().filter(|entry| entry.real.is_some())
    }

    /// Replaces each real value in `text`, as when a second variable has the same one.
    pub fn conceal(&self, text: &mut String) {
        for entry in &self.entries {
            if let Some(real) = &entry.real
                && real.len() >= MIN_SECRET_LENGTH
                && text.contains(real)
            {
                *text = text.replace(real, &entry.placeholder);
            }
        }
    }
}

/// A header's text, and whether that is the decoded name and password of Basic authentication.
fn header_text(name: &HeaderName, value: &HeaderValue) -> Option<(String, bool)> {
    if name == HOST {
        return None;
    }
    let text = value.to_str().ok()?;
    if name == AUTHORIZATION
        && let Some((scheme, code)) = text.split_once(' ')
        && scheme.eq_ignore_ascii_case("basic")
        && let Ok(decoded) = BASE64_STANDARD.decode(code.trim())
        && let Ok(user_info) = String::from_utf8(decoded)
    {
        return Some((user_info, true));
    }
    Some((text.into(), false))
}

impl VaultEntry {
    pub fn real(&self) -> Option<&str> {
        self.real.as_deref()
    }

    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        headers
            .iter()
            .filter_map(|(name, value)| header_text(name, value))
            .any(|(text, _)| text.contains(&self.placeholder))
    }

    /// Puts the real value in, and returns each encoded form in which it is now there.
    pub fn insert_real_value(&self, headers: &mut HeaderMap) -> Vec<String> {
        let Some(real) = &self.real else { return Vec::new() };
        let mut forms = Vec::new();
        for (name, value) in headers.iter_mut() {
            let Some((text, is_basic)) = header_text(name, value) else { continue };
            if !text.contains(&self.placeholder) {
                continue;
            }
            let mut text = text.replace(&self.placeholder, real);
            if is_basic {
                let code = BASE64_STANDARD.encode(text);
                text = format!("Basic {code}");
                forms.push(code);
            }
            *value = text.try_into().unwrap_or(value.clone());
            value.set_sensitive(true);
        }
        forms
    }
}
