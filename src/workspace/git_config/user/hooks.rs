//! The user's directories of hooks and of templates. A hook may hold anything, so a run gets one only by a grant.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{
    drivers::bytes_of,
    output::{FileKind, path_of, say, shell_word},
    settings::RunSettings,
    view::{HostFile, View},
};
use crate::{ipc::git::NOTICE_ROLE, workspace::git_config::parse::MAX_FILE};

const HOOKS: &str = "applypatch-msg commit-msg post-applypatch post-checkout post-commit post-index-change post-merge \
                     post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push \
                     pre-rebase pre-receive prepare-commit-msg push-to-checkout reference-transaction sendemail-validate update";
/// The files of a template that git only reads.
const TEMPLATE_FILES: [&str; 3] = ["description", "info/exclude", "info/attributes"];

fn hooks_in(directory: &Path) -> impl Iterator<Item = (&'static str, PathBuf)> {
    let is_executable =
        |path: &Path| fs::metadata(path).is_ok_and(|found| found.permissions().mode() & 0o111 != 0);
    HOOKS.split(' ').map(|name| (name, directory.join(name))).filter(move |(_, path)| is_executable(path))
}

/// The value of `core.hooksPath` for the run. A hook that the run cannot read is replaced by one that says so.
pub fn hooks_path(
    directory: &HostFile,
    view: &View,
    helper: Option<&Path>,
    settings: &mut RunSettings,
) -> Vec<u8> {
    let hooks: Vec<_> = hooks_in(directory.path())
        .filter_map(|(name, path)| Some((name, view.find(&path, directory.is_trusted)?)))
        .collect();
    if directory.is_visible && hooks.iter().all(|(_, hook)| hook.is_visible) {
        return bytes_of(directory.path()).into();
    }
    let place = settings.files.new_name("hooks");
    for (name, hook) in hooks {
        let command = if hook.is_visible {
            [b"exec ", &shell_word(bytes_of(hook.path()))[..], b" \"$@\""].concat()
        } else {
            stand_in(name, &hook, helper, &mut settings.notices)
        };
        settings.files.add(
            &format!("{place}/{name}"),
            FileKind::Script,
            [b"#!/bin/sh\n", &command[..], b"\n"].concat(),
        );
    }
    path_of(&place)
}

fn stand_in(name: &str, hook: &HostFile, helper: Option<&Path>, notices: &mut Vec<String>) -> Vec<u8> {
    let text = hook.read(MAX_FILE).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    // `git lfs install` puts its hooks here. Without them, a push would leave out the large files.
    let for_lfs = format!("git lfs {name} \"$@\"");
    let is_for_lfs =
        |line: &str| line.starts_with("#!") || line.starts_with("command -v git-lfs ") || line == for_lfs;
    let mut lines = Vec::new();
    if text.is_empty() || !text.lines().all(is_for_lfs) {
        let directory = hook.path().parent().unwrap_or(hook.path());
        let message = format!(
            "your git hook {name} did not run, because the run cannot read it; --read {directory:?} lets it run"
        );
        lines.push(say(&message));
        if let Some(helper) = helper {
            let arguments = format!(" {NOTICE_ROLE} {} < /dev/null || true", notices.len());
            lines.push([shell_word(bytes_of(helper)), arguments.into()].concat());
            notices.push(message);
        }
    }
    if text.contains(&for_lfs) {
        lines.push(for_lfs.into());
    }
    lines.join(&b'\n')
}

/// The value of `init.templateDir` for the run, and a warning if a new repository will lack something.
pub fn template(directory: &HostFile, view: &View, settings: &mut RunSettings) -> (Vec<u8>, Option<String>) {
    if directory.is_visible {
        return (bytes_of(directory.path()).into(), None);
    }
    let place = settings.files.new_name("template");
    // git skips a name that starts with a dot, and warns of a directory that is missing.
    settings.files.add(&format!("{place}/.keep"), FileKind::Data, Vec::new());
    let mut is_whole = hooks_in(&directory.path().join("hooks")).next().is_none();
    is_whole &= !directory.path().join("config").exists();
    for name in TEMPLATE_FILES {
        let Some(file) = view.find(&directory.path().join(name), directory.is_trusted) else { continue };
        match file.read(MAX_FILE) {
            Ok(bytes) if file.withheld.is_none() => {
                drop(settings.files.add(&format!("{place}/{name}"), FileKind::Data, bytes))
            }
            _ => is_whole = false,
        }
    }
    let warning = format!(
        "a repository that this run makes lacks the hooks or other files of your init.templateDir; --read {:?} gives them",
        directory.path()
    );
    (path_of(&place), if is_whole { None } else { Some(warning) })
}
