//! The parts of a request that routes take, each parsed strictly and refused in the API's own error format.

use std::{fmt::Display, str::FromStr, sync::Arc};

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::request::Parts,
};

use crate::{
    api::{ApiState, error::ApiError},
    model::{RunFilter, RunId, Timestamp, nearest},
    runs::Caller,
    task::Slot,
};

const MAX_KEY: usize = 255;
pub const MAX_FILTERS: usize = 32;

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, ApiError> {
        head.extensions.get().cloned().ok_or_else(|| ApiError::forbidden("this connection has no caller"))
    }
}

/// A caller who may act on the daemon as a whole: root, or the user that it belongs to.
pub struct Admin;

impl<S: Sync> FromRequestParts<S> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(head, state).await?;
        if caller.account.tenant.is_some() {
            return Err(ApiError::forbidden("a tenant cannot act on the daemon as a whole; name none"));
        }
        if !caller.is_admin() {
            return Err(ApiError::forbidden("only root can do this to the system daemon"));
        }
        Ok(Self)
    }
}

/// The first variable part of the path.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let parts = RawPathParams::from_request_parts(head, state).await.map_err(ApiError::invalid)?;
        Ok(Self(parts.iter().next().unwrap_or_default().1.into()))
    }
}

/// The last one.
pub struct LastName(pub String);

impl<S: Send + Sync> FromRequestParts<S> for LastName {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let parts = RawPathParams::from_request_parts(head, state).await.map_err(ApiError::invalid)?;
        Ok(Self(parts.iter().last().unwrap_or_default().1.into()))
    }
}

/// The run that the path names, if the caller may see it.
pub struct NamedRun(pub RunId);

impl FromRequestParts<Arc<ApiState>> for NamedRun {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, daemon: &Arc<ApiState>) -> Result<Self, ApiError> {
        let Name(name) = Name::from_request_parts(head, daemon).await?;
        Ok(Self(daemon.runs.reader.resolve(&Caller::from_request_parts(head, daemon).await?, &name).await?))
    }
}

/// The same for a task.
pub struct NamedTask(pub Arc<Slot>);

impl FromRequestParts<Arc<ApiState>> for NamedTask {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, daemon: &Arc<ApiState>) -> Result<Self, ApiError> {
        let Name(name) = Name::from_request_parts(head, daemon).await?;
        Ok(Self(daemon.tasks.find(&Caller::from_request_parts(head, daemon).await?, &name)?))
    }
}

/// The `traceparent` and `tracestate` headers, if the request has a `traceparent`.
pub struct Traced(pub Option<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Traced {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let all = |name| {
            head.headers
                .get_all(name)
                .iter()
                .filter_map(|value| value.to_str().ok())
                .collect::<Vec<_>>()
                .join(",")
        };
        let parent = all("traceparent");
        if parent.is_empty() {
            return Ok(Self(None));
        }
        Ok(Self(Some((parent, all("tracestate")))))
    }
}

/// The `Idempotency-Key` header.
pub struct IdempotencyKey(pub Option<String>);

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match head.headers.get("idempotency-key").map(|key| key.to_str()) {
            None => Ok(Self(None)),
            Some(Ok(key)) if (1..=MAX_KEY).contains(&key.len()) => Ok(Self(Some(key.into()))),
            Some(_) => Err(ApiError::invalid("an Idempotency-Key is 1 to 255 printable ASCII characters")),
        }
    }
}

pub struct Query(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(
            url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
        ))
    }
}

impl Query {
    /// Refuses any other parameter: a filter that is ignored would return, or stop, the wrong runs.
    pub fn only(self, known: &[&str]) -> Result<Self, ApiError> {
        let Some((name, _)) = self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) else {
            return Ok(self);
        };
        Err(ApiError::invalid(match nearest(name, known.iter().copied()) {
            Some(meant) => format!("unknown parameter {name:?}; did you mean {meant:?}?"),
            None if known.is_empty() => format!("unknown parameter {name:?}; this route takes none"),
            None => format!("unknown parameter {name:?}; this route takes {}", known.join(", ")),
        }))
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.all(name).last().map(|value| parse(name, value)).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool, ApiError> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    /// Every `label`, each `NAME` or `NAME=VALUE`.
    pub fn labels(&self) -> Result<Vec<(String, Option<String>)>, ApiError> {
        if self.all("label").count() > MAX_FILTERS {
            return Err(ApiError::invalid(format!(
                "a list takes at most {MAX_FILTERS} states and {MAX_FILTERS} labels"
            )));
        }
        Ok(self.all("label").map(RunFilter::label).collect())
    }

    /// A time as in RFC 3339, a day in UTC, or a duration ago.
    pub fn time(&self, name: &str) -> Result<Option<Timestamp>, ApiError> {
        let Some(text) = self.all(name).last() else { return Ok(None) };
        // A `+` that was not escaped has become a space.
        let exact =
            [text.replace(' ', "+"), format!("{text}T00:00:00Z")].into_iter().find_map(|it| it.parse().ok());
        match exact.or_else(|| Some(Timestamp::now().before(text.parse().ok()?))) {
            Some(time) => Ok(Some(time)),
            None => Err(ApiError::invalid(format!(
                "{text:?} is not a valid {name}: write a time such as 2026-03-17T14:00:00Z, a day, or a duration such as 2h"
            ))),
        }
    }

    pub fn limit(&self) -> Result<Option<usize>, ApiError> {
        Ok(self.get::<std::num::NonZeroUsize>("limit")?.map(usize::from))
    }
}

pub fn parse<T: FromStr<Err: Display>>(name: &str, value: &str) -> Result<T, ApiError> {
    value.parse().map_err(|error| ApiError::invalid(format!("{value:?} is not a valid {name}: {error}")))
}
