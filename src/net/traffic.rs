//! Counts the bytes that move to and from each server. They also show that a silent run is still at work.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Instant,
    {net::IpAddr, os::fd::AsRawFd, sync::Weak},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::Notify,
};

use super::{Io, splice::Socket};
use crate::model::{HostTraffic, Target};
use nix::sys::socket::{Shutdown, shutdown};

#[derive(Clone, Default)]
pub struct Traffic(Arc<SharedTraffic>);

#[derive(Default)]
struct SharedTraffic {
    totals: Mutex<TrafficTotals>,
    new_host: Notify,
}

#[derive(Default)]
struct TrafficTotals {
    last: Option<Instant>,
    hosts: Vec<HostTraffic>,
    open: Vec<OpenConnection>,
}

struct OpenConnection {
    target: Target,
    socket: Weak<TcpStream>,
    /// Whether it leads to the server itself, and not to an upstream proxy.
    is_direct: bool,
}

impl Traffic {
    fn totals(&self) -> MutexGuard<'_, TrafficTotals> {
        self.0.totals.lock()
    }

    pub fn last(&self) -> Option<Instant> {
        self.totals().last
    }

    /// In the order in which they were first reached.
    pub fn hosts(&self) -> Vec<HostTraffic> {
        self.totals().hosts.clone()
    }

    /// Returns when a host has been reached for the first time.
    pub async fn grown(&self) {
        self.0.new_host.notified().await;
    }

    /// Notes a new connection for `target`, so that it can be closed.
    pub fn track(&self, target: &Target, stream: TcpStream, is_direct: bool) -> Socket {
        let (socket, open) = (Socket::new(stream), &mut self.totals().open);
        open.retain(|connection| connection.socket.strong_count() > 0);
        open.push(OpenConnection { target: target.clone(), socket: socket.downgrade(), is_direct });
        socket
    }

    /// Closes each connection that may not stay. `may_stay` gets its target, and its server's address if that is known.
    pub fn close_unless(&self, may_stay: impl Fn(&Target, Option<IpAddr>) -> bool) {
        for OpenConnection { target, socket, is_direct } in &self.totals().open {
            let Some(socket) = socket.upgrade() else { continue };
            if !may_stay(target, socket.peer_addr().ok().filter(|_| *is_direct).map(|peer| peer.ip())) {
                let _ = shutdown(socket.as_raw_fd(), Shutdown::Both);
            }
        }
    }

    pub fn count(&self, target: &Target, stream: impl Io) -> Counted {
        let hosts = &mut self.totals().hosts;
        let mut target = target.to_string();
        let known = hosts.iter().position(|host| host.target == target);
        let index = known.unwrap_or(hosts.len().min(HostTraffic::MOST));
        if index == hosts.len() {
            if index == HostTraffic::MOST {
                target = "other".into();
            }
            hosts.push(HostTraffic { target, ..HostTraffic::default() });
            self.0.new_host.notify_one();
        }
        hosts[index].connections += 1;
        Counted {
            stream: Box::new(stream),
            socket: None,
            counter: ByteCounter { traffic: self.clone(), index },
        }
    }

    /// For a connection that leads straight to the server.
    pub fn count_direct(&self, target: &Target, socket: Socket) -> Counted {
        Counted { socket: Some(socket.clone()), ..self.count(target, socket) }
    }
}

/// A connection to a server. Requests that the proxy refuses never get one, so retrying them is not progress.
pub struct Counted {
    stream: Box<dyn Io>,
    /// What is spliced from this must be told to `counter`.
    pub socket: Option<Socket>,
    pub counter: ByteCounter,
}

#[derive(Clone)]
pub struct ByteCounter {
    traffic: Traffic,
    index: usize,
}

impl ByteCounter {
    pub fn moved(&self, sent: usize, received: usize) {
        if sent + received > 0 {
            let mut totals = self.traffic.totals();
            totals.last = Some(Instant::now());
            totals.hosts[self.index].bytes_sent += sent as u64;
            totals.hosts[self.index].bytes_received += received as u64;
        }
    }
}

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.counter.moved(0, buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Counted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.counter.moved(written, 0);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
