//! The file in which a CLI keeps its login: what a run may see of it, and how a refresh changes it.

use std::{io, time::SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Map, Value, json};

use crate::{
    model::{Subscription, UsersLogin, hex_digest},
    proxy::prefix::prefix_of,
    sys::disk,
};

const MAX_FILE: usize = 1 << 20;
const ACCESS: &str = "access_token";
pub const REFRESH: &str = "refresh_token";
/// The tokens that go in a header.
pub const BEARERS: [&str; 2] = [ACCESS, "api_key"];
/// The CLIs refresh a token that has five minutes left.
const FRESH_SECONDS: i64 = 360;

pub struct LoginFile<'a> {
    subscription: &'a Subscription,
    pub json: Value,
}

/// What each placeholder of the token `name` has in it.
pub fn mark(name: &str) -> String {
    format!("pinfold_placeholder_{name}_")
}

impl<'a> LoginFile<'a> {
    /// `None` if nobody is signed in.
    pub fn read(users: &'a UsersLogin) -> io::Result<Option<Self>> {
        let text = match disk::read_text(&users.path, MAX_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        let json = serde_json::from_str(&text)
            .map_err(|error| io::Error::other(format!("it is not JSON: {error}")))?;
        let file = Self { subscription: &users.subscription, json };
        Ok(BEARERS.iter().any(|name| file.token(name).is_some()).then_some(file))
    }

    pub fn token(&self, name: &str) -> Option<&str> {
        self.json.pointer(self.subscription.tokens.get(name)?)?.as_str().filter(|token| !token.is_empty())
    }

    /// Of a JWT, only the signature is secret.
    pub fn secrets(&self) -> Vec<String> {
        let tokens = self.subscription.tokens.keys().filter_map(|name| self.token(name));
        tokens.map(|token| jwt(token).map_or(token, |(_, signature)| signature).into()).collect()
    }

    /// It changes whenever any token does. It starts as the real one does, since codex reads a JWT's claims.
    pub fn placeholder(&self, name: &str) -> Option<String> {
        let token = self.token(name)?;
        let start = match jwt(token) {
            Some((_, signature)) if name != REFRESH => &token[..token.len() - signature.len()],
            _ => prefix_of(token),
        };
        let digest = hex_digest(&[self.secrets().join(" ").as_bytes()]);
        Some(format!("{start}{}{}", mark(name), &digest[..24]))
    }

    /// Whatever the catalogue does not name is left out, since it may be another secret.
    pub fn with_placeholders(&self) -> Value {
        let Subscription { tokens, expiries, scopes, refreshed_at, shown, .. } = self.subscription;
        let mut copy = json!({});
        for place in shown.iter().chain(expiries.values()).chain(scopes).chain(refreshed_at) {
            if let Some(value) = self.json.pointer(place) {
                set(&mut copy, place, value.clone());
            }
        }
        for (name, place) in tokens {
            if let Some(placeholder) = self.placeholder(name) {
                set(&mut copy, place, placeholder.into());
            }
        }
        copy
    }

    /// As OAuth spells it.
    pub fn scope(&self) -> Option<String> {
        let scopes = self.json.pointer(self.subscription.scopes.as_ref()?)?.as_array()?;
        Some(scopes.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "))
    }

    fn seconds_left(&self, lifetime: &str) -> Option<i64> {
        let end = self.json.pointer(self.subscription.expiries.get(lifetime)?)?.as_f64()?;
        Some((end as i64).saturating_sub(now_in_millis()) / 1000)
    }

    pub fn is_fresh(&self) -> bool {
        let claimed =
            || Some(jwt(self.token(ACCESS)?)?.0["exp"].as_i64()?.saturating_sub(now_in_millis() / 1000));
        self.seconds_left("expires_in").or_else(claimed).is_none_or(|left| left > FRESH_SECONDS)
    }

    /// What the token endpoint would have answered to bring this about, with placeholders.
    pub fn as_answer(&self) -> Value {
        let mut answer = json!({"token_type": "Bearer"});
        for name in self.subscription.tokens.keys() {
            if let Some(placeholder) = self.placeholder(name) {
                answer[name] = placeholder.into();
            }
        }
        for lifetime in self.subscription.expiries.keys() {
            if let Some(left) = self.seconds_left(lifetime) {
                answer[lifetime] = left.into();
            }
        }
        if let Some(scope) = self.scope() {
            answer["scope"] = scope.into();
        }
        answer
    }

    /// Takes over what the token endpoint has answered, as the CLI would.
    pub fn update(&mut self, answer: &Value) {
        let Subscription { tokens, expiries, scopes, refreshed_at, .. } = self.subscription;
        for (name, place) in tokens {
            if let Some(token) = answer[name].as_str().filter(|token| !token.is_empty()) {
                set(&mut self.json, place, token.into());
            }
        }
        for (lifetime, place) in expiries {
            if let Some(seconds) = answer[lifetime].as_f64() {
                set(&mut self.json, place, now_in_millis().saturating_add((seconds * 1000.0) as i64).into());
            }
        }
        if let (Some(place), Some(scope)) = (scopes, answer["scope"].as_str()) {
            set(&mut self.json, place, scope.split_whitespace().collect());
        }
        if let Some(place) = refreshed_at {
            set(&mut self.json, place, humantime::format_rfc3339(SystemTime::now()).to_string().into());
        }
    }
}

fn now_in_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// The claims and the signature of `token`, if it is a JWT.
fn jwt(token: &str) -> Option<(Value, &str)> {
    let [_, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    let claims: Map<_, _> = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    Some((claims.into(), signature))
}

/// Makes the objects on the way to `place` too.
fn set(mut json: &mut Value, place: &str, value: Value) {
    for key in place.split('/').skip(1) {
        if !json.is_object() {
            *json = json!({});
        }
        json = &mut json[key];
    }
    *json = value;
}
