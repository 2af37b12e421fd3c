//! Turns a caller's request into a spec, or into the reason why not. It opens no path that the caller names.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Caller, ChosenBackend, Launcher, Placement, RunError,
    assign::Assigner,
    own_setup::{self, Standing},
    sources, user,
};
use crate::{
    adapter::{self, provider},
    config::{PolicyDir, Settings},
    model::{
        Account, Backend, CheckpointNeed, Env, GitInputs, Inherited, Limit, Mode, NetworkPolicy, Origin,
        OwnPolicies, Policy, PolicyRef, ProviderInputs, Purpose, Rules, RunId, RunRequest, SPEC_VERSION,
        SensitiveInputs, SettingsSource, Span, Spec, Timestamp, Trace, hex_digest,
    },
    policy::{self, Layer, Library, credential, env::MAX_STRING, tighten},
    sandbox,
};

pub const DEFAULT_UMASK: u32 = 0o022;
const MAX_COMMAND: usize = 1 << 20;
pub(super) const LONG_COMMAND: &str =
    "`command` is over 1 MiB, or has an argument over 128 KiB; send long text on stdin";
const MAX_VARIABLE_NAMES: usize = 1 << 20;
const MAX_LABELS: usize = 32;
const MAX_LABEL_NAME: usize = 64;
const MAX_LABEL_VALUE: usize = 256;

/// Salted, so that a stored digest is no help in guessing the values of another run.
pub fn digest(id: &RunId, request: &RunRequest) -> Result<String, RunError> {
    Ok(digest_of(id, &canonical(request)?))
}

/// The form of a request that its digest is made from.
pub fn canonical(request: &RunRequest) -> Result<Vec<u8>, RunError> {
    Ok(serde_json::to_vec(request).map_err(std::io::Error::from)?)
}

pub fn digest_of(id: &RunId, canonical: &[u8]) -> String {
    hex_digest(&[id.as_str().as_bytes(), canonical])
}

/// The counts that can be checked before anything is copied, hashed or merged.
pub fn check_sizes(request: &RunRequest) -> Result<(), RunError> {
    let refuse = |fault: &str| Err(RunError::Invalid(fault.into()));
    policy::env::check_count(request.env.0.len() + request.caller_env.0.len())?;
    let names = request.env.0.keys().chain(request.caller_env.0.keys());
    if names.map(String::len).sum::<usize>() > MAX_VARIABLE_NAMES {
        return refuse("the names in `env` and `callerEnv` are over 1 MiB in all");
    }
    if is_too_long(&request.command) || is_too_long(&request.args) {
        return refuse(LONG_COMMAND);
    }
    let is_bad = |(name, value): (&String, &String)| {
        !(1..=MAX_LABEL_NAME).contains(&name.len()) || name.contains('=') || value.len() > MAX_LABEL_VALUE
    };
    if request.labels.len() > MAX_LABELS || request.labels.iter().any(is_bad) {
        return refuse(
            "`labels` takes at most 32, each with a name of 1 to 64 bytes without =, and a value of up to 256",
        );
    }
    Ok(())
}

pub(super) fn is_too_long(words: &[String]) -> bool {
    words.iter().any(|word| word.len() > MAX_STRING)
        || words.iter().map(|word| word.len() + 8).sum::<usize>() > MAX_COMMAND
}

pub struct SpecBuilder {
    pub(super) assigner: Assigner,
    /// For the state directory, which holds the users' private homes.
    pub(super) launcher: Arc<Launcher>,
    pub(super) policies: PolicyDir,
    pub(super) backend: ChosenBackend,
    pub(super) boot_id: String,
    pub(super) system: bool,
}

