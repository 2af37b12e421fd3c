//! One route: its handler, and what it takes and gives. The router and the OpenAPI description are both made from
//! these, so neither can have a route or a parameter that the other lacks.

use std::sync::Arc;

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    handler::Handler,
    middleware::{Next, from_fn},
    routing::{MethodFilter, MethodRouter, on},
};
use hyper::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::extract::Query;
use crate::api::{ApiState, error::ApiError};
use std::num::NonZeroU32;

pub const JSON: &str = "application/json";
pub const LINES: &str = "application/x-ndjson";

/// A schema is made only if the description is asked for.
pub type Shape = fn(&mut SchemaGenerator) -> Schema;

pub struct Parameter {
    pub name: &'static str,
    pub is_header: bool,
    pub is_required: bool,
    pub about: &'static str,
    pub shape: Shape,
}

pub struct ApiRoute {
    pub method: Method,
    pub path: &'static str,
    /// Unique, for generated clients.
    pub name: &'static str,
    pub summary: &'static str,
    pub parameters: Vec<Parameter>,
    /// Each a media type, and what is in it.
    pub takes: Option<(&'static str, Shape)>,
    pub needs_body: bool,
    pub gives: Vec<(&'static str, Shape)>,
    pub status: u16,
    handler: MethodRouter<Arc<ApiState>>,
}

/// `line` is such as `GET /api/runs listRuns`.
pub fn route<T: 'static>(
    line: &'static str,
    handler: impl Handler<T, Arc<ApiState>>,
    summary: &'static str,
) -> ApiRoute {
    let [method, path, name] =
        line.split(' ').collect::<Vec<_>>().try_into().expect("a route has a method, a path and a name");
    let method: Method = method.parse().expect("a route's method is valid");
    let handler =
        on(MethodFilter::try_from(method.clone()).expect("a route's method is a usual one"), handler);
    ApiRoute {
        method,
        path,
        name,
        summary,
        parameters: Vec::new(),
        takes: None,
        needs_body: false,
        gives: Vec::new(),
        status: 200,
        handler,
    }
}

pub fn paged(route: ApiRoute) -> ApiRoute {
    route
        .query::<u64>("after", "The `next` of the page before")
        .query::<NonZeroU32>("limit", "The most entries to give")
}

impl ApiRoute {
    pub fn query<T: JsonSchema>(mut self, name: &'static str, about: &'static str) -> Self {
        self.parameters.push(Parameter {
            name,
            is_header: false,
            is_required: false,
            about,
            shape: SchemaGenerator::subschema_for::<T>,
        });
        self
    }

    /// Of the parameter before.
    pub fn required(mut self) -> Self {
        self.parameters.last_mut().expect("a parameter comes first").is_required = true;
        self
    }

    pub fn header(mut self, name: &'static str, about: &'static str) -> Self {
        self.parameters.push(Parameter {
            name,
            is_header: true,
            is_required: false,
            about,
            shape: SchemaGenerator::subschema_for::<String>,
        });
        self
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        Self { needs_body: true, ..self.may_take::<T>() }
    }

    pub fn may_take<T: JsonSchema>(self) -> Self {
        Self { takes: Some((JSON, SchemaGenerator::subschema_for::<T>)), ..self }
    }

    pub fn takes_bytes(self) -> Self {
        Self { takes: Some(("application/octet-stream", bytes)), ..self }
    }

    pub fn gives<T: JsonSchema>(self) -> Self {
        self.gives_as::<T>(JSON)
    }

    pub fn gives_as<T: JsonSchema>(mut self, media: &'static str) -> Self {
        self.gives.push((media, SchemaGenerator::subschema_for::<T>));
        self
    }

    pub fn gives_bytes(mut self, media: &'static str) -> Self {
        self.gives.push((media, bytes));
        self
    }

    pub fn creates<T: JsonSchema>(self) -> Self {
        Self { status: 201, ..self.gives::<T>() }
    }

    /// It can also be followed, with one `T` on each line or in each server-sent event.
    pub fn streams<T: JsonSchema>(self) -> Self {
        self.query::<bool>("follow", "Keep the response open, with one entry on each line")
            .gives_as::<T>(LINES)
            .gives_as::<String>("text/event-stream")
    }

    /// As `streams`, and a stream of server-sent events can be resumed.
    pub fn streams_on<T: JsonSchema>(self) -> Self {
        self.streams::<T>().header("Last-Event-ID", "The last `id` that was seen, in place of `after`")
    }

    pub fn traced(self) -> Self {
        self.header("traceparent", "The W3C trace for the run to continue")
            .header("tracestate", "Passed on with it")
    }

    /// The handler, behind a check that the request has no other parameter, and none in a body that would go
    /// unread: a `dryRun` there must not lead to the real thing.
    pub fn handler(&self) -> MethodRouter<Arc<ApiState>> {
        let known: Arc<[_]> = self.parameters.iter().filter(|it| !it.is_header).map(|it| it.name).collect();
        let refuses_body = self.method == Method::POST && self.takes.is_none() && !known.is_empty();
        self.handler.clone().route_layer(from_fn(move |query: Query, request: Request, next: Next| {
            let known = known.clone();
            async move {
                query.only(&known)?;
                let request = if refuses_body { without_body(request, &known).await? } else { request };
                Ok::<_, ApiError>(next.run(request).await)
            }
        }))
    }
}

fn bytes(_: &mut SchemaGenerator) -> Schema {
    schemars::json_schema!({"type": "string", "format": "binary"})
}

async fn without_body(request: Request, parameters: &[&str]) -> Result<Request, ApiError> {
    let (head, body) = request.into_parts();
    match to_bytes(body, 16).await.as_deref().map(<[u8]>::trim_ascii) {
        Ok(b"" | b"{}" | b"null") => Ok(Request::from_parts(head, Body::empty())),
        _ => Err(ApiError::invalid(format!(
            "this route takes no body; give {} in the query, after a ?",
            parameters.join(" or ")
        ))),
    }
}
