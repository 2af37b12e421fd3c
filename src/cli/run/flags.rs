//! The flags that say what a run gets, and the request that they make.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use nix::sys::stat::{self, umask};

use crate::{
    cli::{Failure, console},
    client::Client,
    model::{Env, FilePolicy, HostPattern, Limit, Mode, Policy, PolicyRef, RunRequest, Span},
    policy::{is_policy_name, parse},
    sys::disk,
};

#[derive(clap::Args)]
pub struct Flags {
    /// The workspace, where the command starts [default: .]
    #[arg(short = 'C', long, value_name = "DIR")]
    pub(super) cwd: Option<PathBuf>,
    /// Whether the workspace is writable (edit, the default) or not
    #[arg(long, hide_possible_values = true, value_name = "edit|plan|review")]
    mode: Option<Mode>,
    /// Add a policy: the name of an installed one, or a file (with a / or . in it)
    #[arg(long, value_name = "NAME|FILE")]
    policy: Vec<String>,
    /// Let it read this path; a relative one starts at the workspace
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Let it read and write this path
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// Hide this path or glob, even inside one that is granted
    #[arg(long, value_name = "PATH")]
    deny: Vec<String>,
    /// Let it reach this host: example.com, '*.example.com:443' or 127.0.0.1:5432
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<HostPattern>,
    /// Pass a variable from this environment if it is set, or set it
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// End it after this long without output, or `none` [default: 15m]
    #[arg(long, value_name = "DUR", allow_hyphen_values = true)]
    quiet_timeout: Option<Limit<Span>>,
    /// End it after this long in all, or `none` [default: 60m]
    #[arg(long, value_name = "DUR", allow_hyphen_values = true)]
    timeout: Option<Limit<Span>>,
    /// Use the private HOME of this name, and not the workspace's own
    #[arg(long, value_name = "KEY")]
    home: Option<String>,
    /// Run as this user, where the system daemon allows it
    #[arg(long)]
    user: Option<String>,
    /// Give it a terminal, and no time limit unless one is asked for
    #[arg(short, long)]
    tty: bool,
}

impl Flags {
    /// The request, but for its command.
    pub async fn request(self, client: &Client) -> Result<RunRequest, Failure> {
        let request = build(self)?;
        Ok(RunRequest { user: user(client, request.user.clone()).await?, ..request })
    }
}

/// Whoever was `named`, or else under the system daemon the user who ran `sudo`.
pub async fn user(client: &Client, named: Option<String>) -> Result<Option<String>, Failure> {
    match sudo_invoker() {
        Some(invoker) if named.is_none() && client.host().await?.system => Ok(Some(invoker)),
        _ => Ok(named),
    }
}

pub fn own_environment() -> Env {
    Env(env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect())
}

fn build(args: Flags) -> Result<RunRequest, Failure> {
    let usage = |text: String| Err(Failure::Usage(text));
    let named = args.cwd.unwrap_or(".".into());
    let cwd = fs::canonicalize(&named)
        .and_then(|cwd| if cwd.is_dir() { Ok(cwd) } else { Err(io::ErrorKind::NotADirectory.into()) });
    let cwd =
        cwd.map_err(|error| Failure::Usage(format!("cannot use {named:?} as the workspace: {error}")))?;

    let mut policy = Policy {
        files: FilePolicy { read: args.read, write: args.write, deny: args.deny, ..FilePolicy::default() },
        ..Policy::default()
    };
    policy.network.allow = args.allow_host;
    (policy.limits.quiet, policy.limits.wall) = (args.quiet_timeout, args.timeout);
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
        cwd: text(cwd.into())?.into(),
        tty: args.tty,
        tty_size: console::size().filter(|_| args.tty),
        mode: args.mode,
        policies: args.policy.into_iter().map(policy_ref).collect::<Result<_, _>>()?,
        policy: Some(policy),
        env: given,
        caller_env: own_environment(),
        home: args.home,
        user: args.user,
        umask: Some(own_umask()),
        ..RunRequest::default()
    })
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
    let bytes = disk::read_limited(Path::new(&name), parse::MAX_FILE);
    let bytes = bytes.map_err(|error| Failure::Usage(format!("cannot read the policy {name}: {error}")))?;
    Ok(PolicyRef::Inline { policy: parse::toml(&name, &bytes)?, name })
}

/// The user who ran `sudo pinfold`.
fn sudo_invoker() -> Option<String> {
    env::var("SUDO_USER")
        .ok()
        .filter(|user| nix::unistd::geteuid().is_root() && !user.is_empty() && user != "root")
}