impl SpecBuilder {
    /// The spec, still without its serial and key, the values that go with it, and the layers that made it.
    /// Blocks.
    pub fn draft(
        &self,
        settings: &Settings,
        caller: &Caller,
        mut request: RunRequest,
        placement: Placement,
    ) -> Result<(Spec, SensitiveInputs, Vec<Layer>), RunError> {
        let id = match &placement.id {
            Some(id) => id.clone(),
            None => RunId::random()?,
        };
        check_sizes(&request)?;
        let digest = digest(&id, &request)?;
        let policies = request.policies.iter().map(|policy| policy.as_used_by(&id)).collect();
        let tenant = settings.tenant_of(&caller.account);
        let workspace_is_new = sources::fill_in(&self.assigner, tenant.as_ref(), caller, &id, &mut request)?;
        let root = tenant.and_then(|tenant| tenant.root);
        let mut assignment = None;
        let mut needs = None;
        let mut files = Env::default();
        let mut warnings = Vec::new();
        if let Some(invocation) = self.assigner.assign(settings, caller, &mut request, &placement)? {
            let origin = Origin::Adapter(invocation.assignment.adapter.clone());
            needs = Some(Layer { origin, policy: invocation.layer, installed: true });
            request.command = invocation.command;
            files = invocation.files;
            warnings = invocation.warnings;
            assignment = Some(invocation.assignment);
        }
        let Placement { probe, lent, former_cwd, task, default_wall, trace, spent_before, .. } = placement;
        let own_workspace =
            probe || request.login || assignment.as_ref().is_some_and(|it| it.purpose == Purpose::Probe);
        validate(&request, own_workspace)?;
        let backend: &Backend = self.backend.as_ref().map_err(|line| RunError::NoSandbox(line.clone()))?;
        let caller_settings = settings.of(&caller.account.name);
        let user = self.user_for(settings, caller, request.user.as_deref())?;
        let layered = |needs| rules(&self.policies, &request, needs, caller_settings.policies.as_deref());
        let (mut layers, mut rules) = layered(needs.clone())?;
        // Where an adapter's keys go depends on the environment that all the layers make.
        if let Some(assigned) = &assignment
            && assigned.unguarded
            && !own_workspace
            && let Some(mut needs) = needs
        {
            let env = policy::env::build(&layers, &request.caller_env, &request.env)?.env;
            needs.policy.credentials =
                adapter::credentials(settings.catalogue.adapter(&assigned.adapter)?, &request.command, &env);
            (layers, rules) = layered(Some(needs))?;
        }
        if caller_settings.policies.is_none() && !own_workspace {
            self.add_saved_hosts(caller, &request, &mut layers, &mut rules)?;
        }
        if request.idle && caller_settings.policies.is_none() {
            policy::lift_default_silence(&layers, &mut rules.limits);
        }
        rules.limits.output = rules.limits.output.into_iter().chain(settings.user_quota).min();
        if default_wall.is_some()
            && layers.iter().all(|it| it.origin.is_built_in() || it.policy.limits.wall.is_none())
        {
            rules.limits.wall = default_wall;
        }
        if (request.tty || request.passthrough) && caller_settings.policies.is_none() && task.is_none() {
            policy::lift_default_deadlines(&layers, &mut rules.limits);
        }
        if root.is_some() {
            if !backend.features().confines {
                return Err(RunError::Unenforceable("all that is outside the tenant's root".into()));
            }
            // `PATH` is the caller's to choose, so it must not grant anything.
            rules.toolchains = false;
        }
        if let Some(denied) = sandbox::unenforced_deny(backend, &rules) {
            return Err(RunError::Unenforceable(denied));
        }
        let unseen = || {
            RunError::Invalid("`attached` needs a caller in the daemon's pid namespace; use --detach".into())
        };
        // A caller who is held to the admin's policies must not choose what `~` means in them.
        let may_choose_home = user.uid == caller.account.uid && caller_settings.policies.is_none();
        let callers_home = if may_choose_home { request.caller_env.get("HOME") } else { None };
        let mut values = SensitiveInputs {
            stdin: request.stdin.take(),
            files,
            ..policy::env::build(&layers, &request.caller_env, &request.env)?
        };
        values.inherited = Inherited::offered(&request.caller_env).map_err(RunError::Invalid)?;
        values.env.0.remove(Inherited::VARIABLE);
        // Any other run gets its signals from elsewhere than the caller's shell.
        if !request.attached || request.tty {
            values.inherited.ignored_signals.clear();
            values.inherited.blocked_signals.clear();
        }
        if may_choose_home {
            values.tools = policy::env::for_tools(&request.caller_env);
            let for_signing: &[&str] = if rules.sign { &GitInputs::FOR_SIGNING } else { &[] };
            values.git.variables =
                GitInputs::pick(&request.caller_env, &[&GitInputs::FOR_CONFIG, for_signing].concat());
        }
        if let Some(agent) = &mut assignment {
            let standing = Standing {
                is_own: user.uid == caller.account.uid,
                is_held: caller_settings.policies.is_some(),
            };
            values.config_dirs = own_setup::choose(agent, request.settings, standing, &request.caller_env)?;
        }
        let real_home = callers_home.map(PathBuf::from).filter(|home| is_path(home)).or(user.home.clone());
        if let Some(assigned) = assignment.as_ref().filter(|_| !own_workspace) {
            let adapter = settings.catalogue.adapter(&assigned.adapter)?;
            let own_home = real_home.as_deref().filter(|_| may_choose_home);
            values.providers = ProviderInputs {
                may_add_hosts: caller_settings.policies.is_none(),
                holds_keys: assigned.unguarded && !adapter.credentials.is_empty(),
                ..provider::inputs(adapter, &request, own_home)
            };
            if let Some(home) = own_home.filter(|_| assigned.settings_from == Some(SettingsSource::User)) {
                provider::add_users_files(adapter, &request.caller_env, home, &mut values);
            }
            let choices = provider::choices_of(&request.command, &values);
            provider::open(&adapter.name, &choices, &mut rules.network, &mut values);
        }
        let secrets = |credential: &_| settings.secret_for(&caller.account, credential);
        warnings.extend(credential::resolve(
            &layers,
            &mut rules.network,
            &mut values,
            &request.caller_env,
            &secrets,
        )?);
        let offered = |name| request.env.get(name).or(request.caller_env.get(name));
        let mut trace = trace.or_else(|| Trace::parse(offered("TRACEPARENT")?, offered("TRACESTATE")));
        if trace.is_none() && settings.telemetry.is_some() {
            trace = Some(Trace::new()?);
        }
        if trace.is_some() {
            values.env.0.retain(|name, _| !matches!(&**name, "TRACEPARENT" | "TRACESTATE"));
        }
        let empty = if own_workspace { Some(self.place_for(&user, &format!("empty-{id}"))?) } else { None };
        let workspace = request.workspace.filter(|workspace| !own_workspace && *workspace != request.cwd);
        let spec = Spec {
            version: SPEC_VERSION,
            digest,
            id,
            serial: 0,
            created_at: Timestamp::now(),
            boot_id: self.boot_id.clone(),
            caller_uid: caller.account.uid,
            caller_name: caller.account.name.clone(),
            idempotency_key: None,
            real_home,
            workspace_inferred: request.workspace_inferred && workspace.is_some(),
            workspace,
            cwd: empty.clone().unwrap_or(request.cwd),
            lent: empty.or(lent),
            root,
            workspace_is_new,
            former_cwd,
            task,
            trace,
            user,
            backend: backend.name().into(),
            command: request.command,
            assignment,
            mode: policy::mode_of(&layers),
            policies,
            rules,
            umask: request.umask.unwrap_or(DEFAULT_UMASK),
            home: request.home,
            open_stdin: request.open_stdin || request.tty,
            terminal: request.tty.then(|| request.tty_size.unwrap_or_default()),
            pipes: request.pipes,
            attached_to: if request.attached { Some(caller.process.ok_or_else(unseen)?) } else { None },
            abandon_after: request.abandon_after_ms.and_then(Span::from_millis),
            labels: request.labels,
            spent_before,
            variables: values.env.0.keys().cloned().collect(),
            answers_approvals: request.answers_approvals,
            own_policies: own_policies(&layers),
            checkpoint: match request.checkpoint {
                _ if own_workspace => None,
                Some(true) => Some(CheckpointNeed::Required),
                None if request.checkpoint_by_default => Some(CheckpointNeed::Optional),
                Some(false) | None => None,
            },
            warnings,
        };
        Ok((spec, values, layers))
    }

