//! Puts the lines of a CLI's output together, and parses one. Pure.

use serde_json::Value;

/// The line that is still coming in.
pub struct Partial {
    /// `None` while a line that is too long goes by.
    bytes: Option<Vec<u8>>,
    limit: usize,
}

impl Partial {
    pub fn new(limit: usize) -> Self {
        Self { bytes: Some(Vec::new()), limit }
    }

    pub fn add(&mut self, piece: &[u8]) {
        match &mut self.bytes {
            Some(bytes) if bytes.len() + piece.len() <= self.limit => bytes.extend(piece),
            _ => self.bytes = None,
        }
    }

    /// Ends the line. `None` if it was too long.
    pub fn take(&mut self) -> Option<Vec<u8>> {
        self.bytes.replace(Vec::new())
    }
}

/// Text that is not Unicode is mended: JavaScript writes half a surrogate pair for a string that was cut in an emoji.
pub fn object(line: &[u8]) -> Option<Value> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return None;
    }
    if let Ok(object) = serde_json::from_slice(line) {
        return Some(object);
    }
    serde_json::from_str(&without_lone_surrogates(&String::from_utf8_lossy(line))).ok()
}

fn without_lone_surrogates(mut rest: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::new();
    while let Some(at) = rest.find('\\') {
        mended.push_str(&rest[..at]);
        rest = &rest[at..];
        let (length, instead) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, None),
            (Some(0xd800..0xe000), _) => (6, Some("\u{fffd}")),
            _ => (if rest.starts_with("\\\\") { 2 } else { 1 }, None),
        };
        mended.push_str(instead.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_is_not_unicode_is_replaced() {
        let cases: [(&[u8], &str); 4] = [
            (br#"{"a": "cut \ud83d"}"#, "cut \u{fffd}"),
            (br#"{"a": "\ude00\ud83d\ud83d\ude00\n"}"#, "\u{fffd}\u{fffd}\u{1f600}\n"),
            (br#"{"a": "\\ud83d \ud83d\u0041"}"#, "\\ud83d \u{fffd}A"),
            (b"{\"a\": \"\xff\"}", "\u{fffd}"),
        ];
        for (line, text) in cases {
            assert_eq!(super::object(line).unwrap()["a"], text);
        }
        assert_eq!([&br#"{"a": "\u"#[..], b"{\\", b"[{}]"].map(super::object), [None, None, None]);
    }
}
