//! The part of a request that names an adapter or an agent: what to start, and which session to go on with.

use std::sync::Arc;

use super::{Caller, Placement, RunError, RunReader, RunStore, user};
use crate::{
    adapter::{self, Adapter, AgentConfig, Invocation, InvocationRequest, MAX_PROMPT},
    config::Settings,
    model::{
        Access, Origin, Policy, PolicyRef, Purpose, Resume, Run, RunRequest, SettingsSource, Spec, Usage,
        is_relative,
    },
};

fn invalid<T>(sentence: impl Into<String>) -> Result<T, RunError> {
    Err(RunError::Invalid(sentence.into()))
}

pub struct Assigner {
    pub reader: Arc<RunReader>,
    pub store: Arc<RunStore>,
    /// Whether runs are other users', as under `serve --system`.
    pub system: bool,
    /// Whether runs have a sandbox.
    pub confined: bool,
}

impl Assigner {
    /// `None` for a plain command. What an agent or a resumed run decides is filled into `request`.
    pub fn assign(
        &self,
        settings: &Settings,
        caller: &Caller,
        request: &mut RunRequest,
        &Placement { probe, ref task, .. }: &Placement,
    ) -> Result<Option<Invocation>, RunError> {
        if !names_an_adapter(request)? {
            return Ok(None);
        }
        let resumed = request.resume.as_ref().map(|name| self.resumable(caller, name)).transpose()?;
        let mut project = None;
        if let Some((run, spec, _)) = &resumed {
            let before = spec.assignment.clone().unwrap_or_default();
            project = before.project.or(spec.former_cwd.clone()).or(Some(spec.workspace().into()));
            if request.settings.is_none_or(|source| source == SettingsSource::Auto) {
                request.settings = before.settings_from.or(request.settings);
            }
            request.home = request.home.take().or(spec.home.clone());
            request.model = request.model.take().or(run.model.clone());
            match (&spec.task, task) {
                // A task has a request of its own, and what was added for one run holds for that run alone.
                (_, Some(_)) => {}
                (Some(own), None) => {
                    return invalid(format!(
                        "run {} belongs to a task; go on with `pinfold task follow-up {own}`",
                        run.id
                    ));
                }
                (None, None) => inherit(settings, run, spec, request),
            }
        }
        let agent = request.agent.as_ref().map(|name| settings.catalogue.agent(name)).transpose()?;
        if let Some((_, agent)) = agent {
            apply(agent, request);
        }
        let adapter = settings.catalogue.adapter(request.adapter.as_deref().unwrap_or_default())?;
        if let Some((run, spec, _)) = &resumed {
            if task.is_none() {
                request.mode = request.mode.or(Some(spec.mode));
            }
            let user = user::choose(self.system, settings, caller, request.user.as_deref())?;
            if run.adapter.as_ref() != Some(&adapter.name)
                || spec.user.storage_name() != user.storage_name()
                || spec.home != request.home
            {
                let (id, was) = (&run.id, run.adapter.as_deref().unwrap_or_default());
                return invalid(format!(
                    "run {id} can be resumed only by {was}, as {}, in the same private home",
                    run.user
                ));
            }
        }
        let title = resumed.as_ref().and_then(|(run, ..)| run.title.clone());
        let mut entropy = [0; 16];
        getrandom::fill(&mut entropy).map_err(std::io::Error::other)?;
        let wanted = InvocationRequest {
            purpose: purpose_of(adapter, request, probe),
            prompt: request.prompt.take(),
            model: request.model.take(),
            resume: resumed.map(|(.., resume)| resume),
            args: std::mem::take(&mut request.args),
            mcp_servers: std::mem::take(&mut request.mcp_servers),
            open_stdin: request.open_stdin,
            passthrough: request.passthrough,
            variables: named_variables(request),
            cwd: request.cwd.to_string_lossy().into(),
            entropy,
            confined: self.confined,
        };
        let for_editor = if request.acp { Some(adapter.for_an_editor()?) } else { None };
        let mut invocation = adapter::invoke(for_editor.as_ref().unwrap_or(adapter), wanted)?;
        invocation.assignment.agent = agent.map(|(name, _)| name.clone());
        invocation.assignment.title = title;
        invocation.assignment.project = project;
        if request.passthrough {
            let user = user::choose(self.system, settings, caller, request.user.as_deref())?;
            invocation.assignment.named_session_usage =
                self.named_session_usage(&invocation.command, &adapter.name, &user.name)?;
        }
        invocation.warnings = adapter.shadowed(request);
        Ok(Some(invocation))
    }

