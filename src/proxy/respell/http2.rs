//! Finds `:path` in HTTP/2. A block of headers can refer to earlier ones, so each is decoded, and written out in full.

use std::{io, mem};

use loona_hpack::{Decoder, decoder::DecoderError, encoder::encode_integer};

use super::{Framing, Spelling, take};

// RFC 9113, sections 3.4, 4.1, 6.2, 6.5.2 and 6.10.
const PREFACE: u64 = 24;
const FRAME_HEAD: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 0x20;
const FRAME_SIZE: usize = 16 << 10;
const TABLE_SIZE: usize = 4096;
// RFC 7541, sections 6.2.2 and 6.3.
const LITERAL: u8 = 0;
const NO_TABLE: u8 = 0x20;

/// Of a block, as it comes and as it goes. It is above the limit on a request's headers, so that hyper can say 431.
const MAX_BLOCK: usize = 128 << 10;
const MAX_FIELDS: usize = 512;

pub struct Frames {
    spelling: Spelling,
    decoder: Decoder<'static>,
    /// What is left of the preface, or of a frame that has no headers.
    left: u64,
    frame: Vec<u8>,
    block: Option<Block>,
}

/// The headers of one request, which may come in several frames.
struct Block {
    stream: [u8; 4],
    end_stream: u8,
    bytes: Vec<u8>,
    frames: usize,
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the HTTP/2 headers are malformed or too large")
}

/// The decoder builds a table for each string and cannot be stopped, so a block of many tiny fields would hold up the
/// keeper for seconds. The forms of a field are in RFC 7541, section 6.
fn check_field_count(mut block: &[u8]) -> Option<()> {
    // Table sizes are no fields, and can only come first.
    while let Some(0x20..0x40) = block.first() {
        take_integer(&mut block, 5)?;
    }
    for _ in 0..MAX_FIELDS {
        let (index_bits, is_literal) = match block.first() {
            None => break,
            Some(0x80..) => (7, false),
            Some(0x40..) => (6, true),
            Some(0x20..) => return None,
            Some(_) => (4, true),
        };
        let has_name = take_integer(&mut block, index_bits)? == 0;
        if is_literal {
            if has_name {
                skip_string(&mut block)?;
            }
            skip_string(&mut block)?;
        }
    }
    block.is_empty().then_some(())
}

fn skip_string(block: &mut &[u8]) -> Option<()> {
    let length = take_integer(block, 7)?;
    *block = block.get(length..)?;
    Some(())
}

/// RFC 7541, section 5.1.
fn take_integer(block: &mut &[u8], bits: u8) -> Option<usize> {
    let full = (1 << bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

impl Frames {
    pub fn new(spelling: Spelling) -> Self {
        let mut decoder = Decoder::new();
        if matches!(spelling, Spelling::ToStandIns) {
            decoder.set_max_allowed_table_size(TABLE_SIZE);
        }
        Self { spelling, decoder, left: PREFACE, frame: Vec::new(), block: None }
    }

    fn add_frame(&mut self, frame: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let (&[_, _, _, kind, flags, stream @ ..], mut payload) =
            frame.split_first_chunk::<FRAME_HEAD>().ok_or_else(malformed)?;
        let mut block = match self.block.take() {
            Some(block) if kind == CONTINUATION && block.stream == stream => block,
            None if kind == HEADERS => {
                if flags & PADDED != 0 {
                    let (&padding, rest) = payload.split_first().ok_or_else(malformed)?;
                    payload = &rest[..rest.len().checked_sub(padding.into()).ok_or_else(malformed)?];
                }
                if flags & PRIORITY != 0 {
                    payload = payload.get(5..).ok_or_else(malformed)?;
                }
                Block { stream, end_stream: flags & END_STREAM, bytes: Vec::new(), frames: 0 }
            }
            _ => return Err(malformed()),
        };
        block.bytes.extend_from_slice(payload);
        block.frames += 1;
        if block.bytes.len() + block.frames * FRAME_HEAD > MAX_BLOCK {
            return Err(malformed());
        }
        if flags & END_HEADERS == 0 {
            self.block = Some(block);
            return Ok(());
        }
        let fields = self.respell(&block.bytes)?;
        let last = (fields.len() - 1) / FRAME_SIZE;
        for (index, piece) in fields.chunks(FRAME_SIZE).enumerate() {
            let (kind, flags) = if index == 0 { (HEADERS, block.end_stream) } else { (CONTINUATION, 0) };
            out.extend_from_slice(&(piece.len() as u32).to_be_bytes()[1..]);
            out.extend([kind, if index == last { flags | END_HEADERS } else { flags }]);
            out.extend(block.stream);
            out.extend_from_slice(piece);
        }
        Ok(())
    }

    fn respell(&mut self, block: &[u8]) -> io::Result<Vec<u8>> {
        check_field_count(block).ok_or_else(malformed)?;
        let (spelling, mut fields) = (self.spelling, vec![NO_TABLE]);
        let decoded = self.decoder.decode_with_cb(block, |name, mut value| {
            if fields.len() > MAX_BLOCK {
                return;
            }
            if *name == *b":path" {
                value = spelling.apply(&value).into();
            }
            fields.push(LITERAL);
            for text in [name, value] {
                fields.extend(encode_integer(text.len(), 7));
                fields.extend_from_slice(&text);
            }
        });
        match decoded {
            // Empty trailers may have nothing but a table size.
            Ok(()) | Err(DecoderError::SizeUpdateAtEnd) if fields.len() <= MAX_BLOCK => Ok(fields),
            _ => Err(malformed()),
        }
    }
}

impl Framing for Frames {
    fn skip(&mut self, available: usize) -> usize {
        take(&mut self.left, available)
    }

    fn rewrite(&mut self, input: &[u8], out: &mut Vec<u8>) -> io::Result<usize> {
        let length_of = |frame: &[u8]| match frame.first_chunk::<FRAME_HEAD>() {
            Some(&[a, b, c, ..]) => u32::from_be_bytes([0, a, b, c]) as usize,
            None => 0,
        };
        let used = input.len().min(FRAME_HEAD + length_of(&self.frame) - self.frame.len());
        self.frame.extend_from_slice(&input[..used]);
        if self.frame.len() < FRAME_HEAD {
            return Ok(used);
        }
        let length = length_of(&self.frame);
        if self.block.is_none() && self.frame[3] != HEADERS {
            out.append(&mut self.frame);
            self.left = length as u64;
        } else if length > MAX_BLOCK {
            return Err(malformed());
        } else if self.frame.len() == FRAME_HEAD + length {
            let frame = mem::take(&mut self.frame);
            self.add_frame(&frame, out)?;
        }
        Ok(used)
    }
}
