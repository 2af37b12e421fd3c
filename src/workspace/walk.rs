//! Opens a path one component at a time, so that what is checked is what gets mounted, and every symbolic
//! link on the way is known.

use std::{
    ffi::OsString,
    io,
    os::fd::OwnedFd,
    path::{Component, Path, PathBuf},
};

use nix::errno::Errno;

use crate::{
    model::Link,
    sys::path::{Step, leap, open_root, step},
};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

pub struct Walked {
    /// Where the path leads. If the walk failed, the part that was not reached is appended as written.
    pub real: PathBuf,
    pub links: Vec<Link>,
    pub found: io::Result<OpenedPath>,
}

pub struct OpenedPath {
    pub handle: OwnedFd,
    pub is_dir: bool,
}

/// `path` is absolute.
pub fn walk(path: &Path) -> Walked {
    let real: PathBuf = path.components().collect();
    let is_plain = real.has_root() && !real.iter().any(|name| name == "..");
    if is_plain && let Some(found) = leap(&real) {
        return Walked {
            real,
            links: Vec::new(),
            found: found.map(|(handle, is_dir)| OpenedPath { handle, is_dir }),
        };
    }
    let (mut real, mut links, mut ahead) = (PathBuf::from("/"), Vec::new(), steps(path));
    let found = follow(&mut real, &mut links, &mut ahead);
    real.extend(ahead.iter().rev());
    Walked { real, links, found }
}

/// The components of `path`, last first.
fn steps(path: &Path) -> Vec<OsString> {
    let named =
        path.components().rev().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    named.map(|part| part.as_os_str().into()).collect()
}

fn follow(real: &mut PathBuf, links: &mut Vec<Link>, ahead: &mut Vec<OsString>) -> io::Result<OpenedPath> {
    let root = || open_root().map(|handle| OpenedPath { handle, is_dir: true });
    let mut here = root()?;
    while let Some(name) = ahead.last() {
        let target = match step(&here.handle, real, name)? {
            Step::Link(target) => target,
            Step::Entry { handle, is_dir, name } => {
                if name == ".." {
                    real.pop();
                } else {
                    real.push(name);
                }
                here = OpenedPath { handle, is_dir };
                ahead.pop();
                continue;
            }
        };
        if links.len() == MAX_LINKS {
            return Err(Errno::ELOOP.into());
        }
        let link = Link { path: real.join(name), target };
        if link.target.is_absolute() {
            here = root()?;
            *real = "/".into();
        }
        ahead.pop();
        ahead.extend(steps(&link.target));
        links.push(link);
    }
    Ok(here)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn follows_links_as_the_kernel_does_and_lists_them() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("a/b")).unwrap();
        symlink("a/b", top.join("relative")).unwrap();
        symlink(top.join("relative"), top.join("absolute")).unwrap();
        symlink("a/gone", top.join("dangling")).unwrap();
        symlink("loop", top.join("loop")).unwrap();

        let walked = walk(&top.join("absolute/.."));
        assert_eq!((walked.real, walked.links.len(), walked.found.unwrap().is_dir), (top.join("a"), 2, true));
        let walked = walk(&top.join("dangling/x"));
        assert_eq!(
            (walked.real, walked.found.err().unwrap().kind()),
            (top.join("a/gone/x"), io::ErrorKind::NotFound)
        );
        assert_eq!(walk(&top.join("loop")).found.err().unwrap().raw_os_error(), Some(libc::ELOOP));
    }
}