    /// What a session has used in all, if a run has had it.
    pub(super) fn session_usage(
        &self,
        session: &str,
        adapter: &str,
        user: &str,
    ) -> Result<Option<Usage>, RunError> {
        let Some(id) = self.store.index.last_in_session(session, adapter, user)? else { return Ok(None) };
        let before = self.store.files.spec(&id)?.and_then(|spec| Some(spec.assignment?.used_before()));
        let own = self.store.index.get(&id)?.and_then(|run| run.usage);
        Ok(Some(before.unwrap_or_default() + own.unwrap_or_default()))
    }

    fn resumable(&self, caller: &Caller, name: &str) -> Result<(Run, Spec, Resume), RunError> {
        let stored = |id| {
            let (run, spec) = (self.store.index.get(&id)?, self.store.files.spec(&id)?);
            run.zip(spec).ok_or(RunError::NotFound(id.to_string()))
        };
        let (run, spec) = stored(self.reader.find(caller, name)?)?;
        if !run.state.is_final() {
            return Err(RunError::SessionBusy(run.id));
        }
        let Some(session_id) = run.session_id.clone() else {
            let why = if run.tty && run.adapter.is_some() {
                "it was interactive, and pinfold saw no prompt in it; give the CLI's own flag after --"
            } else {
                "no adapter's CLI reported one"
            };
            return invalid(format!("run {} has no session to resume: {why}", run.id));
        };
        // The CLI goes on from the session's end, whichever of its runs was named.
        let usage = self.session_usage(&session_id, run.adapter.as_deref().unwrap_or_default(), &run.user)?;
        let resume = Resume { run: run.id.clone(), session_id, usage: usage.unwrap_or_default() };
        Ok((run, spec, resume))
    }
}

fn purpose_of(adapter: &Adapter, request: &RunRequest, probe: bool) -> Purpose {
    if probe || request.passthrough && adapter.flags.asks_about_the_cli(&request.args) {
        Purpose::Probe
    } else if request.login {
        Purpose::Login
    } else if request.tty && !request.pipes.stdout {
        Purpose::Interactive
    } else {
        Purpose::Work
    }
}

fn names_an_adapter(request: &mut RunRequest) -> Result<bool, RunError> {
    let ways = [!request.command.is_empty(), request.adapter.is_some(), request.agent.is_some()];
    if ways.iter().filter(|given| **given).count() > 1 {
        return invalid("give only one of `command`, `adapter` and `agent`");
    }
    if request.acp && !request.passthrough {
        return invalid("`acp` needs `passthrough`");
    }
    if ways[0] || ways == [false; 3] && request.resume.is_none() {
        let own = [
            ("prompt", request.prompt.is_some()),
            ("model", request.model.is_some()),
            ("args", !request.args.is_empty()),
            ("resume", request.resume.is_some()),
            ("mcpServers", !request.mcp_servers.is_empty()),
            ("login", request.login),
            ("passthrough", request.passthrough),
        ];
        for (field, given) in own {
            if given {
                return invalid(format!("`{field}` needs an adapter or an agent, and not a plain command"));
            }
        }
        return Ok(false);
    }
    if request.passthrough {
        let spelled_by_pinfold = [
            ("prompt", request.prompt.is_some()),
            ("model", request.model.is_some()),
            ("resume", request.resume.is_some()),
            ("mcpServers", !request.mcp_servers.is_empty()),
            ("login", request.login),
        ];
        return match spelled_by_pinfold.into_iter().find(|(_, given)| *given) {
            Some((field, _)) => {
                invalid(format!("`passthrough` takes no `{field}`; give the CLI's own in `args`"))
            }
            None => Ok(true),
        };
    }
    // Text for an unattended CLI's stdin is its prompt.
    if !request.tty && !request.login {
        let texts: Vec<_> = request.prompt.take().into_iter().chain(request.stdin.take()).collect();
        if !texts.is_empty() {
            request.prompt = Some(texts.join("\n\n"));
        }
    }
    if request.prompt.as_ref().is_some_and(|prompt| prompt.len() > MAX_PROMPT) {
        return invalid("the prompt is over 4 MiB; put the rest in a file that the agent can read");
    }
    Ok(true)
}

