//! The directory that is one run's `HOME`. It has the run's own files, and a link to each other entry of the private
//! home and of the project's history. That takes no mount, so it works under every backend.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, TryLockError},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use nix::unistd::symlinkat;

use super::{
    document::Node,
    earlier,
    entries::{self, Move, OwnEntry},
    layout::{self, Kind, Layout, Sessions},
};
use crate::{
    model::{AgentSpec, Cli, Link, Spec, hex_digest},
    sys::disk,
    workspace::walk::walk,
};

/// Beside the private homes.
const PROJECTS: &str = "projects";
/// In a project's directory, beside the homes of its runs.
const HISTORY: &str = "history";
/// Of a CLI's file of state.
pub const MAX_STATE: u64 = 64 << 20;

/// Where an entry of a run's home is between runs.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Nowhere: the next run gets it anew.
    Run,
    Project,
    Shared,
}

/// What the run added to its home is moved to its place when this is dropped, or else by the next run to use it.
pub struct RunHome {
    /// Runs of a project that do not overlap have the same path, since tools and sessions record it.
    pub path: PathBuf,
    /// The project's part of the home.
    pub history: PathBuf,
    pub warnings: Vec<String>,
    pub(super) shared: PathBuf,
    pub(super) cli: Cli,
    /// The project's directory, which no run can write.
    pub(super) project: PathBuf,
    layout: &'static Layout,
    /// The paths that are each run's own.
    settings: Vec<PathBuf>,
    logins: Vec<PathBuf>,
    /// Locked while a run has `path`. It lists the further paths that are that run's own.
    record: File,
    /// The MCP servers that the run began with.
    servers: RefCell<BTreeSet<String>>,
}

impl RunHome {
    /// `shared` is the private home, in `homes`. The caller has the lock on `homes`.
    pub fn take(spec: &Spec, agent: &AgentSpec, cli: Cli, shared: &Path, project: &Path) -> io::Result<Self> {
        let (shared, layout) = (shared.canonicalize()?, layout::of(cli));
        let name = shared.file_name().unwrap_or_default();
        let projects = shared.with_file_name(PROJECTS);
        let key = [name.as_bytes(), b"\0", agent.adapter.as_bytes(), b"\0", project.as_os_str().as_bytes()];
        let directory = projects.join(&hex_digest(&key)[..16]);
        let history = directory.join(HISTORY);
        let is_new = !history.try_exists()?;
        disk::make_dirs(&directory, 0o700)?;
        let (path, record) = lock_free_home(&directory)?;
        let parts = layout.parts.iter().map(|(path, _)| path).chain(layout.scratch).map(PathBuf::from);
        let mut home = Self {
            path,
            history,
            warnings: Vec::new(),
            servers: RefCell::default(),
            cli,
            layout,
            project: directory,
            settings: parts.chain(agent.settings.keys().map(PathBuf::from)).collect(),
            logins: layout
                .logins
                .iter()
                .map(PathBuf::from)
                .chain(agent.logins.iter().map(PathBuf::from))
                .collect(),
            record,
            shared: shared.clone(),
        };
        let earlier = home.earlier();
        let has_grown = home.clear_shared(&earlier, spec.id.as_str())?;
        disk::make_dirs(&home.history, 0o700)?;
        if earlier.try_exists()? {
            home.find_earlier(spec, agent, earlier, (is_new || has_grown).then_some(project))?;
        }
        Ok(home)
    }

    /// Moves history out of the private home, which the runs of all projects can read. An older pinfold kept it there.
    fn clear_shared(&self, earlier: &Path, suffix: &str) -> io::Result<bool> {
        let mut has_moved = false;
        let directories = self.directories(&[]);
        for directory in &directories {
            for path in entries::list(&self.shared, directory)? {
                // A live CLI keeps the locks of its login in hidden files.
                let is_hidden = path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
                let is_history = self.place_of(&path, &[]) == Place::Project && !directories.contains(&path);
                let is_scratch = self.layout.scratch.iter().any(|scratch| path == Path::new(scratch))
                    && !self.settings.iter().any(|own| own.starts_with(&path) && *own != path);
                if !is_hidden && (is_history || is_scratch) {
                    disk::make_dirs(earlier, 0o700)?;
                    Move { from: &self.shared, to: earlier, suffix: Some(suffix) }.entry(&path)?;
                    has_moved = true;
                }
            }
        }
        Ok(has_moved)
    }

