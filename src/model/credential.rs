//! Credentials: secrets that a run can use through its proxy, for some requests, and never sees.

use std::{fmt, str::FromStr};

use globset::{GlobBuilder, GlobMatcher};
use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HostPattern, Origin, glob::Glob, string_serde};

const MAX_PATTERN: usize = 500;
const MAX_BRACES: usize = 32;

/// `[credentials.NAME]` of a policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CredentialPolicy {
    /// The variable in which the agent finds the placeholder.
    pub env: Option<String>,
    pub hosts: Vec<HostPattern>,
    /// By default `GET /**`.
    pub allow: Option<Vec<RequestPattern>>,
    pub ask: Vec<RequestPattern>,
    pub push: Vec<RefPattern>,
    pub delete: Vec<RefPattern>,
}

/// Where a credential goes, and for what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub hosts: Vec<HostPattern>,
    pub allow: Vec<RequestPattern>,
    pub ask: Vec<RequestPattern>,
    pub push: Vec<RefPattern>,
    pub delete: Vec<RefPattern>,
}

/// One credential with all of its layers merged. Its value is not here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub name: String,
    pub env: String,
    pub origin: Origin,
    pub scope: Scope,
    /// For one of the daemon's secrets: what the admin bound it to, which holds as well.
    pub bound: Option<Scope>,
}

impl Credential {
    /// An adapter's hosts can come from the caller's environment, so they allow nothing.
    pub fn allowed_hosts(&self) -> &[HostPattern] {
        if matches!(self.origin, Origin::Adapter(_)) { &[] } else { &self.scope.hosts }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    #[error("{0:?} is not a request; write a method and a path, such as \"POST /repos/*/*/pulls\"")]
    Request(String),
    #[error("{0:?} is not a whole ref; write one such as \"refs/heads/agent/*\"")]
    Ref(String),
    #[error("a pattern has no placeholders such as {0:?}; write * for any one segment")]
    Placeholder(String),
    #[error("a request's query is not judged; write its path alone")]
    Query,
    #[error("a pattern can be {MAX_PATTERN} bytes at most")]
    TooLong,
    #[error("a pattern can have {MAX_BRACES} pairs of braces at most")]
    TooManyBraces,
    #[error(transparent)]
    Glob(#[from] globset::Error),
    #[error("{0:?} is not a mutation; write the name of its field, such as \"MUTATION addComment\"")]
    Mutation(String),
}

/// The one way to a [`GlobMatcher`], since globset panics at braces that nest deeper than its regex engine takes.
pub(crate) fn compile_glob(text: &str, stops_at_slash: bool) -> Result<GlobMatcher, PatternError> {
    if text.matches('{').count() > MAX_BRACES {
        return Err(PatternError::TooManyBraces);
    }
    Ok(GlobBuilder::new(text).literal_separator(stops_at_slash).build()?.compile_matcher())
}

fn glob(text: &str, stops_at_slash: bool) -> Result<Glob, PatternError> {
    if text.len() > MAX_PATTERN {
        return Err(PatternError::TooLong);
    }
    if text.matches('{').count() > MAX_BRACES {
        return Err(PatternError::TooManyBraces);
    }
    Ok(Glob::new(text, stops_at_slash)?)
}

/// Such as `refs/heads/agent/*`. As in git's own refspecs, `*` matches slashes too.
#[derive(Clone, Debug, PartialEq)]
pub struct RefPattern(Glob);

impl RefPattern {
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }
}

impl FromStr for RefPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        match text.trim() {
            text if text.starts_with("refs/") || text == "*" => glob(text, false).map(Self),
            _ => Err(PatternError::Ref(text.into())),
        }
    }
}

impl fmt::Display for RefPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.text())
    }
}

string_serde!(RefPattern);

/// `METHOD PATH`, where `*` is any method or part of one segment, and `**` any segments; `PUSH REF`; or
/// `MUTATION FIELD`, for GraphQL.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestPattern {
    method: String,
    path: Glob,
}

impl RequestPattern {
    /// What stands for the method of a push, and of a request to open a WebSocket.
    pub const PUSH: &str = "PUSH";
    pub const WEBSOCKET: &str = "WEBSOCKET";
    const MUTATION: &str = "MUTATION";

    pub fn matches(&self, method: &str, path: &str) -> bool {
        let by_method = match (&*self.method, method) {
            ("GET", "HEAD") => true,
            ("*", _) => method != Self::PUSH,
            (own, _) => own == method,
        };
        by_method && !self.is_mutation() && self.path.matches(path)
    }

