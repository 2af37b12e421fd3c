//! Infers file denials. The kernel tells nobody of one, so the paths in a run's error output are checked against
//! its plan. The agent wrote that output, so each is only ever marked as inferred.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    task::{JoinHandle, spawn_blocking, spawn_local},
    time::timeout,
};

use super::{logger::RunLogger, secrets::Secrets};
use crate::{
    model::{Backend, Denial, EventKind, Plan},
    sandbox::{
        git_verdict::{self, GitComplaint},
        mount_verdict::{self, MountComplaint},
        verdict::{self, Complaint},
    },
};

/// How much output is read, and how many different paths in it are checked.
const MAX_READ: usize = 4 << 20;
const MAX_PATHS: usize = 100;
const MAX_LINE: usize = 2000;
/// A path may be on a file system that hangs.
const CHECK_TIME: Duration = Duration::from_secs(1);

/// In lower case, each with whether it can also mean that the path is there and may not be written.
const ERRORS: [(&str, bool); 8] = [
    ("read-only file system", true),
    ("permission denied", true),
    ("operation not permitted", true),
    (JAVA_DENIAL, true),
    ("no such file", false),
    ("directory nonexistent", false),
    (": not found", false),
    ("cannot find module", false),
];
/// The only one that comes before its path.
const JAVA_DENIAL: &str = "accessdeniedexception: ";
const WRITING: [&str; 8] = ["creat", "mkdir", "touch", "writ", "remov", "unlink", "renam", "read-only"];

#[derive(Clone, PartialEq, Eq, Hash)]
enum AnyComplaint {
    Path(Complaint),
    /// These two come with the paths in the same line, for when they lead to nothing.
    Git(GitComplaint, Vec<Complaint>),
    Mount(MountComplaint, Vec<Complaint>),
}

pub struct FileDenialDetector {
    /// With the run's command.
    host: Arc<(Backend, Plan, Vec<String>)>,
    /// The targets that git's complaints have led to, since several lead to the same.
    named_for_git: Rc<RefCell<HashSet<String>>>,
    logger: Rc<RunLogger>,
    secrets: Secrets,
    unread: Cell<usize>,
    line: RefCell<Vec<u8>>,
    seen: RefCell<HashSet<AnyComplaint>>,
    checks: RefCell<Vec<JoinHandle<()>>>,
}

impl FileDenialDetector {
    pub fn new(
        backend: Backend,
        plan: Plan,
        command: Vec<String>,
        logger: &Rc<RunLogger>,
        secrets: Secrets,
    ) -> Rc<Self> {
        Rc::new(Self {
            unread: Cell::new(if backend.features().confines { MAX_READ } else { 0 }),
            host: Arc::new((backend, plan, command)),
            named_for_git: Rc::default(),
            logger: logger.clone(),
            secrets,
            line: RefCell::default(),
            seen: RefCell::default(),
            checks: RefCell::default(),
        })
    }