    /// With a `project`, this looks for all of its sessions, and otherwise only for one that the run resumes.
    fn find_earlier(
        &mut self,
        spec: &Spec,
        agent: &AgentSpec,
        earlier: PathBuf,
        project: Option<&Path>,
    ) -> io::Result<()> {
        let session = agent.resume.as_ref().map(|resume| resume.session_id.as_str());
        match self.layout.sessions {
            Sessions::Files(_) if project.is_none() && session.is_none() => {}
            Sessions::Files(pattern) => {
                let adoption = Move { from: &earlier, to: &self.history, suffix: Some(spec.id.as_str()) };
                earlier::adopt(&adoption, pattern, project, session)?;
            }
            Sessions::Database(database) => {
                let named = spec.command.iter().map(String::as_str).find(|word| word.starts_with("ses_"));
                if let Some(session) = session.or(named)
                    && earlier::is_in_database(&earlier, database, session)?
                {
                    self.warnings.push(
                        "this run can read the sessions that an older pinfold kept for your other projects, because \
                         the session that it resumes is in one database with them"
                            .into(),
                    );
                    self.history = earlier;
                }
            }
        }
        Ok(())
    }

    /// A path that another of the project's runs has recorded must lead to the same place in this run.
    pub fn links_for_other_runs(&self) -> impl Iterator<Item = Link> {
        let paths = (0..).map(|number: usize| self.project.join(number.to_string()));
        let others = paths.take_while(|path| path.is_dir()).filter(|path| *path != self.path);
        others.map(|path| Link { path, target: self.path.clone() })
    }

    /// A variable that has the CLI refresh the login of the private home in place, under the lock that other runs take.
    pub fn login_variable(&self, own: &BTreeMap<PathBuf, OwnEntry>) -> Option<(&'static str, PathBuf)> {
        let login = self.shared.join(self.logins.first().filter(|login| !own.contains_key(*login))?);
        Some((self.layout.login_variable?, login.parent().filter(|_| login.exists())?.into()))
    }

    /// Lays the home out, with `own` as the entries that only this run sees, and that end with it.
    pub fn fill(&self, own: &BTreeMap<PathBuf, OwnEntry>) -> io::Result<()> {
        self.empty()?;
        let is_usual = |path: &&PathBuf| self.settings.iter().any(|usual| path.starts_with(usual));
        let further: Vec<_> = own.keys().filter(|path| !is_usual(path)).cloned().collect();
        // Synced, since the run's version of a file must never be taken for the shared one.
        if further != self.recorded()? {
            let names: Vec<_> = further.iter().map(|path| path.as_os_str().as_bytes()).collect();
            self.record.set_len(0)?;
            self.record.write_all_at(&names.join(&0), 0)?;
            self.record.sync_data()?;
        }
        self.link(&further)?;
        for directory in self.settings.iter().filter(|path| path.as_os_str().as_bytes().ends_with(b"/")) {
            if self.shared.join(directory).is_dir() {
                entries::make_directory(&self.path, directory)?;
            }
        }
        for (path, entry) in own {
            // The link shows all that is below it.
            if path.ancestors().skip(1).any(|above| own.contains_key(above)) {
                continue;
            }
            let (directory, name) = entries::make_parent(&self.path, path)?;
            entries::remove(&self.path.join(path))?;
            match entry {
                OwnEntry::File(bytes) => entries::create(&directory, name, bytes)?,
                OwnEntry::Link(target) => symlinkat(target, &directory, name)?,
            }
        }
        self.servers.replace(self.servers_now());
        Ok(())
    }

    /// The MCP servers that the run has added to its settings or removed from them. Such a change ends with the run.
    pub fn changed_servers(&self) -> Vec<String> {
        self.servers_now().symmetric_difference(&self.servers.borrow()).cloned().collect()
    }

    fn servers_now(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for (path, kind) in self.layout.parts {
            if matches!(kind, Kind::Rules | Kind::Config | Kind::State(_))
                && let Some(document) = self.read(path)
            {
                names.extend(document.server_names());
            }
        }
        names
    }

    fn read(&self, path: &str) -> Option<Node> {
        let mut bytes = Vec::new();
        entries::open(&self.path, path.as_ref()).ok()?.take(MAX_STATE).read_to_end(&mut bytes).ok()?;
        Node::parse(path.as_ref(), &bytes).ok()
    }

