//! Finds the request lines in HTTP/1, by following the length of each body.

use std::{
    io, mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{Framing, Spelling, take};

/// Of a line, as much as can say a length.
const MAX_KEPT: usize = 1024;

/// Says that a connection has become a tunnel or a WebSocket, and has no more requests.
#[derive(Clone, Default)]
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    pub fn throw(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Method,
    Url,
    Headers { length: u64, is_chunked: bool },
    ChunkSize,
    Trailers,
}

pub struct Lines {
    spelling: Spelling,
    switch: Switch,
    /// What is left of a body or a chunk. `place` comes after it.
    left: u64,
    place: Place,
    line: Vec<u8>,
}

impl Lines {
    pub fn new(spelling: Spelling, switch: &Switch) -> Self {
        Self { spelling, switch: switch.clone(), left: 0, place: Place::Method, line: Vec::new() }
    }

    fn end_line(&mut self) {
        let line = mem::take(&mut self.line);
        let is_blank = line.trim_ascii().is_empty();
        self.place = match self.place {
            Place::Method => Place::Method,
            Place::Url => Place::Headers { length: 0, is_chunked: false },
            Place::Headers { is_chunked: true, .. } if is_blank => Place::ChunkSize,
            Place::Headers { length, .. } if is_blank => {
                self.left = length;
                Place::Method
            }
            Place::Headers { length, is_chunked } => {
                let line = String::from_utf8_lossy(&line).to_ascii_lowercase();
                let given = line.strip_prefix("content-length:").and_then(|value| value.trim().parse().ok());
                let is_chunked = is_chunked || line.starts_with("transfer-encoding:");
                Place::Headers { length: given.unwrap_or(length), is_chunked }
            }
            Place::ChunkSize => {
                match httparse::parse_chunk_size(&[line.trim_ascii_end(), b"\r\n"].concat()) {
                    Ok(httparse::Status::Complete((_, size @ 1..))) => {
                        self.left = size.saturating_add(2);
                        Place::ChunkSize
                    }
                    _ => Place::Trailers,
                }
            }
            Place::Trailers if is_blank => Place::Method,
            Place::Trailers => Place::Trailers,
        };
    }
}

impl Framing for Lines {
    fn skip(&mut self, available: usize) -> usize {
        if self.switch.0.load(Ordering::Relaxed) { available } else { take(&mut self.left, available) }
    }

    /// It stops at the end of a request, whose answer may throw the switch.
    fn rewrite(&mut self, input: &[u8], out: &mut Vec<u8>) -> io::Result<usize> {
        for (index, &byte) in input.iter().enumerate() {
            match self.place {
                Place::Url => self.spelling.push(byte, out),
                _ => out.push(byte),
            }
            if byte == b'\n' {
                self.end_line();
                if self.left > 0 || self.place == Place::Method {
                    return Ok(index + 1);
                }
            } else if byte == b' ' && self.place == Place::Method {
                self.place = Place::Url;
            } else if self.line.len() < MAX_KEPT {
                self.line.push(byte);
            }
        }
        Ok(input.len())
    }
}
