//! A run's private home: which one it is, and what it must hold before the command starts.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Read},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, openat, readlinkat, renameat},
    sys::stat::{Mode, mkdirat},
    unistd::{UnlinkatFlags, symlinkat, unlinkat},
};

use super::logger::RunLogger;
use crate::{
    adapter,
    home::{
        RunHome,
        entries::{NO_LINK, create, make_directory},
        setup,
    },
    ipc::launch::Launch,
    model::{Access, AgentSpec, Concern, Env, EventKind, Origin, Purpose, clip, hex_digest},
    sandbox::{ResolveError, Resolved, Seed},
    sys::disk,
    workspace::walk::walk,
};

/// Of a file in which pinfold sets some lines.
const MAX_SETTINGS: u64 = 1 << 20;

/// The runs of one adapter share one, as do the plain commands in one workspace, unless they name another.
pub fn make(launch: &Launch, workspace: &Path) -> io::Result<(PathBuf, Option<RunHome>)> {
    let workspace = launch.spec.former_cwd.as_deref().unwrap_or(workspace);
    let name = match (&launch.spec.home, &launch.spec.assignment) {
        (Some(key), _) => format!("named-{key}"),
        (None, Some(assignment)) => adapter::home_name(&assignment.adapter),
        (None, None) => hex_digest(&[workspace.as_os_str().as_bytes()])[..24].into(),
    };
    let home = launch.homes.join(name);
    let failed = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot make the private home {home:?}: {error}"))
    };
    disk::make_dirs(&home, 0o700).map_err(failed)?;
    let mut run_home = None;
    if let Some(assignment) = &launch.spec.assignment {
        // So that no other run sees a file half made, and takes the rest for tampering.
        let turn = File::open(&launch.homes).map_err(failed)?;
        turn.lock().map_err(failed)?;
        // A mount can only protect what exists. One that cannot be made is left to be watched.
        for (path, text) in &assignment.settings {
            let _ = seed(&home, path, text);
        }
        if let Some(cli) = assignment.layout {
            // Each probe has a new workspace.
            let project = match assignment.purpose {
                Purpose::Probe => PathBuf::new(),
                _ => walk(assignment.project.as_deref().unwrap_or(workspace)).real,
            };
            run_home = Some(RunHome::take(&launch.spec, assignment, cli, &home, &project).map_err(failed)?);
        }
    }
    Ok((home, run_home))
}

/// Has the proxy hold the secrets of the user's settings, and follow the settings to their provider.
pub fn add_credentials(launch: &mut Launch, resolved: &mut Resolved) {
    let credentials = &mut launch.spec.rules.network.credentials;
    for key in
        credentials.iter_mut().filter(|it| matches!(it.origin, Origin::Adapter(_)) && it.bound.is_none())
    {
        key.scope.hosts.extend_from_slice(&resolved.setup.provider_hosts);
    }
    for (credential, value) in resolved.setup.credentials.drain(..) {
        launch.values.credentials.set(&credential.name, value);
        credentials.push(credential);
    }
}

/// Lays out the run's own home, once the proxy has made the `placeholders`.
pub fn fill(home: &RunHome, resolved: &mut Resolved, placeholders: &Env) -> io::Result<()> {
    let mut files = std::mem::take(&mut resolved.setup.files);
    for file in files.values_mut() {
        setup::fill_in(file, placeholders);
    }
    if let Some((name, directory)) = home.login_variable(&files) {
        resolved.env.set(name, directory.to_string_lossy());
    }
    resolved.setup.warnings.extend_from_slice(&home.warnings);
    let failed = |error| io::Error::other(format!("cannot make the run's home {:?}: {error}", home.path));
    home.fill(&files).map_err(failed)
}

/// Makes `path` unless it is there.
fn seed(home: &Path, path: &str, text: &str) -> io::Result<()> {
    let (directories, file) = path.rsplit_once('/').unwrap_or(("", path));
    let directory = make_directory(home, directories.as_ref())?;
    if !file.is_empty() {
        create(&directory, file.as_ref(), text.as_bytes())?;
    }
    Ok(())
}

