//! Decides which requests may pass, and rebuilds each so that it carries nothing but what a tenant may say.

use axum::{body::Body, response::Response};
use http_body_util::Limited;
use hyper::{
    HeaderMap, Method, Request, StatusCode, Uri,
    body::{Body as _, Incoming},
    header::{self, HeaderValue},
};

use super::{error::GatewayError, tenant::TenantName};
use crate::model::{MAX_REQUEST_BYTES, ON_DEMAND_HEADER, REMOTE_HEADER, TENANT_HEADER};

const MAX_UPLOAD: u64 = 64 << 30;

/// What may follow `/api/`. A route that the daemon gains elsewhere stays closed until it is listed here.
const TENANT_ROUTES: [&str; 14] = [
    "adapters",
    "agents",
    "approvals",
    "events",
    "gc",
    "host",
    "nodes",
    "openapi.json",
    "policy",
    "runs",
    "saved-hosts",
    "search",
    "tasks",
    "usage",
];
const ADMIN_ROUTES: [&str; 5] = ["drain", "log-level", "reindex", "shutdown", "tenants"];
const PASSED_HEADERS: [&str; 7] = [
    "accept",
    "content-length",
    "content-type",
    "idempotency-key",
    "last-event-id",
    "traceparent",
    "tracestate",
];

pub fn segments(path: &str) -> Vec<&str> {
    path.split('/').skip(1).collect()
}

fn check_route(path: &str) -> Result<(), GatewayError> {
    let segments = segments(path);
    let has_dots = segments.iter().any(|segment| matches!(*segment, "." | ".."));
    match segments[..] {
        ["healthz" | "metrics"] => Ok(()),
        ["api", first, ..] if TENANT_ROUTES.contains(&first) && !has_dots => Ok(()),
        ["api", first, ..] if ADMIN_ROUTES.contains(&first) => Err(GatewayError::forbidden(
            "the gateway does not serve the admin routes; use the daemon's socket on its host",
        )),
        _ => Err(GatewayError::new(
            StatusCode::NOT_FOUND,
            "no_such_route",
            "there is no such route; /api/openapi.json lists the routes",
        )),
    }
}

/// `own` is the tenant of the caller's token. A token without one may name any tenant, and must name one.
pub fn tenant_of(own: Option<&TenantName>, headers: &HeaderMap) -> Result<TenantName, GatewayError> {
    let mut tenant = own.cloned();
    for value in headers.get_all(TENANT_HEADER) {
        let named = String::from_utf8_lossy(value.as_bytes()).parse().map_err(GatewayError::invalid)?;
        if *tenant.get_or_insert_with(|| TenantName::clone(&named)) != named {
            return Err(GatewayError::forbidden("this token is another tenant's; leave out Pinfold-Tenant"));
        }
    }
    tenant.ok_or_else(|| {
        GatewayError::invalid("this token has no tenant; name one in Pinfold-Tenant, or with --tenant")
    })
}

/// A request of the gateway's own, on behalf of `tenant`.
pub fn for_tenant(tenant: &TenantName, method: Method, target: &str) -> Result<Request<Body>, GatewayError> {
    let request = Request::builder().method(method).uri(target);
    let request = request
        .header(TENANT_HEADER, tenant.as_str())
        .header(REMOTE_HEADER, HeaderValue::from_static("true"));
    request.body(Body::empty()).map_err(GatewayError::invalid)
}

pub fn target_of(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", |target| target.as_str())
}

pub fn rebuild(tenant: &TenantName, request: Request<Incoming>) -> Result<Request<Body>, GatewayError> {
    let (head, body) = request.into_parts();
    check_route(head.uri.path())?;
    let is_upload =
        head.method == Method::PUT && matches!(segments(head.uri.path())[..], ["api", "runs", _, "files"]);
    let limit = if is_upload { MAX_UPLOAD } else { MAX_REQUEST_BYTES as u64 };
    if body.size_hint().lower() > limit {
        return Err(GatewayError::too_large(limit));
    }
    let mut rebuilt = for_tenant(tenant, head.method, target_of(&head.uri))?;
    for name in PASSED_HEADERS {
        for value in head.headers.get_all(name) {
            rebuilt.headers_mut().append(name, value.clone());
        }
    }
    if body.size_hint().exact().is_none() {
        rebuilt.headers_mut().remove(header::CONTENT_LENGTH);
    }
    *rebuilt.body_mut() = Body::new(Limited::new(body, usize::try_from(limit).unwrap_or(usize::MAX)));
    Ok(rebuilt)
}

/// An answer, without the headers that are about the connection that it came on.
pub fn relayed(answer: Response<Incoming>) -> Response {
    let mut answer = answer.map(Body::new);
    for name in ["connection", "keep-alive", "transfer-encoding", ON_DEMAND_HEADER] {
        answer.headers_mut().remove(name);
    }
    answer
}