fn named_variables(request: &RunRequest) -> Vec<String> {
    let mut names: Vec<_> = request.env.0.keys().cloned().collect();
    if let Some(policy) = &request.policy {
        names.extend(policy.env.set.0.keys().chain(&policy.env.pass).cloned());
    }
    names
}

/// A session goes on where it was, and sees no more than it did. What was granted must be granted again.
fn inherit(settings: &Settings, run: &Run, spec: &Spec, request: &mut RunRequest) {
    if request.agent.is_none() && (request.adapter.is_none() || request.adapter == run.adapter) {
        request.agent = run.agent.clone().filter(|agent| settings.catalogue.agents.contains_key(agent));
        request.adapter = run.adapter.clone();
        request.mode = request.mode.or(Some(spec.mode));
    }
    if request.cwd.as_os_str().is_empty() {
        request.cwd = spec.cwd.clone();
    }
    if request.cwd == spec.cwd && request.workspace.is_none() {
        request.workspace = spec.workspace.clone();
        request.workspace_inferred = spec.workspace_inferred;
    }
    let has_moved =
        (&request.workspace, request.workspace_inferred) != (&spec.workspace, spec.workspace_inferred);
    let (rules, policy) = (&spec.rules, request.policy.get_or_insert_default());
    if has_moved {
        keep_in_place(&mut policy.files.deny, spec);
    }
    let denied = rules.paths.iter().filter(|rule| rule.access == Access::Deny);
    keep(&mut policy.files.deny, denied.map(|rule| (&rule.path, &rule.origin)));
    keep(&mut policy.files.protect, rules.protect.iter().map(|rule| (&rule.value, &rule.origin)));
    keep(&mut policy.network.deny, rules.network.deny.iter().map(|rule| (&rule.value, &rule.origin)));
    keep(&mut policy.network.meter, rules.network.meter.iter().map(|rule| (&rule.value, &rule.origin)));
}

/// Adds each relative deny as the full path that it stood for, since it now starts somewhere else.
fn keep_in_place(denies: &mut Vec<String>, spec: &Spec) {
    let mut starts = vec![spec.workspace()];
    if spec.workspace_inferred {
        starts.push(&spec.cwd);
    }
    for rule in &spec.rules.paths {
        if rule.access == Access::Deny && !rule.origin.is_built_in() && is_relative(&rule.path) {
            for start in &starts {
                denies.push(format!("{}/{}", globset::escape(&start.to_string_lossy()), rule.path));
            }
        }
    }
}

/// Adds the rules that the run would not get anyway.
fn keep<'a, T: Clone + PartialEq + 'a>(list: &mut Vec<T>, rules: impl Iterator<Item = (&'a T, &'a Origin)>) {
    for (value, origin) in rules {
        if !origin.is_built_in() && !list.contains(value) {
            list.push(value.clone());
        }
    }
}

/// An agent's settings are defaults, and the request's own come over them.
fn apply(agent: &AgentConfig, request: &mut RunRequest) {
    request.adapter = Some(agent.adapter.clone());
    if !request.passthrough {
        request.model = request.model.take().or(agent.model.clone());
    }
    request.mode = request.mode.or(agent.mode);
    let mut limits = Policy::default();
    limits.limits.quiet = agent.quiet_timeout;
    limits.limits.wall = agent.timeout;
    limits.limits.tokens = agent.max_tokens;
    limits.limits.cost = agent.max_cost;
    let own = PolicyRef::Inline {
        name: format!("of the agent {}", request.agent.as_deref().unwrap_or_default()),
        policy: limits.into(),
    };
    request.policies.splice(..0, agent.policies.iter().cloned().map(PolicyRef::Name).chain([own]));
}
