//! Says why a command did not start, from what init can see of it.

use std::{
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::{
    model::shell_words,
    workspace::walk::{Walked, walk},
};

/// The sentence, and the exit code that a shell would give. `search` is the run's `PATH`.
pub fn explain(program: &str, search: &str, error: &io::Error, confined: bool) -> (String, u8) {
    let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    let remedy =
        if confined { ". If it is there outside the sandbox, grant its directory with --read" } else { "" };
    let Some(path) = find(program, search) else {
        return (format!("{program:?}: command not found{remedy}"), 127);
    };
    let found = path.metadata().ok();
    let is_program = found.as_ref().map(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
    let cause = match (error.kind(), is_program) {
        (_, Some(false)) => "it is not an executable file".into(),
        (io::ErrorKind::NotFound, Some(true)) => format!("its interpreter was not found{remedy}"),
        (io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied, _) if path.is_symlink() => {
            beyond_link(&walk(&path), confined)
        }
        (io::ErrorKind::PermissionDenied, _) => format!("{error}{remedy}"),
        _ => error.to_string(),
    };
    (format!("cannot run {program:?}: {cause}"), code)
}

/// A link counts, wherever it leads.
fn find(program: &str, search: &str) -> Option<PathBuf> {
    let found = if program.contains('/') {
        Some(PathBuf::from(program)).filter(|path| path.symlink_metadata().is_ok())
    } else {
        (search.split(':').map(|directory| Path::new(directory).join(program)))
            .find(|path| path.symlink_metadata().is_ok_and(|found| !found.is_dir()))
    };
    std::path::absolute(found?).ok()
}

/// A link in a writable place grants nothing, since an agent could have made it. A venv's Python is one.
fn beyond_link(Walked { real, .. }: &Walked, confined: bool) -> String {
    if !confined {
        return format!("it is a link to {real:?}, which is missing or out of reach");
    }
    let directory = real.parent().unwrap_or(real);
    let installation = directory.parent().filter(|_| directory.ends_with("bin")).unwrap_or(directory);
    let flag = shell_words(&["--read".into(), installation.to_string_lossy().into()]);
    format!(
        "it is a link to {real:?}, which is missing or not granted. If that is what you meant to run, add {flag}"
    )
}
