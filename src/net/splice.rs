//! Moves a large download from one socket to another inside the kernel, where the system can.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, Shutdown, recv, shutdown},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    time::timeout,
};

use crate::sys::{
    quota::Share,
    socket::{splice, wide_pipe},
};

/// A pipe counts against its user's allowance, so a tunnel that has gone quiet gives its own up.
const IDLE_TIME: Duration = Duration::from_secs(1);

/// A connection that can still be spliced while layers of protocol own a clone of it.
#[derive(Clone)]
pub struct Socket(Arc<TcpStream>);

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self(stream.into())
    }

    /// A handle that does not keep the connection open.
    pub fn downgrade(&self) -> std::sync::Weak<TcpStream> {
        Arc::downgrade(&self.0)
    }

    /// Passes on what comes until that ends or pauses, or at once if it cannot be done. Nothing may be buffered
    /// between the two.
    pub async fn splice_into(&self, to: &Self, moved: impl Fn(usize)) -> io::Result<()> {
        let Some(_share) = Share::if_spare(2) else { return Ok(()) };
        let Ok((outlet, inlet)) = wide_pipe() else { return Ok(()) };
        loop {
            let fill = self.0.async_io(Interest::READABLE, || self.fill(inlet.as_fd()));
            let mut left @ 1.. = timeout(IDLE_TIME, fill).await.unwrap_or(Ok(0))? else { return Ok(()) };
            moved(left);
            while left > 0 {
                left -= to.0.async_io(Interest::WRITABLE, || splice(outlet.as_fd(), to.0.as_fd())).await?;
            }
        }
    }

    /// Gives 0 at TCP's urgent mark too. A splice stops there as if nothing had come, and only a read gets past it.
    fn fill(&self, pipe: BorrowedFd) -> io::Result<usize> {
        let take = || match splice(self.0.as_fd(), pipe) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            moved => Some(moved),
        };
        if let Some(moved) = take() {
            return moved;
        }
        // This would block too, unless bytes lie past a mark or have come just now.
        recv(self.0.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK)?;
        take().unwrap_or(Ok(0))
    }
}

/// Tries `act` whenever `ready` says that it may work.
fn attempt<T>(
    mut ready: impl FnMut() -> Poll<io::Result<()>>,
    mut act: impl FnMut() -> io::Result<T>,
) -> Poll<io::Result<T>> {
    loop {
        ready!(ready())?;
        match act() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            done => return Poll::Ready(done),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        attempt(|| self.0.poll_read_ready(context), || self.0.try_read_buf(buffer).map(drop))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        attempt(|| self.0.poll_write_ready(context), || self.0.try_write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        attempt(|| self.0.poll_write_ready(context), || self.0.try_write_vectored(pieces))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        match shutdown(self.0.as_raw_fd(), Shutdown::Write) {
            // The other end has already gone, after all that it was sent.
            Err(Errno::ENOTCONN) => Poll::Ready(Ok(())),
            done => Poll::Ready(Ok(done?)),
        }
    }
}
