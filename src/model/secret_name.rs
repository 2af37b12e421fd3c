//! Tells a secret by its name.

const SECRET_WORDS: [&str; 12] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "authorization",
    "cookie",
    "key",
    "pat",
    "pass",
    "dsn",
];
/// A name that ends in one of these says where a secret is, or what kind it is.
const HARMLESS_ENDS: [&str; 12] =
    ["helper", "var", "file", "path", "dir", "store", "mode", "type", "url", "command", "ms", "endpoint"];

/// For the name of a key, a variable or a header.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words: Vec<_> = name.split(['_', '-']).collect();
    let is_telling =
        |word: &&str| SECRET_WORDS.iter().any(|it| word == it || it.len() > 4 && word.ends_with(it));
    words.iter().any(is_telling) && !HARMLESS_ENDS.iter().any(|end| name.ends_with(end)) && name != "env_key"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_by_its_name() {
        for name in
            ["apiKey", "X-Api-Key", "GITHUB_PAT", "clientSecret", "experimental_bearer_token", "DB_PASS"]
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in
            ["apiKeyHelper", "bearer_token_env_var", "env_key", "MAX_THINKING_TOKENS", "PATH", "keybinds"]
        {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
