//! Gives a shim's run the directories and files that the CLI's arguments name.

use std::{
    fs::{self, File},
    io,
    path::{Component, Path, PathBuf},
};

use super::arguments::values;
use crate::{
    cli::{Failure, run},
    model::{CliFlags, FilePolicy, Mode, RunRequest},
};

/// Starts the run in the directory that `args` name, if they name one, so that the caller's own stays out of reach.
/// Each path that would then lead elsewhere is spelled out.
pub fn enter_directory(
    request: &mut RunRequest,
    args: &mut [String],
    flags: &CliFlags,
) -> Result<(), Failure> {
    let started_in = request.cwd.clone();
    // Inside, `~` is the private home.
    if let Some(home) = request.caller_env.get("HOME") {
        let all = [&flags.cwd[..], &flags.read, &flags.write, &flags.output, &flags.logs].concat();
        for value in values(args, &all, flags).iter().rev() {
            if let Some(rest) = value.text(args).strip_prefix("~/") {
                value.replace(args, &format!("{home}/{rest}"));
            }
        }
    }
    let Some(named) = values(args, &flags.cwd, flags).pop() else { return Ok(()) };
    request.cwd = run::directory(&started_in.join(named.text(args)), "as the directory to work in")?;
    named.replace(args, &request.cwd.to_string_lossy());
    for value in values(args, &flags.unmoved, flags).iter().rev() {
        value.replace(args, &full_path(&started_in, value.text(args)).to_string_lossy());
    }
    Ok(())
}

/// The empty files that were made so that they could be granted. Dropping this removes those that are still empty.
#[derive(Default)]
pub struct Placeholders(Vec<PathBuf>);

impl Drop for Placeholders {
    fn drop(&mut self) {
        for path in &self.0 {
            if path.symlink_metadata().is_ok_and(|found| found.len() == 0) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// What the run needs beyond its workspace. A value that names nothing may be JSON, and is left for the CLI to judge.
pub fn for_arguments(
    request: &RunRequest,
    args: &[String],
    flags: &CliFlags,
) -> Result<(FilePolicy, Placeholders), Failure> {
    let named = |wanted| named_paths(&request.cwd, args, wanted, flags);
    let workspace = request.workspace.as_ref().unwrap_or(&request.cwd);
    let may_edit = request.mode.unwrap_or_default() == Mode::Edit;
    let mut read = named(&flags.read)?;
    let mut write = named(&flags.write)?;
    if !may_edit {
        read.append(&mut write);
    }
    write.retain(|path| path.exists() && !is_inside(path, workspace));

    let mut placeholders = Placeholders::default();
    let is_writable = |path: &Path, write: &[PathBuf]| {
        may_edit && is_inside(path, workspace) || write.iter().any(|top| is_inside(path, top))
    };
    let cannot_make = |path: &Path, error| Failure::Usage(format!("cannot make {path:?}: {error}"));
    for path in named(&flags.logs)? {
        if !is_writable(&path, &write) {
            fs::create_dir_all(&path).map_err(|error| cannot_make(&path, error))?;
            write.push(path);
        }
    }
    for path in named(&flags.output)? {
        if is_writable(&path, &write) {
            continue;
        }
        match File::create_new(&path) {
            Ok(_) => placeholders.0.push(path.clone()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !path.is_dir() => {}
            Err(error) => return Err(cannot_make(&path, error)),
        }
        write.push(path);
    }
    // A rule for reading would take away the right to write.
    read.retain(|path| path.exists() && !is_inside(path, workspace) && !is_writable(path, &write));

    let rules = |paths: Vec<PathBuf>| paths.iter().map(|it| globset::escape(&it.to_string_lossy())).collect();
    Ok((FilePolicy { read: rules(read), write: rules(write), ..FilePolicy::default() }, placeholders))
}

fn named_paths(
    cwd: &Path,
    args: &[String],
    wanted: &[String],
    flags: &CliFlags,
) -> Result<Vec<PathBuf>, Failure> {
    let mut paths = Vec::new();
    for value in values(args, wanted, flags) {
        let text = value.text(args);
        if matches!(text, "" | "/dev/null" | "/dev/stdin" | "/dev/stdout" | "/dev/stderr") {
            continue;
        }
        if text.starts_with("/dev/fd/") || text.starts_with("/proc/self/") {
            return Err(Failure::Usage(format!(
                "{} names {text}, and a run gets only stdin, stdout and stderr; name a file",
                value.flag
            )));
        }
        // To copilot, `@` says that the value is a file and not JSON.
        let unmarked =
            text.strip_prefix('@').filter(|_| !cwd.join(text).exists() && flags.read.contains(value.flag));
        paths.push(full_path(cwd, unmarked.unwrap_or(text)));
    }
    Ok(paths)
}

/// No link is followed here, since the keeper must see one that an agent has left. `start` has no links.
fn full_path(start: &Path, named: &str) -> PathBuf {
    let mut path = start.to_owned();
    let mut parts = Path::new(named).components().filter(|part| *part != Component::CurDir).peekable();
    while parts.next_if_eq(&Component::ParentDir).is_some() {
        path.pop();
    }
    path.extend(parts);
    path
}

fn is_inside(path: &Path, top: &Path) -> bool {
    path.strip_prefix(top).is_ok_and(|rest| rest.components().all(|part| part != Component::ParentDir))
}
