//! Bears with a server that hangs up abruptly, as clients do.
//!
//! Many close TLS without a `close_notify`, and rustls makes that an error. HTTP still notices a cut in a body that
//! has a length or is chunked. Many also refuse an upload without reading it. The rest of it is then dropped, so that
//! their answer is what the client gets; if there is none, reading says so.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::Io;

pub struct MayEndAbruptly<T>(pub T);

impl<T: Io> AsyncRead for MayEndAbruptly<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer).map(|read| match read {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            read => read,
        })
    }
}

impl<T: Io> AsyncWrite for MayEndAbruptly<T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes).map(|written| or_dropped(written, bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context).map(|flushed| or_dropped(flushed, ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

fn or_dropped<T>(sent: io::Result<T>, all: T) -> io::Result<T> {
    match sent.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => Ok(all),
        _ => sent,
    }
}
