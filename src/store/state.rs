//! The state directory, and the lock that gives it to one daemon.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
};

use parking_lot::{Mutex, MutexGuard};

use super::StoreError;
use crate::{model::Account, sys::disk};

/// Disk space that is held back, for a daemon that has to start or to forget runs on a full disk.
const SPARE_ROOM: u64 = 1 << 20;

/// The same, held apart for tasks: the end of a run must be stored, and a checkout removed, when the disk is full.
const TASK_ROOM: u64 = 1 << 20;
const CHECKPOINT_USERS: &str = "checkpoint-users";
const TASK_ROOM_FILE: &str = "task-room";
const TASK_ROOM_STEP: usize = 32 << 10;

/// While this lasts, the room that is held back for tasks is free to use.
pub struct LentRoom<'a>(&'a StateDir);

impl Drop for LentRoom<'_> {
    fn drop(&mut self) {
        *self.0.room_borrowers() -= 1;
        self.0.refill_task_room();
    }
}

pub struct StateDir {
    path: PathBuf,
    /// Lets a run's user through to their own directory, and no further.
    mode: u32,
    room_borrowers: Mutex<usize>,
    _lock: File,
}

impl StateDir {
    /// `shared` is for a daemon whose runs are other users'.
    pub fn open(path: &Path, shared: bool) -> Result<Self, StoreError> {
        let mode = if shared { 0o711 } else { 0o700 };
        disk::make_dirs(path, mode).map_err(StoreError::during("create", path))?;
        let found = fs::metadata(path).map_err(StoreError::during("open", path))?;
        if found.uid() != nix::unistd::geteuid().as_raw() || found.mode() & 0o002 != 0 {
            return Err(StoreError::NotOurs { path: path.into(), owner: found.uid() });
        }
        let lock_path = path.join("lock");
        let lock = File::options().write(true).create(true).truncate(false).mode(0o600).open(&lock_path);
        let lock = lock.map_err(StoreError::during("open", &lock_path))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(StoreError::during("lock", lock_path)(cause)),
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_to_string(lock_path).ok().and_then(|text| text.trim().parse::<u32>().ok());
                let holder = pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
                return Err(StoreError::InUse { path: path.into(), holder });
            }
        }
        // The pid only improves the message above, so a full disk may lose it.
        let _ = lock.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0);
        fs::set_permissions(path, Permissions::from_mode(mode))
            .map_err(StoreError::during("protect", path))?;
        let state = Self { path: path.into(), mode, room_borrowers: Mutex::new(0), _lock: lock };
        state.free_spare_room();
        Ok(state)
    }

    pub fn free_spare_room(&self) {
        let _ = fs::remove_file(self.path.join("spare-room"));
    }

    /// Takes as much of it as there is.
    pub fn hold_spare_room(&self) {
        if let Ok(file) =
            File::options().append(true).create(true).mode(0o600).open(self.path.join("spare-room"))
        {
            for halvings in 0..4 {
                if disk::reserve(&file, 0, SPARE_ROOM >> halvings).is_ok() {
                    break;
                }
            }
        }
    }

    fn room_borrowers(&self) -> MutexGuard<'_, usize> {
        self.room_borrowers.lock()
    }

    /// From now on, room is held back for tasks.
    pub fn hold_task_room(&self) {
        let _ = File::options().append(true).create(true).mode(0o600).open(self.path.join(TASK_ROOM_FILE));
        self.refill_task_room();
    }

    fn task_room(&self) -> io::Result<File> {
        File::options().append(true).open(self.path.join(TASK_ROOM_FILE))
    }

    /// Takes as much of it as there is, unless it is lent.
    fn refill_task_room(&self) {
        let borrowers = self.room_borrowers();
        if *borrowers > 0 {
            return;
        }
        let Ok(file) = self.task_room() else { return };
        for length in (1..=TASK_ROOM).rev().step_by(TASK_ROOM_STEP) {
            if disk::reserve(&file, 0, length).is_ok() {
                break;
            }
        }
    }

    /// The room is given up only if the disk is nearly full, since any other writer can then take it.
    pub fn lend_task_room(&self) -> LentRoom<'_> {
        let mut borrowers = self.room_borrowers();
        *borrowers += 1;
        if disk::space(&self.path).is_ok_and(|space| space.free < TASK_ROOM)
            && let Ok(file) = self.task_room()
        {
            // Setting the length frees what is reserved past it.
            let _ = file.set_len(0);
        }
        LentRoom(self)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A name for this state, made when it is first asked for.
    pub fn server_id(&self) -> Result<String, StoreError> {
        let path = self.path.join("server-id");
        if let Ok(id) = fs::read_to_string(&path)
            && !id.is_empty()
        {
            return Ok(id);
        }
        let id = crate::model::RunId::random().map_err(StoreError::during("write", &path))?.to_string();
        fs::write(&path, &id).map_err(StoreError::during("write", &path))?;
        Ok(id)
    }

    /// Notes that `user` has a store of checkpoints, which must be swept even after the user has left the host.
    pub fn add_checkpoint_user(&self, user: &Account) -> io::Result<()> {
        let directory = self.path.join(CHECKPOINT_USERS);
        let (path, text) =
            (directory.join(format!("{}.json", user.storage_name())), serde_json::to_vec(user)?);
        if fs::read(&path).is_ok_and(|found| found == text) {
            return Ok(());
        }
        disk::make_dirs(&directory, 0o700)?;
        fs::write(path, text)
    }

    /// A note that is being written is left out. So is one that a crash has cut short, until its user's next checkpoint.
    pub fn checkpoint_users(&self) -> io::Result<Vec<Account>> {
        let entries = match fs::read_dir(self.path.join(CHECKPOINT_USERS)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut users = Vec::new();
        for entry in entries {
            users.extend(serde_json::from_slice::<Account>(&fs::read(entry?.path())?));
        }
        Ok(users)
    }

    /// The uids that have a directory for `tenant`.
    pub fn users_of_tenant(&self, tenant: &str) -> io::Result<Vec<u32>> {
        let entries = match fs::read_dir(self.path.join("homes")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut users = Vec::new();
        for entry in entries {
            if let Some((uid, name)) = entry?.file_name().to_string_lossy().split_once('.')
                && name == tenant
            {
                users.extend(uid.parse::<u32>());
            }
        }
        Ok(users)
    }

    /// Removes the directory of `user`, who has emptied it.
    pub fn remove_homes(&self, user: &Account) -> io::Result<()> {
        disk::remove_file(&self.path.join(CHECKPOINT_USERS).join(format!("{}.json", user.storage_name())))?;
        fs::remove_dir(self.homes_path(user))
    }

    /// The directory for `user`'s private homes and checkouts. The daemon never looks inside.
    pub fn homes_path(&self, user: &Account) -> PathBuf {
        self.path.join("homes").join(user.storage_name())
    }

    /// The same, after making it if need be.
    pub fn homes_of(&self, user: &Account) -> Result<PathBuf, StoreError> {
        let all = self.path.join("homes");
        let own = self.homes_path(user);
        let create = || -> io::Result<()> {
            disk::make_dirs(&all, self.mode)?;
            fs::set_permissions(&all, Permissions::from_mode(self.mode))?;
            disk::make_dirs(&own, 0o700)?;
            lchown(&own, Some(user.uid), None)
        };
        if !fs::symlink_metadata(&own).is_ok_and(|found| found.uid() == user.uid) {
            create().map_err(StoreError::during("create", &own))?;
        }
        Ok(own)
    }
}
