//! The locks by which a CLI keeps its own processes from refreshing or writing a login at once.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use tokio::{
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep},
};

/// A directory that has not been touched for this long was left by a process that died.
const STALE: Duration = Duration::from_secs(60);
const TOUCH_PAUSE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// Dropping it lets go.
pub enum Lock {
    File {
        _open: File,
    },
    /// It is held by being there, and a task touches it to show that the holder lives.
    Directory(PathBuf, JoinHandle<()>),
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Self::Directory(path, touching) = self {
            touching.abort();
            let _ = fs::remove_dir(path);
        }
    }
}

/// Takes each of `names`, in which `{}` stands for `directory`. One that ends in a slash is held by making it.
pub async fn take_all(directory: &Path, names: &[String], patience: Duration) -> io::Result<Vec<Lock>> {
    let deadline = Instant::now() + patience;
    let mut locks = Vec::new();
    for name in names {
        let path = PathBuf::from(name.replace("{}", &directory.to_string_lossy()));
        let attempt = if name.ends_with('/') { make_directory } else { lock_file };
        let failed = |error: io::Error| io::Error::other(format!("cannot lock {path:?}: {error}"));
        loop {
            match attempt(&path).map_err(failed)? {
                Some(lock) => break locks.push(lock),
                None if Instant::now() > deadline => return Err(failed(io::ErrorKind::TimedOut.into())),
                None => sleep(RETRY_PAUSE).await,
            }
        }
    }
    Ok(locks)
}

fn lock_file(path: &Path) -> io::Result<Option<Lock>> {
    let file =
        if path.is_dir() { File::open(path) } else { File::options().append(true).create(true).open(path) }?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock::File { _open: file })),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn make_directory(path: &Path) -> io::Result<Option<Lock>> {
    match fs::create_dir(path) {
        Ok(()) => Ok(Some(Lock::Directory(path.into(), spawn_local(keep_touching(path.into()))))),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            let touched = fs::metadata(path).and_then(|found| found.modified());
            if touched.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE)) {
                let _ = fs::remove_dir(path);
            }
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

async fn keep_touching(path: PathBuf) {
    loop {
        sleep(TOUCH_PAUSE).await;
        let _ = File::open(&path).and_then(|directory| directory.set_modified(SystemTime::now()));
    }
}
