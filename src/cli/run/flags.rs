//! The flags that say what a run gets, and the request that they make.

use std::{
    env,
    ffi::OsString,
    fs, io,
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use nix::sys::stat::{self, umask};

use super::source::SourceFlags;
use crate::{
    cli::{Failure, console},
    client::Client,
    model::{
        Dollars, Env, FilePolicy, HostPattern, Inherited, Limit, Mode, Policy, PolicyRef, PortMapping,
        RunRequest, SettingsSource, Span,
    },
    policy::{self, is_policy_name, parse},
    sys::{disk, inherited},
};

/// All of the environment that goes to a gateway, besides what the request itself asks for.
const SENT_AFAR: [&str; 4] = ["TERM", "COLORTERM", "LANG", "TZ"];

#[derive(clap::Args)]
pub struct Flags {
    /// The directory that the run starts in. Without --workspace, it is also the workspace [default: .]
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// The tree that the run works on, which must hold the directory that it starts in [default: that
    /// directory; for an agent without -C, the top of its repository]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    source: SourceFlags,
    /// edit lets the run write the workspace. plan and review make the workspace read-only [default: edit]
    #[arg(long, hide_possible_values = true, value_name = "edit|plan|review")]
    mode: Option<Mode>,
    /// Add a policy. A value with a / or . in it is a file. Any other value names an installed policy
    #[arg(long, value_name = "NAME|FILE")]
    policy: Vec<String>,
    /// Let the run read this path. A relative path starts at the workspace
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Let the run read and write this path
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// Hide this path or glob from the run, even inside a directory that the run may read
    #[arg(long, value_name = "PATH")]
    deny: Vec<String>,
    /// Let the run connect to this host, such as example.com, '*.example.com:443' or 127.0.0.1:5432
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<HostPattern>,
    /// Ask about any host that is not allowed, on this terminal or in `pinfold approve`
    #[arg(long)]
    ask: bool,
    /// Show a port of the run on this host's loopback. A host port of 0 picks a free one
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<PortMapping>,
    /// Show a port of this host's loopback in the run
    #[arg(long, value_name = "PORT")]
    forward: Vec<NonZeroU16>,
    /// Give the run an environment variable. NAME alone passes your own value, if the variable is set
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// End the run after this long without output. `none` removes the limit [default: 15m, or 10m in plan and
    /// review mode]
    #[arg(long, value_name = "DUR", allow_hyphen_values = true)]
    quiet_timeout: Option<Limit<Span>>,
    /// End the run after this much total time. `none` removes the limit [default: 60m]
    #[arg(long, value_name = "DUR", allow_hyphen_values = true)]
    timeout: Option<Limit<Span>>,
    /// End the run when its models have used this many tokens, such as 500000 or 2M
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    max_tokens: Option<Limit<u64>>,
    /// End the run when its models have cost this many US dollars
    #[arg(long, value_name = "USD", allow_hyphen_values = true)]
    max_cost: Option<Limit<Dollars>>,
    /// Use the private HOME with this name, instead of the workspace's own private HOME
    #[arg(long, value_name = "KEY")]
    home: Option<String>,
    /// user gives an agent your own instructions, settings, skills, hooks and MCP servers, which it cannot change.
    /// none leaves them out [default: user, if the run is as yourself]
    #[arg(long, hide_possible_values = true, value_name = "user|none")]
    settings: Option<SettingsSource>,
    /// Run as this user. The system daemon must allow you to run as the user
    #[arg(long)]
    user: Option<String>,
    /// Give the run a terminal. The run then has no time limit unless you set a limit
    #[arg(short, long)]
    tty: bool,
    /// Save the workspace before and after the run, for `pinfold diff` and `pinfold undo`. pinfold refuses the run if
    /// it cannot [default: for an agent, with only a warning]
    #[arg(long, overrides_with = "no_checkpoint")]
    checkpoint: bool,
    /// Take no checkpoints
    #[arg(long, overrides_with = "checkpoint")]
    no_checkpoint: bool,
}

impl Flags {
    pub fn names_cwd(&self) -> bool {
        self.cwd.is_some()
    }

    pub fn names_place(&self) -> bool {
        self.cwd.is_some() || self.workspace.is_some() || self.source.is_given() || self.user.is_some()
    }

    /// The request, but for its agent or command.
    pub async fn request(self, client: &Client) -> Result<RunRequest, Failure> {
        let mut request = self.request_without_agent(client).await?;
        if client.host().await?.takes_settings {
            request.settings.get_or_insert(SettingsSource::Auto);
            request.checkpoint_by_default = true;
        }
        Ok(request)
    }

    /// For a plain command, this saves a call to the daemon.
    pub async fn request_without_agent(mut self, client: &Client) -> Result<RunRequest, Failure> {
        let source = std::mem::take(&mut self.source);
        let mut request = if client.is_remote() || source.is_given() {
            // These paths are not this machine's to check.
            let (cwd, workspace) = (self.cwd.take(), self.workspace.take());
            RunRequest { cwd: cwd.or(workspace.clone()).unwrap_or_default(), workspace, ..build(self)? }
        } else {
            build(self)?
        };
        if client.is_remote() {
            // Among the request's own values, so that a task keeps them for its later runs.
            let mut given = asked_for(&request)?;
            given.0.append(&mut request.env.0);
            request.env = given;
            request.caller_env = offered_environment(client);
        }
        request.user = user(client, request.user).await?;
        if source.is_given() {
            request.source = Some(source.resolve(client, &request).await?);
        }
        Ok(request)
    }
}

/// Whoever was `named`, or else under the system daemon the user who ran `sudo`.
pub async fn user(client: &Client, named: Option<String>) -> Result<Option<String>, Failure> {
    match sudo_invoker() {
        Some(invoker)
            if named.is_none()
                && client.tenant().is_none()
                && !client.is_remote()
                && client.host().await?.system =>
        {
            Ok(Some(invoker))
        }
        _ => Ok(named),
    }
}

/// Those of this command's variables that the request's own policies pass, or take a credential from. A policy that is
/// installed on another machine must not choose what leaves this one.
fn asked_for(request: &RunRequest) -> Result<Env, Failure> {
    let mut patterns = Vec::new();
    for policy in request.own_policies() {
        patterns.extend(policy.env.pass.iter().cloned());
        patterns.extend(policy.credentials.values().filter_map(|credential| credential.env.clone()));
    }
    let mut asked = policy::env::select(&patterns, &request.caller_env)
        .map_err(|error| Failure::Usage(error.to_string()))?;
    asked.0.remove(Inherited::VARIABLE);
    asked.0.retain(|name, _| request.own_policies().all(|policy| policy.env.set.get(name).is_none()));
    Ok(asked)
}

/// What a run may take from this command's environment. A gateway gets little.
pub fn offered_environment(client: &Client) -> Env {
    let mut offered = own_environment();
    if client.is_remote() {
        offered.0.retain(|name, _| SENT_AFAR.contains(&name.as_str()));
    }
    offered
}

/// With what else a command would inherit from this one.
fn own_environment() -> Env {
    let mut own = Env(env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect());
    own.set(Inherited::VARIABLE, serde_json::to_string(&inherited::own()).unwrap_or_default());
    own
}

fn build(args: Flags) -> Result<RunRequest, Failure> {
    let usage = |text: String| Err(Failure::Usage(text));
    let workspace = args.workspace.map(|named| directory(&named, "as the workspace")).transpose()?;
    let cwd = match (args.cwd, &workspace) {
        (named, None) => directory(&named.unwrap_or(".".into()), "as the workspace")?,
        (Some(named), Some(_)) => directory(&named, "as the directory to start in")?,
        (None, Some(workspace)) => match fs::canonicalize(".") {
            Ok(here) if here.starts_with(workspace) => text(here.into())?.into(),
            _ => workspace.clone(),
        },
    };

    let mut policy = Policy {
        files: FilePolicy { read: args.read, write: args.write, deny: args.deny, ..FilePolicy::default() },
        ..Policy::default()
    };
    policy.network.allow = args.allow_host;
    if args.ask {
        policy.network.ask.extend("*".parse::<HostPattern>());
    }
    policy.network.forward = args.forward;
    policy.network.add_published(args.publish);
    policy.limits.quiet = args.quiet_timeout;
    policy.limits.wall = args.timeout;
    policy.limits.tokens = args.max_tokens;
    policy.limits.cost = args.max_cost;
    let mut given = Env::default();
    for variable in args.env {
        match variable.split_once('=') {
            Some((name, value)) => given.set(name, value),
            None if variable.is_empty() => return usage("-e needs a variable's name".into()),
            None if env::var_os(&variable).is_some_and(|value| value.to_str().is_none()) => {
                return usage(format!("the value of {variable} is not UTF-8, so it cannot be passed"));
            }
            None => policy.env.pass.push(variable),
        }
    }
    Ok(RunRequest {
        cwd,
        workspace,
        tty: args.tty,
        tty_size: if args.tty { console::size() } else { None },
        mode: args.mode,
        policies: args.policy.into_iter().map(policy_ref).collect::<Result<_, _>>()?,
        policy: Some(policy),
        env: given,
        caller_env: own_environment(),
        home: args.home,
        settings: args.settings,
        user: args.user,
        umask: Some(own_umask()),
        checkpoint: (args.checkpoint || args.no_checkpoint).then_some(args.checkpoint),
        ..RunRequest::default()
    })
}

/// The real path of the directory that was `named` for this `purpose`.
pub fn directory(named: &Path, purpose: &str) -> Result<PathBuf, Failure> {
    let real = fs::canonicalize(named)
        .and_then(|real| if real.is_dir() { Ok(real) } else { Err(io::ErrorKind::NotADirectory.into()) })
        .map_err(|error| Failure::Usage(format!("cannot use {named:?} {purpose}: {error}")))?;
    Ok(text(real.into())?.into())
}

/// It can only be read by setting it.
fn own_umask() -> u32 {
    let mask = umask(stat::Mode::all());
    umask(mask);
    mask.bits() as _
}

pub fn text(word: OsString) -> Result<String, Failure> {
    word.into_string().map_err(|word| {
        Failure::Usage(format!("{word:?} is not UTF-8, as a run's arguments and paths must be"))
    })
}

/// A bare name is never looked for in the current directory, where an agent could have left such a file.
fn policy_ref(name: String) -> Result<PolicyRef, Failure> {
    if is_policy_name(&name) {
        return Ok(PolicyRef::Name(name));
    }
    read_policy(&name, Path::new(&name))
}

pub fn read_policy(name: &str, path: &Path) -> Result<PolicyRef, Failure> {
    let bytes = disk::read_limited(path, parse::MAX_FILE);
    let bytes = bytes.map_err(|error| Failure::Usage(format!("cannot read the policy {name}: {error}")))?;
    Ok(PolicyRef::Inline { policy: parse::toml(name, &bytes)?, name: name.into() })
}

/// The user who ran `sudo pinfold`.
fn sudo_invoker() -> Option<String> {
    env::var("SUDO_USER")
        .ok()
        .filter(|user| nix::unistd::geteuid().is_root() && !user.is_empty() && user != "root")
}
