//! Records an interactive run's session and its title. The CLI's screen says neither, so the keeper reads the CLI's
//! prompt logs for a short while after each Enter.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, Instant},
};

use tokio::{sync::Notify, time::sleep};

use super::{logger::RunLogger, secrets::Secrets};
use crate::{
    adapter::{KnownSession, NotedPrompt, PromptReader, own_prompt},
    ipc::launch::Launch,
    model::{EventKind, Purpose},
    workspace::glob,
};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// For a prompt that was edited as it was typed. After this long, it may be another run's.
const GUESS_TIME: Duration = Duration::from_secs(3);
/// A CLI may be slow to start, or hold a prompt until its turn has ended.
const WATCH_TIME: Duration = Duration::from_secs(60);
const MAX_FILES: usize = 20_000;
const MAX_READ: u64 = 1 << 20;
const TYPED_KEPT: usize = 16 << 10;

pub struct SessionFinder {
    home: PathBuf,
    /// Where a link in the home may lead.
    homes: PathBuf,
    logs: Vec<(PathBuf, PromptReader)>,
    logger: Rc<RunLogger>,
    secrets: Secrets,
    command: String,
    typed: RefCell<Vec<u8>>,
    /// How long each file was before the prompt that is awaited. `None` while none is.
    lengths: RefCell<Option<HashMap<PathBuf, u64>>>,
    last_enter: Cell<Option<Instant>>,
    entered: Notify,
    known: RefCell<KnownSession>,
}

impl SessionFinder {
    /// `None` for any run but an interactive one of a CLI that has prompt logs.
    pub fn of(launch: &Launch, home: &Path, logger: &Rc<RunLogger>) -> Option<Rc<Self>> {
        let agent = launch.spec.assignment.as_ref()?;
        if agent.purpose != Purpose::Interactive || agent.prompt_logs.is_empty() {
            return None;
        }
        let mut logs = Vec::new();
        for log in &agent.prompt_logs {
            match PromptReader::new(log) {
                Ok(reader) => logs.push((PathBuf::from(&log.files), reader)),
                Err(error) => logger.event(&EventKind::warning(format!(
                    "the run may get no session id, since a pattern in adapters.{}.prompt_logs is wrong: {error}",
                    agent.adapter
                ))),
            }
        }
        let id = agent.resume.as_ref().map(|resume| resume.session_id.clone());
        let finder = Self {
            home: home.into(),
            homes: launch.homes.canonicalize().ok()?,
            logs,
            logger: logger.clone(),
            secrets: Secrets::of(&launch.values),
            command: launch.spec.command.join("\n"),
            typed: RefCell::default(),
            lengths: RefCell::default(),
            last_enter: Cell::new(None),
            entered: Notify::new(),
            known: KnownSession { id, has_title: agent.title.is_some() }.into(),
        };
        finder.await_prompt();
        Some(Rc::new(finder))
    }

    /// Call this before the CLI gets the keys.
    pub fn see_keys(&self, keys: &[u8]) {
        let mut typed = self.typed.borrow_mut();
        typed.extend(keys);
        let excess = typed.len().saturating_sub(TYPED_KEPT);
        typed.drain(..excess);
        // The second is Enter in kitty's keyboard protocol.
        if keys.iter().any(|key| b"\r\n".contains(key)) || keys.ends_with(b"\x1b[13u") {
            drop(typed);
            self.look(false);
            self.await_prompt();
            self.last_enter.set(Some(Instant::now()));
        }
    }

    pub async fn watch(self: Rc<Self>) {
        let began = Instant::now();
        loop {
            sleep(LOOK_EVERY).await;
            let waited = self.last_enter.get().unwrap_or(began).elapsed();
            let has_entered = self.last_enter.get().is_some();
            self.look(has_entered && (GUESS_TIME..GUESS_TIME + 4 * LOOK_EVERY).contains(&waited));
            if waited > WATCH_TIME || self.lengths.borrow().is_none() {
                self.entered.notified().await;
            }
        }
    }

    /// Once the CLI has exited.
    pub fn finish(&self) {
        self.look(self.last_enter.get().is_some_and(|at| at.elapsed() < GUESS_TIME));
    }

    fn await_prompt(&self) {
        let mut lengths = HashMap::new();
        for (pattern, _) in &self.logs {
            lengths.extend(self.files(pattern));
        }
        self.lengths.replace(Some(lengths));
        self.entered.notify_one();
    }

    fn look(&self, may_guess: bool) {
        let given = self.command.clone() + &String::from_utf8_lossy(&self.typed.borrow());
        let Some(prompt) = own_prompt(&self.new_prompts(), &given, may_guess) else { return };
        self.lengths.take();
        for mut event in self.known.borrow_mut().note(prompt) {
            if let EventKind::Title { title } = &mut event {
                *title = self.secrets.cut(title.clone());
            }
            self.logger.event(&event);
        }
    }

    fn new_prompts(&self) -> Vec<NotedPrompt> {
        let Some(lengths) = &*self.lengths.borrow() else { return Vec::new() };
        let mut prompts = Vec::new();
        for (pattern, reader) in &self.logs {
            for (path, length) in self.files(pattern) {
                let before = lengths.get(&path).copied().unwrap_or(0);
                if length > before
                    && let Ok((first_line, added)) = read_from(&path, before)
                {
                    prompts.extend(reader.read(&path.to_string_lossy(), &first_line, &added));
                }
            }
        }
        prompts
    }

    /// With their lengths.
    fn files(&self, pattern: &Path) -> Vec<(PathBuf, u64)> {
        let mut files = Vec::new();
        for path in glob::search(&self.home, pattern, MAX_FILES).unwrap_or_default().paths {
            if let Ok(path) = path.canonicalize()
                && path.starts_with(&self.homes)
                && let Ok(file) = path.metadata()
                && file.is_file()
            {
                files.push((path, file.len()));
            }
        }
        files
    }
}

/// The file's first line, and what it has from `offset` on. The agent may have put anything in its place.
fn read_from(path: &Path, offset: u64) -> io::Result<(String, String)> {
    let mut file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let (mut first_line, mut added) = (Vec::new(), Vec::new());
    BufReader::new((&file).take(MAX_READ)).read_until(b'\n', &mut first_line)?;
    file.seek(SeekFrom::Start(offset))?;
    file.take(MAX_READ).read_to_end(&mut added)?;
    Ok((String::from_utf8_lossy(&first_line).into(), String::from_utf8_lossy(&added).into()))
}
