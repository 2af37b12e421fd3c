//! What a daemon, a keeper and an init say to each other, one message on each line; and what git reports of a diff.

use std::{
    io::{self, Write},
    os::unix::net::UnixStream,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    dice::Dice,
    diff, lines,
    trickle::{Trickle, at_once},
};
use crate::{
    ipc::{
        channel::{self, Channel},
        control::{Envelope, Reply, Request},
        init::{AgentStart, FromInit, InitSetup, ToInit},
    },
    model::State,
};

const LIMIT: usize = 1000;

pub fn check(input: &[u8]) {
    check_framing(input);
    diff::check(input);
    for line in lines(input).take(16) {
        let framed = [&(line.len() as u32).to_le_bytes(), line].concat();
        if let Some(Envelope { request: Request::Stop(outcome), .. }) = round_trip(&framed) {
            assert_eq!(outcome.process_exit_code() == 0, outcome.state() == State::Succeeded);
            assert!(outcome.state().is_final());
        }
        round_trip::<Reply>(&framed);
        round_trip::<FromInit>(&framed);
        round_trip::<ToInit>(&framed);
        round_trip::<InitSetup>(&framed);
        round_trip::<AgentStart>(&framed);
    }
}

/// A frame is exactly the bytes that its length says, and one that is too long is refused before it is read.
fn check_framing(input: &[u8]) {
    let (mut stream, mut rest) = (Trickle::new(Dice::of(input).cut(input)), input);
    while let Some(length) = rest.split_off(..4).and_then(<[u8]>::first_chunk) {
        let length = u32::from_le_bytes(*length) as usize;
        let read = at_once(channel::read_bytes(&mut stream, LIMIT)).map_err(|error| error.kind());
        if length > LIMIT {
            return assert_eq!((read, stream.unread()), (Err(io::ErrorKind::InvalidData), rest.len()));
        }
        let Some(bytes) = rest.split_off(..length) else {
            return assert_eq!(read, Err(io::ErrorKind::UnexpectedEof));
        };
        assert_eq!((read, stream.unread()), (Ok(bytes.into()), rest.len()));
    }
}

/// A message that is understood can be passed on, and means the same to the blocking reader.
fn round_trip<T: Serialize + DeserializeOwned>(framed: &[u8]) -> Option<T> {
    let message: T = at_once(channel::read(&mut Trickle::new([framed]))).ok()?;
    let encoded = channel::encode(&message).unwrap();
    // More might not fit in the socket, which nobody reads meanwhile.
    if encoded.len() <= 4096 {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        ours.write_all(&encoded).unwrap();
        drop(ours);
        let (again, _) = Channel(theirs).receive::<T>().unwrap();
        assert_eq!(channel::encode(&again).unwrap(), encoded);
    }
    Some(message)
}
