//! Explains a removal or a rename that failed because the sandbox has made a mount point of a protected path.

use super::git_verdict::flag;
use crate::{
    model::{Access, Backend, Denial, DenialKind, Grant, Plan, shell_words},
    workspace::walk::walk,
};

const STALE: [&str; 3] = ["were left despite sparse patterns", "not uptodate", "does not match index"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MountComplaint {
    /// A program could not remove, replace or rename this path.
    Busy(String),
    /// git could not rename this path into another mount.
    CrossDevice(String),
    /// git took a file for changed without looking at its contents.
    Stale,
    /// git could not read this file, which it may have removed earlier.
    Unreadable(String),
    /// git could not add this path, because it is no ordinary file.
    NotAFile(String),
}

impl MountComplaint {
    pub fn path(&self) -> &str {
        match self {
            Self::Busy(path) | Self::CrossDevice(path) | Self::Unreadable(path) | Self::NotAFile(path) => {
                path
            }
            Self::Stale => "",
        }
    }

    pub fn in_line(line: &str) -> Option<Self> {
        let lower = line.to_ascii_lowercase();
        let path =
            || line.split(['\'', '"', '‘', '’']).nth(1).filter(|it| !it.contains('\0')).map(String::from);
        // After this error git goes on with the old file, and may exit with 0.
        let is_gits_unlink = lower.contains("unable to unlink") && lower.contains("read-only file system");
        let between = |before: &str, after: &str| {
            Some(line.strip_prefix(before)?.split_once(after)?.0.replace('\0', ""))
        };
        let unquoted = between("", " already exists, no checkout")
            .or(between("tar: ", ": Cannot open: File exists"))
            .or(between("warning: failed to remove ", ": Device or resource busy"));
        if let Some(path) = unquoted {
            Some(Self::Busy(path))
        } else if let Some(path) = between("error: ", ": can only add regular files")
            .or(between("error: ", ": unsupported file type"))
        {
            Some(Self::NotAFile(path))
        } else if lower.starts_with("error: open(") && lower.contains("permission denied") {
            path().map(Self::Unreadable)
        } else if lower.contains("resource busy")
            || is_gits_unlink
            || lower.contains("could not remove submodule work")
        {
            path().map(Self::Busy)
        } else if lower.contains("fatal: renaming") && lower.contains("cross-device link") {
            path().map(Self::CrossDevice)
        } else if STALE.iter().any(|words| lower.contains(words)) {
            Some(Self::Stale)
        } else {
            None
        }
    }
}

pub fn behind(backend: &Backend, plan: &Plan, complaint: &MountComplaint) -> Option<Denial> {
    if !backend.features().uses_mounts {
        return None;
    }
    let (path, what, remedy) = match complaint {
        MountComplaint::Stale => {
            let is_in_work_tree = |cover: &&Grant| {
                cover.access == Access::Read && cover.path.starts_with(&plan.workspace) && !is_in_git(cover)
            };
            let path = plan.covers().find(is_in_work_tree)?.path.clone();
            let what = format!("{}, where git may take a private copy for a changed file", path.display());
            (path, what, "if git names such a file, run `git status`, and then the command again".into())
        }
        MountComplaint::Unreadable(named) => {
            let path = walk(&plan.cwd.join(named)).real;
            plan.covers().find(|cover| cover.path == path && cover.access == Access::Read)?;
            let what = format!("{}, so an empty file stays where git has removed it", path.display());
            (
                path,
                what,
                "`git rm --cached` records the removal, and .git/info/exclude hides the empty file".into(),
            )
        }
        MountComplaint::NotAFile(named) => {
            let cover =
                plan.covers().find(|cover| cover.access == Access::Deny && cover.path.ends_with(named))?;
            let what = format!("{}, which is denied, so git cannot add it", cover.path.display());
            let others = shell_words(&[format!(":!{named}")]);
            (
                cover.path.clone(),
                what,
                format!("add the other files, as with `git add -A -- {others}`, and commit without -a"),
            )
        }
        MountComplaint::CrossDevice(named) => {
            plan.covers().next()?;
            let what = "each protected or denied path, so git cannot rename a file into or out of it".into();
            (walk(&plan.cwd.join(named)).real, what, "use `mv` and `git add` instead".into())
        }
        MountComplaint::Busy(named) => {
            let mut path = walk(&plan.cwd.join(named)).real;
            // A program that walks a tree by descriptors has only the last name.
            if !path.exists() {
                let named_so = plan.covers().filter(|cover| cover.path.ends_with(named));
                path = named_so.max_by_key(|cover| cover.path.components().count())?.path.clone();
            }
            if let Some(cover) = plan.covers().find(|cover| Some(*cover) == plan.rule_for(&path)) {
                (path, format!("{}, which is {}", cover.path.display(), state(cover)), remedy_for(cover))
            } else {
                let cover = plan.covers().find(|cover| cover.path.starts_with(&path))?;
                let what =
                    format!("{}, because {} in it is {}", path.display(), cover.path.display(), state(cover));
                (path, what, "it cannot be renamed, and can be removed only in part; run the command outside the sandbox".into())
            }
        }
    };
    Some(Denial {
        kind: DenialKind::File,
        target: path.to_string_lossy().into(),
        command: Vec::new(),
        rule: format!("{}{what}", Denial::OF_MOUNT),
        remedy,
        allowed_by: None,
        inferred: true,
        incidental: false,
        live_remedy: None,
    })
}

fn is_in_git(cover: &Grant) -> bool {
    cover.path.iter().any(|name| name == ".git")
}

fn state(cover: &Grant) -> &'static str {
    if cover.access == Access::Deny { "denied" } else { "protected" }
}

fn remedy_for(cover: &Grant) -> String {
    let lift = if !cover.origin.is_built_in() {
        format!("remove the rule from {}", cover.origin)
    } else if cover.access == Access::Deny {
        "run the command outside the sandbox".into()
    } else {
        format!("lift the protection with {}", flag(Access::Write, &cover.path))
    };
    if cover.access == Access::Read && !cover.is_dir && !is_in_git(cover) {
        format!("only git can remove it, as with `git rm`, and a rename needs a `cp` first; or {lift}")
    } else {
        lift
    }
}
