//! What namespaces would give a run, and what its keeper serves under Landlock: terminals, entries in /tmp, IPC
//! objects and trust stores.
//!
//! The keeper copies each argument once, and acts only on what the run itself has made. A call with a path that is
//! none of those continues, and Landlock judges it. So a run gains nothing by changing the path meanwhile.

mod ipc;
mod listing;
mod outcome;
pub(super) mod request;
mod reserved;
mod spare;
mod terminals;
mod tmp;

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Seek, Write},
    os::fd::{AsRawFd, OwnedFd},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, OnceLock},
};

use nix::{
    errno::Errno,
    fcntl::OFlag,
    sys::{
        memfd::{MFdFlags, memfd_create},
        socket::{self, UnixAddr},
    },
};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use self::{
    ipc::OwnIpc,
    listing::Listings,
    outcome::{Made, Outcome},
    request::{CallerPath, Request},
    spare::{Spare, SpareDir},
    terminals::Terminals,
    tmp::{OwnEntries, TMP},
};
use super::Ruleset;
use crate::{
    ipc::launch::Launch,
    model::{Access, Concern, Grant, Plan},
    sandbox::{java_trust, trust_stores},
    sys::{
        caller::{Caller, errno},
        notify::Answer,
    },
};

/// How many directories and files a run can have directly in /tmp before further ones are links. Each costs a launch
/// some 30 µs, which matters only to a short command.
const SPARES_OF_A_COMMAND: (usize, usize) = (12, 24);
const SPARES_OF_A_SESSION: (usize, usize) = (128, 256);

pub struct Served {
    plan: Plan,
    /// `None` where the policy has a rule for /tmp.
    tmp: Option<Mutex<OwnEntries>>,
    terminals: Mutex<Terminals>,
    ipc: Mutex<OwnIpc>,
    listings: Mutex<Listings>,
    authorities: OnceLock<Vec<Vec<u8>>>,
    out_of_spares: Arc<Notify>,
    /// The name of the first program whose memory the keeper could not read.
    undumpable: SetOnce<String>,
}

impl Served {
    /// Adds to `ruleset` the files and directories that can become the run's entries in /tmp.
    pub fn new(
        launch: &Launch,
        plan: &Plan,
        temp_dir: &Path,
        ruleset: &mut Ruleset,
    ) -> io::Result<Arc<Self>> {
        let spec = &launch.spec;
        let directory = Arc::new(SpareDir::make(temp_dir)?);
        let out_of_spares = Arc::new(Notify::new());
        let decides = |rule: &Grant| rule.path == Path::new(TMP) || rule.access == Access::Write;
        let mut tmp = None;
        let denied = reserved::denied_by(&spec.rules.paths).map_err(io::Error::other)?;
        if !plan.rule_for(TMP.as_ref()).is_some_and(decides) && !denied.is_match("*") {
            let is_session = spec.assignment.is_some() || spec.terminal.is_some();
            let counts = if is_session { SPARES_OF_A_SESSION } else { SPARES_OF_A_COMMAND };
            let spare = Spare::make(directory.clone(), counts, ruleset)?;
            tmp = Some(Mutex::new(OwnEntries::new(
                spare,
                &spec.user.name,
                denied,
                temp_dir,
                plan,
                out_of_spares.clone(),
            )?));
        }
        Ok(Arc::new(Self {
            plan: plan.clone(),
            tmp,
            terminals: Mutex::default(),
            ipc: Mutex::new(OwnIpc::new(directory.clone(), temp_dir)),
            listings: Mutex::new(Listings::new(directory)),
            authorities: OnceLock::new(),
            out_of_spares,
            undumpable: SetOnce::new(),
        }))
    }

    /// Lets the run open again a terminal that init has made for a command.
    pub fn add_terminal(&self, slave: std::os::fd::BorrowedFd) -> io::Result<()> {
        Ok(self.terminals.lock().add(nix::unistd::ttyname(slave)?)?)
    }

    /// Whether the run can make entries of its own in /tmp.
    pub fn has_tmp(&self) -> bool {
        self.tmp.is_some()
    }

    /// Has each JVM, and each program that uses OpenSSL, trust these certificates too.
    pub fn trust(&self, authorities: &[Vec<u8>]) {
        if !authorities.is_empty() {
            let _ = self.authorities.set(authorities.into());
        }
    }