/// Puts the run's [seeds](Resolved::seeds) in `home`. The run gets a warning of the first that fails.
pub fn plant(home: &Path, resolved: &mut Resolved) {
    // Most homes have no such directory, and a link that stays leads nowhere.
    let _ = tidy_ssh(home, resolved);
    let mut failure = None;
    for siblings in resolved.seeds.chunk_by(|(one, _), (next, _)| one.parent() == next.parent()) {
        let parent = siblings[0].0.parent().unwrap_or("".as_ref());
        match make_directory(home, parent) {
            Ok(directory) => {
                for (path, seed) in siblings {
                    if let Err(error) = plant_one(&directory, path.file_name().unwrap_or_default(), seed) {
                        failure.get_or_insert((home.join(path), error));
                    }
                }
            }
            Err(error) => failure = failure.or(Some((home.join(parent), error))),
        }
    }
    if let Some((path, error)) = failure {
        resolved.warnings.push(format!(
            "a tool may not find what you have installed or set for it, because pinfold cannot make {path:?}: {error}; \
             remove what is there, or choose another private home with --home"
        ));
    }
}

/// Other runs may be using the home, so an entry changes in one step, and only if it differs.
fn plant_one(directory: &OwnedFd, name: &OsStr, seed: &Seed) -> io::Result<()> {
    let draft = OsString::from(format!(".pinfold-{}", std::process::id()));
    let discard = || unlinkat(directory, &*draft, UnlinkatFlags::NoRemoveDir);
    match seed {
        Seed::Link(target) => match readlinkat(directory, name) {
            Ok(found) if found == target.as_os_str() => return Ok(()),
            // A run has put its own there.
            Err(Errno::EINVAL) => return Ok(()),
            _ => {
                let _ = discard();
                symlinkat(target, directory, &*draft)?;
            }
        },
        Seed::File(bytes) => {
            let mut found = Vec::new();
            if let Ok(file) = openat(directory, name, NO_LINK | OFlag::O_NONBLOCK, Mode::empty())
                && File::from(file).take(bytes.len() as u64 + 1).read_to_end(&mut found).is_ok()
                && found == *bytes
            {
                return Ok(());
            }
            let _ = discard();
            create(directory, &draft, bytes)?;
        }
        Seed::Setting { key, rest } => {
            let (found, line) = (read_settings(directory, name)?, format!("{key}{rest}"));
            if found.lines().any(|it| it == line) {
                return Ok(());
            }
            // First, since a later line could be inside a table.
            let others = found.split_inclusive('\n').filter(|it| !it.starts_with(key));
            let _ = discard();
            create(directory, &draft, format!("{line}\n{}", String::from_iter(others)).as_bytes())?;
        }
        Seed::Settings(text) => {
            let record = Seed::record_of(name.as_ref()).into_os_string();
            let (found, earlier) = (read_settings(directory, name)?, read_settings(directory, &record)?);
            let merged = text.clone() + &other_settings(&found, &format!("{earlier}\n{text}"));
            plant_one(directory, name, &Seed::File(merged.into()))?;
            return plant_one(directory, &record, &Seed::File(text.clone().into()));
        }
        Seed::Directory => {
            return match mkdirat(directory, name, Mode::S_IRWXU) {
                Ok(()) | Err(Errno::EEXIST) => Ok(()),
                Err(error) => Err(error.into()),
            };
        }
    }
    if let Err(error) = renameat(directory, &*draft, directory, name) {
        let _ = discard();
        return Err(error.into());
    }
    Ok(())
}

/// The settings in `found` whose keys are not in `replaced`. An indented line belongs to the line before it.
fn other_settings(found: &str, replaced: &str) -> String {
    fn key(line: &str) -> &str {
        line.split(['=', ' ', '\t']).next().unwrap_or_default()
    }
    let keys: HashSet<_> = replaced.lines().map(key).collect();
    let (mut others, mut is_other) = (String::new(), true);
    for line in found.lines() {
        if !key(line).is_empty() && key(line) != "-" {
            is_other = !keys.contains(key(line));
        }
        if is_other {
            others += &format!("{line}\n");
        }
    }
    others
}

