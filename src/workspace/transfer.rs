//! Packs and unpacks the files that pass between a caller and a run. Both ends use this.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};

use crate::model::RunId;

pub const BUFFER: usize = 256 << 10;
const MAX_NAMED: usize = 5;

/// The entries of a directory that cannot be packed.
#[derive(Default)]
struct Skipped {
    count: usize,
    first: Vec<String>,
}

/// Calls `visit` with each entry below `top`, parents first, and with why it cannot be packed if it cannot. Follows no link.
fn walk(top: &Path, visit: &mut dyn FnMut(&Path, Option<String>) -> io::Result<()>) -> io::Result<()> {
    let mut directories = vec![top.to_owned()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let path = entry.path();
            // The type in a listing is not that of a mount on the entry.
            let problem = match path.symlink_metadata() {
                Ok(found) if found.is_symlink() => None,
                Ok(found) if found.is_dir() => access(&path, AccessFlags::X_OK)
                    .map_err(io::Error::from)
                    .and_then(|()| fs::read_dir(&path))
                    .map(|_| directories.push(path.clone()))
                    .err(),
                Ok(found) if found.is_file() => File::open(&path).err(),
                Ok(_) => Some(io::Error::other("denied, or not a regular file")),
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => Some(error),
            };
            visit(&path, problem.map(|error| error.to_string()))?;
        }
    }
    Ok(())
}

/// Says which entries [`pack`] will leave out, if any.
pub fn survey(top: &Path) -> io::Result<Option<String>> {
    let mut skipped = Skipped::default();
    walk(top, &mut |path, problem| {
        skipped.count += usize::from(problem.is_some());
        if let Some(problem) = problem.filter(|_| skipped.first.len() < MAX_NAMED) {
            skipped.first.push(format!("{:?} ({problem})", path.strip_prefix(top).unwrap_or(path)));
        }
        Ok(())
    })?;
    Ok(match skipped.count - skipped.first.len() {
        _ if skipped.count == 0 => None,
        0 => Some(skipped.first.join(", ")),
        more => Some(format!("{}, and {more} more", skipped.first.join(", "))),
    })
}

/// Writes what is in `top` as a tar archive. A link stays a link.
pub fn pack(top: &Path, to: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(BUFFER, to));
    archive.follow_symlinks(false);
    archive.sparse(false);
    walk(top, &mut |path, problem| {
        let name = path.strip_prefix(top).unwrap_or(path);
        if problem.is_some() {
            return Ok(());
        }
        if !path.symlink_metadata()?.is_file() {
            return archive.append_path_with_name(path, name);
        }
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        let (mut header, found) = (tar::Header::new_gnu(), file.metadata()?);
        header.set_metadata(&found);
        // A file that grows or shrinks meanwhile must not shift the entries after it.
        let mut content = file.take(found.len());
        archive.append_data(&mut header, name, &mut content)?;
        if content.limit() > 0 {
            return Err(io::Error::other(format!("{path:?} shrank while it was read")));
        }
        Ok(())
    })?;
    archive.into_inner()?.flush()
}

/// Unpacks a tar archive that nobody vouches for. Nothing lands outside `top`, also not through a link.
pub fn unpack(top: &Path, from: impl Read) -> io::Result<()> {
    fs::create_dir_all(top)?;
    let mut archive = tar::Archive::new(io::BufReader::with_capacity(BUFFER, from));
    unpack_entries(&top.canonicalize()?, &mut archive).map_err(|error| {
        // Its own words do not have the cause.
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        io::Error::new(error.kind(), causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    })?;
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// As with `cp -r`, a file or a directory that exists keeps its mode.
fn unpack_entries(top: &Path, archive: &mut tar::Archive<impl Read>) -> io::Result<()> {
    let mut new_directories = Vec::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let place = PathBuf::from_iter(top.join(&name).components());
        let is_inside = place
            .parent()
            .and_then(|above| above.canonicalize().ok())
            .is_some_and(|above| above.starts_with(top));
        let old = place.symlink_metadata().ok().filter(|_| is_inside);
        let old_file = old.as_ref().filter(|old| old.is_file());
        let failed = |error: io::Error| io::Error::new(error.kind(), format!("{name:?}: {error}"));
        if kind.is_fifo() || kind.is_character_special() || kind.is_block_special() {
            return Err(failed(io::Error::other("a pipe or a device cannot be copied")));
        } else if kind.is_dir() {
            // It gets its mode last, since that may forbid writing.
            if !old.as_ref().is_some_and(|old| old.is_dir()) {
                new_directories.push(entry);
            }
        } else if kind.is_file()
            && old_file.is_some_and(|old| old.nlink() == 1 && !old.permissions().readonly())
        {
            let replacement = Replacement::begin(&place, 0o600).map_err(failed)?;
            if io::copy(&mut entry, &mut replacement.file()).map_err(failed)? < entry.size() {
                return Err(failed(io::ErrorKind::UnexpectedEof.into()));
            }
            replacement.finish().map_err(failed)?;
        } else {
            // A file's other names may be outside, and git's objects are read-only. So these are replaced, and not written.
            if entry.unpack_in(top)?
                && kind.is_file()
                && let Some(old) = old_file
            {
                fs::set_permissions(&place, Permissions::from_mode(old.mode() & 0o777)).map_err(failed)?;
            }
        }
    }
    new_directories.sort_by(|one, other| other.path_bytes().cmp(&one.path_bytes()));
    for mut directory in new_directories {
        directory.unpack_in(top)?;
    }
    Ok(())
}

/// A file's new content. The old content stays until all of the new has come.
pub struct Replacement {
    path: PathBuf,
    file: File,
    /// `None` if the file's directory takes no new entry, so that the file is written in place.
    draft: Option<PathBuf>,
}

impl Replacement {
    /// A link at `path` is replaced. A new file gets `mode`, less the umask.
    pub fn begin(path: &Path, mode: u32) -> io::Result<Self> {
        let old = path.symlink_metadata().ok().filter(|found| !found.is_symlink());
        let mut existing = File::options();
        existing.write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        // A file that may not be written may not be replaced either.
        let in_place = old.as_ref().map(|_| existing.open(path)).transpose()?;
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        // Under Landlock, few hidden names are free in /tmp.
        let draft = path.with_file_name(format!(".tmp.pinfold-{}", RunId::random()?));
        match (File::options().write(true).create_new(true).mode(mode & 0o777).open(&draft), in_place) {
            (Ok(file), _) => {
                let replacement = Self { path: path.into(), file, draft: Some(draft) };
                if let Some(old) = old {
                    replacement.set_mode(old.mode())?;
                }
                Ok(replacement)
            }
            (Err(error), Some(file))
                if matches!(
                    error.kind(),
                    io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem
                ) =>
            {
                file.set_len(0)?;
                Ok(Self { path: path.into(), file, draft: None })
            }
            (Err(error), _) => Err(error),
        }
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.file.set_permissions(Permissions::from_mode(mode & 0o777))
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn finish(self) -> io::Result<()> {
        let Some(draft) = &self.draft else { return Ok(()) };
        let has_other_names = self.path.symlink_metadata().is_ok_and(|old| old.is_file() && old.nlink() > 1);
        if !has_other_names {
            match fs::rename(draft, &self.path) {
                // A mount point can only be written.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::ResourceBusy | io::ErrorKind::CrossesDevices
                    ) => {}
                renamed => return renamed,
            }
        }
        fs::copy(draft, &self.path).map(drop)
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft {
            let _ = fs::remove_file(draft);
        }
    }
}
