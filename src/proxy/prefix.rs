//! The start of a token, which its placeholder keeps.

/// These say only what kind of token it is, and some programs choose by them how to send it.
const PREFIXES: [&str; 13] = [
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "sk-ant-ort01-",
    "sk-proj-",
    "sk-",
    "github_pat_",
    "gho_",
    "ghp_",
    "ghs_",
    "ghu_",
    "glpat-",
    "npm_",
    "AIza",
];

pub fn prefix_of(real: &str) -> &'static str {
    PREFIXES.into_iter().find(|prefix| real.starts_with(prefix)).unwrap_or_default()
}
