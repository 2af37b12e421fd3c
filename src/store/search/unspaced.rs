//! Scripts that put no space between words. The index would take a whole sentence of Chinese for one word, so each
//! character is indexed by itself, and a word is found as a phrase of its characters.

/// A zero-width space, which the index takes for the end of a word.
const BREAK: char = '\u{200b}';

fn is_unspaced(letter: char) -> bool {
    let is_in_block = matches!(
        letter,
        '\u{0e00}'..='\u{0eff}' // Thai and Lao
            | '\u{3040}'..='\u{30ff}' // kana
            | '\u{3400}'..='\u{9fff}' // Han
            | '\u{f900}'..='\u{faff}'
            | '\u{20000}'..='\u{3ffff}'
    );
    is_in_block && letter.is_alphanumeric()
}

/// With a break on each side of each such character.
pub fn with_breaks(text: &str) -> String {
    let mut broken = String::with_capacity(text.len());
    let mut was_unspaced = false;
    for letter in text.chars() {
        if !broken.is_empty() && (was_unspaced || is_unspaced(letter)) {
            broken.push(BREAK);
        }
        broken.push(letter);
        was_unspaced = is_unspaced(letter);
    }
    broken
}

pub fn has_breaks(text: &str) -> bool {
    text.contains(BREAK)
}

pub fn without_breaks(text: &str) -> String {
    text.replace(BREAK, "")
}
