//! Counts how often an agent has made the same tool call and got nowhere.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::noise::{Extent, without_noise};

/// The longest round of different calls that still counts as a loop.
const MAX_CYCLE: usize = 3;
/// Models reword these each time, and they change nothing about the call.
const COMMENTS: [&str; 2] = ["description", "justification"];

#[derive(Clone, Copy)]
pub struct CallFingerprint {
    digest: u64,
    /// Whether its command sleeps, as one does that polls.
    sleeps: bool,
}

impl CallFingerprint {
    pub fn new(scope: &str, name: &str, input: &Value) -> Self {
        let digest = match input.as_object() {
            Some(fields) => {
                let telling: Vec<_> =
                    fields.iter().filter(|(key, _)| !COMMENTS.contains(&key.as_str())).collect();
                digest((scope, name, telling))
            }
            None => digest((scope, name, input)),
        };
        Self { digest, sleeps: input["command"].as_str().is_some_and(|command| command.contains("sleep ")) }
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// How often a call has been made, with nothing new in between.
pub struct Count {
    /// With this result, apart from noise.
    pub same: u32,
    /// With any failure that showed no progress.
    pub failed: u32,
}

#[derive(Default)]
pub struct Repeats {
    results: Round,
    failures: Round,
}

impl Repeats {
    pub fn count(&mut self, call: CallFingerprint, ok: bool, output: &str) -> Count {
        let output = without_noise(output);
        let exchange = digest((call.digest, ok, &output));
        let same = self.results.note(exchange).count;
        if ok || call.sleeps {
            self.failures.note(exchange);
            return Count { same, failed: 0 };
        }
        let failure = self.failures.note(call.digest);
        let furthest = failure.extent.furthest(Extent::of(&output));
        if furthest != failure.extent {
            failure.extent = furthest;
            self.failures.start_again();
            return Count { same, failed: 1 };
        }
        Count { same, failed: failure.count }
    }
}

/// The last few different things, oldest first.
#[derive(Default)]
struct Round(Vec<Seen>);

struct Seen {
    digest: u64,
    /// Since anything new happened.
    count: u32,
    extent: Extent,
}

impl Round {
    fn note(&mut self, digest: u64) -> &mut Seen {
        let at = match self.0.iter().position(|seen| seen.digest == digest) {
            Some(at) => at,
            None => {
                self.0.drain(..self.0.len().saturating_sub(MAX_CYCLE - 1));
                self.start_again();
                self.0.push(Seen { digest, count: 0, extent: Extent::default() });
                self.0.len() - 1
            }
        };
        let seen = &mut self.0[at];
        seen.count = seen.count.saturating_add(1);
        seen
    }

    fn start_again(&mut self) {
        for seen in &mut self.0 {
            seen.count = 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shell(command: &str) -> CallFingerprint {
        CallFingerprint::new("", "Bash", &json!({"command": command}))
    }

    #[test]
    fn failures_count_whatever_they_say_unless_they_show_progress() {
        type Output = fn(usize) -> String;
        let cases: [(&str, Output, u32); 5] = [
            ("make", |n| format!("error: seed {}", n * 7919), 40),
            ("./status", |n| format!("building: {n}%"), 1),
            ("./status", |n| format!("[{n}/900] cc"), 1),
            ("cat build.log; test -e done", |n| "compiled\n".repeat(n), 1),
            ("sleep 30; ./status", |n| format!("{n} files"), 0),
        ];
        for (command, output, highest) in cases {
            let mut repeats = Repeats::default();
            let counts = (0..40).map(|n| repeats.count(shell(command), false, &output(n)).failed);
            assert_eq!(counts.max(), Some(highest), "{command}");
        }
    }

    #[test]
    fn a_test_that_fails_after_each_new_edit_is_no_streak() {
        let mut repeats = Repeats::default();
        for n in 0..40 {
            repeats.count(shell(&format!("edit {n}")), true, "");
            assert!(repeats.count(shell("make test"), false, "failed").failed <= 2);
        }
    }

    #[test]
    fn anything_new_starts_the_count_again() {
        // Each letter is a call, and its case is the result.
        for (calls, highest) in
            [("aaaa", 4), ("ababab", 3), ("abcabcabc", 3), ("abcdabcd", 1), ("aBaCaDaE", 2), ("aA", 1)]
        {
            let mut repeats = Repeats::default();
            let count =
                |c: char| repeats.count(shell(&c.to_lowercase().to_string()), true, &c.to_string()).same;
            assert_eq!(calls.chars().map(count).max(), Some(highest), "{calls}");
        }
    }

    #[test]
    fn a_calls_description_is_not_part_of_it() {
        let digest = |command, description| {
            CallFingerprint::new("", "Bash", &json!({"command": command, "description": description})).digest
        };
        assert_eq!(digest("ls", "one"), digest("ls", "two"));
        assert_ne!(digest("ls", "one"), digest("pwd", "one"));
    }
}
