//! Runs a job outside pinfold and on each backend, from the same state at the same path, and checks its verdicts.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use super::{
    job::{Job, Verdict, Way},
    outcome::{Files, Outcome},
    servers::Servers,
};
use crate::support::{Done, Exec, Site, installed_package, skip};

/// Both sides get these. With fixed dates, the same commits have the same ids.
const VARIABLES: [(&str, &str); 5] = [
    ("GIT_AUTHOR_DATE", "2024-05-06T07:08:09Z"),
    ("GIT_COMMITTER_DATE", "2024-05-06T07:08:09Z"),
    ("GIT_EDITOR", "true"),
    // Submodules may come from a directory, and no job can reach a network.
    ("GIT_ALLOW_PROTOCOL", "file"),
    ("TZ", "UTC"),
];

const DROP_PROXY_VARIABLES: &str = "unset $(env | cut -d= -f1 | grep -i proxy); ";
/// A real build may take minutes on a busy machine.
const MAX_TIME: Duration = Duration::from_secs(600);
/// In one report.
const MAX_PROBLEMS: usize = 30;

/// A job sees `world/home`, `world/remotes`, and `world/JOB/work/ws`. Each job has a workspace path of its own, so no
/// job inherits a private home or a held file. The home is not compared, since a run has a private one.
pub struct Bench {
    /// First, so that they stop before the sites are removed.
    servers: Option<Servers>,
    bwrap: Site,
    landlock: Site,
    world: PathBuf,
    /// Has the saved states, out of every run's reach.
    store: PathBuf,
}

impl Bench {
    /// The script `start` fills the home, `$REMOTES` and the workspace.
    pub fn new(start: &str) -> Self {
        Self::build(start, None)
    }

    /// `server` is the table's.
    pub fn with_servers(start: &str, server: &str) -> Self {
        Self::build(start, Some(server))
    }

    fn build(start: &str, server: Option<&str>) -> Self {
        let [mut bwrap, mut landlock] = [Site::new(), Site::new()];
        let (world, store) = (bwrap.root.join("world"), bwrap.outside.clone());
        for directory in ["home", "remotes", "start/work/ws"] {
            fs::create_dir_all(world.join(directory)).unwrap();
        }
        let servers = server.map(|script| Servers::new(&bwrap, &world, script));
        let authority = if servers.is_some() { bwrap.authority() } else { String::new() };
        for (site, backend) in [(&mut bwrap, "bwrap"), (&mut landlock, "landlock")] {
            site.home = world.join("home");
            site.configure(&format!("backend = '{backend}'\n{authority}"));
            assert!(site.serve(&[]).contains(&format!("ON ({backend}")), "{}", site.daemon_log());
        }
        let bench = Self { servers, bwrap, landlock, world, store };
        bench.bwrap.command("git").args(["init", "--bare"]).arg(bench.store.join("empty")).done().ok();
        finish(&mut bench.shell_outside(&bench.workspace("start"), Way::default(), start)).ok();
        bench.save("start", "start");
        bench
    }

    /// A report for each backend on which the job misses its verdict.
    pub fn check(&self, job: &Job) -> Vec<String> {
        let outside = match self.run_outside(job) {
            Ok(Some(outside)) => outside,
            Ok(None) => return Vec::new(),
            Err(problem) => return vec![format!("{} is wrong outside pinfold: {problem}", job.name)],
        };
        let mut reports = Vec::new();
        for (backend, site, verdict) in
            [("bwrap", &self.bwrap, &job.bwrap), ("Landlock", &self.landlock, &job.landlock)]
        {
            let inside = self.run_inside(site, job);
            let mut problems = self.judge(site, job, verdict, &outside, &inside);
            if problems.is_empty() {
                continue;
            }
            if problems.len() > MAX_PROBLEMS {
                let more = problems.split_off(MAX_PROBLEMS).len();
                problems.push(format!("and {more} more"));
            }
            problems.extend(inside.notices.lines().map(String::from));
            reports.push(format!(
                "{} on {backend} is not {verdict:?}:\n  {}",
                job.name,
                problems.join("\n  ")
            ));
        }
        reports
    }

