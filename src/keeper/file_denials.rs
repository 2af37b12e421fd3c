//! Infers file denials. The kernel tells nobody of one, so the paths in a run's error messages are checked against
//! its plan. The agent wrote that output, so each is only ever marked as inferred.

use std::{cell::RefCell, collections::HashSet, rc::Rc, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    task::{JoinHandle, spawn_blocking, spawn_local},
    time::timeout,
};

use super::{
    complaints,
    error_lines::{ErrorLines, MAX_LINE},
    logger::RunLogger,
    secrets::Secrets,
};
use crate::{
    ipc::log::OutputStream,
    model::{Denial, EventKind, Plan, RunId},
    sandbox::{
        git_verdict::{self, GitComplaint},
        mount_verdict::{self, MountComplaint},
        path_verdict::RunView,
        ssh_verdict::SshComplaint,
        verdict::Complaint,
    },
};

/// How many different complaints are checked, and how many denials are recorded.
const MAX_COMPLAINTS: usize = 5000;
const MAX_DENIALS: usize = 100;
/// A shorter line was not wrapped.
const MIN_WRAPPED: usize = 20;
/// A path may be on a file system that hangs.
const CHECK_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
enum AnyComplaint {
    Path(Complaint),
    /// From two lines that may not belong together, so it counts only if the path exists.
    Joined(Complaint),
    /// A program, and the library that it lacks.
    Library(String, String),
    Ssh(SshComplaint),
    /// These two come with the paths in the same line, for when they lead to nothing.
    Git(GitComplaint, Vec<Complaint>),
    Mount(MountComplaint, Vec<Complaint>),
}

pub struct FileDenialDetector {
    run: RunId,
    view: RefCell<Arc<RunView>>,
    /// What has been recorded, since several complaints lead to the same.
    recorded: Rc<RefCell<HashSet<(String, String)>>>,
    logger: Rc<RunLogger>,
    secrets: Secrets,
    stdout: RefCell<ErrorLines>,
    stderr: RefCell<ErrorLines>,
    tools: RefCell<ErrorLines>,
    seen: RefCell<HashSet<AnyComplaint>>,
    checks: RefCell<Vec<JoinHandle<()>>>,
}

impl FileDenialDetector {
    pub fn new(run: RunId, view: RunView, logger: &Rc<RunLogger>, secrets: Secrets) -> Rc<Self> {
        Rc::new(Self {
            run,
            view: Arc::new(view).into(),
            recorded: Rc::default(),
            logger: logger.clone(),
            secrets,
            stdout: RefCell::default(),
            stderr: RefCell::default(),
            tools: RefCell::default(),
            seen: RefCell::default(),
            checks: RefCell::default(),
        })
    }

    /// After a live grant.
    pub fn set_plan(&self, plan: Plan) {
        Arc::make_mut(&mut self.view.borrow_mut()).plan = plan;
    }

    /// A program may write one line in several pieces.
    pub fn read_output(&self, stream: OutputStream, bytes: &[u8]) {
        self.read(if stream == OutputStream::Stderr { &self.stderr } else { &self.stdout }, bytes);
    }

    /// The whole output of an agent's tool call.
    pub fn read_text(&self, text: &str) {
        self.read(&self.tools, text.as_bytes());
        self.read(&self.tools, b"\n");
    }

    /// Waits for the checks that are under way.
    pub async fn finish(&self) {
        for lines in [&self.stdout, &self.stderr, &self.tools] {
            for passage in lines.borrow_mut().finish() {
                self.read_passage(&passage);
            }
        }
        let _ = timeout(CHECK_TIME, join_all(self.checks.take())).await;
    }

    fn read(&self, lines: &RefCell<ErrorLines>, bytes: &[u8]) {
        if self.view.borrow().backend.features().confines {
            for passage in lines.borrow_mut().read(bytes) {
                self.read_passage(&passage);
            }
        }
    }

