//! The part of the config that names an OTLP collector.

use hyper::{
    HeaderMap,
    header::{CONTENT_TYPE, HeaderName, HeaderValue},
};
use url::Url;

use crate::model::Env;

#[derive(Clone, Debug)]
pub struct TelemetrySettings {
    pub url: Url,
    pub headers: HeaderMap,
    pub capture_content: bool,
}

impl TelemetrySettings {
    pub fn new(endpoint: &str, more_headers: &Env, capture_content: bool) -> Result<Self, String> {
        let url = Url::parse(endpoint.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or(
            "otlp_endpoint must be the URL of an OTLP/HTTP collector, such as http://localhost:4318",
        )?;
        if !url.path().ends_with("/v1/traces") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &more_headers.0 {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header
                .ok_or(format!("otlp_headers has {name:?}, whose name or value cannot be in a header"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Self { url, headers, capture_content })
    }
}
