//! Reads a `msghdr` and its control messages out of the caller's memory. The layout is that of the 64-bit kernel.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::{errno::Errno, sys::uio::RemoteIoVec};

use crate::sys::{caller::Caller, quota::Share, sockets::LOOPBACK};

/// The size of a `msghdr`, and where it has the fields that a receive fills in.
pub const HEADER_SIZE: u64 = 56;
pub const NAME_LENGTH_AT: u64 = 8;
pub const CONTROL_LENGTH_AT: u64 = 40;
pub const FLAGS_AT: u64 = 48;

const CONTROL_HEADER_SIZE: usize = 16;
const MAX_CONTROL: usize = 128 << 10;
/// The kernel's limit for one message.
const MAX_DESCRIPTORS: usize = 253;

/// Where the parts of a message are.
pub struct Message {
    pub name: u64,
    pub name_length: u64,
    pub parts: Vec<RemoteIoVec>,
    pub control: RemoteIoVec,
}

fn word(bytes: &[u8], at: usize) -> u64 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_ne_bytes(*word))
}

pub fn int(bytes: &[u8], at: usize) -> i32 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |int| i32::from_ne_bytes(*int))
}

fn span(base: u64, length: u64) -> RemoteIoVec {
    RemoteIoVec { base: base as usize, len: length as usize }
}

impl Message {
    /// As `sendto` and `recvfrom` give it.
    pub fn plain(data: u64, length: u64, name: u64, name_length: u64) -> Self {
        Self { name, name_length, parts: vec![span(data, length)], control: span(0, 0) }
    }

    pub fn read(caller: &Caller, at: u64) -> Result<Self, Errno> {
        let header = caller.read(at, HEADER_SIZE as usize)?;
        let count = word(&header, 24) as usize;
        if count > libc::UIO_MAXIOV as usize {
            return Err(Errno::EMSGSIZE);
        }
        let list = caller.read(word(&header, 16), count * size_of::<libc::iovec>())?;
        let parts = list.chunks(size_of::<libc::iovec>()).map(|part| span(word(part, 0), word(part, 8)));
        Ok(Self {
            name: word(&header, 0),
            name_length: u64::from(int(&header, NAME_LENGTH_AT as usize) as u32),
            parts: parts.collect(),
            control: span(word(&header, 32), word(&header, CONTROL_LENGTH_AT as usize)),
        })
    }

    /// The kernel moves no more than this in one call either.
    pub fn length(&self) -> usize {
        self.parts.iter().fold(0usize, |sum, part| sum.saturating_add(part.len)).min(i32::MAX as usize)
    }

    /// Where up to `most` bytes of the data are, after the first `skip`.
    pub fn slice(&self, mut skip: usize, mut most: usize) -> Vec<RemoteIoVec> {
        let mut slice = Vec::new();
        for part in &self.parts {
            let skipped = skip.min(part.len);
            let len = (part.len - skipped).min(most);
            if len > 0 {
                slice.push(RemoteIoVec { base: part.base.wrapping_add(skipped), len });
            }
            (skip, most) = (skip - skipped, most - len);
        }
        slice
    }
}

/// Control messages that the keeper may send as its own.
#[derive(Default)]
pub struct Control {
    pub bytes: Vec<u8>,
    descriptors: Vec<(OwnedFd, Share)>,
}

impl Control {
    pub fn read(caller: &Caller, at: RemoteIoVec) -> Result<Self, Errno> {
        if at.len > MAX_CONTROL {
            return Err(Errno::ENOBUFS);
        }
        let (given, mut control) = (caller.gather(&[at])?, Self::default());
        let mut rest = &given[..];
        while rest.len() >= CONTROL_HEADER_SIZE {
            let length = word(rest, 0) as usize;
            let data = rest.get(CONTROL_HEADER_SIZE..length).ok_or(Errno::EINVAL)?;
            control.add(caller, int(rest, 8), int(rest, 12), data)?;
            rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
        }
        Ok(control)
    }

    fn add(&mut self, caller: &Caller, level: i32, kind: i32, data: &[u8]) -> Result<(), Errno> {
        let is_loopback = |interface| matches!(interface, 0 | LOOPBACK);
        let data = match (level, kind) {
            (libc::SOL_SOCKET, libc::SCM_RIGHTS) => self.take_descriptors(caller, data)?,
            // Only the caller could vouch for its own pid. A receiver that asks is told the keeper's, and the same user.
            (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => return Ok(()),
            (libc::IPPROTO_IP, libc::IP_PKTINFO) if is_loopback(int(data, 0)) => data.into(),
            (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) if is_loopback(int(data, 16)) => data.into(),
            (libc::IPPROTO_IP, libc::IP_TOS | libc::IP_TTL)
            | (libc::IPPROTO_IPV6, libc::IPV6_TCLASS | libc::IPV6_HOPLIMIT | libc::IPV6_DONTFRAG)
            | (libc::IPPROTO_UDP, libc::UDP_SEGMENT)
            | (libc::SOL_SOCKET, libc::SO_TIMESTAMPING)
            | (libc::SOL_TLS, _) => data.into(),
            // Others can route a packet elsewhere, or use a capability of the keeper's.
            _ => return Err(Errno::EPERM),
        };
        self.bytes.extend((CONTROL_HEADER_SIZE + data.len()).to_ne_bytes());
        self.bytes.extend([level, kind].map(i32::to_ne_bytes).as_flattened());
        self.bytes.extend(data);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        Ok(())
    }

    /// Copies the caller's descriptors, and returns the numbers of the copies.
    fn take_descriptors(&mut self, caller: &Caller, numbers: &[u8]) -> Result<Vec<u8>, Errno> {
        let mut copies = Vec::new();
        for number in numbers.as_chunks().0 {
            if self.descriptors.len() == MAX_DESCRIPTORS {
                return Err(Errno::EINVAL);
            }
            let share = Share::for_connection(1).ok_or(Errno::ETOOMANYREFS)?;
            let copy = caller.descriptor(i32::from_ne_bytes(*number) as u64)?;
            copies.extend(copy.as_raw_fd().to_ne_bytes());
            self.descriptors.push((copy, share));
        }
        Ok(copies)
    }
}