    fn read_passage(&self, text: &str) {
        // The line before, if it could be the start of a message that a full-screen program has wrapped.
        let mut start = "";
        for line in text.lines().map(str::trim).filter(|line| line.len() <= MAX_LINE) {
            let has_path = self.read_line(line);
            if start.contains('/') || start.contains("such") {
                for joined in [format!("{start} {line}"), format!("{start}{line}")] {
                    for complaint in complaints::in_line(&joined) {
                        self.check(AnyComplaint::Joined(complaint));
                    }
                }
            }
            start = if has_path || line.len() < MIN_WRAPPED { "" } else { line };
        }
    }

    /// Returns whether the line complains of a path that has a directory in it.
    fn read_line(&self, line: &str) -> bool {
        let is_public = |path: &str| self.secrets.cut(path.into()) == path;
        if let Some(complaint) = SshComplaint::in_line(line) {
            self.check(AnyComplaint::Ssh(complaint));
        }
        let mut paths = complaints::in_line(line);
        let has_path = paths.iter().any(|complaint| complaint.path.contains('/'));
        paths.retain(|complaint| is_public(&complaint.path));
        if let Some(complaint) = GitComplaint::in_line(line).filter(|it| is_public(it.path())) {
            self.check(AnyComplaint::Git(complaint, paths));
            return true;
        }
        if let Some(complaint) = MountComplaint::in_line(line).filter(|it| is_public(it.path())) {
            self.check(AnyComplaint::Mount(complaint, paths));
            return true;
        }
        for complaint in paths {
            self.check(match complaints::unloaded_program(line) {
                Some(program) => AnyComplaint::Library(program.into(), complaint.path),
                None => AnyComplaint::Path(complaint),
            });
        }
        has_path
    }

    fn check(&self, complaint: AnyComplaint) {
        if self.seen.borrow().len() == MAX_COMPLAINTS || !self.seen.borrow_mut().insert(complaint.clone()) {
            return;
        }
        // One at a time, so that hung ones cannot take every thread, and events keep the order of the output.
        let (view, logger, earlier) = (self.view.borrow().clone(), self.logger.clone(), self.checks.take());
        let (recorded, secrets) = (self.recorded.clone(), self.secrets.clone());
        let widened_run = view.backend.features().uses_mounts.then(|| self.run.clone());
        self.checks.borrow_mut().push(spawn_local(async move {
            join_all(earlier).await;
            if recorded.borrow().len() >= MAX_DENIALS {
                return;
            }
            for mut denial in spawn_blocking(move || behind(&view, complaint)).await.unwrap_or_default() {
                // git's complaints about one place differ in their remedies.
                let remedy = if denial.is_gits() { String::new() } else { denial.remedy.clone() };
                let is_public = secrets.cut(denial.target.clone()) == denial.target;
                if is_public && recorded.borrow_mut().insert((denial.target.clone(), remedy)) {
                    if let (Some(line), Some(run)) = (&denial.allowed_by, &widened_run) {
                        denial.live_remedy = line.live_command(run);
                    }
                    logger.event(&EventKind::Denied(denial));
                }
            }
        }));
    }
}

/// Blocks.
fn behind(view: &RunView, complaint: AnyComplaint) -> Vec<Denial> {
    let RunView { backend, plan, command, .. } = view;
    let (denials, paths) = match complaint {
        AnyComplaint::Path(complaint) => (Vec::new(), vec![complaint]),
        AnyComplaint::Joined(complaint) if plan.cwd.join(&complaint.path).exists() => {
            (Vec::new(), vec![complaint])
        }
        AnyComplaint::Joined(_) => return Vec::new(),
        AnyComplaint::Library(program, library) => {
            (Vec::from_iter(view.behind_loader(&program, &library)), Vec::new())
        }
        AnyComplaint::Ssh(complaint) => (Vec::from_iter(complaint.denial(view)), Vec::new()),
        AnyComplaint::Git(complaint, paths) => {
            (git_verdict::behind(backend, plan, command, &complaint), paths)
        }
        AnyComplaint::Mount(complaint, paths) => {
            (Vec::from_iter(mount_verdict::behind(backend, plan, &complaint)), paths)
        }
    };
    let mut denials = if denials.is_empty() {
        paths.iter().filter_map(|path| view.behind(path)).collect()
    } else {
        denials
    };
    denials.retain(|denial| view.may_tell_of(&denial.target));
    denials
}
