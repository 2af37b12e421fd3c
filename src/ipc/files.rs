//! How a file or a directory passes between the daemon and the helper that opens it inside a run.
//!
//! The helper first sends a [`FileAnswer`]. The content then comes in pieces, each after its 32-bit little-endian
//! length, and an empty piece ends it. So content that was cut short is never taken for whole. A directory is a tar
//! archive. After an upload, the helper answers again.
//!
//! The agent can reach the helper, so nothing that the helper sends is trusted.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

/// The helper's subcommand.
pub const ROLE: &str = "__files";
pub const MAX_PIECE: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileJob {
    /// A relative path starts at the run's directory, and `~` is the run's home.
    pub path: String,
    pub upload: Option<Upload>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upload {
    pub is_archive: bool,
    pub mode: Option<u32>,
    /// Whether `mode` is only for a new file.
    pub keeps_mode: bool,
    /// The name to give it inside `path`, if that is a directory.
    pub name: Option<String>,
}

pub type FileAnswer = Result<FileFound, FileFailure>;

#[derive(Default, Serialize, Deserialize)]
pub struct FileFound {
    pub path: PathBuf,
    pub is_dir: bool,
    pub mode: u32,
    /// Which entries of a directory are left out, and why.
    pub skipped: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct FileFailure {
    pub fault: FileFault,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileFault {
    Missing,
    Forbidden,
    Full,
    Other,
}

/// Sends each write as a piece.
pub struct PieceWriter<W>(pub W);

impl<W: Write> PieceWriter<W> {
    /// The caller then writes that many bytes itself. A `length` of 0 is the end.
    pub fn announce(&mut self, length: usize) -> io::Result<()> {
        self.0.write_all(&(length as u32).to_le_bytes())
    }
}

impl<W: Write> Write for PieceWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(MAX_PIECE)];
        if !piece.is_empty() {
            self.announce(piece.len())?;
            self.0.write_all(piece)?;
        }
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Reads the pieces as one stream, and fails if they stop before the empty one.
pub struct PieceReader<R> {
    source: R,
    /// Of the current piece. `None` after the end.
    left: Option<usize>,
}

impl<R: Read> PieceReader<R> {
    pub fn new(source: R) -> Self {
        Self { source, left: Some(0) }
    }
}

impl<R: Read> Read for PieceReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) {
            let mut length = [0; 4];
            self.source.read_exact(&mut length)?;
            self.left = Some(u32::from_le_bytes(length) as usize).filter(|length| *length > 0);
        }
        let Some(left) = self.left.filter(|_| !buffer.is_empty()) else { return Ok(0) };
        let most = left.min(buffer.len());
        match self.source.read(&mut buffer[..most])? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            read => {
                self.left = Some(left - read);
                Ok(read)
            }
        }
    }
}
