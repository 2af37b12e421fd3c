//! One directory of the cgroup v2 hierarchy.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

const MOUNT: &str = "/sys/fs/cgroup";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// `path` is a directory under /sys/fs/cgroup, or is spelled as /proc/PID/cgroup spells it.
    pub fn at(path: &Path) -> Self {
        Self(Path::new(MOUNT).join(path.strip_prefix(MOUNT).or(path.strip_prefix("/")).unwrap_or(path)))
    }

    /// The cgroup that this process is in.
    pub fn own() -> io::Result<Self> {
        let lines = fs::read_to_string("/proc/self/cgroup")?;
        let path = lines.lines().find_map(|line| line.strip_prefix("0::"));
        path.map(|path| Self::at(path.as_ref())).ok_or_else(|| io::Error::other("this host has no cgroup v2"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    pub fn children(&self) -> Vec<(String, Self)> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        directories.map(|entry| (entry.file_name().to_string_lossy().into(), Self(entry.path()))).collect()
    }

    pub fn create(&self) -> io::Result<()> {
        super::disk::make_dirs(&self.0, 0o755)
    }

    /// Removes it and those below it. The kernel refuses while any has a process.
    pub fn remove(&self) -> io::Result<()> {
        for (_, child) in self.children() {
            child.remove()?;
        }
        fs::remove_dir(&self.0)
    }

    pub fn read(&self, file: &str) -> io::Result<String> {
        fs::read_to_string(self.0.join(file))
    }

    pub fn write(&self, file: &str, value: impl ToString) -> io::Result<()> {
        let path = self.0.join(file);
        let written = File::options()
            .write(true)
            .open(&path)
            .and_then(|mut file| file.write_all(value.to_string().as_bytes()));
        written.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    /// The number after `key` in a file of `key value` lines.
    pub fn counter(&self, file: &str, key: &str) -> io::Result<u64> {
        let text = self.read(file)?;
        let found = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
        found.ok_or_else(|| io::Error::other(format!("{file} has no count of {key}")))
    }

    pub fn add(&self, pid: i32) -> io::Result<()> {
        self.write("cgroup.procs", pid)
    }

    pub fn pids(&self) -> Vec<i32> {
        self.read("cgroup.procs").unwrap_or_default().lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// Whether it, or any below it, has a live process. One that cannot be read may have.
    pub fn is_populated(&self) -> bool {
        match self.counter("cgroup.events", "populated") {
            Ok(populated) => populated == 1,
            // A cgroup that is being removed gives ENODEV.
            Err(error) => !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)),
        }
    }
}
