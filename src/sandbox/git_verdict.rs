//! Finds what git lacked in a run, from git's own complaint, and the flag that would mend it. An agent may have written
//! the files that name these places, so pinfold only ever suggests the flag.

use std::path::{Path, PathBuf};

use super::verdict::{self, Complaint};
use crate::{
    model::{Access, Backend, Denial, DenialKind, Plan, PolicyLine, shell_words},
    workspace::{
        git::{self, Repository},
        walk::walk,
    },
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GitComplaint {
    /// git found no repository above the directory that it was started in.
    NoRepository,
    /// git could not use the git directory that a `.git` file names. Some versions say which one.
    GitDirectory(String),
    /// git could not read objects, from this object directory if it named one.
    Objects(Option<String>),
    /// git found no repository at the path of a remote.
    Remote(String),
    /// git could not push to the remote at this path.
    Push(String),
    /// git could not make this directory, for a worktree or a clone.
    NewDirectory(String),
}

impl GitComplaint {
    pub fn path(&self) -> &str {
        match self {
            Self::GitDirectory(path) | Self::Remote(path) | Self::Push(path) | Self::NewDirectory(path) => {
                path
            }
            Self::Objects(path) => path.as_deref().unwrap_or_default(),
            Self::NoRepository => "",
        }
    }

    pub fn in_line(line: &str) -> Option<Self> {
        let between = |before: &str, after: &str| {
            let rest = line.split_once(before)?.1;
            let inside = if after.is_empty() { rest } else { rest.split_once(after)?.0 };
            Some(inside.trim_end_matches('\r').to_owned())
        };
        // Under Landlock, git can see a `.git` file that it may not read.
        if line.contains("not a git repository (or any")
            || between("fatal: error opening '", "/.git'").is_some()
        {
            return Some(Self::NoRepository);
        }
        if let Some(path) = between("fatal: not a git repository: ", "") {
            return Some(Self::GitDirectory(path));
        }
        let remote = between("fatal: '", "' does not appear to be a git repository")
            .or_else(|| between("fatal: repository '", "' does not exist"));
        if let Some(path) = remote {
            return Some(Self::Remote(path));
        }
        if let Some(path) = between("error: failed to push some refs to '", "") {
            return Some(Self::Push(path.strip_suffix('\'')?.into()));
        }
        let made = between("fatal: could not create leading directories of '", "': ")
            .or_else(|| between("fatal: could not create work tree dir '", "': "));
        if let Some(path) = made {
            return Some(Self::NewDirectory(path));
        }
        let objects = between("unable to normalize alternate object path: ", "")
            .or_else(|| between("error: object directory ", " does not exist"))
            .or_else(|| between("unable to open object pack directory: ", "/pack: "))
            .or_else(|| between("unable to access '", "/info/alternates'"));
        let lacks_object =
            ["fatal: bad object ", "unable to open loose object"].iter().any(|it| line.contains(it));
        if objects.is_some() || lacks_object { Some(Self::Objects(objects)) } else { None }
    }
}

/// A place that git needs, the access that it needs there, and what the place is to git.
type Need = (PathBuf, Access, &'static str);

/// The denials behind `complaint`. `command` is the run's own, which may show whether git pushed or fetched.
pub fn behind(backend: &Backend, plan: &Plan, command: &[String], complaint: &GitComplaint) -> Vec<Denial> {
    let top = plan.cwd.ancestors().find(|above| above.join(".git").symlink_metadata().is_ok());
    let here = top.and_then(Repository::claimed_by);
    let mut needs: Vec<Need> = Vec::new();
    let mut objects = None;
    let mut for_pushing = None;
    match complaint {
        GitComplaint::NoRepository => return top.and_then(|top| outside(plan, top)).into_iter().collect(),
        GitComplaint::GitDirectory(named) => {
            let named = Some(Repository::at(walk(&plan.cwd.join(named)).real));
            if let Some(Repository { common, .. }) =
                named.filter(|it| git::is_git_directory(&it.common)).or(here)
            {
                objects = Some(common.join("objects"));
                needs.push((common, plan.access(&plan.workspace), "keeps the repository there"));
            }
        }
        GitComplaint::NewDirectory(named) => {
            let named = walk(&plan.cwd.join(named)).real;
            if let Some(above) = named.ancestors().find(|above| above.is_dir()) {
                needs.push((above.into(), Access::Write, "needs a new directory there"));
            }
        }
        GitComplaint::Objects(named) => {
            if let Some(named) = named {
                let named = plan.cwd.join(named);
                needs.extend(borrowed([named.clone()].into_iter().chain(git::alternates(&named))));
            }
            objects = here.map(|it| it.common.join("objects"));
        }
        GitComplaint::Remote(named) | GitComplaint::Push(named) => {
            let Some((path, repository)) = remote(top.unwrap_or(&plan.cwd), &plan.cwd, named) else {
                return Vec::new();
            };
            let words = || command.iter().flat_map(|word| word.split(|it: char| !it.is_ascii_alphabetic()));
            let is_push = matches!(complaint, GitComplaint::Push(_)) || words().any(|word| word == "push");
            if !is_push && !words().any(|word| ["fetch", "pull", "clone"].contains(&word)) {
                for_pushing = Some(flag(Access::Write, &path));
            }
            objects = Some(repository.common.join("objects"));
            needs.push((path, if is_push { Access::Write } else { Access::Read }, "has a remote there"));
        }
    }
    needs.extend(borrowed(objects.iter().flat_map(|objects| git::alternates(objects))));
    let mut denials = denials(backend, plan, needs);
    if let (Some(flag), Some(first)) = (for_pushing, denials.first_mut()) {
        first.remedy += &format!(" (to push, {flag})");
    }
    denials
}

fn borrowed(directories: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = Need> {
    let holds_objects = |path: &PathBuf| path.join("pack").is_dir() || path.ends_with("objects");
    directories.filter(holds_objects).map(|path| (path, Access::Read, "borrows objects from there"))
}

/// One denial for each need that the plan does not meet. git needs them all, so each remedy has every flag.
fn denials(backend: &Backend, plan: &Plan, needs: Vec<Need>) -> Vec<Denial> {
    let (mut denials, mut flags): (Vec<Denial>, Vec<String>) = (Vec::new(), Vec::new());
    for (path, access, role) in needs {
        let writing = access == Access::Write;
        let written = path.to_string_lossy().into_owned();
        let complaint = Complaint { path: written.clone(), writing, forbidden: writing };
        let Some(mut denial) = verdict::behind(backend, plan, &complaint) else { continue };
        if !path.is_dir() || denials.iter().any(|known| known.target == denial.target) {
            continue;
        }
        denial.rule = format!("{}{role}, but {}", Denial::OF_GIT, denial.rule);
        if denial.allowed_by.is_some() {
            // git goes through the links, so the run must get those too.
            let granted = if walk(&path).links.is_empty() { denial.target.clone() } else { written };
            flags.push(flag(access, granted.as_ref()));
            denial.allowed_by = Some(PolicyLine::new(&format!("files.{access}"), granted));
        }
        denials.push(denial);
    }
    for denial in denials.iter_mut().filter(|denial| denial.allowed_by.is_some()) {
        denial.remedy = flags.join(" ");
    }
    denials
}

/// A flag's path is a glob, and must match only itself.
pub(super) fn flag(access: Access, path: &Path) -> String {
    let walked = walk(path);
    let path = if walked.links.is_empty() { &walked.real } else { path };
    shell_words(&[format!("--{access}"), globset::escape(&path.to_string_lossy())])
}

/// The directory that a remote's path names, with the endings that git tries, and its repository.
fn remote(top: &Path, cwd: &Path, named: &str) -> Option<(PathBuf, Repository)> {
    let named = named.strip_prefix("file://").unwrap_or(named);
    for path in [top.join(named), top.join(format!("{named}.git")), cwd.join(named)] {
        if path.join(".git").is_dir() {
            // The files of that checkout are none of the run's business.
            return Some((path.join(".git"), Repository::at(path.join(".git"))));
        }
        if git::is_git_directory(&path) {
            return Some((path.clone(), Repository::at(path)));
        }
    }
    None
}

/// The denial of a repository whose top lies above the workspace.
fn outside(plan: &Plan, top: &Path) -> Option<Denial> {
    let dot_git = top.join(".git");
    let is_too_wide = top.parent().is_none() || plan.real_homes.iter().any(|home| home.starts_with(top));
    if is_too_wide || top.starts_with(&plan.workspace) || plan.access(&dot_git) != Access::Deny {
        return None;
    }
    let flag = shell_words(&["--workspace".into(), top.to_string_lossy().into()]);
    Some(Denial {
        kind: DenialKind::File,
        target: dot_git.to_string_lossy().into(),
        command: Vec::new(),
        rule: format!(
            "{}found no repository, because the run sees nothing above its workspace",
            Denial::OF_GIT
        ),
        remedy: format!("{flag} (or run from its top directory)"),
        allowed_by: None,
        inferred: true,
        incidental: false,
        live_remedy: None,
    })
}

#[cfg(test)]
mod tests {
    use super::GitComplaint::{self, *};

    #[test]
    fn each_of_gits_complaints_is_told_apart() {
        let objects = || Some(Objects(Some("/a b/objects".into())));
        let cases = [
            ("fatal: not a git repository (or any parent up to mount point /a)", Some(NoRepository)),
            ("fatal: not a git repository: /a/b", Some(GitDirectory("/a/b".into()))),
            ("fatal: '../it's' does not appear to be a git repository", Some(Remote("../it's".into()))),
            ("error: unable to normalize alternate object path: /a b/objects", objects()),
            (
                "error: object directory /a b/objects does not exist; check .git/objects/info/alternates",
                objects(),
            ),
            ("error: unable to open object pack directory: /a b/objects/pack: Permission denied", objects()),
            ("error: failed to push some refs to '../r'", Some(Push("../r".into()))),
            ("fatal: bad object HEAD", Some(Objects(None))),
            ("warning: unable to access '/a/.gitconfig': Permission denied", None),
        ];
        for (line, expected) in cases {
            assert_eq!(GitComplaint::in_line(line), expected, "{line}");
        }
    }
}
