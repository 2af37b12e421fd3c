//! Expands a path with globs in it, within bounds. `**` is any number of directories, and follows no link.

use std::{
    collections::{HashSet, VecDeque},
    fs, io,
    path::{Path, PathBuf},
};

use globset::GlobMatcher;
use nix::unistd::{AccessFlags, access};

use super::{Shortfall, WorkspaceError};
use crate::model::compile_glob;

const MAX_ENTRIES: usize = 1_000_000;
pub const MAX_MATCHES: usize = 100_000;
/// With more matches than this, a rule for each is slow.
pub const MANY: usize = 100;
/// Of the places that one search could not see, this many are named.
const MAX_UNSEEN: usize = 100;

pub fn is_glob(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

enum Part<'a> {
    Literal(&'a Path),
    /// A name is also matched as it is written, since `[id]` is a common one for a directory.
    Pattern(GlobMatcher, &'a Path),
    /// Apart, since compiling a pattern takes longer than most searches.
    AnyName,
    AnyDepth,
}

/// What a search found, and where it fell short.
#[derive(Default)]
pub struct Matches {
    pub paths: Vec<PathBuf>,
    /// The directories among `paths` that stand for all their entries.
    pub wholes: Vec<Whole>,
    /// What could not be looked at, though a run may reach it.
    pub unseen: Vec<Shortfall>,
    /// Other users' directories that can be entered and not listed.
    pub foreign: Vec<Shortfall>,
    /// The bound that stopped the search, with the directory where the pattern's globs begin.
    pub stopped: Option<Shortfall>,
}

/// A directory in which a pattern matches any name. One rule on it does the work of one on each entry.
pub struct Whole {
    pub path: PathBuf,
    /// Whether the pattern also matches each path further down, as `**/*` does.
    is_deep: bool,
}

impl Whole {
    /// Whether the pattern itself matches `path`. `real` is where this directory really is.
    pub fn has_match(&self, real: &Path, path: &Path) -> bool {
        path.parent()
            .is_some_and(|parent| if self.is_deep { parent.starts_with(real) } else { parent == real })
    }
}

impl Matches {
    /// Takes the entries of `directory`, where the pattern ends in `*`. A link is always a match of its own, since it
    /// leads out of the directory.
    fn add_entries(
        &mut self,
        directory: &Path,
        is_deep: bool,
        seen: &mut usize,
        may_be_whole: &dyn Fn(&Path) -> bool,
        deep_wholes: &mut HashSet<PathBuf>,
    ) -> io::Result<()> {
        let (mut plain, before) = (Vec::new(), *seen);
        for entry in fs::read_dir(directory)?.take(MAX_ENTRIES + 1 - before.min(MAX_ENTRIES)) {
            let entry = entry?;
            *seen += 1;
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                plain.push(entry.file_name());
            } else {
                self.paths.push(entry.path());
            }
        }
        let is_covered = directory.file_name().is_some()
            && directory.parent().is_some_and(|parent| deep_wholes.contains(parent))
            && !directory.is_symlink();
        if !is_covered {
            if !((is_deep || plain.len() > MANY) && may_be_whole(directory)) {
                self.paths.extend(plain.iter().map(|name| directory.join(name)));
                return Ok(());
            }
            self.paths.push(directory.into());
            self.wholes.push(Whole { path: directory.into(), is_deep });
        }
        if is_deep {
            deep_wholes.insert(directory.into());
        }
        Ok(())
    }

    pub fn shortfalls(&self) -> impl Iterator<Item = &Shortfall> {
        self.stopped.iter().chain(&self.unseen).chain(&self.foreign)
    }

    /// Fails unless the search saw all that this user could.
    pub fn check(&self, base: &Path, pattern: &Path) -> Result<(), WorkspaceError> {
        let problem = match (&self.stopped, self.unseen.first()) {
            (Some(stopped), _) => format!("{}; name a directory", stopped.cause),
            (None, Some(unseen)) => format!("cannot list {unseen}"),
            (None, None) => return Ok(()),
        };
        Err(WorkspaceError::Glob { pattern: base.join(pattern), problem })
    }

    fn note(&mut self, path: &Path, error: &io::Error) {
        let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
        let (list, shortfall) = match Shortfall::of(path, error) {
            Some(shortfall) => (&mut self.unseen, shortfall),
            None if is_denied && path.is_dir() && access(path, AccessFlags::X_OK).is_ok() => {
                (&mut self.foreign, Shortfall::new(path, error))
            }
            None => return,
        };
        if list.len() < MAX_UNSEEN {
            list.push(shortfall);
        }
    }
}

/// All that `pattern` matches under `base`, or an error.
pub fn expand(base: &Path, pattern: &Path) -> Result<Vec<PathBuf>, WorkspaceError> {
    let matches = search(base, pattern, MAX_MATCHES)?;
    matches.check(base, pattern)?;
    Ok(matches.paths)
}

/// Up to `most` of what `pattern` matches under `base`, whose own name is never read as a glob. A path without
/// globs is returned whether or not it exists. Only a malformed pattern is an error.
pub fn search(base: &Path, pattern: &Path, most: usize) -> Result<Matches, WorkspaceError> {
    search_wholes(base, pattern, most, &|_| false)
}

/// As [`search`], but a directory that passes `may_be_whole` stands for its entries if the pattern ends in `**/*`, or
/// if it ends in `*` and they are [many](MANY).
pub fn search_wholes(
    base: &Path,
    pattern: &Path,
    most: usize,
    may_be_whole: &dyn Fn(&Path) -> bool,
) -> Result<Matches, WorkspaceError> {
    if !is_glob(pattern) {
        // By its components, since an empty pattern would leave a slash at the end.
        return Ok(Matches { paths: vec![base.join(pattern).components().collect()], ..Matches::default() });
    }
    let failed = |problem: String| WorkspaceError::Glob { pattern: base.join(pattern), problem };
    let part = |name| match Path::new(name) {
        name if name == Path::new("**") => Ok(Part::AnyDepth),
        name if name == Path::new("*") => Ok(Part::AnyName),
        name if is_glob(name) => {
            compile_glob(&name.to_string_lossy(), false).map(|glob| Part::Pattern(glob, name))
        }
        name => Ok(Part::Literal(name)),
    };
    let mut parts =
        pattern.iter().map(part).collect::<Result<Vec<_>, _>>().map_err(|error| failed(error.to_string()))?;
    // A rule on a directory covers all of it, so `keys/**` needs no search.
    while parts.pop_if(|last| matches!(last, Part::AnyDepth)).is_some() {}

    let (mut ahead, mut matches, mut seen) = (VecDeque::from([(base.to_owned(), 0)]), Matches::default(), 0);
    let is_deep = matches!(parts[..], [.., Part::AnyDepth, Part::AnyName]);
    let mut deep_wholes = HashSet::new();
    while let Some((path, at)) = ahead.pop_front() {
        let looked = match parts.get(at) {
            None => match fs::symlink_metadata(&path) {
                Ok(_) => {
                    matches.paths.push(path.clone());
                    Ok(())
                }
                Err(error) => Err(error),
            },
            Some(Part::Literal(name)) => {
                ahead.push_front((path.join(name), at + 1));
                Ok(())
            }
            Some(Part::AnyName) if at + 1 == parts.len() => {
                matches.add_entries(&path, is_deep, &mut seen, may_be_whole, &mut deep_wholes)
            }
            Some(part) => {
                if matches!(part, Part::AnyDepth) {
                    ahead.push_front((path.clone(), at + 1));
                }
                list(&path, part, at, &mut seen, &mut ahead)
            }
        };
        if let Err(error) = looked {
            matches.note(&path, &error);
        }
        if seen > MAX_ENTRIES || matches.paths.len() > most {
            let fixed: PathBuf = pattern.iter().take_while(|name| !is_glob(name.as_ref())).collect();
            let top: PathBuf = base.join(fixed).components().collect();
            let cause = format!("it searches over {MAX_ENTRIES} names or matches over {most}");
            matches.stopped = Some(Shortfall::new(&top, cause));
            matches.paths.truncate(most);
            break;
        }
    }
    matches.paths.sort();
    matches.paths.dedup();
    Ok(matches)
}

/// Queues the entries of `directory` that `part`, which is at `at` in its pattern, leads to.
fn list(
    directory: &Path,
    part: &Part,
    at: usize,
    seen: &mut usize,
    ahead: &mut VecDeque<(PathBuf, usize)>,
) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        *seen += 1;
        match (part, entry.file_name()) {
            _ if *seen > MAX_ENTRIES => break,
            (Part::Pattern(glob, written), name) if glob.is_match(&name) || name == written.as_os_str() => {
                ahead.push_front((entry.path(), at + 1));
            }
            (Part::AnyName, _) => ahead.push_front((entry.path(), at + 1)),
            // Deeper directories wait, so that a huge tree does not hide what lies beside it. An entry of unknown
            // type is tried as a directory.
            (Part::AnyDepth, _) if entry.file_type().map_or(true, |kind| kind.is_dir()) => {
                ahead.push_back((entry.path(), at));
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_names_at_the_depth_that_is_written() {
        let top = tempfile::Builder::new().prefix("a[b]*").tempdir().unwrap();
        for name in ["a.pem", "b.pem", ".c.pem", "x/y/d.pem", "x/e.txt", "[id]/f"] {
            fs::create_dir_all(top.path().join(name).parent().unwrap()).unwrap();
            fs::write(top.path().join(name), "").unwrap();
        }
        std::os::unix::fs::symlink(".", top.path().join("x/loop")).unwrap();
        let cases = [
            ("*.pem", ".c.pem a.pem b.pem"),
            ("{a,z}.pem", "a.pem"),
            ("[ab].pem", "a.pem b.pem"),
            ("**/?.pem", "a.pem b.pem x/y/d.pem"),
            ("*/e.txt", "x/e.txt"),
            ("x/**", "x"),
            ("[id]/f", "[id]/f"),
            ("absent", "absent"),
            ("absent/*", ""),
        ];
        for (pattern, expected) in cases {
            let expected: Vec<_> = expected.split_whitespace().map(|name| top.path().join(name)).collect();
            assert_eq!(expand(top.path(), pattern.as_ref()).unwrap(), expected, "{pattern}");
        }
    }

    #[test]
    fn a_directory_that_is_too_deep_to_list_is_an_error_and_the_rest_is_still_found() {
        let top = tempfile::tempdir().unwrap();
        let deep = vec!["d".repeat(200); 12].join("/");
        for half in ["a", "b"] {
            fs::create_dir_all(top.path().join(half).join(&deep)).unwrap();
        }
        fs::write(top.path().join("x.pem"), "").unwrap();
        assert_eq!(expand(top.path(), "**/*.pem".as_ref()).unwrap().len(), 1);
        fs::rename(top.path().join("b"), top.path().join("a").join(&deep).join("b")).unwrap();
        let error = expand(top.path(), "**/*.pem".as_ref()).unwrap_err().to_string();
        assert!(error.contains("too long"), "{error}");
        assert_eq!(search(top.path(), "**/*.pem".as_ref(), 10).unwrap().paths, [top.path().join("x.pem")]);
    }

    #[test]
    fn deeply_nested_braces_are_refused_and_not_a_panic() {
        let pattern = "{b,a".repeat(95) + &"}".repeat(95);
        let error = expand("/".as_ref(), pattern.as_ref()).unwrap_err().to_string();
        assert!(error.contains("32 pairs of braces"), "{error}");
    }

    #[test]
    fn a_glob_may_match_and_search_only_so_much() {
        let top = tempfile::tempdir().unwrap();
        let stopped = |pattern: &str| search(top.path(), pattern.as_ref(), 1000).unwrap().stopped;
        for name in 0..1000 {
            fs::create_dir(top.path().join(name.to_string())).unwrap();
        }
        assert!(stopped("*").is_none());
        fs::write(top.path().join("more"), "").unwrap();
        // The second lists the directory again for each name in it, and matches nothing.
        for pattern in ["*", "*/../x*"] {
            assert!(stopped(pattern).unwrap().cause.contains("over 1000000 names or matches over 1000"));
        }
    }
}
