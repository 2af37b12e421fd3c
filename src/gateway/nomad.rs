//! Calls to the HTTP API of the Nomad agent on this host, and to its store of variables.

use std::{io, net::SocketAddr, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use hyper::{Method, Request, Response, StatusCode, header::HeaderValue};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::endpoint::Endpoint;

const ANSWER_TIME: Duration = Duration::from_secs(15);
/// pinfold's jobs and variables are all in this namespace, so that an ACL policy can confine the gateway to it.
const NAMESPACE: &str = "pinfold";

#[derive(Clone)]
pub struct Nomad {
    endpoint: Endpoint,
    token: Option<HeaderValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VariableStub {
    pub path: String,
    /// In nanoseconds since 1970.
    pub create_time: i64,
}

impl Nomad {
    /// `token` is the secret of an ACL token.
    pub fn new(address: &str, token: Option<&str>) -> io::Result<Self> {
        let plain = address.strip_prefix("http://").unwrap_or(address).trim_end_matches('/');
        let Some(address) = plain.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback())
        else {
            return Err(io::Error::other(format!(
                "{address} is not a loopback address: run a Nomad agent on this host, and pass --nomad http://127.0.0.1:4646"
            )));
        };
        let token = token.map(|token| HeaderValue::from_str(token.trim())).transpose();
        let token = token.map_err(|_| io::Error::other("NOMAD_TOKEN is not the secret of an ACL token"))?;
        Ok(Self { endpoint: Endpoint::Loopback(address), token })
    }

    /// Any answer, even a refusal.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> io::Result<Response<Bytes>> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let mut request =
            Request::builder().method(method).uri(format!("/v1/{path}{separator}namespace={NAMESPACE}"));
        if let Some(token) = &self.token {
            request = request.header("x-nomad-token", token);
        }
        let body = body.map_or(Body::empty(), |body| body.to_string().into());
        self.endpoint.fetch(request.body(body).map_err(io::Error::other)?, ANSWER_TIME).await
    }

    pub(super) async fn variable(&self, path: &str) -> io::Result<Option<String>> {
        let answer = self.call(Method::GET, &format!("var/{path}"), None).await?;
        if answer.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        match parse::<Value>(&answer)?["Items"]["value"].as_str() {
            Some(value) => Ok(Some(value.into())),
            None => Err(io::Error::other(format!("the variable {path} has no item named `value`"))),
        }
    }

    /// Returns false, and changes nothing, if the variable exists. Of several callers at once, one gets true.
    pub(super) async fn create_variable(&self, path: &str, value: &str) -> io::Result<bool> {
        let variable = json!({"Items": {"value": value}});
        let answer = self.call(Method::PUT, &format!("var/{path}?cas=0"), Some(&variable)).await?;
        if answer.status() == StatusCode::CONFLICT {
            return Ok(false);
        }
        check(&answer).map(|()| true)
    }

    pub(super) async fn delete_variable(&self, path: &str) -> io::Result<()> {
        check(&self.call(Method::DELETE, &format!("var/{path}"), None).await?)
    }

    pub(super) async fn variables(&self, prefix: &str) -> io::Result<Vec<VariableStub>> {
        let (mut found, mut from) = (Vec::new(), String::new());
        loop {
            let path = format!("vars?prefix={prefix}&per_page=10000&next_token={from}");
            let answer = self.call(Method::GET, &path, None).await?;
            found.extend(parse::<Option<Vec<_>>>(&answer)?.unwrap_or_default());
            match answer.headers().get("x-nomad-nexttoken") {
                Some(next) => from = url::form_urlencoded::byte_serialize(next.as_bytes()).collect(),
                None => return Ok(found),
            }
        }
    }
}

pub fn check(answer: &Response<Bytes>) -> io::Result<()> {
    if answer.status().is_success() {
        return Ok(());
    }
    let text: String = String::from_utf8_lossy(answer.body()).chars().take(500).collect();
    Err(io::Error::other(format!("Nomad answered {}: {}", answer.status(), text.trim())))
}

pub fn parse<T: DeserializeOwned>(answer: &Response<Bytes>) -> io::Result<T> {
    check(answer)?;
    Ok(serde_json::from_slice(answer.body())?)
}
