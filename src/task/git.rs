//! Runs the steps of `git.sh`, each as an internal run that is granted no more than it needs.

use std::sync::Arc;

use super::{TaskError, diff, record::TaskRecord};
use crate::{
    model::{
        Access, Diff, Env, Mode, NetworkMode, NetworkRules, Origin, PathRule, Reason, RunRequest, Size, Span,
        State, clip,
    },
    policy::env::DEFAULT_PATH,
    runs::{Placement, Report, Runs, blocking},
};

const SCRIPT: &str = concat!(include_str!("git.sh"), include_str!("prepare.sh"), include_str!("steps.sh"));
const NO_REPOSITORY: u8 = 10;
const NO_COMMITS: u8 = 11;
const NO_BASE: u8 = 12;
const BORROWED: u8 = 13;
const NO_CHECKOUT: u8 = 14;
/// A first checkout copies the whole history.
const STEP_TIME: Span = Span::from_secs(1800);
/// For one that a caller may be polling, and that an agent's files could make hang.
const LOOK_TIME: Span = Span::from_secs(120);
const MAX_OUTPUT: Size = Size(32 << 20);

/// What a step may do with the repository, and with the task's own directory.
#[derive(Clone, Copy)]
enum Reach<'a> {
    Repository(Access),
    Own(Access),
    Both(Access, Access),
    /// The repository, and of its own directory only the bundle and the files of git-lfs.
    Handover,
    /// The checkout, with the user's git settings and the task's own policy.
    Checkout(&'a RunRequest),
}

/// In `branchLacks`.
pub const IN_SUBMODULES: &str =
    "changes inside a submodule, which only a commit and a push in the checkout's submodule can save";

/// What a checkout has that its branch does not.
pub struct LeftBehind {
    pub files: u64,
    pub changed_submodules: u64,
    pub has_commits: bool,
    pub is_rebasing: bool,
}

impl LeftBehind {
    pub fn describe(&self) -> Option<String> {
        if self.is_rebasing {
            return Some(
                "the result of a rebase that is not finished; a follow-up can have the agent finish it"
                    .into(),
            );
        }
        let files = match self.files {
            0 => None,
            1 => Some("1 uncommitted file".to_owned()),
            many => Some(format!("{many} uncommitted files")),
        };
        let commits = self
            .has_commits
            .then(|| "commits in a stash, on another branch, or in a nested repository".to_owned());
        let submodules = (self.changed_submodules > 0).then(|| IN_SUBMODULES.to_owned());
        files.into_iter().chain(commits).chain(submodules).reduce(|some, more| format!("{some}, and {more}"))
    }
}

pub struct Git<'a> {
    pub runs: &'a Arc<Runs>,
    pub task: &'a TaskRecord,
}