    fn add_saved_hosts(
        &self,
        caller: &Caller,
        request: &RunRequest,
        layers: &mut Vec<Layer>,
        rules: &mut Rules,
    ) -> Result<(), RunError> {
        let workspace = request.workspace.as_ref().unwrap_or(&request.cwd);
        let allow = self.assigner.store.saved_hosts.get(caller.account.uid, workspace)?.hosts;
        if !allow.is_empty() {
            let policy =
                Policy { network: NetworkPolicy { allow, ..NetworkPolicy::default() }, ..Policy::default() };
            layers.push(Layer { origin: Origin::Saved, policy, installed: false });
            rules.network = policy::merge(layers)?.network;
        }
        Ok(())
    }

    /// The admin's policies that hold a run, as they are now. `None` for a caller who is held to none. Blocks.
    pub fn ceiling_of(&self, settings: &Settings, spec: &Spec) -> Result<Option<Rules>, RunError> {
        let Some(allowed) = settings.of(&spec.caller_name).policies else { return Ok(None) };
        let used = spec.policies.iter().filter(|it| it.digest.is_none()).map(|it| &it.name);
        let mut named: Vec<_> =
            used.filter(|name| allowed.contains(name)).cloned().map(PolicyRef::Name).collect();
        if named.is_empty() {
            named.extend(allowed.first().cloned().map(PolicyRef::Name));
        }
        Ok(Some(policy::merge(&policy::layers(&self.policies, spec.mode, None, &named, None)?)?))
    }

