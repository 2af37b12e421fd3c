//! Cuts a copy of an answer's body into its events, as it comes. Pure.

use std::io::{self, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use brotli_decompressor::DecompressorWriter;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use serde::Deserialize;
use tungstenite::protocol::frame::{FrameHeader, coding::OpCode};

use super::wire::Answer;

/// Of one event, or of a body that is no stream. A longer one is only measured.
pub const MAX_EVENT: usize = 8 << 20;
/// The content codings that can be read.
pub const CODINGS: [&str; 4] = ["identity", "gzip", "deflate", "br"];
const MAX_DECODED: usize = 1 << 30;

pub enum BodyReader {
    Plain(Events),
    Gzip(Box<MultiGzDecoder<Events>>),
    Deflate(Box<ZlibDecoder<Events>>),
    Brotli(Box<DecompressorWriter<Events>>),
}

impl BodyReader {
    /// `None` for a coding that it cannot read.
    pub fn new(coding: &str) -> Option<Self> {
        let events = Events::default();
        Some(match &*coding.trim().to_lowercase() {
            "" | "identity" => Self::Plain(events),
            "gzip" | "x-gzip" => Self::Gzip(MultiGzDecoder::new(events).into()),
            "deflate" => Self::Deflate(ZlibDecoder::new(events).into()),
            "br" => Self::Brotli(DecompressorWriter::new(events, 4096).into()),
            _ => return None,
        })
    }

    /// An error means that the body is not in its coding.
    pub fn feed(&mut self, bytes: &[u8]) -> io::Result<()> {
        let decoder: &mut dyn Write = match self {
            Self::Plain(events) => events,
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Brotli(decoder) => decoder,
        };
        decoder.write_all(bytes)?;
        decoder.flush()
    }

    pub fn events(&mut self) -> &mut Events {
        match self {
            Self::Plain(events) => events,
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
            Self::Brotli(decoder) => decoder.get_mut(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    ServerSentEvents,
    /// Amazon's binary event stream.
    Amazon,
    Json,
}

#[derive(Default)]
pub struct Events {
    pub answer: Answer,
    framing: Option<Framing>,
    /// The line, the frame or the body that is not yet whole.
    partial: Vec<u8>,
    /// The `data` of the event so far.
    data: Vec<u8>,
    total: usize,
}

impl Write for Events {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.total += bytes.len();
        if self.total > MAX_DECODED {
            return Err(io::Error::other("it is over 1 GiB"));
        }
        // Not every server gives the right content type.
        if self.framing.is_none() {
            self.framing = bytes.trim_ascii_start().first().map(|first| match first {
                b'{' | b'[' => Framing::Json,
                0 => Framing::Amazon,
                _ => Framing::ServerSentEvents,
            });
        }
        match self.framing {
            None => {}
            Some(Framing::ServerSentEvents) => self.read_lines(bytes),
            Some(Framing::Amazon) => self.read_frames(bytes),
            Some(Framing::Json) => self.partial.extend(bytes),
        }
        if self.partial.len() + self.data.len() > MAX_EVENT {
            self.answer.skip(std::mem::take(&mut self.partial).len() + std::mem::take(&mut self.data).len());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Events {
    /// Reads what is left at the end of the body, or where it was cut.
    pub fn finish(&mut self) {
        if self.framing == Some(Framing::ServerSentEvents) {
            self.read_lines(b"\n\n");
        } else if !self.partial.is_empty() {
            self.answer.read(&std::mem::take(&mut self.partial));
        }
    }

    fn read_lines(&mut self, mut bytes: &[u8]) {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            self.partial.extend(&bytes[..end]);
            bytes = &bytes[end + 1..];
            let line = std::mem::take(&mut self.partial);
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            if let Some(data) = line.strip_prefix(b"data:") {
                self.data.extend(data);
            } else if line.trim_ascii().is_empty() && !self.data.is_empty() {
                self.answer.read(&std::mem::take(&mut self.data));
            }
        }
        self.partial.extend(bytes);
    }

    /// A frame has its own length and that of its headers, a checksum, the headers, a payload and another checksum.
    fn read_frames(&mut self, bytes: &[u8]) {
        #[derive(Deserialize)]
        struct Wrapped {
            bytes: String,
        }
        self.partial.extend(bytes);
        let mut rest = &self.partial[..];
        while let [a, b, c, d, e, f, g, h, ..] = *rest {
            let [length, headers] = [[a, b, c, d], [e, f, g, h]].map(|it| u32::from_be_bytes(it) as usize);
            let Some((frame, later)) = rest.split_at_checked(length.max(16)) else { break };
            let payload = frame.get(12 + headers..frame.len() - 4).unwrap_or_default();
            let wrapped = serde_json::from_slice::<Wrapped>(payload).ok();
            let inner = wrapped.and_then(|wrapped| BASE64_STANDARD.decode(wrapped.bytes).ok());
            self.answer.read(inner.as_deref().unwrap_or(payload));
            rest = later;
        }
        self.partial.drain(..self.partial.len() - rest.len());
    }
}

/// Puts the frames of one direction of a WebSocket together into messages.
#[derive(Default)]
pub struct Messages {
    partial: Vec<u8>,
    message: Vec<u8>,
}

impl Messages {
    /// Returns the messages that `bytes` complete. The error says why the rest cannot be read.
    pub fn feed(&mut self, bytes: &[u8], most: usize) -> Result<Vec<Vec<u8>>, &'static str> {
        self.partial.extend(bytes);
        let (mut messages, mut used) = (Vec::new(), 0);
        loop {
            let mut cursor = io::Cursor::new(&self.partial[used..]);
            let parsed = FrameHeader::parse(&mut cursor).map_err(|_| "a WebSocket frame is malformed")?;
            let Some((header, length)) = parsed else { break };
            if header.rsv1 {
                return Err("a WebSocket message is compressed");
            }
            if length > (most - self.message.len()) as u64 {
                return Err("a WebSocket message is too long");
            }
            let start = used + cursor.position() as usize;
            let Some(payload) = self.partial.get(start..start + length as usize) else { break };
            used = start + payload.len();
            if let OpCode::Data(_) = header.opcode {
                let mask = header.mask.unwrap_or_default();
                self.message.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
                if header.is_final {
                    messages.push(std::mem::take(&mut self.message));
                }
            }
        }
        if used > 0 {
            self.partial = self.partial.split_off(used);
        }
        Ok(messages)
    }
}
