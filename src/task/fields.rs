//! The fields of a run request, as a task's routes take them: each replaces the one that the task has. Pure.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::TaskError;
use crate::{
    model::{Policy, PolicyRef, RunRequest, Span},
    policy::parse,
};

const MAX_MINUTES: u64 = 240;
const MAX_BYTES: usize = 512 << 10;
const MAX_TEXT: usize = 64 << 10;
/// Where the `traceparent` and `tracestate` headers are kept among the fields.
const TRACE: &str = "trace headers";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fields(Map<String, Value>);

fn invalid<T>(sentence: impl ToString) -> Result<T, TaskError> {
    Err(TaskError::Invalid(sentence.to_string()))
}

impl Fields {
    /// An empty body has none.
    pub fn parse(body: &[u8]) -> Result<Self, TaskError> {
        if body.len() > MAX_BYTES {
            return invalid(
                "a task's request can be 512 KiB at most; put the rest in a file that the agent can read",
            );
        }
        let mut fields = if body.trim_ascii().is_empty() {
            Self::default()
        } else {
            parse::json(body).or_else(invalid)?
        };
        if let Some(minutes) = fields.0.remove("timeoutMinutes").filter(|minutes| !minutes.is_null()) {
            let Some(minutes @ 1..=MAX_MINUTES) = minutes.as_u64() else {
                return invalid(format!("`timeoutMinutes` must be a whole number from 1 to {MAX_MINUTES}"));
            };
            fields.0.insert("timeoutMs".into(), (minutes * 60_000).into());
        }
        Ok(fields)
    }

    /// Takes out one that is the route's own.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, TaskError> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .or_else(|error| invalid(format!("{name}: {error}")))
    }

    pub fn take_text(&mut self, name: &str) -> Result<String, TaskError> {
        match self.take::<String>(name)?.filter(|text| !text.trim().is_empty() && text.len() <= MAX_TEXT) {
            Some(text) => Ok(text),
            None => invalid(format!("give a `{name}` for the agent, of up to 64 KiB")),
        }
    }

    /// Has the run that these start continue the trace in the request's headers.
    pub fn traced(mut self, trace: Option<(String, String)>) -> Self {
        self.0.extend(trace.map(|(parent, state)| (TRACE.into(), Value::from([parent, state]))));
        self
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn over(&self, request: &RunRequest) -> Result<RunRequest, TaskError> {
        let mut merged = Self::of(request).0;
        merged.extend(self.0.clone());
        let trace = merged.remove(TRACE).and_then(|trace| serde_json::from_value::<[String; 2]>(trace).ok());
        merged.retain(|_, value| !value.is_null());
        let mut request: RunRequest =
            parse::json(Value::from(merged).to_string().as_bytes()).or_else(invalid)?;
        request
            .caller_env
            .0
            .extend(["TRACEPARENT".into(), "TRACESTATE".into()].into_iter().zip(trace.into_iter().flatten()));
        let unfit = [
            ("cwd", !request.cwd.as_os_str().is_empty()),
            ("attached", request.attached),
            ("login", request.login),
            ("resume", request.resume.is_some()),
        ];
        // `--timeout` comes as the request's own layer of policy.
        let wall = request.policy.as_ref().and_then(|policy| policy.limits.wall);
        let timeout_ms = request.timeout_ms.max(wall.map(|wall| wall.0.map_or(u64::MAX, Span::as_millis)));
        match unfit.into_iter().find(|(_, given)| *given) {
            Some((name, _)) => invalid(format!("a task's runs take no `{name}`; remove it")),
            None if timeout_ms > Some(MAX_MINUTES * 60_000) => {
                invalid(format!("a task's timeout can be {MAX_MINUTES} minutes at most"))
            }
            None => Ok(request),
        }
    }

    fn of(request: &RunRequest) -> Self {
        serde_json::to_value(request).and_then(serde_json::from_value).unwrap_or_default()
    }

    /// The request without its fields that hold values, and those fields.
    pub fn withhold(request: &RunRequest) -> Result<(RunRequest, Self), TaskError> {
        let sets = |policy: &Policy| !policy.env.set.0.is_empty();
        let has_values = [
            ("env", !request.env.0.is_empty()),
            ("callerEnv", !request.caller_env.0.is_empty()),
            ("stdin", request.stdin.is_some()),
            ("policy", request.policy.as_ref().is_some_and(sets)),
            (
                "policies",
                request
                    .policies
                    .iter()
                    .any(|it| matches!(it, PolicyRef::Inline { policy, .. } if sets(policy))),
            ),
            (
                "mcpServers",
                request
                    .mcp_servers
                    .values()
                    .any(|it| !it.env.0.is_empty() || !it.headers.0.is_empty() || it.url.is_some()),
            ),
        ];
        let mut rest = Self::of(request);
        let withheld = has_values
            .into_iter()
            .filter(|(_, has)| *has)
            .filter_map(|(name, _)| rest.0.remove_entry(name))
            .collect();
        Ok((rest.over(&RunRequest::default())?, Self(withheld)))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }
}