    fn judge(
        &self,
        site: &Site,
        job: &Job,
        verdict: &Verdict,
        outside: &Outcome,
        inside: &Outcome,
    ) -> Vec<String> {
        let names_apply = inside.notices.contains("pinfold apply");
        let mut problems = Vec::new();
        match verdict {
            Verdict::Equal => {
                problems = outside.output_differences(inside);
                problems.extend(outside.files.differences(&inside.files).into_iter().map(|(_, how)| how));
                if names_apply {
                    problems.push("pinfold holds a change".into());
                }
            }
            Verdict::EqualAfterApply => {
                problems = outside.output_differences(inside);
                let before = outside.files.differences(&inside.files);
                if before.is_empty() {
                    problems.push("the files are equal before `pinfold apply`".into());
                }
                problems
                    .extend(before.into_iter().filter(|(path, _)| !is_protected(path)).map(|(_, how)| how));
                if !names_apply {
                    problems.push("pinfold does not name `pinfold apply`".into());
                    return problems;
                }
                let mut apply = self.command(site, &site.binary, &self.workspace(&job.name));
                let applied = apply.args(["apply", "last", "--yes"]).done();
                if applied.code != 0 {
                    problems.push(format!("`pinfold apply` failed: {}", applied.err));
                }
                let after = outside.files.differences(&self.files(job));
                problems.extend(after.into_iter().map(|(_, how)| format!("after `pinfold apply`, {how}")));
            }
            Verdict::Warns(words) => {
                if inside.status != outside.status || !inside.notices.contains(words) {
                    problems.push(format!("pinfold does not warn, or the status is {}", inside.status));
                }
            }
            Verdict::Fails(cause) => {
                if inside.status == 0 || inside.status == outside.status {
                    problems.push(format!("it does not fail: the status is {}", inside.status));
                }
                // Not the evidence, which may quote the job's own output.
                let why = site.cli(&["why", "last", "--json"]).json();
                let why =
                    [&why["summary"], &why["remedy"]].map(|text| text.as_str().unwrap_or("")).join(" / ");
                if !inside.notices.contains(cause) && !why.contains(cause) {
                    problems.push(format!("pinfold does not name the cause. `why` says: {why}"));
                }
                if !problems.is_empty() {
                    problems.extend(outside.output_differences(inside));
                }
            }
        }
        problems
    }

    /// Also saves the state from which the job starts. `None` after skipping the job.
    fn run_outside(&self, job: &Job) -> Result<Option<Outcome>, String> {
        let shell = |directory: &Path, script: &str| self.shell_outside(directory, job.way, script);
        for program in &job.needs {
            if shell(&self.store, &format!("command -v {program}")).done().code != 0 {
                skip(&format!("{} needs {program}", job.name));
                return Ok(None);
            }
        }
        if !job.before.is_empty() {
            self.restore("start", &job.name);
            let mut before = shell(&self.workspace(&job.name), &job.before);
            if let Some(package) = &job.npm {
                let Some(modules) = installed_package(package) else { return Ok(None) };
                before.env("PACKAGE", modules.parent().unwrap());
            }
            let done = finish(&mut before);
            if done.code != 0 {
                return Err(format!("`before` failed:\n{}{}", done.out, done.err));
            }
            self.save("job", &job.name);
        }
        let done = finish(&mut shell(&self.reset(job), &job.run));
        let output = format!("{}{}", done.out, done.err);
        if done.code != job.status || !output.contains(&job.shows) {
            return Err(format!(
                "expected {} and {:?}, got {} and:\n{output}",
                job.status, job.shows, done.code
            ));
        }
        Ok(Some(Outcome::new(done, self.files(job))))
    }