impl Git<'_> {
    /// The commit that `base` names, and the full name of the branch if it names one.
    pub async fn resolve(&self, base: &str) -> Result<(String, Option<String>), TaskError> {
        let repo = self.task.repo.display();
        let report = self.step("resolve", Reach::Repository(Access::Read), LOOK_TIME, &[base]).await?;
        let problem = match (report.run.reason, report.run.exit_code) {
            (_, Some(NO_REPOSITORY)) => format!("{repo} is not a git repository; name its top directory"),
            (_, Some(NO_COMMITS)) => format!("the repository {repo} has no commits; make one first"),
            (_, Some(NO_BASE)) => format!("unknown base {base:?}: it is no branch, tag or commit of {repo}"),
            (_, Some(BORROWED)) => format!(
                "{repo} keeps its history in another directory, which an agent could have named, as after `git clone` with \
                 --shared, --reference or --separate-git-dir; use a plain clone or a linked worktree"
            ),
            (Some(Reason::SpawnError), _) => {
                format!("{repo} cannot be a task's repository: {}", failure_message(&report))
            }
            _ => {
                return Ok((
                    commit(&report)?,
                    line(&report, 1).filter(|name| name.starts_with("refs/") && name.len() < 1000),
                ));
            }
        };
        Err(TaskError::Invalid(problem))
    }

    /// Makes the checkout unless it is there, and then returns the commit that it starts from. Also says what it lacks.
    pub async fn prepare(&self, request: &RunRequest) -> Result<(Option<String>, Vec<String>), TaskError> {
        let copies = self.task.options.setup.iter().flat_map(|setup| &setup.copy).map(String::as_str);
        let arguments: Vec<_> =
            [&self.task.base_commit, self.task.saved()].into_iter().chain(copies).collect();
        let report =
            self.step("prepare", Reach::Both(Access::Read, Access::Write), STEP_TIME, &arguments).await?;
        if succeeded(&report)?.is_empty() {
            return Ok((None, Vec::new()));
        }
        if line(&report, 1).is_some_and(|word| word == "filtered") {
            let filtered =
                self.step("filter", Reach::Checkout(request), STEP_TIME, &[&self.task.base_commit]).await?;
            if filtered.run.state != State::Succeeded {
                let why = failure_message(&filtered);
                return Err(TaskError::Git(format!(
                    "the repository's filters did not work in the checkout; give the task what they need, as with --read: {why}"
                )));
            }
        }
        let remarks = (2..12).map_while(|number| line(&report, number)).collect();
        Ok((Some(commit(&report)?), remarks))
    }

    /// Gives the checkout the repository's `commit` as its base.
    pub async fn bring_in(&self, commit: &str, branch: Option<&str>) -> Result<(), TaskError> {
        let arguments = [&self.task.base_commit, commit, branch.unwrap_or_default()];
        succeeded(
            &self.step("pack-base", Reach::Both(Access::Read, Access::Write), STEP_TIME, &arguments).await?,
        )?;
        succeeded(&self.step("take-base", Reach::Own(Access::Write), STEP_TIME, &arguments).await?).map(drop)
    }

    /// A quick look that trusts the checkout's index. It is no proof that the work is saved.
    pub async fn left_behind(&self) -> Result<LeftBehind, TaskError> {
        let report = self
            .step("left", Reach::Own(Access::Read), LOOK_TIME, &[&self.task.base_commit, self.task.saved()])
            .await?;
        succeeded(&report)?;
        let count = |number| {
            let count = line(&report, number).and_then(|count| count.trim().parse().ok());
            count.ok_or_else(|| TaskError::Git("it gave no count".into()))
        };
        Ok(LeftBehind {
            files: count(0)?,
            changed_submodules: count(1)?,
            has_commits: line(&report, 2).is_some(),
            is_rebasing: line(&report, 2).is_some_and(|word| word == "rebase"),
        })
    }

    /// Returns the tip of the branch, and bundles it unless it is `fetched`.
    pub async fn pack(&self, fetched: Option<&str>) -> Result<String, TaskError> {
        let commits = [&self.task.base_commit, self.task.saved(), fetched.unwrap_or_default()];
        let report = self.step("pack", Reach::Own(Access::Write), LOOK_TIME, &commits).await?;
        let tip = commit(&report);
        if tip.is_err() {
            self.tidy("drop-bundle", Reach::Own(Access::Write)).await;
        }
        tip
    }

    /// Moves the repository's branch to `tip`. Whatever comes of that, neither the bundle nor part of a pack is left.
    pub async fn fetch(&self, tip: &str) -> Result<(), TaskError> {
        let has_bundle = tip != self.task.base_commit;
        let reach = if has_bundle { Reach::Handover } else { Reach::Repository(Access::Write) };
        let commits = [&self.task.base_commit, self.task.saved(), tip];
        let report = self.step("fetch", reach, STEP_TIME, &commits).await;
        if has_bundle {
            self.tidy("drop-bundle", Reach::Own(Access::Write)).await;
        }
        let fetched = succeeded(&report?).map(drop);
        if fetched.is_err() {
            self.tidy("undo-fetch", Reach::Repository(Access::Write)).await;
        }
        fetched
    }

    /// The next pack or fetch does the same, so a failure here is only logged.
    async fn tidy(&self, name: &str, reach: Reach<'_>) {
        if let Err(error) =
            self.freeing_step(name, reach, STEP_TIME).await.and_then(|it| succeeded(&it).map(drop))
        {
            tracing::warn!("cannot tidy up after a fetch of the task {}: {error}", self.task.id);
        }
    }

    pub async fn diff(&self) -> Result<Diff, TaskError> {
        let look = async |step, reach| {
            self.step(step, reach, LOOK_TIME, &[&self.task.base_commit, self.task.saved()]).await
        };
        let report = if self.task.has_checkout {
            match look("diff", Reach::Own(Access::Read)).await? {
                report if report.run.state == State::Succeeded => report,
                _ => look("diff-damaged", Reach::Both(Access::Read, Access::Read)).await?,
            }
        } else {
            look("diff-repository", Reach::Repository(Access::Read)).await?
        };
        diff::parse(succeeded(&report)?)
            .ok_or_else(|| TaskError::Git("its list of changes cannot be read".into()))
    }

    /// Whether the checkout holds work that the repository lacks, committed or not. One that cannot be read may.
    pub async fn has_unsaved(&self) -> Result<bool, TaskError> {
        Ok(self.prove("unsaved", Access::Read).await?.is_err())
    }

    /// Proves that the repository has every commit of the checkout, or says what stands in the way of that.
    pub async fn prove_commits_saved(&self) -> Result<Result<(), String>, TaskError> {
        self.prove("commits-saved", Access::Write).await
    }

    async fn prove(&self, name: &str, access: Access) -> Result<Result<(), String>, TaskError> {
        let report = self.freeing_step(name, Reach::Own(access), LOOK_TIME).await?;
        if report.run.exit_code == Some(NO_CHECKOUT) {
            return Ok(Ok(()));
        }
        if report.run.state != State::Succeeded {
            return Ok(Err(failure_message(&report)));
        }
        let report = self.freeing_step("holds", Reach::Repository(Access::Read), LOOK_TIME).await?;
        if report.run.state != State::Succeeded {
            let (repo, saved) = (self.task.repo.display(), self.task.saved());
            return Ok(Err(format!("no branch or tag of {repo} was found to have the commit {saved}")));
        }
        Ok(Ok(()))
    }

    pub async fn has_branch(&self) -> Result<bool, TaskError> {
        let report =
            self.step("resolve", Reach::Repository(Access::Read), LOOK_TIME, &[&self.task.branch()]).await?;
        Ok(report.run.state == State::Succeeded)
    }

    /// Empties the task's directory.
    pub async fn remove(&self) -> Result<(), TaskError> {
        succeeded(&self.freeing_step("remove", Reach::Own(Access::Write), STEP_TIME).await?).map(drop)
    }

    /// A step on the way to freeing space, which therefore has to work on a full disk.
    async fn freeing_step(&self, name: &str, reach: Reach<'_>, limit: Span) -> Result<Report, TaskError> {
        let _room = self.runs.launcher.state.lend_task_room();
        self.step(name, reach, limit, &[&self.task.base_commit, self.task.saved()]).await
    }

    async fn step(
        &self,
        name: &str,
        reach: Reach<'_>,
        limit: Span,
        arguments: &[&str],
    ) -> Result<Report, TaskError> {
        let (task, directory) = (self.task, &self.task.directory);
        let checkout = task.checkout();
        let (cwd, access, beside) = match reach {
            // A filter may be a script that an agent has written.
            Reach::Checkout(_) => (
                &checkout,
                Access::Write,
                [".git/config", ".git/hooks"].map(|name| (checkout.join(name), Access::Read)).into(),
            ),
            Reach::Repository(access) => (&task.repo, access, Vec::new()),
            Reach::Own(access) => (directory, access, Vec::new()),
            Reach::Both(access, own) => (&task.repo, access, vec![(directory.clone(), own)]),
            Reach::Handover => {
                let handed = ["branch.bundle", "branch.lfs"].map(|name| (directory.join(name), Access::Read));
                (&task.repo, Access::Write, handed.into())
            }
        };
        let words = ["sh", "-c", SCRIPT, "pinfold", name, &directory.to_string_lossy(), &task.branch()]
            .map(String::from);
        // The system's git first, and else whichever the caller has.
        let path = [DEFAULT_PATH]
            .into_iter()
            .chain(task.search_path.split(':').filter(|entry| entry.starts_with('/')));
        let home = task.real_home.iter().map(|home| ("HOME".into(), home.clone()));
        let home = home.chain(task.git_variables.clone());
        let own = if let Reach::Checkout(request) = reach {
            request.clone().for_command(Vec::new())
        } else {
            RunRequest::default()
        };
        let request = RunRequest {
            cwd: cwd.clone(),
            command: words.into_iter().chain(arguments.iter().map(ToString::to_string)).collect(),
            mode: Some(if access == Access::Write { Mode::Edit } else { Mode::Plan }),
            caller_env: Env(home.chain([("PATH".into(), path.collect::<Vec<_>>().join(":"))]).collect()),
            home: Some("pinfold-git".into()),
            user: Some(task.user.name.clone()),
            umask: task.request.umask,
            ..own
        };
        let lent = (!matches!(reach, Reach::Repository(_))).then(|| directory.clone());
        let (runs, caller) = (self.runs.clone(), task.caller());
        let draft = move || {
            runs.specs.draft(
                &runs.scheduler.settings(),
                &caller,
                request,
                Placement { lent, ..Placement::default() },
            )
        };
        let (mut spec, mut values, _) = blocking(draft).await?;
        let is_limited =
            spec.root.is_some() || self.runs.scheduler.settings().of(&spec.caller_name).policies.is_some();
        let rules = &mut spec.rules;
        // These steps make and remove the checkout, with all that is protected in it.
        if matches!(reach, Reach::Own(Access::Write) | Reach::Both(_, Access::Write)) {
            rules.protect.clear();
        }
        if let Reach::Checkout(_) = reach {
            rules.protect.retain(|rule| [".git/commondir", ".git/config.worktree"].contains(&&*rule.value));
        }
        for (path, access) in beside {
            let origin = Origin::BuiltIn("the task".into());
            rules.paths.push(PathRule { path: globset::escape(&path.to_string_lossy()), access, origin });
        }
        // A filter may need a program or a key that the task may read. What a limited caller asks is checked only for runs.
        if matches!(reach, Reach::Own(Access::Read)) && !is_limited {
            let read = task.request.own_policies().flat_map(|policy| &policy.files.read);
            for path in read.filter(|path| path.starts_with(['/', '~'])) {
                let origin = Origin::BuiltIn("the task's filters".into());
                rules.paths.push(PathRule { path: path.clone(), access: Access::Read, origin });
            }
        }
        // Whatever the admin's own layers give to runs, these need no network and no credential.
        rules.network = NetworkRules { mode: NetworkMode::None, ..Default::default() };
        values.credentials = Env::default();
        values.git.is_task_step = !matches!(reach, Reach::Checkout(_));
        values.git.compares_files = matches!(reach, Reach::Own(Access::Read));
        if !values.git.is_task_step {
            // The script has a global config of its own, so the user's filters must be at the system's level.
            values.env.set("GIT_CONFIG_GLOBAL", "/dev/null");
        }
        let limits = &mut rules.limits;
        limits.wall = Some(limit);
        limits.quiet = None;
        limits.grace = Span::from_secs(1);
        limits.output = Some(MAX_OUTPUT);
        Ok(self.runs.internal.run(spec, values).await?)
    }
}

fn failure_message(report: &Report) -> String {
    let said = String::from_utf8_lossy(&report.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    match &report.run.message {
        Some(message) => message.clone(),
        None if !report.run.state.is_final() => "it was cut short, because its keeper died".into(),
        None if said.is_empty() => "it ended without saying why".into(),
        None => clip(&said, 1000),
    }
}

fn succeeded(report: &Report) -> Result<&[u8], TaskError> {
    match (report.run.state, report.run.exit_code) {
        (State::Succeeded, _) => Ok(&report.stdout),
        (_, Some(NO_BASE)) => Err(TaskError::Git("the base commit is gone from the checkout's .git".into())),
        _ => Err(TaskError::Git(failure_message(report))),
    }
}

fn commit(report: &Report) -> Result<String, TaskError> {
    succeeded(report)?;
    let id = line(report, 0).unwrap_or_default();
    let is_id = matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    if !is_id {
        return Err(TaskError::Git("it named no commit".into()));
    }
    Ok(id)
}

fn line(report: &Report, number: usize) -> Option<String> {
    String::from_utf8_lossy(&report.stdout).lines().nth(number).map(String::from)
}