    /// Who a run of `caller` runs as, if the request has `named` that user.
    pub fn user_for(
        &self,
        settings: &Settings,
        caller: &Caller,
        named: Option<&str>,
    ) -> Result<Account, RunError> {
        user::choose(self.system, settings, caller, named)
    }

    /// The path of a directory that can be lent to the runs of `user`. The daemon never looks inside.
    pub fn place_for(&self, user: &Account, name: &str) -> Result<PathBuf, RunError> {
        Ok(self.launcher.state.homes_of(user)?.join(name))
    }
}

fn own_policies(layers: &[Layer]) -> OwnPolicies {
    let own = || layers.iter().filter(|layer| !layer.installed).map(|layer| &layer.policy);
    OwnPolicies {
        extends: own().flat_map(|policy| policy.extends.clone()).collect(),
        set_network_mode: own().any(|policy| policy.network.mode.is_some()),
    }
}

fn is_path(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    path.is_absolute() && bytes.len() < 4096 && !bytes.contains(&0)
}

fn validate(request: &RunRequest, own_workspace: bool) -> Result<(), RunError> {
    let command = &request.command;
    let long_name = |policy: &PolicyRef| matches!(policy, PolicyRef::Name(name) | PolicyRef::Inline { name, .. } if name.len() > 512);
    let faults = [
        (
            !request.idle && command.first().is_none_or(String::is_empty),
            "give `adapter`, `agent`, `idle`, or a `command`: an array that starts with the program to run",
        ),
        (
            request.idle
                && (!command.is_empty() || request.tty || request.open_stdin || request.stdin.is_some()),
            "an idle run has no command, agent, terminal or stdin of its own; give those to each exec",
        ),
        (
            request.answers_approvals && !request.attached && request.abandon_after_ms.is_none(),
            "`answersApprovals` needs `attached` or `abandonAfterMs`",
        ),
        (
            request.abandon_after_ms.is_some_and(|millis| millis == 0 || Span::from_millis(millis).is_none()),
            "`abandonAfterMs` is 0 or too large; leave it out for a run that goes on by itself",
        ),
        (command.iter().any(|word| word.contains('\0')), "`command` has a NUL byte in it"),
        (is_too_long(command), LONG_COMMAND),
        (request.umask > Some(0o777), "`umask` is a number from 0 to 511, which is 777 in octal"),
        (request.tty_size.is_some() && !request.tty, "`ttySize` needs `tty`"),
        (!request.pipes.are_none() && !request.tty, "`pipes` needs `tty`"),
        (request.pipes.are_all(), "`pipes` leaves no stream on the terminal; leave out `tty` and `pipes`"),
        (
            !own_workspace && !is_path(&request.cwd),
            "`cwd` must be the absolute path of the workspace, or of a directory in it, in up to 4095 bytes",
        ),
        (
            request.workspace.as_deref().is_some_and(|workspace| !is_path(workspace)),
            "`workspace` must be an absolute path, in up to 4095 bytes",
        ),
        (request.workspace_inferred && request.workspace.is_none(), "`workspaceInferred` needs `workspace`"),
        (
            request.home.as_ref().is_some_and(|home| !policy::is_policy_name(&home.replace('.', "-"))),
            "`home` is a name, not a path: up to 64 letters, digits, dots, hyphens and underscores",
        ),
        (request.policies.iter().any(long_name), "a policy's name is over 512 bytes"),
    ];
    for (found, fault) in faults {
        if found {
            return Err(RunError::Invalid(fault.into()));
        }
    }
    Ok(())
}