/// Removes the links that earlier runs got to files in `~/.ssh` which this run cannot read, unless one of those runs
/// is live. Under Landlock, ssh would complain of each.
fn tidy_ssh(home: &Path, resolved: &mut Resolved) -> io::Result<()> {
    let has_links = resolved.seeds.iter().any(|(path, _)| path.starts_with(".ssh"));
    if has_links {
        make_directory(home, ".ssh".as_ref())?;
    }
    let directory =
        File::from(openat(File::open(home)?, ".ssh", NO_LINK | OFlag::O_DIRECTORY, Mode::empty())?);
    let turn = File::open(home.join(".."))?;
    turn.lock()?;
    if directory.try_lock().is_ok() {
        let plan = &resolved.plan;
        let entries =
            plan.real_homes.iter().flat_map(|home| fs::read_dir(home.join(".ssh"))).flatten().flatten();
        for name in entries.map(|entry| entry.file_name()).chain(["known_hosts2".into()]) {
            if let Ok(target) = readlinkat(&directory, &*name).map(PathBuf::from)
                && target.is_absolute()
                && plan.access(&target) == Access::Deny
            {
                unlinkat(&directory, &*name, UnlinkatFlags::NoRemoveDir)?;
            }
        }
        directory.unlock()?;
    }
    if has_links && directory.try_lock_shared().is_ok() {
        resolved.ssh_lock = Some(directory);
    }
    Ok(())
}

/// Empty if there is no such file.
fn read_settings(directory: &OwnedFd, name: &OsStr) -> io::Result<String> {
    let mut text = String::new();
    match openat(directory, name, NO_LINK | OFlag::O_NONBLOCK, Mode::empty()) {
        Ok(file) => File::from(file).take(MAX_SETTINGS + 1).read_to_string(&mut text)?,
        Err(Errno::ENOENT) => 0,
        Err(error) => return Err(error.into()),
    };
    if text.len() as u64 > MAX_SETTINGS {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(text)
}

/// Whether one of the variables that can hold the CLI's credential does.
pub fn has_key(Launch { spec, values, .. }: &Launch, agent: &AgentSpec) -> bool {
    let mut credentials = spec.rules.network.credentials.iter();
    credentials.any(|it| agent.keys.contains(&it.env) && values.credentials.get(&it.name).is_some())
        || agent.keys.iter().any(|key| values.env.get(key).is_some_and(|value| !value.is_empty()))
}

/// The CLI has told its user that the change is saved.
pub fn warn_of_changed_servers(run_home: &RunHome, logger: &RunLogger) {
    let changed = run_home.changed_servers().join(", ");
    if !changed.is_empty() {
        let message = format!(
            "the change to the MCP servers ({}) ends with this run, since a run cannot change your settings; \
             make it with the agent CLI outside pinfold",
            clip(&changed, 200)
        );
        logger.event(&EventKind::concern(Concern::Settings, message));
    }
}

/// Without a credential, an unattended CLI retries for minutes or waits for someone to sign in.
pub fn check_credential(launch: &Launch, home: &Path) -> Result<(), ResolveError> {
    let Some(assignment) =
        launch.spec.assignment.as_ref().filter(|it| it.purpose == Purpose::Work && !it.passthrough)
    else {
        return Ok(());
    };
    let has_one = launch.values.providers.is_chosen
        || has_key(launch, assignment)
        || assignment.logins.iter().any(|file| home.join(file).symlink_metadata().is_ok());
    if has_one {
        return Ok(());
    }
    match assignment.keys.first() {
        Some(key) => {
            let home = launch.spec.home.as_ref().map(|name| format!(" --home {name}")).unwrap_or_default();
            Err(ResolveError::NoCredential { adapter: assignment.adapter.clone(), key: key.clone(), home })
        }
        None => Ok(()),
    }
}
