//! The text of a run that search covers: the start and the end of its output, and of its messages and tool calls.

use std::{collections::VecDeque, io};

use crate::{
    ipc::log::{LogEntry, Position, Reader},
    model::{Chunk, EventKind, Run, clip},
    runs::RunError,
    store::{Document, RunFiles},
};

/// In bytes, half from each end.
const MAX_OUTPUT: usize = 256 << 10;
const MAX_MESSAGES: usize = 128 << 10;
const MAX_FIELD: usize = 64 << 10;

/// The first and the last of a stream of pieces, each about `half` in size.
struct Ends<T> {
    half: usize,
    first: (Vec<T>, usize),
    last: (VecDeque<(T, usize)>, usize),
    has_gap: bool,
}

impl<T> Ends<T> {
    fn new(size: usize) -> Self {
        Self { half: size / 2, first: Default::default(), last: Default::default(), has_gap: false }
    }

    fn push(&mut self, piece: T, size: usize) {
        if self.first.1 < self.half {
            self.first.0.push(piece);
            self.first.1 += size;
            return;
        }
        self.last.0.push_back((piece, size));
        self.last.1 += size;
        while let Some((_, size)) = self.last.0.front().filter(|(_, size)| self.last.1 - size >= self.half) {
            self.last.1 -= size;
            self.has_gap = true;
            self.last.0.pop_front();
        }
    }

    /// With `None` where some are left out.
    fn pieces(self) -> impl Iterator<Item = Option<T>> {
        let last = self.last.0.into_iter().map(|(piece, _)| Some(piece));
        self.first.0.into_iter().map(Some).chain(self.has_gap.then_some(None)).chain(last)
    }
}

/// Blocks.
pub fn document(files: &RunFiles, serial: u64, caller: u32, run: &Run) -> Result<Document, RunError> {
    let (messages, output) = read(files.read_log(&run.id, Position::default())?)?;
    // The run shows only the ends of a long one.
    let spec = run.prompt.as_ref().and_then(|_| files.spec(&run.id).ok()?);
    let prompt = spec.and_then(|spec| spec.assignment?.prompt).unwrap_or_default();
    let [prompt, command, result] = [prompt, run.command.join(" "), run.result.clone().unwrap_or_default()]
        .map(|text| clip(&text, MAX_FIELD));
    let texts = [prompt, command, result, clip(&messages, MAX_MESSAGES), clip(&output, MAX_OUTPUT)]
        .map(|text| plain(&text));
    Ok(Document { serial, id: run.id.clone(), caller, texts })
}

fn read(mut log: Reader) -> io::Result<(String, String)> {
    let mut messages = Ends::new(MAX_MESSAGES);
    let mut output = Ends::new(MAX_OUTPUT);
    let mut before = log.position();
    while let Some((_, entry)) = log.next_entry()? {
        match entry {
            LogEntry::Output(size) => output.push(before, size as usize),
            LogEntry::Event(event) => {
                if let Some(text) = event.text() {
                    messages.push(format!("{text}\n"), text.len() + 1);
                }
            }
            LogEntry::RecoveryRecord(_) => {}
        }
        before = log.position();
    }
    // Each stream by itself, since a word may be split between two of its pieces.
    let mut streams = [Vec::new(), Vec::new()];
    for at in output.pieces() {
        let event = match at {
            Some(at) => {
                log.seek(at);
                log.next_event(at.seq, u64::MAX)?
            }
            None => None,
        };
        match event.map(|event| event.kind) {
            Some(EventKind::Stdout(Chunk(bytes)) | EventKind::ExecStdout { chunk: Chunk(bytes), .. }) => {
                streams[0].extend(bytes)
            }
            Some(EventKind::Stderr(Chunk(bytes)) | EventKind::ExecStderr { chunk: Chunk(bytes), .. }) => {
                streams[1].extend(bytes)
            }
            _ => {
                for stream in &mut streams {
                    stream.push(b'\n');
                }
            }
        }
    }
    Ok((messages.pieces().flatten().collect(), String::from_utf8_lossy(&streams.join(&b'\n')).into()))
}

/// Without a terminal's colours, whose codes would become part of the next word, or any other control.
fn plain(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next();
    let after_codes = pieces
        .map(|piece| piece.trim_start_matches(|c: char| (' '..'@').contains(&c)))
        .map(|piece| piece.get(1..).unwrap_or(piece));
    first
        .into_iter()
        .chain(after_codes)
        .flat_map(str::chars)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}
