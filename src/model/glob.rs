//! A glob that is kept as its text. A compiled one takes about 250 times that, and a run may have thousands.
//!
//! globset still says what a glob means. Its regular expression is walked for each match, in a time that is bounded by
//! the length of the glob times the length of the text.

use globset::GlobBuilder;
use regex_syntax::{
    ParserBuilder,
    hir::{Class, Hir, HirKind, Look},
};

const SPECIAL: [char; 6] = ['*', '?', '[', '{', '}', '\\'];

#[derive(Clone, Debug, PartialEq)]
pub struct Glob {
    text: String,
    stops_at_slash: bool,
}

impl Glob {
    pub fn new(text: &str, stops_at_slash: bool) -> Result<Self, globset::Error> {
        // `*` and `?` cannot be misplaced.
        if SPECIAL[2..].iter().any(|special| text.contains(*special)) {
            GlobBuilder::new(text).build()?;
        }
        Ok(Self { text: text.into(), stops_at_slash })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some(literal) = self.text.find(SPECIAL) else { return self.text == text };
        if !text.starts_with(&self.text[..literal]) {
            return false;
        }
        self.expression().is_some_and(|expression| !after(&expression, text.as_bytes(), vec![0]).is_empty())
    }

    fn expression(&self) -> Option<Hir> {
        let glob = GlobBuilder::new(&self.text).literal_separator(self.stops_at_slash).build().ok()?;
        ParserBuilder::new().utf8(false).dot_matches_new_line(true).build().parse(glob.regex()).ok()
    }
}

/// Every offset in `text` where `expression` can end, if it starts at one of `starts`. Both lists rise.
fn after(expression: &Hir, text: &[u8], mut starts: Vec<usize>) -> Vec<usize> {
    if starts.is_empty() {
        return starts;
    }
    let mut ends = Vec::new();
    match expression.kind() {
        HirKind::Empty => return starts,
        HirKind::Capture(group) => return after(&group.sub, text, starts),
        HirKind::Concat(parts) => return parts.iter().fold(starts, |starts, part| after(part, text, starts)),
        HirKind::Look(look) => {
            let only = if *look == Look::Start { 0 } else { text.len() };
            starts.retain(|start| *start == only);
            return starts;
        }
        HirKind::Literal(literal) => {
            starts.retain(|start| text[*start..].starts_with(&literal.0));
            return starts.into_iter().map(|start| start + literal.0.len()).collect();
        }
        HirKind::Class(class) => ends.extend(starts.into_iter().filter_map(|start| step(class, text, start))),
        HirKind::Alternation(choices) => {
            ends.extend(choices.iter().flat_map(|choice| after(choice, text, starts.clone())));
        }
        // A glob repeats nothing but a class, as `*`, and makes nothing optional but a slash.
        HirKind::Repetition(repetition) => match (repetition.max, repetition.sub.kind()) {
            (None, HirKind::Class(class)) => {
                for start in starts {
                    if ends.last().is_none_or(|reached| *reached < start) {
                        ends.extend(std::iter::successors(Some(start), |at| step(class, text, *at)));
                    }
                }
            }
            _ => {
                ends = after(&repetition.sub, text, starts.clone());
                ends.extend(starts);
            }
        },
    }
    ends.sort();
    ends.dedup();
    ends
}

/// The offset after the member of `class` that is at `at`, if one is.
fn step(class: &Class, text: &[u8], at: usize) -> Option<usize> {
    match class {
        Class::Bytes(class) => {
            let byte = text.get(at)?;
            class.iter().any(|range| (range.start()..=range.end()).contains(byte)).then_some(at + 1)
        }
        // The parser makes one of `{a,b}`.
        Class::Unicode(class) => {
            let next = text[at..text.len().min(at + 4)].utf8_chunks().next()?.valid().chars().next()?;
            class
                .iter()
                .any(|range| (range.start()..=range.end()).contains(&next))
                .then_some(at + next.len_utf8())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_accepts_and_matches_just_what_globset_does() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut string = |pieces: &[&str], most: usize| -> String {
            (0..dice.usize(..=most)).map(|_| pieces[dice.usize(..pieces.len())]).collect()
        };
        let in_globs = [
            "a", "b", "é", "/", "/", "*", "*", "**", "/**/", "?", "{", "}", ",", "{a,b}", "{é,b}", "{,a*}",
            "[ab]", "[!a]", "[.-b]", "[é]", "[/]", "[", "\\", "\\*",
        ];
        let mut matched = 0;
        for round in 0..3000 {
            let text = string(&in_globs, 5);
            let stops_at_slash = round % 2 == 0;
            let theirs = GlobBuilder::new(&text).literal_separator(stops_at_slash).build();
            let ours = Glob::new(&text, stops_at_slash);
            assert_eq!(ours.is_ok(), theirs.is_ok(), "{text}");
            let (Ok(ours), Ok(theirs)) = (ours, theirs) else { continue };
            let theirs = theirs.compile_matcher();
            for _ in 0..20 {
                let path = string(&["a", "a", "b", "é", "/", "/", "*", ",", "\n"], 4);
                assert_eq!(ours.matches(&path), theirs.is_match(&path), "{text:?} on {path:?}");
                matched += usize::from(ours.matches(&path));
            }
        }
        assert!(matched > 1000, "{matched}");
    }
}