    /// Gives each warning once, when the run first meets its cause.
    pub async fn warn(self: Arc<Self>, warn: impl Fn(Concern, String)) {
        let of_links = async {
            self.out_of_spares.notified().await;
            let message = "under Landlock this run has too many entries directly in /tmp, or a named pipe there, so new \
                           entries are symbolic links into $TMPDIR; make them in $TMPDIR or in one directory, or use bwrap";
            warn(Concern::Tmp, message.into());
        };
        let of_memory = async {
            let name = self.undumpable.wait().await;
            let message = format!(
                "{name:?} is not dumpable, so under Landlock it cannot bind or connect a socket: the keeper must read a \
                 program's memory to check an address"
            );
            warn(Concern::Dumpable, message);
        };
        tokio::join!(of_links, of_memory);
    }

    /// Notes whether a call has failed because the caller's memory is closed to the keeper.
    pub fn note_if_undumpable(&self, caller: &Caller) {
        if caller.read(0, 1) == Err(Errno::EPERM) {
            let name = fs::read_to_string(format!("/proc/{}/comm", caller.call.thread)).unwrap_or_default();
            let _ = self.undumpable.set(name.trim_end().into());
        }
    }

    /// Whether `real`, which has no link in it, is one of the run's entries in /tmp or is inside one.
    pub fn owns(&self, real: &Path) -> bool {
        self.tmp.as_ref().is_some_and(|tmp| tmp.lock().holds(real))
    }

    /// Does not wait for the run.
    pub fn answer(&self, caller: &Caller) -> Result<Answer, Errno> {
        let request = Request::of(caller).ok_or(Errno::ENOSYS)?;
        answer_of(self.serve(caller.call.thread, request))
    }

    /// Binds a Unix socket to `path` if that is a free name in /tmp, and otherwise lets the call continue.
    pub fn bind(&self, caller: &Caller, socket: &OwnedFd, path: &[u8]) -> Result<Answer, Errno> {
        let path = CallerPath::from_cwd(caller.call.thread, OsStr::from_bytes(path).into());
        let bind = |at: &Path| Ok(socket::bind(socket.as_raw_fd(), &UnixAddr::new(at)?)?);
        answer_of(self.in_tmp(|tmp| tmp.make_socket(&path, bind)))
    }

    fn serve(&self, thread: i32, request: Request) -> Outcome {
        match request {
            Request::ForKernel => Ok(None),
            Request::Open { path, flags, mode } => self.open(&path, flags, mode),
            Request::MakeDirectory { path, mode } => self.in_tmp(|tmp| tmp.make_directory(&path, mode)),
            Request::MakePipe { path, mode } => self.in_tmp(|tmp| tmp.make_pipe(&path, mode)),
            Request::MakeSymlink { path, target } => self.in_tmp(|tmp| tmp.make_symlink(&path, &target)),
            Request::Remove { path, is_dir } => self.in_tmp(|tmp| tmp.remove(&path, is_dir)),
            Request::Rename { from, to, flags } => self.in_tmp(|tmp| tmp.rename(&from, &to, flags)),
            Request::TerminalPeer { master, flags } => self.terminals.lock().peer(thread, master, flags),
            Request::Ipc(request) => self.ipc.lock().serve(request),
        }
    }

    fn in_tmp(&self, act: impl FnOnce(&mut OwnEntries) -> Outcome) -> Outcome {
        self.tmp.as_ref().map_or(Ok(None), |tmp| act(&mut tmp.lock()))
    }

    fn open(&self, path: &CallerPath, flags: OFlag, mode: u32) -> Outcome {
        if path.given.starts_with("/dev") || path.given.starts_with("/proc/self/fd") {
            return self.terminals.lock().open(path, flags);
        }
        if flags.intersects(OFlag::O_CREAT | OFlag::O_WRONLY | OFlag::O_RDWR) {
            return self.in_tmp(|tmp| tmp.create(path, flags, mode));
        }
        if java_trust::is_store(&path.given) && !flags.contains(OFlag::O_DIRECTORY) {
            return self.open_trust_store(path, flags);
        }
        if trust_stores::is_named_like_a_bundle(&path.given) && !flags.contains(OFlag::O_DIRECTORY) {
            return self.open_bundle(path, flags);
        }
        if let Some(made) = self.in_tmp(|tmp| tmp.open_jvm_directory(path, flags, &self.plan))? {
            return Ok(Some(made));
        }
        if flags.contains(OFlag::O_DIRECTORY) {
            return self.list(path, flags);
        }
        Ok(None)
    }

