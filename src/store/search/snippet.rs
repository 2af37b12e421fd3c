//! Cuts from a run's text the words around a match. FTS5's own `snippet` takes the square of the number of matches,
//! which is minutes for a run that printed one word over and over.

use super::unspaced::has_breaks;

const WORDS_BEFORE: usize = 5;
const WORDS: usize = 16;

/// From the first of `texts` that has any of `words`.
pub fn of(texts: &[String], words: &[&str]) -> String {
    // One character of such a word says little about where the word is.
    for word in words.iter().filter(|word| has_breaks(word)) {
        if let Some(snippet) = texts.iter().find_map(|text| Some(around(text, text.find(word)?))) {
            return snippet;
        }
    }
    let terms: Vec<Term> = words.iter().filter_map(|word| Term::of(word)).collect();
    // The index takes `é` for `e`. Where nothing matches exactly, any letter that is not ASCII is let pass.
    for is_loose in [false, true] {
        for text in texts {
            if let Some((at, _)) =
                tokens(text).find(|(_, token)| terms.iter().any(|term| term.matches(token, is_loose)))
            {
                return around(text, at);
            }
        }
    }
    String::new()
}

/// The longest token of a word, which may be a phrase such as `src/main.rs`.
struct Term {
    letters: Vec<char>,
    is_prefix: bool,
}

impl Term {
    fn of(word: &str) -> Option<Self> {
        let (at, token) = tokens(word).max_by_key(|(_, token)| token.len())?;
        let is_prefix = word.ends_with('*') && tokens(&word[at + token.len()..]).next().is_none();
        Some(Self { letters: token.chars().map(lower).collect(), is_prefix })
    }

    fn matches(&self, token: &str, is_loose: bool) -> bool {
        let mut found = token.chars().map(lower);
        for wanted in &self.letters {
            let Some(letter) = found.next() else { return false };
            let is_accented = !letter.is_ascii() || !wanted.is_ascii();
            if letter != *wanted && !(is_loose && is_accented) {
                return false;
            }
        }
        self.is_prefix || found.next().is_none()
    }
}

fn lower(letter: char) -> char {
    if letter.is_ascii() {
        letter.to_ascii_lowercase()
    } else {
        letter.to_lowercase().next().unwrap_or(letter)
    }
}

/// Each run of letters and digits, with its offset.
fn tokens(text: &str) -> impl DoubleEndedIterator<Item = (usize, &str)> {
    let pieces = text.split(|c: char| !c.is_alphanumeric()).filter(|token| !token.is_empty());
    pieces.map(move |token| (token.as_ptr().addr() - text.as_ptr().addr(), token))
}

fn around(text: &str, at: usize) -> String {
    let mut before = tokens(&text[..at]).rev().skip(WORDS_BEFORE - 1);
    let start = match (before.next(), before.next()) {
        (Some((start, _)), Some(_)) => start,
        _ => 0,
    };
    let rest = &text[start..];
    let opening = if start > 0 { "…" } else { "" };
    match tokens(rest).nth(WORDS) {
        Some((end, _)) => format!("{opening}{}…", rest[..end].trim_end()),
        None => format!("{opening}{rest}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snippet_has_the_first_match_and_the_words_around_it() {
        let numbers: Vec<_> = (1..=40).map(|number| number.to_string()).collect();
        let texts = ["Mend the café.".into(), numbers.join(" "), "see src/main.rs:12".into()];
        let cases = [
            ("MEND", "Mend the café."),
            ("cafe", "Mend the café."),
            ("ca*", "Mend the café."),
            ("ca", ""),
            ("src/main.rs", "see src/main.rs:12"),
            ("20", "…15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30…"),
        ];
        for (word, expected) in cases {
            assert_eq!(of(&texts, &[word]), expected);
        }
    }
}
