//! JSON Schema for the values that are written as text, and for a policy as a whole.

use std::borrow::Cow;

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema, transform::RecursiveTransform,
};

use super::{
    Dollars, Host, HostPattern, Limit, Policy, PortMapping, RefPattern, RequestPattern, RunId, Signal, Size,
    Span, Timestamp,
};

macro_rules! written_as {
    ($($type:ty => $schema:tt)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

written_as! {
    RunId => {"type": "string", "pattern": "^[0-9a-f]{16}$"}
    Timestamp => {"type": "string", "format": "date-time", "examples": ["2026-03-17T14:00:00Z"]}
    Signal => {"type": "string", "examples": ["SIGTERM"]}
    Host => {"type": "string", "examples": ["example.com"]}
    HostPattern => {"type": "string", "examples": ["example.com", "*.example.org:443", "10.0.0.0/8"]}
    RefPattern => {"type": "string", "examples": ["refs/heads/agent/*"]}
    RequestPattern => {"type": "string", "examples": ["POST /repos/*/*/pulls", "MUTATION createPullRequest"]}
    Span => {"type": "string", "examples": ["90s", "1h 30m"]}
    PortMapping => {"type": ["integer", "string"], "examples": [3000, "0:3000"]}
    Limit<Span> => {"type": "string", "examples": ["90s", "1h 30m", "none"]}
    Limit<Size> => {"type": ["string", "integer"], "examples": ["4GiB", "none"]}
    Limit<u32> => {"type": ["string", "integer"], "examples": [1024, "none"]}
    Limit<f64> => {"type": ["string", "number"], "examples": [1.5, "none"]}
    Limit<u64> => {"type": ["string", "integer"], "examples": [500000, "2M", "none"]}
    Limit<Dollars> => {"type": ["string", "number"], "examples": [2.5, "none"]}
}

/// In the draft that editors of TOML know.
pub fn policy_schema() -> Schema {
    // TOML has no null for an editor to offer, and the real defaults are those of `base`.
    let no_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    SchemaSettings::draft07().with_transform(no_defaults).into_generator().into_root_schema_for::<Policy>()
}
