//! Small rules for text that people type or read.

use ring::digest::{Context, SHA256};

/// Whether `text` is `pattern`, in which each `*` stands for anything. It is much quicker than a glob.
pub fn fits_stars(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let Some(rest) = text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)) else { return false };
    middle.split('*').try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

/// Implements serde for a type through its `FromStr` and `Display`.
macro_rules! string_serde {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use string_serde;

/// The known word that `typed` most likely misspells.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Far longer than any word that is known, and comparing takes the square of the length.
    if typed.len() > 200 {
        return None;
    }
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|word| (strsim::jaro_winkler(&typed, &word.to_lowercase()), word))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

/// `text` with everything that a terminal would act on spelled out as an escape.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// An argument list on one line, quoted as a shell would need it.
pub fn shell_words(words: &[String]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    printable(&quoter.join(words.iter().map(String::as_str)).unwrap_or_default())
}

/// `text` within about `bytes`, with the middle left out: an error is as often at the end as at the start.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let boundary = |near: usize| (near..).find(|at| text.is_char_boundary(*at)).unwrap_or(text.len());
    format!("{} […] {}", &text[..boundary(bytes / 2)], &text[boundary(text.len() - bytes / 2)..])
}

/// Whether a line of stderr is one of those that opencode logs when all is well.
pub fn is_routine_log(line: &str) -> bool {
    let level = line.split(' ').find_map(|pair| pair.strip_prefix("level="));
    line.starts_with("timestamp=") && level.is_some_and(|level| level.trim_matches('"') == "INFO")
}

/// The SHA-256 of `parts`, one after another, in hexadecimal.
pub fn hex_digest(parts: &[&[u8]]) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(part);
    }
    hex::encode(context.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_a_close_word() {
        assert_eq!(nearest("alow", ["mode", "allow", "deny"]), Some("allow"));
        assert_eq!(nearest("Deny", ["mode", "allow", "deny"]), Some("deny"));
        assert_eq!(nearest("zzz", ["mode", "allow", "deny"]), None);
    }

    #[test]
    fn a_long_text_keeps_both_ends() {
        assert_eq!([clip("abcd", 4), clip("abcdefg", 4), clip("ééééé", 2)], ["abcd", "ab […] fg", "é […] "]);
    }

    #[test]
    fn terminal_controls_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
        assert_eq!(shell_words(&["sh".into(), "-c".into(), "a\tb c".into()]), r"sh -c 'a\tb c'");
    }
}
