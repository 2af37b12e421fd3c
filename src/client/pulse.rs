//! Tells a daemon that is frozen from one that is rightly slow to answer, by asking it for its health meanwhile.

use std::{io, path::Path, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{sleep, timeout},
};

use super::Error;
use crate::sys::socket;

/// The pauses between checks double, so that many callers who wait long cost the daemon little.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long a daemon has to answer a check.
const ANSWER_SECONDS: u32 = 8;

/// The result of `work`, unless the daemon at `socket` stops answering first.
pub async fn while_alive<T>(socket: &Path, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::select! {
        biased;
        done = work => done,
        cause = until_silent(socket) => Err(Error::Unreachable { socket: socket.into(), cause }),
    }
}

async fn until_silent(socket: &Path) -> io::Error {
    let mut pause = FIRST_PAUSE;
    loop {
        sleep(pause).await;
        if is_silent(socket).await {
            let problem = format!("it has not answered for {ANSWER_SECONDS} seconds");
            return io::Error::new(io::ErrorKind::TimedOut, problem);
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Any answer will do, even a refusal. A daemon that has gone is noticed by the call itself.
async fn is_silent(socket: &Path) -> bool {
    let mut stream = match socket::connect(socket).await {
        Ok(stream) => stream,
        // Its backlog is full of connections that it has not taken.
        Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
    };
    if stream.write_all(b"GET /healthz HTTP/1.1\r\nhost: pinfold\r\nconnection: close\r\n\r\n").await.is_err()
    {
        return false;
    }
    // A second at a time, so that a spell in which this process was itself suspended counts as one.
    for _ in 0..ANSWER_SECONDS {
        if timeout(Duration::from_secs(1), stream.read_u8()).await.is_ok() {
            return false;
        }
    }
    true
}