/// The request's own policy, with its timeouts in it.
fn own_layer(request: &RunRequest) -> Result<Policy, RunError> {
    let limit = |field: &str, millis: Option<u64>| {
        let Some(millis) = millis else { return Ok(None) };
        match Span::from_millis(millis) {
            Some(span) if millis > 0 => Ok(Some(Limit(Some(span)))),
            _ => Err(RunError::Invalid(format!("`{field}` must be from 1 to {}", Span::MAX.as_millis()))),
        }
    };
    let mut policy = request.policy.clone().unwrap_or_default();
    policy.limits.quiet = limit("quietTimeoutMs", request.quiet_timeout_ms)?.or(policy.limits.quiet);
    policy.limits.wall = limit("timeoutMs", request.timeout_ms)?.or(policy.limits.wall);
    Ok(policy)
}

/// `allowed` is the caller's `policies`, if the admin has set that.
fn rules(
    library: &dyn Library,
    request: &RunRequest,
    adapter: Option<Layer>,
    allowed: Option<&[String]>,
) -> Result<(Vec<Layer>, Rules), RunError> {
    let mode: Mode = request.mode.unwrap_or_default();
    let own = own_layer(request)?;
    let Some(allowed) = allowed else {
        let layers = policy::layers(library, mode, adapter, &request.policies, Some(own))?;
        let rules = policy::merge(&layers)?;
        return Ok((layers, rules));
    };
    let refuse = |what: String| {
        let allowed = if allowed.is_empty() { "base".into() } else { allowed.join(", ") };
        Err(RunError::Forbidden(format!(
            "you may only use and tighten the policies {allowed}, and this request asks for {what}"
        )))
    };
    // The admin's layers go first and the caller's own on top, so the admin's are the ceiling.
    let (mut named, inline): (Vec<_>, Vec<_>) =
        request.policies.iter().cloned().partition(|policy| matches!(policy, PolicyRef::Name(_)));
    let mut names = request
        .policies
        .iter()
        .flat_map(|policy| match policy {
            PolicyRef::Name(name) => std::slice::from_ref(name),
            PolicyRef::Inline { policy, .. } => &policy.extends,
        })
        .chain(&own.extends);
    if let Some(name) = names.find(|name| !allowed.contains(name)) {
        return refuse(format!("the policy {name:?}"));
    }
    if named.is_empty() {
        named.extend(allowed.first().cloned().map(PolicyRef::Name));
    }
    let ceiling = policy::layers(library, mode, adapter.clone(), &named, None)?;
    let layers = policy::layers(library, mode, adapter, &[named, inline].concat(), Some(own))?;
    let rules = policy::merge(&layers)?;
    let variable = tighten::overridden_variable(&ceiling, &layers[ceiling.len()..], &request.env);
    match tighten::excess(&policy::merge(&ceiling)?, &rules)
        .or(variable.map(|name| format!("another value of {name}")))
    {
        Some(excess) => refuse(excess),
        // `PATH` is the caller's to choose, so it must not grant anything.
        None => Ok((layers, Rules { toolchains: false, ..rules })),
    }
}