    pub(crate) fn is_mutation(&self) -> bool {
        self.method == Self::MUTATION && !self.path().starts_with('/')
    }

    pub(crate) fn matches_mutation(&self, field: &str) -> bool {
        self.is_mutation() && self.path.matches(field)
    }

    /// The same pattern, for paths in lower case: as they are sent, and decoded.
    pub(crate) fn folded(&self) -> impl Iterator<Item = Self> {
        let spellings = [self.path().into(), percent_decode_str(self.path()).decode_utf8_lossy()];
        let globs = spellings.into_iter().filter_map(|path| glob(&path.to_lowercase(), true).ok());
        globs.map(|path| Self { method: self.method.clone(), path })
    }

    pub(crate) fn path(&self) -> &str {
        self.path.text()
    }

    pub(crate) fn is_push(&self) -> bool {
        self.method == Self::PUSH
    }

    /// How much of a request it spells out.
    pub(crate) fn specificity(&self) -> (usize, bool) {
        (self.path().bytes().filter(|byte| !b"*?".contains(byte)).count(), self.method != "*")
    }
}

impl FromStr for RequestPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        // `%41` is a third as long once it is normal, and nothing shrinks more.
        if text.len() > 4 * MAX_PATTERN {
            return Err(PatternError::TooLong);
        }
        let everything = if text.trim().eq_ignore_ascii_case(Self::MUTATION) { "*" } else { "/**" };
        let (method, path) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), everything));
        let (method, path) = (method.to_ascii_uppercase(), path.trim());
        let is_method = method == "*"
            || (1..=20).contains(&method.len()) && method.bytes().all(|b| b.is_ascii_uppercase());
        let path = if method == Self::PUSH {
            path.parse::<RefPattern>()?.0
        } else if method == Self::MUTATION && !path.starts_with('/') {
            if !path.chars().all(|c| c.is_ascii_alphanumeric() || "_*{,}".contains(c)) {
                return Err(PatternError::Mutation(text.into()));
            }
            glob(path, true)?
        } else if is_method && path.starts_with('/') {
            let path = normal_spelling(path);
            reject_placeholders_and_queries(&path)?;
            glob(&path, true)?
        } else {
            return Err(PatternError::Request(text.into()));
        };
        Ok(Self { method, path })
    }
}

/// Refuses what is copied from an API's manual, and would as a glob match nothing: an `ask` would then never ask.
fn reject_placeholders_and_queries(path: &str) -> Result<(), PatternError> {
    let is_name =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let braced = path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let mut names =
        braced.chain(path.split('/').filter_map(|segment| segment.strip_prefix('<')?.strip_suffix('>')));
    match names.find(|word| is_name(word)) {
        Some(name) => Err(PatternError::Placeholder(name.into())),
        None if path
            .rsplit_once('?')
            .and_then(|(_, rest)| rest.split_once('='))
            .is_some_and(|it| is_name(it.0)) =>
        {
            Err(PatternError::Query)
        }
        None => Ok(()),
    }
}

/// RFC 3986, section 6.2.2: what is unreserved is decoded, and the hexadecimal of the rest is in capitals. Spaces
/// and all that is not ASCII are encoded.
pub(crate) fn normal_spelling(path: &str) -> String {
    const SPACE: &AsciiSet = &AsciiSet::EMPTY.add(b' ');
    let mut pieces = path.split('%');
    let mut spelled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let hex = piece.get(..2).filter(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match hex.and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                spelled.push(char::from(byte));
                spelled.push_str(&piece[2..]);
            }
            Some(_) => spelled.extend(["%", &piece[..2].to_ascii_uppercase(), &piece[2..]]),
            None => spelled.extend(["%25", piece]),
        }
    }
    utf8_percent_encode(&spelled, SPACE).to_string()
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path())
    }
}

string_serde!(RequestPattern);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deeply_nested_braces_are_refused_and_not_a_panic() {
        let nested = |level: &str, depth| format!("{}{}", level.repeat(depth), "}".repeat(depth));
        let deepest: RequestPattern = format!("GET /{}", nested("{b,a*", MAX_BRACES)).parse().unwrap();
        assert!(deepest.matches("GET", "/ab"));
        let deeper = nested("{b,a", 95);
        assert!(matches!(
            format!("GET /{deeper}").parse::<RequestPattern>(),
            Err(PatternError::TooManyBraces)
        ));
        assert!(matches!(format!("refs/{deeper}").parse::<RefPattern>(), Err(PatternError::TooManyBraces)));
    }
}
