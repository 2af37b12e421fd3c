//! Explains a removal or a rename that failed because the sandbox has made a mount point of a protected path.

use super::git_verdict::flag;
use crate::{
    model::{Access, Backend, Denial, DenialKind, Grant, Plan},
    workspace::walk::walk,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MountComplaint {
    /// A program could not remove, replace or rename this path.
    Busy(String),
    /// git could not rename this path into another mount.
    CrossDevice(String),
}

impl MountComplaint {
    pub fn in_line(line: &str) -> Option<Self> {
        let lower = line.to_ascii_lowercase();
        let path =
            || line.split(['\'', '"', '‘', '’']).nth(1).filter(|it| !it.contains('\0')).map(String::from);
        // After this error git goes on with the old file, and may exit with 0.
        let is_gits_unlink = lower.contains("unable to unlink") && lower.contains("read-only file system");
        if lower.contains("resource busy") || is_gits_unlink {
            path().map(Self::Busy)
        } else if lower.contains("fatal: renaming") && lower.contains("cross-device link") {
            path().map(Self::CrossDevice)
        } else {
            None
        }
    }
}

pub fn behind(backend: &Backend, plan: &Plan, complaint: &MountComplaint) -> Option<Denial> {
    if !backend.features().uses_mounts {
        return None;
    }
    let (MountComplaint::Busy(named) | MountComplaint::CrossDevice(named)) = complaint;
    let path = walk(&plan.cwd.join(named)).real;
    let start = Denial::OF_MOUNT;
    let (rule, remedy) = if let MountComplaint::CrossDevice(_) = complaint {
        plan.covers().next()?;
        (
            format!("{start}each protected or denied path, so git cannot rename a file into or out of it"),
            "use `mv` and `git add` instead".into(),
        )
    } else if let Some(cover) = plan.covers().find(|cover| path.starts_with(&cover.path)) {
        (format!("{start}{}, which is {}", cover.path.display(), state(cover)), remedy_for(cover))
    } else {
        let cover = plan.covers().find(|cover| cover.path.starts_with(&path))?;
        (
            format!("{start}{}, because {} in it is {}", path.display(), cover.path.display(), state(cover)),
            "to remove or rename it, run the command outside the sandbox".into(),
        )
    };
    Some(Denial {
        kind: DenialKind::File,
        target: path.to_string_lossy().into(),
        command: Vec::new(),
        rule,
        remedy,
        allowed_by: None,
        inferred: true,
        incidental: false,
    })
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
    let is_in_work_tree = !cover.path.iter().any(|name| name == ".git");
    if cover.access == Access::Read && !cover.is_dir && is_in_work_tree {
        format!("remove it with `git rm` or `git clean`, or {lift}")
    } else {
        lift
    }
}