    /// Shows of a hidden directory what bwrap would: the run's own entries, and the way to its grants.
    fn list(&self, path: &CallerPath, flags: OFlag) -> Outcome {
        let (directory, own) = match self.tmp.as_ref().map(Mutex::lock) {
            Some(tmp) if tmp.is_tmp(path) => (Path::new(TMP), tmp.paths()),
            // bun opens each parent of its working directory. `opendir`, which has this flag, is better refused,
            // since `ls ~` would look complete.
            _ if path.given.is_absolute() && !flags.contains(OFlag::O_NONBLOCK) => (&*path.given, Vec::new()),
            _ => return Ok(None),
        };
        if self.plan.rule_for(directory).is_some() {
            return Ok(None);
        }
        let granted = self.plan.grants.iter().filter(|it| it.access != Access::Deny).map(|it| &it.path);
        let mut shown: Vec<&OsStr> =
            granted.chain(&own).filter_map(|path| path.strip_prefix(directory).ok()?.iter().next()).collect();
        if shown.is_empty() {
            return Ok(None);
        }
        shown.dedup();
        Ok(Some(Made::Descriptor(self.listings.lock().open(directory, &shown)?.into(), flags)))
    }

    fn open_trust_store(&self, path: &CallerPath, flags: OFlag) -> Outcome {
        let Some(authorities) = self.authorities_for(path.thread, "/libjvm.so") else { return Ok(None) };
        let may_read = |real: &Path| self.plan.access(real) != Access::Deny || self.owns(real);
        let store = java_trust::read(&path.reachable(), may_read);
        let Some(store) = store.and_then(|(_, store)| java_trust::extended(&store, authorities)) else {
            return Ok(None);
        };
        opened_copy(&store, flags)
    }

    fn open_bundle(&self, path: &CallerPath, flags: OFlag) -> Outcome {
        let Some(authorities) = self.authorities_for(path.thread, "/libssl.so") else { return Ok(None) };
        let Ok(real) = path.reachable().canonicalize() else { return Ok(None) };
        let Some(bundle) = trust_stores::bundles(&self.plan).remove(&real) else { return Ok(None) };
        opened_copy(&trust_stores::extended_bundle(&bundle, authorities), flags)
    }

    /// Only for a thread that has loaded `library`. A program that copies a store gets the file as it is.
    fn authorities_for(&self, thread: i32, library: &str) -> Option<&Vec<Vec<u8>>> {
        let authorities = self.authorities.get()?;
        let maps = fs::read(format!("/proc/{thread}/maps")).ok()?;
        memchr::memmem::find(&maps, library.as_bytes()).and(Some(authorities))
    }
}

fn opened_copy(store: &[u8], flags: OFlag) -> Outcome {
    let mut file = File::from(memfd_create("cacerts", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(store)?;
    file.rewind()?;
    Ok(Some(Made::Descriptor(file.into(), flags)))
}

fn answer_of(outcome: Outcome) -> Result<Answer, Errno> {
    Ok(match outcome.map_err(errno)? {
        Some(Made::Value(value)) => Answer::Value(value),
        Some(Made::Descriptor(fd, flags)) => {
            Answer::Opened { fd, close_on_exec: flags.contains(OFlag::O_CLOEXEC) }
        }
        None => Answer::Continue,
    })
}

/// Removes what the keeper has made on the host for the run with this temporary directory.
pub fn clear(temp_dir: &Path) -> io::Result<()> {
    let Some(directory) = SpareDir::find(temp_dir)? else { return Ok(()) };
    let mut cleared = Ok(());
    for (name, text) in directory.notes()? {
        let done = ipc::clear(temp_dir, &name, &text).and(tmp::clear(&name, &text));
        cleared = cleared.and(done);
    }
    cleared.and(directory.remove())
}
