//! The API's description, in OpenAPI 3.1, from its routes and the model's own types.

use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::plain_schemas;
use super::route::{ApiRoute, JSON, Shape};
use crate::model::{ErrorBody, RunAdditions, RunRequest, TaskSetup};

/// The bodies of a task's routes, which are read as loose fields and so have no type of their own.
macro_rules! with_run_fields {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        #[schemars(transform = for_a_task)]
        #[expect(dead_code, reason = "only its schema is used")]
        pub struct $name {
            $($field: $type,)*
            #[schemars(range(min = 1, max = 240))]
            timeout_minutes: Option<u32>,
            add: Option<RunAdditions>,
            #[serde(flatten)]
            run: RunRequest,
        }
    )*};
}

with_run_fields! {
    NewTask { repo: Option<PathBuf>, base: Option<String>, name: Option<String>, auto_commit: Option<bool>, setup: Option<TaskSetup> }
    /// Each field replaces the task's own.
    TaskUpdate { name: Option<String>, auto_commit: Option<bool>, setup: Option<TaskSetup> }
    TaskCommit { message: Option<String> }
    /// For one run, each field replaces the task's own.
    TaskChange {}
    FollowUp { message: String }
    Rework { note: String }
}

#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
pub struct TaskSync {
    /// In place of the task's own base.
    base: Option<String>,
}

/// Removes the fields that a task's runs refuse.
fn for_a_task(schema: &mut Schema) {
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        fields.retain(|name, _| {
            ![
                "cwd",
                "workspace",
                "workspaceInferred",
                "attached",
                "resume",
                "login",
                "idle",
                "answersApprovals",
            ]
            .contains(&name.as_str())
        });
        if !fields.contains_key("repo") {
            fields.remove("source");
        }
    }
}

pub fn describe(routes: &[ApiRoute]) -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    // A field that is always sent can be one that need not be.
    let (mut taken, mut given) =
        (settings.clone().for_deserialize().into_generator(), settings.for_serialize().into_generator());
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(route, &mut taken, &mut given);
    }
    // A type that goes both ways is described as it is taken, which is the looser.
    let mut schemas = given.take_definitions(true);
    schemas.extend(taken.take_definitions(true));
    plain_schemas::simplify(&mut schemas);
    let about = "HTTP/1.1 on the daemon's Unix socket. The caller is the user at the other end, and sees only their own runs. \
                 A `Pinfold-Tenant` header makes any request that tenant's.";
    json!({
        "openapi": "3.1.0",
        "info": {"title": "pinfold", "version": env!("CARGO_PKG_VERSION"), "description": about},
        "paths": paths,
        "components": {"schemas": schemas},
    })
}

fn operation(route: &ApiRoute, taken: &mut SchemaGenerator, given: &mut SchemaGenerator) -> Value {
    let content = |media: &[(&str, Shape)], generator: &mut SchemaGenerator| -> Map<_, _> {
        media
            .iter()
            .map(|(kind, shape)| {
                (kind.to_string(), json!({"schema": plain_schemas::as_object(shape(generator).into())}))
            })
            .collect()
    };
    let in_path = route.path.split(['{', '}']).skip(1).step_by(2).map(|name| {
        let about = match name {
            "approval" | "followUp" => "Its id",
            "adapter" | "tenant" => "Its name",
            "exec" => "The command's id",
            _ => "An id, a unique prefix of one, or `last`",
        };
        let schema = if name == "exec" {
            json!({"type": "integer", "minimum": 1})
        } else {
            json!({"type": "string", "minLength": 1})
        };
        json!({"name": name, "in": "path", "required": true, "description": about, "schema": schema})
    });
    let others = route.parameters.iter().map(|it| {
        let place = if it.is_header { "header" } else { "query" };
        json!({"name": it.name, "in": place, "required": it.is_required, "description": it.about, "schema": (it.shape)(taken)})
    });
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.summary,
        "parameters": in_path.chain(others).collect::<Value>(),
        "responses": {
            route.status.to_string(): {"description": route.summary, "content": content(&route.gives, given)},
            "default": {"description": "An error", "content": content(&[(JSON, SchemaGenerator::subschema_for::<ErrorBody>)], given)},
        },
    });
    if let Some(body) = route.takes {
        operation["requestBody"] = json!({"required": route.needs_body, "content": content(&[body], taken)});
    }
    operation
}
