//! Moves files between a caller and a helper inside a run, a piece at a time. The daemon opens none of them.

use std::io;

use bytes::{Buf, Bytes};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    time::timeout,
};

use super::{
    Caller, RunControl, RunError,
    control::{self, ANSWER_TIME},
};
use crate::{
    ipc::{
        channel,
        control::Request,
        files::{FileAnswer, FileFailure, FileFault, FileFound, FileJob, MAX_PIECE},
    },
    model::RunId,
};

const READ_SIZE: usize = 256 << 10;

pub struct Transfer {
    helper: UnixStream,
    /// Of the piece that is being read.
    left: usize,
}

impl RunControl {
    /// Returns once the helper has opened the path.
    pub async fn transfer(
        &self,
        caller: &Caller,
        id: &RunId,
        job: FileJob,
    ) -> Result<(FileFound, Transfer), RunError> {
        self.running(id).await?;
        let ask = async {
            let mut helper = control::connect(
                &self.store.files,
                id,
                Request::Transfer { job, by: caller.account.name.clone() },
            )
            .await?;
            Ok((channel::read(&mut helper).await?, helper))
        };
        let helper = match timeout(ANSWER_TIME, ask).await.map_err(|_| RunError::Unresponsive(id.clone()))? {
            Ok((reply, helper)) => control::interpret(id, Ok(reply)).map(|_| helper)?,
            Err(error) => return Err(control::failure(id, error)),
        };
        let mut transfer = Transfer { helper, left: 0 };
        Ok((transfer.answer().await?, transfer))
    }
}

impl Transfer {
    async fn answer(&mut self) -> Result<FileFound, FileFailure> {
        channel::read::<FileAnswer>(&mut self.helper).await.unwrap_or_else(|_| {
            let message =
                "the transfer was cut off: the run has ended, or something in it killed pinfold's helper"
                    .into();
            Err(FileFailure { fault: FileFault::Other, message })
        })
    }

    /// The next bytes of a download, or `None` once all of it has come.
    pub async fn read(&mut self) -> io::Result<Option<Bytes>> {
        if self.left == 0 {
            self.left = self.helper.read_u32_le().await? as usize;
            if self.left == 0 {
                return Ok(None);
            }
        }
        let mut bytes = Vec::with_capacity(self.left.min(READ_SIZE));
        if (&mut self.helper).take(self.left as u64).read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.left -= bytes.len();
        Ok(Some(bytes.into()))
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), FileFailure> {
        for piece in bytes.chunks(MAX_PIECE) {
            let length = (piece.len() as u32).to_le_bytes();
            if let Err(error) = self.helper.write_all_buf(&mut Buf::chain(&length[..], piece)).await {
                // The helper has said why it left.
                self.answer().await?;
                return Err(FileFailure { fault: FileFault::Other, message: error.to_string() });
            }
        }
        Ok(())
    }

    /// Without this, an upload replaces nothing.
    pub async fn finish(mut self) -> Result<FileFound, FileFailure> {
        let _ = self.helper.write_u32_le(0).await;
        self.answer().await
    }
}
