//! The fields of a run request, as a task's routes take them: each replaces the one that the task has. Pure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

use super::TaskError;
use crate::{
    model::{Policy, PolicyRef, RunAdditions, RunRequest, Span, hex_digest},
    policy::parse,
};

const MAX_MINUTES: u64 = 240;
const MAX_BYTES: usize = 512 << 10;
const MAX_TEXT: usize = 64 << 10;
/// Where the `traceparent` and `tracestate` headers are kept among the fields.
const TRACE: &str = "trace headers";
const ADDITIONS: &str = "add";

/// Each value stays text until it is parsed as what it should be. A tree of JSON can take 100 times the memory.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fields(BTreeMap<String, Box<RawValue>>);

fn invalid<T>(sentence: impl ToString) -> Result<T, TaskError> {
    Err(TaskError::Invalid(sentence.to_string()))
}

fn add(request: &mut RunRequest, RunAdditions { policies, policy, env }: RunAdditions) {
    let policy = policy.filter(|policy| *policy != Policy::default());
    if let Some(policy) = &policy {
        // The new policy comes last, and so its limits hold.
        let earlier = request.policy.take().filter(|earlier| *earlier != Policy::default());
        request.policies.extend(
            earlier
                .map(|earlier| PolicyRef::Inline { name: "the task's own".into(), policy: earlier.into() }),
        );
        request.timeout_ms.take_if(|_| policy.limits.wall.is_some());
        request.quiet_timeout_ms.take_if(|_| policy.limits.quiet.is_some());
    }
    request.policy = policy.or(request.policy.take());
    request.policies.extend(policies);
    request.env.0.extend(env.0);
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
        match fields.take::<u64>("timeoutMinutes") {
            Ok(None) => {}
            Ok(Some(minutes @ 1..=MAX_MINUTES)) => fields.set("timeoutMs", minutes * 60_000)?,
            _ => return invalid(format!("`timeoutMinutes` must be a whole number from 1 to {MAX_MINUTES}")),
        }
        Ok(fields)
    }

    fn set(&mut self, name: &str, value: impl Serialize) -> Result<(), TaskError> {
        self.0.insert(name.into(), to_raw_value(&value).or_else(invalid)?);
        Ok(())
    }

    /// Takes out one that is the route's own.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, TaskError> {
        let Some(value) = self.0.remove(name) else { return Ok(None) };
        serde_json::from_str(value.get()).or_else(|error| invalid(format!("{name}: {error}")))
    }

    /// The same for two requests that differ only in their spacing, or in the order of their fields.
    pub fn digest(&self) -> Result<String, TaskError> {
        let mut rest = self.clone();
        let mut own = Vec::new();
        for name in ["repo", "base", "message", "note"] {
            own.push(rest.take::<String>(name)?);
        }
        // These join only a request that has them, so that the digests of an earlier version still fit.
        for name in ["name", "autoCommit", "setup", "source"] {
            own.extend(rest.take::<serde_json::Value>(name)?.map(|value| Some(format!("{name}={value}"))));
        }
        if let Some(additions) = rest.take::<RunAdditions>(ADDITIONS)? {
            own.push(Some(serde_json::to_string(&additions).or_else(invalid)?));
        }
        let mut parsed = Self::of(&rest.over(&RunRequest::default())?)?;
        parsed.0.retain(|name, _| rest.has(name));
        Ok(hex_digest(&[&serde_json::to_vec(&(own, rest.names(), parsed)).or_else(invalid)?]))
    }

    pub fn take_text(&mut self, name: &str) -> Result<String, TaskError> {
        match self.take::<String>(name)?.filter(|text| !text.trim().is_empty() && text.len() <= MAX_TEXT) {
            Some(text) => Ok(text),
            None => invalid(format!("give a `{name}` for the agent, of up to 64 KiB")),
        }
    }

    /// Has the run that these start continue the trace in the request's headers.
    pub fn traced(mut self, trace: Option<(String, String)>) -> Result<Self, TaskError> {
        if let Some(trace) = trace {
            self.set(TRACE, trace)?;
        }
        Ok(self)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn over(&self, request: &RunRequest) -> Result<RunRequest, TaskError> {
        let mut merged = Self::of(request)?;
        merged.0.extend(self.0.clone());
        let trace = merged.take::<(String, String)>(TRACE)?;
        let additions = merged.take::<RunAdditions>(ADDITIONS)?;
        merged.0.retain(|_, value| value.get() != "null");
        let mut request: RunRequest =
            parse::json(&serde_json::to_vec(&merged).or_else(invalid)?).or_else(invalid)?;
        if let Some(additions) = additions {
            add(&mut request, additions);
        }
        if let Some((parent, state)) = trace {
            request.caller_env.set("TRACEPARENT", parent);
            request.caller_env.set("TRACESTATE", state);
        }
        let unfit = [
            ("cwd", !request.cwd.as_os_str().is_empty()),
            ("source", request.source.is_some()),
            ("workspace", request.workspace.is_some()),
            ("workspaceInferred", request.workspace_inferred),
            ("attached", request.attached),
            ("abandonAfterMs", request.abandon_after_ms.is_some()),
            ("login", request.login),
            ("idle", request.idle),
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

    pub(super) fn of(request: &RunRequest) -> Result<Self, TaskError> {
        serde_json::to_string(request).and_then(|text| serde_json::from_str(&text)).or_else(invalid)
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
        let mut rest = Self::of(request)?;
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
