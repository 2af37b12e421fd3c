//! A run's own System V objects and POSIX message queues.
//!
//! The keeper makes each under a key or a name of its own choosing, so the run's keys never find the host's objects.
//! A later call names an object by a number in a register, which the run cannot change once it has been checked.

use std::{
    collections::{HashMap, VecDeque},
    ffi::CString,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use libc::{IPC_CREAT, IPC_EXCL, IPC_INFO, IPC_PRIVATE, IPC_RMID, IPC_SET, IPC_STAT};
use nix::{errno::Errno, fcntl::OFlag};

use super::{
    outcome::{DONE, Made, Outcome},
    request::IpcRequest,
    spare::SpareDir,
};
use crate::{
    model::hex_digest,
    sys::ipc::{self, Kind},
};

const MAX_OBJECTS: i32 = 4096;
const KINDS: [Kind; 3] = [Kind::Memory, Kind::Semaphores, Kind::Messages];
/// Other users get no access.
const OTHERS: i32 = 0o077;

struct Object {
    /// As the run knows it.
    key: i32,
    host_key: i32,
}

pub struct OwnIpc {
    notes: Arc<SpareDir>,
    temp_dir: PathBuf,
    objects: HashMap<(Kind, i32), Object>,
    /// Linux lets a removed segment be attached for as long as it is attached somewhere.
    removed_memory: VecDeque<i32>,
}

/// The keys that the keeper uses for this run. None is `IPC_PRIVATE`.
fn host_keys(temp_dir: &Path) -> std::ops::Range<i32> {
    let first = (crc32fast::hash(temp_dir.as_os_str().as_bytes()) >> 2) as i32 + 1;
    first..first + MAX_OBJECTS
}

fn note_of(kind: Kind, host_key: i32) -> String {
    format!("{kind:?}-{host_key}")
}

fn queue_prefix(temp_dir: &Path) -> String {
    format!("{}-", temp_dir.file_name().unwrap_or_default().to_string_lossy())
}

/// The commands that act on the one object that they name. Others take an index into the host's table.
fn names_its_object(kind: Kind, command: i32) -> bool {
    match kind {
        _ if [IPC_STAT, IPC_SET].contains(&command) => true,
        Kind::Memory => [libc::SHM_LOCK, libc::SHM_UNLOCK].contains(&command),
        Kind::Semaphores => (libc::GETPID..=libc::SETALL).contains(&command),
        Kind::Messages => false,
    }
}

impl OwnIpc {
    pub fn new(notes: Arc<SpareDir>, temp_dir: &Path) -> Self {
        Self { notes, temp_dir: temp_dir.into(), objects: HashMap::new(), removed_memory: VecDeque::new() }
    }

    pub fn serve(&mut self, request: IpcRequest) -> Outcome {
        match request {
            IpcRequest::Get { kind, key, size, flags } => {
                Ok(Some(Made::Value(self.get(kind, key, size, flags & !OTHERS)?.into())))
            }
            // It gives only the kernel's limits.
            IpcRequest::Control { command: IPC_INFO, .. } => Ok(None),
            IpcRequest::Use { kind, id } | IpcRequest::Control { kind, id, .. } if !self.is_own(kind, id) => {
                Err(Errno::EINVAL.into())
            }
            IpcRequest::Use { .. } => Ok(None),
            IpcRequest::Control { kind, id, command: IPC_RMID } => self.remove(kind, id),
            IpcRequest::Control { kind, command, .. } if names_its_object(kind, command) => Ok(None),
            IpcRequest::Control { .. } => Err(Errno::EINVAL.into()),
            IpcRequest::OpenQueue { name, flags, mode, attributes } => {
                let name = self.queue_name(&name);
                let queue =
                    ipc::open_queue(&CString::new(&*name)?, flags, mode & !OTHERS as u32, attributes)?;
                self.notes.forget(&name);
                self.notes.note(&name, "queue".as_ref())?;
                Ok(Some(Made::Descriptor(queue, OFlag::O_CLOEXEC)))
            }
            IpcRequest::RemoveQueue { name } => {
                let name = self.queue_name(&name);
                ipc::remove_queue(&CString::new(&*name)?)?;
                self.notes.forget(&name);
                DONE
            }
            IpcRequest::Unreadable => Err(Errno::EFAULT.into()),
        }
    }

    fn queue_name(&self, name: &Path) -> String {
        queue_prefix(&self.temp_dir) + &hex_digest(&[name.as_os_str().as_bytes()])
    }

    /// The user may have removed an object with `ipcrm`, and its number may be another's by now.
    fn is_own(&self, kind: Kind, id: i32) -> bool {
        match self.objects.get(&(kind, id)) {
            Some(object) => ipc::get(kind, object.host_key, 0, 0) == Ok(id),
            None => kind == Kind::Memory && self.removed_memory.contains(&id) && ipc::has_made_memory(id),
        }
    }

    fn get(&mut self, kind: Kind, key: i32, size: u64, flags: i32) -> io::Result<i32> {
        if key != IPC_PRIVATE {
            let has_key = |((its_kind, id), object): &(&(Kind, i32), &Object)| {
                (*its_kind, object.key) == (kind, key) && self.is_own(kind, *id)
            };
            match self.objects.iter().find(has_key) {
                Some(_) if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 => {
                    return Err(Errno::EEXIST.into());
                }
                Some((_, object)) => return Ok(ipc::get(kind, object.host_key, size, flags & !IPC_CREAT)?),
                None if flags & IPC_CREAT == 0 => return Err(Errno::ENOENT.into()),
                None => {}
            }
        }
        for host_key in host_keys(&self.temp_dir) {
            let id = match ipc::get(kind, host_key, size, flags | IPC_CREAT | IPC_EXCL) {
                Err(Errno::EEXIST) => continue,
                made => made?,
            };
            let note = note_of(kind, host_key);
            self.notes.forget(&note);
            if let Err(error) = self.notes.note(&note, id.to_string().as_ref()) {
                ipc::remove(kind, id)?;
                return Err(error);
            }
            self.objects.insert((kind, id), Object { key, host_key });
            return Ok(id);
        }
        Err(Errno::ENOSPC.into())
    }

    fn remove(&mut self, kind: Kind, id: i32) -> Outcome {
        ipc::remove(kind, id)?;
        if let Some(object) = self.objects.remove(&(kind, id)) {
            self.notes.forget(&note_of(kind, object.host_key));
            if kind == Kind::Memory {
                self.removed_memory.truncate(MAX_OBJECTS as usize);
                self.removed_memory.push_front(id);
            }
        }
        DONE
    }
}

/// Removes the object that a note names, if it is this run's and still there.
pub fn clear(temp_dir: &Path, name: &str, text: &Path) -> io::Result<()> {
    if name.starts_with(&queue_prefix(temp_dir)) {
        return match ipc::remove_queue(&CString::new(name)?) {
            Err(Errno::ENOENT) => Ok(()),
            removed => Ok(removed?),
        };
    }
    let key = name.rsplit('-').next().and_then(|key| key.parse().ok());
    if let Some(key) = key.filter(|key| host_keys(temp_dir).contains(key))
        && let Some(kind) = KINDS.into_iter().find(|kind| note_of(*kind, key) == name)
        && let Ok(id) = ipc::get(kind, key, 0, 0)
        && text == Path::new(&id.to_string())
    {
        ipc::remove(kind, id)?;
    }
    Ok(())
}
