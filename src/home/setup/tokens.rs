//! Tells the secrets in a user's settings by their shapes. Pure.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

/// What stands where a secret was.
pub const LEFT_OUT: &str = "pinfold_left_out";

/// In each pattern, the first group is the secret.
const KNOWN_FORMS: [&str; 3] = [
    r"\b((?:gh[pousr]_|github_pat_|glpat-|xox[abp]-|sk-|[rs]k_live_|AIza|AKIA|npm_|hf_|ntn_|lin_api_|sntry[su]_)[\w-]{16,})",
    r#"(?i)(?:token|secret|password|api_?key)"?(?:=["']?| ?[=:] ?["'])([\w-]{20,})"#,
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=\\]{64,})",
];
const IN_COMMANDS: [&str; 5] = [
    r#"://[^/\s:@]*:([^/\s@${][^/\s@]*)@"#,
    r"(?i)\b(?:bearer|basic) +([\w.~+/=-]{8,})",
    r#"(?i)(?:token|secret|passw(?:or)?d|apikey|[?&_-]key|_pat)"?(?:=|: *)["']?([\w%+][^\s"'&]{3,})"#,
    r#"(?i)(?:^|\s)--[\w-]*(?:token|secret|password|api-?key) +["']?(\w[^\s"']{3,})"#,
    r#"(?:^|\s)(?:-u|--user) +["']?[\w.@-]*[a-z][\w.@-]*:(\w[^\s"']{3,})"#,
];
/// With letters and digits in it, a word this long is likelier a key than a name.
const RANDOM_LENGTH: usize = 24;

fn compile(patterns: &[&str]) -> Regex {
    let syntax = regex_automata::util::syntax::Config::new().unicode(false).utf8(false);
    let config = Regex::config().utf8_empty(false);
    Regex::builder().syntax(syntax).configure(config).build_many(patterns).expect("the patterns are valid")
}

fn found<'a>(regex: &Regex, text: &'a str) -> Vec<&'a str> {
    regex.captures_iter(text).filter_map(|groups| text.get(groups.get_group(1)?.range())).collect()
}

/// The tokens of a known form in any text. An example such as `ghp_xxxx…` has no digit.
pub fn in_text(text: &str) -> Vec<&str> {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| compile(&KNOWN_FORMS));
    found(&FORMS, text).into_iter().filter(|token| token.contains(|c: char| c.is_ascii_digit())).collect()
}

/// Those, and what the words around it give away in a command line or a URL.
pub fn in_command(text: &str) -> Vec<&str> {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| compile(&IN_COMMANDS));
    [in_text(text), found(&FORMS, text)].concat()
}

/// The parts of `text` that look like keys.
pub fn random_words(text: &str) -> Vec<&str> {
    let is_random = |word: &&str| {
        word.len() >= RANDOM_LENGTH
            && word.contains(|c: char| c.is_ascii_digit())
            && word.contains(|c: char| c.is_ascii_alphabetic())
    };
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(is_random).collect()
}

/// The variable that `text` takes its value from, in any CLI's spelling.
pub fn variable_in(text: &str) -> Option<&str> {
    let text = text.rsplit(' ').next().unwrap_or_default();
    let rest = ["${env:", "${", "{env:", "$"].iter().find_map(|start| text.strip_prefix(start))?;
    let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
    name.starts_with(|c: char| c.is_ascii_uppercase()).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_by_the_words_around_it() {
        let with = [
            "srv --api-key hunter2",
            "srv --access-token=hunter2 -v",
            "API_KEY='hunter2' srv",
            "curl -H 'Authorization: Bearer hunter2hunter2' a.test",
            "curl -u ann:hunter2 a.test",
            "postgres://ann:hunter2@db.test/x",
            "https://a.test/mcp?apiKey=hunter2&b=1",
        ];
        for command in with {
            assert_eq!(
                in_command(command).concat().replace("hunter2", "x").trim_matches('x'),
                "",
                "{command}"
            );
            assert!(!in_command(command).is_empty(), "{command}");
        }
        let without = [
            "~/.claude/hooks/block-secrets.sh --max-tokens 5000",
            "srv --token $TOKEN --api-key=${KEY} --key-file ~/k",
            "docker run -u 1000:1000 -e GITHUB_TOKEN image",
            "echo ghp_xxxxxxxxxxxxxxxxxxxxxxxx task-0123456789abcdef0123",
        ];
        for command in without {
            assert_eq!(in_command(command), [""; 0], "{command}");
        }
    }
}