    /// A program may write one line in several pieces.
    pub fn read_stderr(&self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n').take_while(|_| self.unread.get() > 0) {
            let room = MAX_LINE - self.line.borrow().len();
            self.line.borrow_mut().extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.read_text(&String::from_utf8_lossy(&self.line.take()));
            }
        }
    }

    pub fn read_text(&self, text: &str) {
        for line in text.lines().filter(|line| line.len() <= MAX_LINE).take_while(|_| self.unread.get() > 0) {
            self.unread.set(self.unread.get().saturating_sub(line.len() + 32));
            let is_public = |path: &str| self.secrets.cut(path.into()) == path;
            let mut paths = complaints(line);
            paths.retain(|complaint| is_public(&complaint.path));
            if let Some(complaint) = GitComplaint::in_line(line).filter(|it| is_public(it.path())) {
                self.check(AnyComplaint::Git(complaint, paths));
            } else if let Some(complaint) = MountComplaint::in_line(line).filter(|it| is_public(it.path())) {
                self.check(AnyComplaint::Mount(complaint, paths));
            } else {
                for complaint in paths {
                    self.check(AnyComplaint::Path(complaint));
                }
            }
        }
    }

    /// Waits for the checks that are under way.
    pub async fn finish(&self) {
        self.read_stderr(b"\n");
        let _ = timeout(CHECK_TIME, join_all(self.checks.take())).await;
    }

    fn check(&self, complaint: AnyComplaint) {
        if self.seen.borrow().len() == MAX_PATHS || !self.seen.borrow_mut().insert(complaint.clone()) {
            return;
        }
        // One at a time, so that hung ones cannot take every thread, and events keep the order of the output.
        let (host, logger, earlier) = (self.host.clone(), self.logger.clone(), self.checks.take());
        let named_for_git = self.named_for_git.clone();
        self.checks.borrow_mut().push(spawn_local(async move {
            join_all(earlier).await;
            let look = move || -> Vec<Denial> {
                let (backend, plan, command) = &*host;
                let (denials, paths) = match complaint {
                    AnyComplaint::Path(complaint) => (Vec::new(), vec![complaint]),
                    AnyComplaint::Git(complaint, paths) => {
                        (git_verdict::behind(backend, plan, command, &complaint), paths)
                    }
                    AnyComplaint::Mount(complaint, paths) => {
                        (Vec::from_iter(mount_verdict::behind(backend, plan, &complaint)), paths)
                    }
                };
                if denials.is_empty() {
                    return paths.iter().filter_map(|path| verdict::behind(backend, plan, path)).collect();
                }
                denials
            };
            for denial in spawn_blocking(look).await.unwrap_or_default() {
                if !denial.is_gits() || named_for_git.borrow_mut().insert(denial.target.clone()) {
                    logger.event(&EventKind::Denied(denial));
                }
            }
        }));
    }
}

/// The paths that a line may be complaining of: any in quotes, or else the word before the error.
fn complaints(line: &str) -> Vec<Complaint> {
    let lower = line.to_ascii_lowercase();
    let Some((at, forbidden)) =
        ERRORS.iter().find_map(|(error, forbidden)| Some((lower.find(error)?, *forbidden)))
    else {
        return Vec::new();
    };
    // An apostrophe, as in "can't", opens nothing.
    let plain = line.replace("n't", "nt");
    let mut paths: Vec<&str> = plain.split(['\'', '"', '‘', '’', '`']).skip(1).step_by(2).take(2).collect();
    if lower[at..].starts_with(JAVA_DENIAL) {
        paths = vec![&line[at + JAVA_DENIAL.len()..]];
    } else if paths.is_empty() {
        let before = line[..at].split_whitespace().rev().map(|word| word.trim_end_matches([':', '(', ',']));
        let mut before = before.filter(|word| !word.is_empty()).peekable();
        let nearest = before.peek().copied();
        paths.extend(
            before.find(|word| word.starts_with('/')).filter(|path| !line.starts_with(path)).or(nearest),
        );
    }
    let complaint = |path: &str| {
        let words = lower.replace(&path.to_ascii_lowercase(), "");
        Complaint { path: path.into(), writing: WRITING.iter().any(|word| words.contains(word)), forbidden }
    };
    paths.into_iter().filter(|path| !path.is_empty() && !path.contains('\0')).map(complaint).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_path_is_found_in_each_programs_way_of_complaining() {
        let cases = [
            ("cat: /srv/a: No such file or directory", "/srv/a"),
            ("cat: .env: Permission denied", ".env"),
            ("sh: 1: cannot create /srv/new: Directory nonexistent", "/srv/new writing"),
            ("/bin/sh: line 1: out.txt: Read-only file system", "out.txt writing"),
            ("mkdir: cannot create directory ‘/srv/my dir’: Read-only file system", "/srv/my dir writing"),
            ("PermissionError: [Errno 13] Permission denied: '/srv/writer'", "/srv/writer"),
            ("python3: can't open file '/srv/x.py': [Errno 2] No such file or directory", "/srv/x.py"),
            ("Error: ENOENT: no such file or directory, open '/srv/a.json'", "/srv/a.json"),
            ("sh: 1: /srv/tool: not found", "/srv/tool"),
            (r#"Exception in thread "main" java.nio.file.AccessDeniedException: /srv/a b"#, "/srv/a b"),
            ("all is well in /srv/a", ""),
        ];
        for (line, expected) in cases {
            let found = super::complaints(line)
                .into_iter()
                .map(|it| it.path + if it.writing { " writing" } else { "" });
            assert_eq!(found.collect::<String>(), expected, "{line}");
        }
    }
}
