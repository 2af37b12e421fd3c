//! Learns an interactive CLI's session, and a title for it, from the files in which the CLI notes each prompt.
//!
//! Other runs may write to the same files. So a prompt counts only if this run was given it, or if it is the only
//! one that appeared after this run's user pressed Enter.

use regex_automata::meta::{BuildError, Regex};

use super::conversation::is_session_id;
use crate::model::{EventKind, PromptLog, clip};

const MAX_TITLE: usize = 200;

#[derive(Debug, PartialEq)]
pub struct NotedPrompt {
    session_id: Option<String>,
    text: Option<String>,
}

pub struct PromptReader {
    line: Regex,
    session: Option<Regex>,
}

impl PromptReader {
    pub fn new(log: &PromptLog) -> Result<Self, Box<BuildError>> {
        Ok(Self {
            line: Regex::new(&log.line)?,
            session: log.session.as_deref().map(Regex::new).transpose()?,
        })
    }

    /// The prompts among the lines that were `added` to a file.
    pub fn read(&self, path: &str, first_line: &str, added: &str) -> Vec<NotedPrompt> {
        let mut prompts = Vec::new();
        for line in added.lines().filter(|line| self.line.is_match(line)) {
            let text = group(&self.line, line).and_then(|json| serde_json::from_str(json).ok());
            let in_any = |pattern| [line, path, first_line].into_iter().find_map(|it| group(pattern, it));
            let session_id = self.session.as_ref().and_then(in_any).filter(|id| is_session_id(id));
            prompts.push(NotedPrompt { session_id: session_id.map(String::from), text });
        }
        prompts
    }
}

fn group<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    let mut groups = pattern.create_captures();
    pattern.captures(text, &mut groups);
    Some(&text[groups.get_group(1)?])
}

/// The prompt that is this run's, if that is clear. `given` is its command line and what was typed into it.
pub fn own_prompt(noted: &[NotedPrompt], given: &str, may_guess: bool) -> Option<NotedPrompt> {
    let was_given = |prompt: &&NotedPrompt| prompt.text.as_ref().is_some_and(|text| given.contains(text));
    let first = match noted.iter().rfind(was_given) {
        Some(own) if own.session_id.is_some() => {
            return Some(NotedPrompt { session_id: own.session_id.clone(), text: own.text.clone() });
        }
        Some(own) => own,
        None if may_guess => noted.iter().find(|prompt| prompt.text.is_some()).or(noted.first())?,
        None => return None,
    };
    let mut sessions = noted.iter().filter_map(|prompt| prompt.session_id.as_ref());
    let session_id = sessions.next()?;
    if sessions.any(|other| other != session_id) {
        return None;
    }
    Some(NotedPrompt { session_id: Some(session_id.clone()), text: first.text.clone() })
}

/// What a run's record says of its session so far.
pub struct KnownSession {
    pub id: Option<String>,
    pub has_title: bool,
}

impl KnownSession {
    /// A session's title is the first prompt that pinfold saw in it.
    pub fn note(&mut self, NotedPrompt { session_id, text }: NotedPrompt) -> Vec<EventKind> {
        let mut events = Vec::new();
        if let Some(session_id) = session_id.filter(|id| self.id.as_ref() != Some(id)) {
            *self = Self { id: Some(session_id.clone()), has_title: false };
            events.push(EventKind::Session { session_id });
        }
        if let Some(text) = text.filter(|_| !self.has_title) {
            self.has_title = true;
            let words: Vec<_> = text.split_whitespace().collect();
            events.push(EventKind::Title { title: clip(&words.join(" "), MAX_TITLE) });
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::{super::catalogue::tests::catalogue, *};

    fn noted(adapter: &str, added: &str) -> Vec<NotedPrompt> {
        let logs = catalogue("").unwrap().adapter(adapter).unwrap().prompt_logs.clone();
        logs.iter().flat_map(|log| PromptReader::new(log).unwrap().read("", "", added)).collect()
    }

    #[test]
    fn another_runs_prompt_is_never_taken_for_this_ones() {
        let line =
            |id: &str, text: &str| format!("{{\"session_id\":\"{id}\",\"ts\":1,\"text\":\"{text}\"}}\n");
        let session = |added: &str, given, may_guess| {
            own_prompt(&noted("codex", added), given, may_guess).and_then(|own| own.session_id)
        };
        let both = line("s1", "fix it") + &line("s2", r#"say \"hi\""#);
        assert_eq!(session(&both, "codex -- fix it", false).as_deref(), Some("s1"));
        assert_eq!(session(&both, "say \"hi\"\r", true).as_deref(), Some("s2"));
        assert_eq!(session(&both, "fx\x7fix it\r", true), None);
        assert_eq!(session(&line("s1", "fix it"), "fx\x7fix it\r", true).as_deref(), Some("s1"));
        assert_eq!(session(&line("s1", "fix it"), "codex", false), None);
        assert_eq!(session(&line("--flag", "fix it"), "fix it\r", true), None);
    }
}