    fn recorded(&self) -> io::Result<Vec<PathBuf>> {
        let bytes = fs::read(self.path.with_extension("lock"))?;
        let names = bytes.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| std::ffi::OsStr::from_bytes(name).into()).collect())
    }

    fn place_of(&self, path: &Path, further: &[PathBuf]) -> Place {
        let matches = |own: &PathBuf| match own.to_string_lossy().split_once('*') {
            Some((start, end)) => {
                path.to_str().is_some_and(|path| path.starts_with(start) && path.ends_with(end))
            }
            None => path.starts_with(own),
        };
        if self.settings.iter().chain(further).any(matches) {
            Place::Run
        } else if self.logins.iter().any(|login| path.starts_with(login)) {
            Place::Shared
        } else if self.layout.directories.iter().chain(self.layout.history).any(|top| path.starts_with(top)) {
            Place::Project
        } else {
            Place::Shared
        }
    }

    /// The directories whose entries have different places, from the home down. They are no links.
    fn directories(&self, further: &[PathBuf]) -> BTreeSet<PathBuf> {
        let paths = self.settings.iter().chain(further).chain(&self.logins).map(PathBuf::as_path);
        let paths = paths.chain(self.layout.history.iter().map(Path::new));
        let above = paths.flat_map(|path| path.ancestors().skip(1));
        above.filter(|path| self.place_of(path, further) != Place::Run).map(PathBuf::from).collect()
    }

    fn link(&self, further: &[PathBuf]) -> io::Result<()> {
        let directories = self.directories(further);
        let mut links = Vec::new();
        for path in self.layout.history {
            // A file is made through its link.
            if path.ends_with('/') {
                let _ = entries::make_directory(&self.history, path.as_ref());
            }
            links.push((Path::new(path).components().collect(), &self.history));
        }
        for directory in &directories {
            entries::make_directory(&self.path, directory)?;
            let _ = entries::make_directory(&self.history, directory);
            for (top, place) in [(&self.shared, Place::Shared), (&self.history, Place::Project)] {
                for path in entries::list(top, directory)? {
                    if self.place_of(&path, further) == place && !directories.contains(&path) {
                        links.push((path, top));
                    }
                }
            }
        }
        for (path, top) in links {
            match std::os::unix::fs::symlink(top.join(&path), self.path.join::<&PathBuf>(&path)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Discards the last run's own files, and moves each other entry to its place.
    fn empty(&self) -> io::Result<()> {
        self.keep_state();
        let further = self.recorded()?;
        let directories = self.directories(&further);
        for directory in directories.iter().rev() {
            for path in entries::list(&self.path, directory)? {
                let is_laid_out = directories.contains(&path);
                if is_laid_out && entries::is_directory(&self.path, &path) {
                    let _ = fs::remove_dir(self.path.join(&path));
                    continue;
                }
                let place = self.place_of(&path, &further);
                if is_laid_out || place == Place::Run || self.is_own_link(&path) {
                    entries::remove(&self.path.join(&path))?;
                    continue;
                }
                let to = if place == Place::Project { &self.history } else { &self.shared };
                // What cannot be moved stays where the project's next run finds it.
                let _ = Move { from: &self.path, to, suffix: None }.entry(&path);
            }
        }
        Ok(())
    }

    /// Whether [`Self::link`] made this entry. The state directory may have moved since.
    fn is_own_link(&self, path: &Path) -> bool {
        let tops = [self.shared.clone(), self.project.join(HISTORY), self.earlier()];
        let mut ends = tops.iter().filter_map(|top| Some(Path::new(top.file_name()?).join(path)));
        fs::read_link(self.path.join(path)).is_ok_and(|target| ends.any(|end| target.ends_with(end)))
    }

    /// Where the history is that all projects once shared.
    fn earlier(&self) -> PathBuf {
        self.project
            .with_file_name(format!("earlier-{}", self.shared.file_name().unwrap_or_default().display()))
    }

    /// Where the harmless keys of the CLI's state are between runs.
    pub(super) fn state_file(&self) -> PathBuf {
        self.project.join("state.json")
    }

    /// If this fails, the CLI asks again what it has asked before.
    fn keep_state(&self) {
        for (path, kind) in self.layout.parts {
            if let Kind::State(keys) = kind
                && let Some(state) = self.read(path)
                && let Ok(kept) = state.pick(keys.kept).render(path.as_ref())
            {
                let draft = self.path.with_extension("draft");
                let _ = fs::write(&draft, kept).and_then(|()| fs::rename(&draft, self.state_file()));
            }
        }
    }
}

impl Drop for RunHome {
    fn drop(&mut self) {
        // The links are for the other runs, where no mount gives them `links_for_other_runs`.
        let _ = self.empty().and_then(|()| self.link(&[]));
    }
}

fn lock_free_home(project: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = 0;
    loop {
        let path = project.join(number.to_string());
        let record =
            File::options().write(true).create(true).truncate(false).open(path.with_extension("lock"))?;
        match record.try_lock() {
            Ok(()) => return disk::make_dirs(&path, 0o700).map(|()| (walk(&path).real, record)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}
