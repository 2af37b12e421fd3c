//! Counts the bytes that move to and from each server. They also show that a silent run is still at work.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Instant,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::Notify,
};

use super::{Io, splice::Socket};
use crate::model::{HostTraffic, Target};

#[derive(Clone, Default)]
pub struct Traffic(Arc<(Mutex<Tally>, Notify)>);

#[derive(Default)]
struct Tally {
    last: Option<Instant>,
    hosts: Vec<HostTraffic>,
}

impl Traffic {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.0.lock()
    }

    pub fn last(&self) -> Option<Instant> {
        self.tally().last
    }

    /// In the order in which they were first reached.
    pub fn hosts(&self) -> Vec<HostTraffic> {
        self.tally().hosts.clone()
    }

    /// Returns when a host has been reached for the first time.
    pub async fn grown(&self) {
        self.0.1.notified().await;
    }

    pub fn count(&self, target: &Target, stream: impl Io) -> Counted {
        let (hosts, mut target) = (&mut self.tally().hosts, target.to_string());
        let known = hosts.iter().position(|host| host.target == target);
        let at = known.unwrap_or(hosts.len().min(HostTraffic::MOST));
        if at == hosts.len() {
            if at == HostTraffic::MOST {
                target = "other".into();
            }
            hosts.push(HostTraffic { target, ..HostTraffic::default() });
            self.0.1.notify_one();
        }
        hosts[at].connections += 1;
        Counted { stream: Box::new(stream), socket: None, tally: Counter { traffic: self.clone(), at } }
    }

    /// For a connection that leads straight to the server.
    pub fn count_direct(&self, target: &Target, socket: Socket) -> Counted {
        Counted { socket: Some(socket.clone()), ..self.count(target, socket) }
    }
}

/// A connection to a server. Requests that the proxy refuses never get one, so retrying them is not progress.
pub struct Counted {
    stream: Box<dyn Io>,
    /// What is spliced from this must be told to `tally`.
    pub socket: Option<Socket>,
    pub tally: Counter,
}

#[derive(Clone)]
pub struct Counter {
    traffic: Traffic,
    at: usize,
}

impl Counter {
    pub fn moved(&self, sent: usize, received: usize) {
        if sent + received > 0 {
            let mut tally = self.traffic.tally();
            tally.last = Some(Instant::now());
            tally.hosts[self.at].bytes_sent += sent as u64;
            tally.hosts[self.at].bytes_received += received as u64;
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
        self.tally.moved(0, buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Counted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.tally.moved(written, 0);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
