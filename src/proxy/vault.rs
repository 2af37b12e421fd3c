//! A run's real credentials, and the placeholders that stand for them inside.

use std::{io, rc::Rc};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    HeaderMap,
    header::{AUTHORIZATION, HOST, HeaderName, HeaderValue},
};

use super::{login::lent::Login, prefix::prefix_of};
use crate::{
    model::{Credential, Env, RevisedSecret, Target, UsersLogin, hex_digest},
    policy::credential::applies,
};

/// A shorter value would be found in text that has nothing to do with it.
pub const MIN_SECRET_LENGTH: usize = 8;
const MAX_FORMER: usize = 4;

#[derive(Clone)]
pub struct VaultEntry {
    pub credential: Credential,
    pub placeholder: String,
    real: Option<String>,
    /// The values that it had before a reload.
    former: Vec<String>,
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
            Ok(VaultEntry {
                credential: credential.clone(),
                placeholder,
                real: real.map(String::from),
                former: Vec::new(),
            })
        };
        let entries = credentials.iter().map(entry).collect::<io::Result<_>>()?;
        Ok(Self { entries, login: login.map(|users| Rc::new(Login { users })) })
    }

    /// The same placeholders, for `credentials` and `secrets` as they are now. Also says which values have changed.
    pub fn revised(&self, credentials: &[Credential], secrets: &[RevisedSecret]) -> (Self, Vec<String>) {
        let (mut entries, mut changes) = (self.entries.clone(), Vec::new());
        for (entry, credential) in entries.iter_mut().zip(credentials) {
            entry.credential = credential.clone();
            let Some(secret) = secrets.iter().find(|it| it.credential == credential.name) else { continue };
            let value = secret.now.as_ref().map(|(value, _)| value.clone());
            if value != entry.real {
                let how = if value.is_some() { "has a new value" } else { "is withdrawn" };
                changes.push(format!("the secret of {} {how}", credential.name));
                entry.former.truncate(MAX_FORMER - 1);
                entry.former.splice(..0, std::mem::replace(&mut entry.real, value));
            }
        }
        (Self { entries, login: self.login.clone() }, changes)
    }

    /// Whether a connection to `target` may rest on a secret that the run no longer has for it. `before` is the vault
    /// that this one replaces.
    pub fn has_lost(&self, before: &Self, target: &Target) -> bool {
        let serves = |entry: &VaultEntry| entry.real.is_some() && applies(&entry.credential, target);
        before.entries.iter().zip(&self.entries).any(|(old, new)| serves(old) && !serves(new))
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
    /// The present value, and the former ones.
    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.real.iter().chain(&self.former)
    }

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