    fn run_inside(&self, site: &Site, job: &Job) -> Outcome {
        let mut pinfold = self.command(site, &site.binary, &self.reset(job));
        let remotes = self.world.join("remotes");
        pinfold.args(["run", "--write"]).arg(&remotes).args(&job.flags);
        let mut variables = VARIABLES.map(|(name, value)| (name, value.to_owned())).to_vec();
        variables.push(("REMOTES", remotes.display().to_string()));
        if let Some(servers) = &self.servers {
            servers.allow(site, job, &mut pinfold);
            variables.extend(servers.variables(job.way.scheme));
        }
        // Not with `-e`, whose values pinfold treats as secrets and keeps out of its messages.
        pinfold.args(["--", "env"]).args(variables.iter().map(|(name, value)| format!("{name}={value}")));
        let first = if job.way.is_direct { DROP_PROXY_VARIABLES } else { "" };
        let done = finish(pinfold.args(["sh", "-ec", &format!("{first}{}", job.run)]));
        Outcome::new(done, self.files(job))
    }

    fn shell_outside(&self, directory: &Path, way: Way, script: &str) -> Command {
        let mut shell = self.command(&self.bwrap, "sh", directory);
        if let Some(servers) = &self.servers {
            shell = servers.shell_outside(self.command(&self.bwrap, "bwrap", directory));
            shell.envs(servers.variables(way.scheme));
        }
        shell.args(["-ec", script]);
        shell
    }

    /// Puts back the state from which the job starts, and returns the directory in which it starts.
    fn reset(&self, job: &Job) -> PathBuf {
        self.restore(if job.before.is_empty() { "start" } else { "job" }, &job.name);
        let directory = self.workspace(&job.name).join(&job.directory);
        // A copy has new inodes. A user's index is fresh, and a stale one would hide what covering a file does to it.
        // This fails where there is no repository yet.
        self.command(&self.bwrap, "git", &directory)
            .args(["update-index", "-q", "--refresh"])
            .output()
            .unwrap();
        directory
    }

    fn command(&self, site: &Site, program: impl AsRef<OsStr>, directory: &Path) -> Command {
        let mut command = site.command(program);
        command.current_dir(directory).envs(VARIABLES).env("REMOTES", self.world.join("remotes"));
        if let Ok(tools) = env::var("PINFOLD_TEST_TOOLS") {
            command.env("PATH", format!("{tools}:/usr/local/bin:/usr/bin:/bin"));
        }
        command
    }

    fn workspace(&self, name: &str) -> PathBuf {
        self.world.join(name).join("work/ws")
    }

    fn files(&self, job: &Job) -> Files {
        let compared = [self.world.join(&job.name).join("work"), self.world.join("remotes")];
        Files::read(&compared, &self.store.join("empty"))
    }

    /// Moves the world into the store.
    fn save(&self, state: &str, name: &str) {
        let saved = self.store.join(state);
        if saved.exists() {
            fs::remove_dir_all(&saved).unwrap();
        }
        fs::rename(self.world.join(name), self.world.join("job")).unwrap();
        fs::rename(&self.world, saved).unwrap();
    }

    fn restore(&self, state: &str, name: &str) {
        if self.world.exists() {
            fs::remove_dir_all(&self.world).unwrap();
        }
        let mut copy = self.bwrap.command("cp");
        assert!(copy.arg("-a").arg(self.store.join(state)).arg(&self.world).status().unwrap().success());
        fs::rename(self.world.join("job"), self.world.join(name)).unwrap();
    }
}

fn finish(command: &mut Command) -> Done {
    command.begin().finish_within(MAX_TIME)
}

/// Whether a change to `path` may wait for `pinfold apply`. This list is the suite's own, so that it does not follow a
/// mistake in pinfold's.
fn is_protected(path: &Path) -> bool {
    let path = format!("{}/", path.display());
    let has = |parts: &[&str]| parts.iter().any(|part| path.contains(part));
    let in_git = has(&["/.git/"]) && has(&["/config/", "/config.worktree/", "/hooks/"]);
    let in_tree = has(&["/.vscode/", "/.claude/", "/.envrc/", "/.mcp.json/", "/.husky/_/", "/.githooks/"]);
    in_git || (in_tree && !has(&["/.claude/worktrees/"]))
}
