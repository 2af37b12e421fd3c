//! Lends the user's own login to a run. The run has placeholders, and the user's file stays the only place of the real
//! tokens. It is read for each request, since other runs and the CLI outside refresh it too.

mod file;
pub(super) mod lent;
mod lock;
mod refresh;

use std::io;

use hyper::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, HeaderValue},
    http::request::Parts,
};

pub use self::refresh::finish;
pub(super) use self::refresh::refresh;
use self::{
    file::{BEARERS, LoginFile, mark},
    lent::Login,
};
use super::{
    client::ProxyClient,
    http::{ProxyReply, sentence},
};
use crate::{
    model::{DenialKind, Target, UsersLogin, clip},
    policy::{network::Refusal, request::RequestPath},
};

/// The file that a run gets in place of the user's. `None` if nobody is signed in.
pub fn with_placeholders(users: &UsersLogin) -> io::Result<Option<String>> {
    Ok(LoginFile::read(users)?.map(|file| file.with_placeholders().to_string()))
}

impl Login {
    /// Puts the current token in place of a placeholder, and returns the tokens that the answer must not show. Only
    /// the listed requests get it, since others can make a key or end the login.
    pub(super) async fn authorize(
        &self,
        client: &ProxyClient,
        target: &Target,
        head: &mut Parts,
        path: &RequestPath,
    ) -> Result<Vec<String>, Box<ProxyReply>> {
        let Some(name) = bearer_in(&head.headers).filter(|_| self.is_sent_to(target)) else {
            return Ok(self.read().map(|file| file.secrets()).unwrap_or_default());
        };
        let method = head.method.as_str();
        if !self.users.subscription.requests.iter().any(|pattern| pattern.matches(method, &path.normal)) {
            let shown = clip(&format!("{method} {target}{}", path.normal), 500);
            let refusal = Refusal {
                rule: "your own login is lent only for work with the model".into(),
                remedy: "do that outside pinfold, or give the private home a login with `pinfold login`"
                    .into(),
                allowed_by: None,
            };
            let subject = client.subject(DenialKind::Network, target, shown.clone());
            let Refusal { rule, remedy, .. } = client.block(subject, refusal).await;
            return Err(sentence(
                StatusCode::FORBIDDEN,
                format!("{shown} is blocked, since {rule}; {remedy}"),
            )
            .into());
        }
        let file = self.read().map_err(|error| {
            sentence(
                StatusCode::UNAUTHORIZED,
                format!("cannot use the login in {:?}: {error}", self.users.path),
            )
        })?;
        if let Some(Ok(mut value)) =
            file.token(name).map(|token| HeaderValue::try_from(format!("Bearer {token}")))
        {
            value.set_sensitive(true);
            head.headers.insert(AUTHORIZATION, value);
        }
        Ok(file.secrets())
    }
}

/// The name of the token whose placeholder a request signs in with.
fn bearer_in(headers: &HeaderMap) -> Option<&'static str> {
    let given = headers.get(AUTHORIZATION)?.to_str().ok()?;
    BEARERS.into_iter().find(|name| given.contains(&mark(name)))
}
