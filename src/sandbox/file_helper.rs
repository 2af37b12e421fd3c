//! The process that reads or writes a caller's file inside a run. It has the agent's confinement, so a link leads
//! nowhere that the agent could not go.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use crate::{
    ipc::{
        channel,
        files::{
            FileAnswer, FileFailure, FileFault, FileFound, FileJob, MAX_PIECE, PieceReader, PieceWriter,
            Upload,
        },
    },
    sys::disk,
    workspace::{
        transfer::{self, BUFFER, Replacement},
        walk::walk,
    },
};

pub fn main(job: &str) -> io::Result<()> {
    let FileJob { path, upload } = serde_json::from_str(job)?;
    // As a file, since Landlock's keeper would have to answer each socket call.
    let daemon = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    match upload {
        Some(upload) => receive(&daemon, path.into(), &upload),
        None => send(&daemon, path.as_ref()),
    }
}

fn answer(mut daemon: &File, answer: &FileAnswer) -> io::Result<()> {
    daemon.write_all(&channel::encode(answer)?)
}

/// Tells the daemon of an error, and gives the error back.
fn refuse(daemon: &File, action: &str, path: &Path, error: io::Error) -> io::Error {
    let (fault, hint) = match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            (FileFault::Missing, "; it is missing, or hidden from the run")
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            (FileFault::Forbidden, "; the run itself may not")
        }
        _ if disk::is_full(&error) => (FileFault::Full, ""),
        _ => (FileFault::Other, ""),
    };
    let message = format!("cannot {action} {path:?} in the run: {error}{hint}");
    let _ = answer(daemon, &Err(FileFailure { fault, message }));
    error
}

fn send(daemon: &File, path: &Path) -> io::Result<()> {
    let open = || {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
        let found = file.metadata()?;
        if !found.is_file() && !found.is_dir() {
            return Err(io::Error::other("it is neither a regular file nor a directory"));
        }
        let skipped = if found.is_dir() { transfer::survey(path)? } else { None };
        Ok((file, found, skipped))
    };
    let (file, found, skipped) = open().map_err(|error| refuse(daemon, "read", path, error))?;
    answer(
        daemon,
        &Ok(FileFound { path: path.into(), is_dir: found.is_dir(), mode: found.mode() & 0o777, skipped }),
    )?;
    let mut pieces = PieceWriter(daemon);
    if found.is_dir() {
        transfer::pack(path, &mut pieces)?;
        return pieces.announce(0);
    }
    // The kernel moves these pieces itself. The rest is read, since a file in /proc or /sys does not tell its true size.
    for _ in 0..found.len() / MAX_PIECE as u64 {
        pieces.announce(MAX_PIECE)?;
        if disk::send(&file, daemon, MAX_PIECE)? < MAX_PIECE {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    io::copy(&mut BufReader::with_capacity(BUFFER, file), &mut pieces)?;
    pieces.announce(0)
}

fn receive(daemon: &File, mut path: PathBuf, upload: &Upload) -> io::Result<()> {
    if let Some(name) = &upload.name
        && (path.is_dir() || path.to_string_lossy().ends_with('/'))
    {
        path.push(name);
    }
    let found = || Ok(FileFound { path: path.clone(), ..FileFound::default() });
    let write = || {
        let mut pieces = PieceReader::new(daemon);
        if upload.is_archive {
            fs::create_dir_all(&path)?;
            answer(daemon, &found())?;
            return transfer::unpack(&path, pieces);
        }
        // As a program would, this writes to where a link leads.
        let real = if path.is_symlink() { walk(&path).real } else { path.clone() };
        if let Some(parent) = real.parent() {
            fs::create_dir_all(parent)?;
        }
        let mode = upload.mode.filter(|_| !upload.keeps_mode || !real.exists());
        let replacement = Replacement::begin(&real, 0o666)?;
        if let Some(mode) = mode {
            replacement.set_mode(mode)?;
        }
        answer(daemon, &found())?;
        let mut file = BufWriter::with_capacity(BUFFER, replacement.file());
        io::copy(pieces.by_ref(), &mut file)?;
        file.flush()?;
        drop(file);
        replacement.finish()
    };
    write().map_err(|error| refuse(daemon, "write", &path, error))?;
    answer(daemon, &found())
}
