//! Follows the modes that a run sets on the user's terminal, so that they can be undone if it does not do that
//! itself. Pure.

use std::collections::BTreeSet;

use anstyle_parse::{Params, Parser, Perform};

/// DEC private modes that start off: cursor keys, the other screen, the mouse, focus, pasting, held output.
const OFF_AT_FIRST: [u16; 14] = [1, 9, 47, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1047, 1049, 2004, 2026];
/// Wrapping, and the cursor.
const ON_AT_FIRST: [u16; 2] = [7, 25];
/// The parser keeps all of a string that never ends.
const MAX_SEQUENCE: usize = 64 << 10;

#[derive(Default)]
pub struct Modes {
    parser: Parser,
    since_escape: usize,
    changed: ChangedModes,
}

#[derive(Default)]
struct ChangedModes {
    private: BTreeSet<u16>,
    keypad: bool,
    /// Entries on the stack of kitty's keyboard protocol.
    keyboards: u16,
    /// xterm's `modifyOtherKeys`.
    other_keys: bool,
    margins: bool,
    style: bool,
}

impl Modes {
    pub fn follow(&mut self, output: &[u8]) {
        for byte in output {
            self.since_escape = if *byte == 0x1b { 0 } else { self.since_escape.saturating_add(1) };
            if self.since_escape < MAX_SEQUENCE {
                self.parser.advance(&mut self.changed, *byte);
            }
        }
    }

    /// Empty after a program that has tidied up.
    pub fn reset_sequence(&self) -> String {
        let ChangedModes { private, keypad, keyboards, other_keys, margins, style } = &self.changed;
        // Each screen has its own keyboard stack, so that goes first. Setting margins moves the cursor.
        let others = [
            (*keyboards > 0, &*format!("\x1b[<{keyboards}u")),
            (*other_keys, "\x1b[>4m"),
            (*keypad, "\x1b>"),
            (*margins, "\x1b7\x1b[r\x1b8"),
            (*style, "\x1b[m"),
        ]
        .map(|(is_set, undo)| if is_set { undo.to_owned() } else { String::new() });
        let back = |mode| format!("\x1b[?{mode}{}", if ON_AT_FIRST.contains(mode) { 'h' } else { 'l' });
        others.into_iter().chain(private.iter().map(back)).collect()
    }
}

impl Perform for ChangedModes {
    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: u8) {
        let numbers: Vec<u16> = params.iter().map(|param| param[0]).collect();
        let first = numbers.first().copied().unwrap_or(0);
        match (intermediates, action) {
            (b"?", b'h' | b'l') => {
                let departing = if action == b'h' { &OFF_AT_FIRST[..] } else { &ON_AT_FIRST };
                self.private.retain(|mode| !numbers.contains(mode));
                self.private.extend(numbers.iter().filter(|mode| departing.contains(mode)));
            }
            (b">", b'u') => self.keyboards = self.keyboards.saturating_add(1),
            (b"<", b'u') => self.keyboards = self.keyboards.saturating_sub(first.max(1)),
            (b">", b'm') if first == 4 => self.other_keys = numbers.get(1).is_some_and(|level| *level > 0),
            (b"", b'r') => self.margins = first > 0,
            (b"", b'm') => self.style = numbers.len() > 1 || first > 0,
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        match (intermediates, byte) {
            (b"", b'=' | b'>') => self.keypad = byte == b'=',
            (b"", b'c') => *self = Self::default(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_left_set_is_undone_and_nothing_else() {
        let cases = [
            ("plain ^[31mred^[0m", ""),
            ("^[?1049h^[?1h^=", "^>^[?1l^[?1049l"),
            ("^[?1049h^[?1h^=^[?1l^>^[?1049l", ""),
            ("^[?25l^[?1000;1006h^[?1000l", "^[?25h^[?1006l"),
            ("^[?25l^[?25h^[?31337h", ""),
            ("^[>1u^[>1u^[<u^[>4;2m", "^[<1u^[>4m"),
            ("^[2;20r^[1;7m", "^7^[r^8^[m"),
            ("^[?1049h^c", ""),
        ];
        for (output, reset_sequence) in cases {
            let mut modes = super::Modes::default();
            for piece in output.replace('^', "\x1b").as_bytes().chunks(3) {
                modes.follow(piece);
            }
            assert_eq!(modes.reset_sequence().replace('\x1b', "^"), reset_sequence, "{output}");
        }
    }
}
