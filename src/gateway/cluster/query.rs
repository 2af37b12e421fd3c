//! A request's path and query, which the gateway changes before it asks the nodes.

use std::{fmt::Display, str::FromStr};

use hyper::Uri;
use url::form_urlencoded;

use crate::gateway::error::GatewayError;

#[derive(Clone)]
pub struct Target {
    path: String,
    pairs: Vec<(String, String)>,
}

impl Target {
    pub fn of(uri: &Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()).into_owned().collect();
        Self { path: uri.path().into(), pairs }
    }

    /// Removes a parameter, and returns its value.
    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, GatewayError> {
        let Some(at) = self.pairs.iter().position(|pair| pair.0 == name) else { return Ok(None) };
        let (_, value) = self.pairs.remove(at);
        let parsed = value.parse().map(Some);
        parsed.map_err(|cause| GatewayError::invalid(format!("{value:?} is not a valid {name}: {cause}")))
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.pairs.retain(|pair| pair.0 != name);
        self.pairs.push((name.into(), value.to_string()));
        self
    }

    pub fn text(&self) -> String {
        if self.pairs.is_empty() {
            return self.path.clone();
        }
        format!(
            "{}?{}",
            self.path,
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish()
        )
    }
}
