//! Picks out of a stream the lines that may be errors, as plain text. The stream may be a terminal's, with colours,
//! frames and a moving cursor. All other output is only searched for a few words, and nothing here is stored.

use std::time::Instant;

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};
use memchr::{memmem, memrchr};

pub const MAX_LINE: usize = 2000;
/// Each error that pinfold knows has one of these. They are single words, since a terminal may skip over a space.
const WORDS: [&str; 20] = [
    "such",
    "denied",
    "-only",
    "permitted",
    "found",
    "find",
    "exist",
    "Exception",
    "busy",
    "despite",
    "submodule",
    "linked",
    "rule",
    "fatal",
    "ailed",
    "nable",
    "n't",
    "error",
    "resolve",
    "blocked",
];
/// How far from such a word its line, and the line before or after, can reach.
const REACH: usize = 4096;
/// The work that a stream may cause at once, and then in each second. A byte that is read as text costs 1.
const BURST: f64 = (4 << 20) as f64;
const RATE: f64 = (256 << 10) as f64;
const SEARCH_COST: f64 = 1.0 / 16.0;

pub struct ErrorLines {
    /// The last line that was searched, since an error may go on in the next, and then what is yet to be searched.
    pending: Vec<u8>,
    searched: usize,
    allowance: f64,
    refilled: Instant,
}

impl Default for ErrorLines {
    fn default() -> Self {
        Self { pending: Vec::new(), searched: 0, allowance: BURST, refilled: Instant::now() }
    }
}

impl ErrorLines {
    /// The passages that `bytes` complete. Of a flood, only the end is kept for later.
    pub fn read(&mut self, bytes: &[u8]) -> Vec<String> {
        let now = Instant::now();
        self.allowance = BURST.min(self.allowance + RATE * (now - self.refilled).as_secs_f64());
        self.refilled = now;
        if self.allowance < 0.0 {
            self.pending.extend(&bytes[bytes.len().saturating_sub(4 * REACH)..]);
            if let Some(over) = self.pending.len().checked_sub(2 * REACH).filter(|over| *over >= 2 * REACH) {
                let rest_of_line = memchr::memchr(b'\n', &self.pending[over..]).unwrap_or(0);
                self.pending.drain(..over + rest_of_line);
                self.searched = 0;
            }
            return Vec::new();
        }
        self.pending.extend(bytes);
        let end = match memrchr(b'\n', bytes) {
            Some(at) => self.pending.len() - bytes.len() + at + 1,
            // A full-screen program may never end a line.
            None if self.pending.len() - self.searched > 2 * REACH => self.pending.len(),
            None => return Vec::new(),
        };
        self.search(end, false)
    }

    pub fn finish(&mut self) -> Vec<String> {
        self.search(self.pending.len(), true)
    }

    fn search(&mut self, end: usize, is_last: bool) -> Vec<String> {
        let block = &self.pending[..end];
        self.allowance -= block.len() as f64 * SEARCH_COST;
        let mut hits: Vec<_> = WORDS.iter().flat_map(|word| memmem::find_iter(block, word)).collect();
        hits.sort_unstable();
        let mut windows: Vec<(usize, usize)> = Vec::new();
        for hit in hits {
            let (start, stop) = (line_before(block, hit), line_after(block, hit));
            match windows.last_mut() {
                Some((_, reached)) if start <= *reached => *reached = stop.max(*reached),
                _ => windows.push((start, stop)),
            }
        }
        let mut passages = Vec::new();
        for (start, stop) in windows {
            self.allowance -= (stop - start) as f64;
            let mut text = plain_text(&block[start..stop]);
            // A path that is cut short may be another path.
            if !(is_last && stop == end) {
                text.truncate(text.rfind('\n').unwrap_or(0));
            }
            passages.push(text);
        }
        let kept = line_before(block, end);
        self.pending.drain(..kept);
        self.searched = end - kept;
        passages
    }
}

/// The start of the line before the one that has `at`.
fn line_before(bytes: &[u8], at: usize) -> usize {
    let limit = at.saturating_sub(REACH);
    memchr::memrchr_iter(b'\n', &bytes[limit..at]).nth(1).map_or(limit, |found| limit + found + 1)
}

/// The end of the line after the one that has `at`.
fn line_after(bytes: &[u8], at: usize) -> usize {
    let limit = bytes.len().min(at + REACH);
    memchr::memchr_iter(b'\n', &bytes[at..limit]).nth(1).map_or(limit, |found| at + found + 1)
}

fn plain_text(bytes: &[u8]) -> String {
    let (mut parser, mut screen) = (Parser::<DefaultCharAccumulator>::new(), Screen::default());
    for byte in bytes {
        parser.advance(&mut screen, *byte);
    }
    screen.text
}

#[derive(Default)]
struct Screen {
    text: String,
    row: Option<u16>,
}

impl Screen {
    fn end_line(&mut self) {
        self.row = None;
        if !self.text.ends_with('\n') {
            self.text.push('\n');
        }
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        // Frames, blocks, bullets and the like.
        let is_drawing = matches!(character, '\u{2300}'..='\u{27bf}' | '\u{a0}');
        self.text.push(if is_drawing { ' ' } else { character });
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' | b'\r' => self.end_line(),
            b'\t' => self.text.push(' '),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: u8) {
        let first = params.iter().next().map_or(1, |param| param[0].max(1));
        match action {
            b'H' | b'f' if self.row == Some(first) => self.text.push(' '),
            b'H' | b'f' | b'd' => {
                self.end_line();
                self.row = Some(first);
            }
            b'G' if first == 1 => self.end_line(),
            b'C' | b'G' => self.text.push(' '),
            b'A' | b'B' | b'E' | b'F' => self.end_line(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(output: &[u8], piece: usize) -> String {
        let mut lines = ErrorLines::default();
        let mut passages: Vec<_> = output.chunks(piece).flat_map(|bytes| lines.read(bytes)).collect();
        passages.extend(lines.finish());
        passages.join("\n")
    }

    #[test]
    fn an_error_is_found_however_it_is_drawn_and_split() {
        let drawn = [
            "\x1b[31mcat: \x1b[1m/a\x1b[m: No such file\x1b[K\r\n",
            "\x1b[3;1H│\x1b[3;3Hcat:\x1b[3;8H/a:\x1b[1CNo\x1b[15Gsuch file │\x1b[4;1Hnext",
            "cat: \x1b]8;;file:///b\x07/a\x1b]8;;\x07: No such file",
        ];
        for (output, piece) in drawn.iter().flat_map(|output| [(output, 1), (output, 1000)]) {
            assert!(found(output.as_bytes(), piece).contains("cat: /a: No such file"), "{output:?}");
        }
    }

    #[test]
    fn a_flood_is_not_all_read_but_its_end_is() {
        let output =
            "nothing was found in this line of the output\n".repeat(500_000) + "cat: /a: No such file\n";
        let found = found(output.as_bytes(), 64 << 10);
        assert!(found.len() < output.len() / 2 && found.contains("cat: /a: No such file"));
    }
}
