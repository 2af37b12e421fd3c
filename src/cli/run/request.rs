//! Turns the flags of `pinfold run` into a request.

use std::{env, ffi::OsString, fs, io, path::Path};

use nix::sys::stat::{Mode, umask};

use super::Args;
use crate::{
    cli::Failure,
    model::{Env, FilePolicy, Policy, PolicyRef, RunFilter, RunRequest, shell_words},
    policy::{is_policy_name, parse},
    sys::disk,
};

pub fn build(args: Args) -> Result<RunRequest, Failure> {
    let usage = |text: String| Err(Failure::Usage(text));
    if !args.before_dashes.is_empty() {
        let words = shell_words(&args.before_dashes);
        return usage(format!(
            "this version of pinfold has no adapters or named agents; to run a command, put -- before it: pinfold run -- {words}"
        ));
    }
    if args.command.is_empty() {
        return usage(
            "there is no command to run; give one after --, as in: pinfold run -- make test".into(),
        );
    }
    let cwd = fs::canonicalize(&args.cwd)
        .and_then(|cwd| if cwd.is_dir() { Ok(cwd) } else { Err(io::ErrorKind::NotADirectory.into()) });
    let cwd =
        cwd.map_err(|error| Failure::Usage(format!("cannot use {:?} as the workspace: {error}", args.cwd)))?;

    let mut policy = Policy {
        files: FilePolicy { read: args.read, write: args.write, deny: args.deny },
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
    let offered = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Ok(RunRequest {
        cwd: text(cwd.into())?.into(),
        command: args.command.into_iter().map(text).collect::<Result<_, _>>()?,
        mode: args.mode,
        policies: args.policy.into_iter().map(policy_ref).collect::<Result<_, _>>()?,
        policy: Some(policy),
        env: given,
        caller_env: Env(offered.collect()),
        home: args.home,
        user: args.user,
        labels: args
            .label
            .iter()
            .map(|label| RunFilter::label(label))
            .map(|(name, value)| (name, value.unwrap_or_default()))
            .collect(),
        umask: Some(own_umask()),
        ..RunRequest::default()
    })
}

/// It can only be read by setting it.
fn own_umask() -> u32 {
    let mask = umask(Mode::all());
    umask(mask);
    mask.bits()
}

fn text(word: OsString) -> Result<String, Failure> {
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
pub fn sudo_invoker() -> Option<String> {
    env::var("SUDO_USER")
        .ok()
        .filter(|user| nix::unistd::geteuid().is_root() && !user.is_empty() && user != "root")
}
