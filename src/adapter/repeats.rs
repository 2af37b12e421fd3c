//! Counts how often an agent has made the same tool call and got the same result.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

/// The longest round of different calls that still counts as a loop.
const MAX_CYCLE: usize = 3;
/// Models reword these each time, and they change nothing about the call.
const COMMENTS: [&str; 2] = ["description", "justification"];

#[derive(Default)]
pub struct Repeats {
    /// The last few different exchanges, oldest first, each with its count since anything new happened.
    recent: Vec<(u64, u32)>,
}

pub fn call_digest(name: &str, input: &Value) -> u64 {
    let mut digest = DefaultHasher::new();
    name.hash(&mut digest);
    match input.as_object() {
        Some(fields) => fields
            .iter()
            .filter(|(key, _)| !COMMENTS.contains(&key.as_str()))
            .for_each(|it| it.hash(&mut digest)),
        None => input.hash(&mut digest),
    }
    digest.finish()
}

impl Repeats {
    /// How many times this call has now had this result, with nothing new in between.
    pub fn count(&mut self, call: u64, result: impl Hash) -> u32 {
        let mut digest = DefaultHasher::new();
        (call, result).hash(&mut digest);
        let exchange = digest.finish();
        if let Some((_, count)) = self.recent.iter_mut().find(|(seen, _)| *seen == exchange) {
            *count += 1;
            return *count;
        }
        self.recent.drain(..self.recent.len().saturating_sub(MAX_CYCLE - 1));
        self.recent.iter_mut().for_each(|(_, count)| *count = 1);
        self.recent.push((exchange, 1));
        1
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn anything_new_starts_the_count_again() {
        // Each letter is a call, and its case is the result.
        for (calls, highest) in
            [("aaaa", 4), ("ababab", 3), ("abcabcabc", 3), ("abcdabcd", 1), ("aBaCaDaE", 2), ("aA", 1)]
        {
            let mut repeats = Repeats::default();
            let count = |c: char| repeats.count(c.to_ascii_lowercase().into(), c.is_uppercase());
            assert_eq!(calls.chars().map(count).max(), Some(highest), "{calls}");
        }
    }

    #[test]
    fn a_calls_description_is_not_part_of_it() {
        let digest = |command, description| {
            call_digest("Bash", &json!({"command": command, "description": description}))
        };
        assert_eq!(digest("ls", "one"), digest("ls", "two"));
        assert_ne!(digest("ls", "one"), digest("pwd", "one"));
    }
}
