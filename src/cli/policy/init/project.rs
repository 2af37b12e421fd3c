//! Lists a project's files, without its installed, built and ignored trees, and reads them as text.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    fs, io,
    path::{Path, PathBuf},
    rc::Rc,
};

use gix_glob::{Pattern, pattern::Case, wildmatch};

use crate::sys::disk;

const MAX_ENTRIES: usize = 500_000;
const MAX_DEPTH: usize = 32;
const MAX_FILE: usize = 16 << 20;
const MAX_READ: usize = 256 << 20;
/// Of those that apply to one directory.
const MAX_PATTERNS: usize = 2000;
const MAX_NOTES: usize = 20;
/// These hold other people's code, or what a tool has made.
const SKIPPED: [&str; 19] = [
    ".git",
    ".hg",
    ".svn",
    "node_modules",
    "bower_components",
    ".yarn",
    ".pnpm-store",
    "vendor",
    "vendored",
    "third_party",
    "third-party",
    "site-packages",
    "__pycache__",
    ".venv",
    ".tox",
    ".nox",
    ".gradle",
    ".terraform",
    "Pods",
];
/// A directory with one of these is a virtual environment or a cache.
const MARKS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

/// The patterns of `.gitignore` files, each with its directory. git is not asked, since the project's config can make
/// it run a program.
type Ignores = Rc<Vec<(Rc<Path>, Pattern)>>;

pub struct Project {
    pub top: PathBuf,
    /// From the top, the shallowest first.
    files: Vec<PathBuf>,
    unread: Cell<usize>,
    notes: RefCell<Vec<String>>,
}

impl Project {
    pub fn list(top: &Path) -> Self {
        let mut project =
            Self { top: top.into(), files: Vec::new(), unread: MAX_READ.into(), notes: RefCell::default() };
        let (mut ahead, mut room) = (VecDeque::from([(PathBuf::new(), Ignores::default())]), MAX_ENTRIES);
        while let Some((directory, ignores)) = ahead.pop_front() {
            let listed = fs::read_dir(top.join(&directory))
                .and_then(|it| it.take(room).collect::<io::Result<Vec<_>>>());
            let mut entries = match listed {
                Ok(entries) => entries,
                Err(error) => {
                    project.note(format!("cannot list {}: {error}", shown(&directory)));
                    continue;
                }
            };
            room -= entries.len();
            entries.sort_by_cached_key(fs::DirEntry::file_name);
            let has =
                |name: &str| entries.binary_search_by(|entry| entry.file_name().cmp(&name.into())).is_ok();
            if directory.as_os_str().is_empty() || !MARKS.into_iter().any(has) {
                let ignores =
                    if has(".gitignore") { project.with_ignores(&directory, &ignores) } else { ignores };
                for entry in entries {
                    let path = directory.join(entry.file_name());
                    if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        project.files.push(path);
                    } else if SKIPPED.iter().any(|name| path.ends_with(name)) || is_ignored(&path, &ignores) {
                        continue;
                    } else if path.iter().count() > MAX_DEPTH {
                        project
                            .note(format!("the search stopped {MAX_DEPTH} levels down, at {}", shown(&path)));
                    } else {
                        ahead.push_back((path, ignores.clone()));
                    }
                }
            }
            if room == 0 {
                project
                    .note(format!("the search stopped after {MAX_ENTRIES} names, in {}", shown(&directory)));
                break;
            }
        }
        project
    }

    fn with_ignores(&self, directory: &Path, above: &Ignores) -> Ignores {
        let (text, place) = (self.read(&directory.join(".gitignore")), Rc::<Path>::from(directory));
        let patterns = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|it| gix_glob::parse(it.trim_end()));
        let all: Vec<_> = above
            .iter()
            .cloned()
            .chain(patterns.map(|it| (place.clone(), it)))
            .take(MAX_PATTERNS + 1)
            .collect();
        // Without them the search only sees more.
        if all.len() > MAX_PATTERNS { Ignores::default() } else { all.into() }
    }

    /// The files whose path ends in one of `names`. A name may start with `*`.
    pub fn find(&self, names: &[&str]) -> Vec<&Path> {
        self.filter(|path| {
            let file = path.file_name().unwrap_or_default().as_encoded_bytes();
            names.iter().any(|name| match name.strip_prefix('*') {
                Some(end) => file.ends_with(end.as_bytes()),
                None => name.as_bytes().ends_with(file) && path.ends_with(name),
            })
        })
    }

    pub fn filter(&self, is_wanted: impl Fn(&Path) -> bool) -> Vec<&Path> {
        self.files.iter().map(PathBuf::as_path).filter(|path| is_wanted(path)).collect()
    }

    /// Empty, with a note, for a file that cannot be read.
    pub fn read(&self, path: &Path) -> String {
        let text = match self.unread.get() {
            0 => Err(io::Error::other(format!("{} MiB of other files have been read", MAX_READ >> 20))),
            _ => read_text(&self.top.join(path)),
        };
        let text = text.unwrap_or_else(|error| {
            self.note(format!("cannot read {}: {error}", shown(path)));
            String::new()
        });
        self.unread.set(self.unread.get().saturating_sub(text.len()));
        text
    }

    /// Records that the policy may lack something.
    pub fn note(&self, note: String) {
        let mut notes = self.notes.borrow_mut();
        if notes.len() < MAX_NOTES && !notes.contains(&note) {
            notes.push(note);
        } else if notes.len() == MAX_NOTES && !notes.contains(&note) {
            notes.push(format!("there were more problems than these {MAX_NOTES}"));
        }
    }

    pub fn into_notes(self) -> Vec<String> {
        self.notes.into_inner()
    }
}

fn is_ignored(directory: &Path, ignores: &Ignores) -> bool {
    let last = ignores.iter().rfind(|(place, pattern)| {
        let path = directory.strip_prefix(place).unwrap_or(directory).as_os_str().as_encoded_bytes();
        let name = memchr::memrchr(b'/', path).map(|at| at + 1);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        pattern.matches_repo_relative_path(path.into(), name, Some(true), Case::Sensitive, mode)
    });
    last.is_some_and(|(_, pattern)| !pattern.is_negative())
}

/// Only a plain file, since a pipe would never end. A byte order mark decides the encoding.
pub fn read_text(path: &Path) -> io::Result<String> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let bytes = disk::read_limited(path, MAX_FILE)?;
    if bytes.len() > MAX_FILE {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_FILE >> 20)));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains('\0') {
        return Err(io::Error::other("it has NUL bytes; save it as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// A path of the project's, fit for a comment in the policy.
pub fn shown(path: &Path) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "/._-@+ ".contains(c) { c } else { '?' };
    let text: String = path.to_string_lossy().chars().take(200).map(plain).collect();
    if text.is_empty() { ".".into() } else { text }
}
