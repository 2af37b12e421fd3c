//! Tells text that may hold a secret. It errs towards yes: a setting that is left out says so, and a leak does not. Pure.

use std::ops::Range;

use memchr::memmem;

use crate::workspace::git_config::parse::{ConfigEntry, unquote};

const TOKEN_PREFIXES: [&str; 13] = [
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "gldt-",
    "xoxb-",
    "xoxp-",
    "sk-ant-",
    "sk-proj-",
    "ATBB",
];
/// In a command, wherever they are in a word.
const SECRET_PARTS: [&str; 10] = [
    "token",
    "secret",
    "passw",
    "passphrase",
    "apikey",
    "bearer",
    "authorization",
    "extraheader",
    "cookie",
    "pass:",
];
/// In a command, as the last word of the name of an option or a variable.
const SECRET_NAMES: [&str; 7] = ["key", "pass", "pw", "pwd", "auth", "pat", "credentials"];
/// With letters and digits in it, a word this long is likelier a key than a name.
const RANDOM_LENGTH: usize = 20;

/// Where each URL in `text` has a `USER@` or `USER:PASSWORD@` that may be a secret. Over HTTP a token often takes the
/// place of the user.
fn user_infos(text: &[u8]) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for at in memmem::find_iter(text, b"://") {
        let start = at + 3;
        let authority = text[start..].split(|byte| *byte == b'/' || byte.is_ascii_whitespace()).next();
        let Some(end) = authority.unwrap_or_default().iter().rposition(|byte| *byte == b'@') else {
            continue;
        };
        let user = &text[start..start + end];
        let is_ssh = text[..at].ends_with(b"ssh") || text[..at].ends_with(b"ssh+git");
        if user.contains(&b':') || !is_ssh && user != b"*" {
            found.push(start..start + end + 1);
        }
    }
    found
}

pub fn without_user_info(text: &[u8]) -> Vec<u8> {
    let mut text = text.to_vec();
    for range in user_infos(&text).into_iter().rev() {
        text.drain(range);
    }
    text
}

/// For any text: a URL with a user or a query, a token of a known form, or a private key.
pub fn is_in_text(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let has_query =
        |word: &str| word.split_once("://").is_some_and(|(_, rest)| rest.contains('?') && rest.contains('='));
    !user_infos(bytes).is_empty()
        || text.split_whitespace().any(has_query)
        || has_token(&text)
        || is_private_key(bytes)
}

/// For the pattern of a URL, in which a short name of a user is needed for it to match.
pub fn is_in_pattern(bytes: &[u8]) -> bool {
    let is_secret = |user: &[u8]| user.contains(&b':') || user.len() > RANDOM_LENGTH;
    user_infos(bytes).into_iter().any(|range| is_secret(&bytes[range]))
        || is_in_text(&without_user_info(bytes))
}

pub fn is_private_key(bytes: &[u8]) -> bool {
    [&b"PRIVATE KEY-----"[..], b"PRIVATE KEY BLOCK-----"]
        .iter()
        .any(|mark| memmem::find(bytes, mark).is_some())
}

fn has_token(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    words.any(|word| TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

/// For a command line or a list of options, where the words around a secret give it away.
pub fn is_in_command(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let words: Vec<_> = text.split_whitespace().map(|word| word.trim_matches(['"', '\'', '!'])).collect();
    let is_login = |pair: &[&str]| matches!(pair[0], "-u" | "--user") && pair[1].contains(':');
    let is_path = |word: &str| ["/", "~/", "./", "$HOME/"].iter().any(|start| word.starts_with(start));
    is_in_text(bytes)
        || words.windows(2).any(is_login)
        || words.iter().any(|word| !is_path(word) && is_telling(word))
}

fn is_telling(word: &str) -> bool {
    // The name of a common credential helper.
    let lower = word.to_ascii_lowercase().replace("libsecret", "");
    let name = match lower.split_once(['=', ':']) {
        Some((name, _)) => name,
        None if lower.starts_with('-') => &lower,
        None => "",
    };
    let is_random = |part: &str| {
        part.len() >= RANDOM_LENGTH
            && part.contains(|c: char| c.is_ascii_digit())
            && part.contains(|c: char| c.is_ascii_alphabetic())
    };
    SECRET_PARTS.iter().any(|part| lower.contains(part))
        || name.rsplit(['-', '_', '.']).next().is_some_and(|last| SECRET_NAMES.contains(&last))
        || word.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// For an entry whose key is not known to be harmless.
pub fn is_in_entry(entry: &ConfigEntry) -> bool {
    let value = unquote(entry.value.as_deref().unwrap_or_default());
    let is_switch = matches!(&value[..], b"" | b"true" | b"false");
    let is_telling_key =
        is_telling(&format!("{}=", entry.key)) || entry.key.ends_with("pass") || entry.key == "certnonceseed";
    is_telling_key && !is_switch
        || is_in_command(&value)
        || entry.subsection.as_deref().is_some_and(is_in_text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_with_a_secret_is_told_from_one_without() {
        let with = [
            "crypt --key hunter2",
            "crypt --api-key=hunter2",
            "API_KEY=hunter2 crypt",
            "openssl enc -pass pass:hunter2",
            "curl -u ann:hunter2 a.test",
            "-c http.extraHeader='X: hunter2' fetch",
            "push https://ann:hunter2@a.test/r",
            "push https://hunter2@a.test/r",
            "fetch https://a.test/r?t=hunter2",
            "crypt 0123456789abcdef0123456789abcdef",
            "crypt ghp_a",
        ];
        for command in with {
            assert!(is_in_command(command.as_bytes()), "{command}");
        }
        let without = [
            "git-lfs filter-process --skip",
            "log --graph --pretty=format:'%C(yellow)%h %an' --author=ann -p",
            "/opt/secret-tools/bin/strip %f",
            "push ssh://git@a.test/r",
            "jq --sort-keys .",
            "add -u",
        ];
        for command in without {
            assert!(!is_in_command(command.as_bytes()), "{command}");
        }
    }

    #[test]
    fn a_url_loses_its_user_unless_ssh_needs_it() {
        let cases = [
            ("https://a:b@c@h.test/x@y", "https://h.test/x@y"),
            ("https://token@h.test", "https://h.test"),
            ("ssh://git@h.test/", "ssh://git@h.test/"),
            ("git@h.test:", "git@h.test:"),
        ];
        for (url, expected) in cases {
            assert_eq!(without_user_info(url.as_bytes()), expected.as_bytes());
        }
    }
}
