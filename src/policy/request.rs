//! Decides which requests and pushes a credential may be used for.

use percent_encoding::percent_decode_str;

use super::graphql::{Endpoint, Operation};
use crate::model::{Credential, RequestPattern, Scope, normal_spelling};

/// From the tightest to the loosest. The first two name their rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestDecision {
    Deny(MissingRule),
    Ask(String),
    Allow,
}

/// The list that has no entry for a request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingRule {
    /// Such as `credentials.forge.push`.
    pub key: String,
    /// Whether it is the admin's, so that no policy can add to it.
    pub is_bound: bool,
}

/// A request's path, normalised. That one value is both judged and sent on. It keeps its empty segments.
#[derive(Debug, PartialEq)]
pub struct RequestPath {
    pub normal: String,
    /// As a server that decodes it before routing sees it.
    pub decoded: String,
}

impl RequestPath {
    pub fn graphql_endpoint(&self) -> Option<Endpoint> {
        let merged = self.merged();
        Endpoint::at(&merged.normal, &merged.decoded)
    }

    /// `None` for a path that servers could take in ways that differ too much.
    pub fn parse(raw: &str) -> Option<Self> {
        let mut segments: Vec<String> = Vec::new();
        let mut ends_in_slash = false;
        for segment in raw.strip_prefix('/')?.split('/').map(normal_spelling) {
            ends_in_slash = matches!(&*segment, "." | "..");
            match &*segment {
                "." => {}
                ".." => {
                    segments.pop();
                }
                _ => segments.push(segment),
            }
        }
        if ends_in_slash {
            segments.push(String::new());
        }
        let normal = format!("/{}", segments.join("/"));
        let decoded = percent_decode_str(&normal).decode_utf8_lossy().into_owned();
        // Some servers take `..;x` for `..`, a backslash for a slash, or decode twice.
        let twice = percent_decode_str(&decoded).decode_utf8_lossy();
        let climbs = twice.split('/').any(|segment| matches!(segment.split(';').next(), Some("." | "..")));
        let is_odd = twice.contains(|c: char| c.is_control() || c == '\\') || decoded.contains(['?', '#']);
        let hides_slash = twice.matches('/').count() != decoded.matches('/').count();
        if climbs || is_odd || hides_slash {
            return None;
        }
        Some(Self { normal, decoded })
    }

    /// As a server sees it that takes several slashes for one.
    pub fn merged(&self) -> Self {
        self.map(|path| {
            let mut characters: Vec<_> = path.chars().collect();
            characters.dedup_by(|next, last| (*last, *next) == ('/', '/'));
            characters.into_iter().collect()
        })
    }

    /// As a server sees it that parses it as a URL, and so takes the `a` of `//a/b` for a host.
    fn without_host(&self) -> Self {
        self.map(|path| match path.strip_prefix("//") {
            Some(rest) => format!("/{}", rest.trim_start_matches('/').split_once('/').unwrap_or_default().1),
            None => path.into(),
        })
    }

    fn map(&self, change: impl Fn(&str) -> String) -> Self {
        Self { normal: change(&self.normal), decoded: change(&self.decoded) }
    }
}

/// What one scope says of a request.
#[derive(Clone, Copy)]
enum ScopeMatch<'a> {
    /// By a rule that is this specific.
    Allowed((usize, bool)),
    Ask(&'a RequestPattern),
    Unlisted,
}

/// The tighter of what the policy and the admin's binding say.
fn judge_both_scopes(
    credential: &Credential,
    list: &str,
    judge: impl Fn(&Scope) -> ScopeMatch<'_>,
) -> RequestDecision {
    let rule = |scope, is_bound| {
        let table = format!("{}.{}", if is_bound { "secrets" } else { "credentials" }, credential.name);
        match judge(scope) {
            ScopeMatch::Allowed(_) => RequestDecision::Allow,
            ScopeMatch::Ask(ask) => RequestDecision::Ask(format!("{table}.ask has \"{ask}\"")),
            ScopeMatch::Unlisted => {
                RequestDecision::Deny(MissingRule { key: format!("{table}.{list}"), is_bound })
            }
        }
    };
    match credential.bound.as_ref().map(|bound| rule(bound, true)) {
        Some(denied @ RequestDecision::Deny(_)) => denied,
        bound => rule(&credential.scope, false).min(bound.unwrap_or(RequestDecision::Allow)),
    }
}

pub fn judge(credential: &Credential, method: &str, path: &RequestPath) -> RequestDecision {
    judge_both_scopes(credential, "allow", |scope| match_request(scope, method, path))
}

/// The tightest match of all the ways in which a server could read the path's empty segments.
fn match_request<'a>(scope: &'a Scope, method: &str, sent: &RequestPath) -> ScopeMatch<'a> {
    let mut tightest = match_reading(scope, method, sent, sent);
    if sent.normal.contains("//") {
        for path in [sent.merged(), sent.without_host(), sent.without_host().merged()] {
            match (tightest, match_reading(scope, method, sent, &path)) {
                (ScopeMatch::Allowed(_), other @ ScopeMatch::Ask(_)) | (_, other @ ScopeMatch::Unlisted) => {
                    tightest = other;
                }
                _ => {}
            }
        }
    }
    tightest
}

fn match_reading<'a>(
    scope: &'a Scope,
    method: &str,
    sent: &RequestPath,
    path: &RequestPath,
) -> ScopeMatch<'a> {
    let fits = |pattern: &&RequestPattern| {
        // A pattern with an empty segment is written for a server that keeps it.
        let path = if pattern.path().contains("//") { sent } else { path };
        // An encoded slash is a separator to some servers, unless the pattern itself expects one.
        let separated = path.normal.replace("%2F", "/");
        let as_routed = if pattern.path().contains('%') { &separated } else { &path.decoded };
        pattern.matches(method, &path.normal)
            && (pattern.path().contains("%2F") || pattern.matches(method, as_routed))
    };
    // Many servers also ignore case, a last slash, parameters and a format's suffix.
    let folded = path.decoded.to_lowercase();
    let bare = folded.split(';').next().unwrap_or_default().trim_end_matches('/').trim_end_matches(".json");
    let resembles = |pattern: &&RequestPattern| {
        pattern.folded().any(|it| {
            [&path.normal.to_lowercase(), &folded, bare].iter().any(|path| it.matches(method, path))
        })
    };
    let allow = scope.allow.iter().filter(fits).map(RequestPattern::specificity).max();
    most_specific(allow, scope.ask.iter().filter(|ask| fits(ask) || allow.is_some() && resembles(ask)))
}

/// Of an `allow` and an `ask` that both match, the more specific wins, and `ask` wins a tie.
fn most_specific<'a>(
    allow: Option<(usize, bool)>,
    asks: impl Iterator<Item = &'a RequestPattern>,
) -> ScopeMatch<'a> {
    match (allow, asks.max_by_key(|ask| ask.specificity())) {
        (_, Some(ask)) if Some(ask.specificity()) >= allow => ScopeMatch::Ask(ask),
        (Some(allow), _) => ScopeMatch::Allowed(allow),
        (None, _) => ScopeMatch::Unlisted,
    }
}

fn asks_for_mutations(scope: &Scope) -> bool {
    scope.ask.iter().any(RequestPattern::is_mutation)
}

/// Whether a rule asks for a mutation, so that no GraphQL request may pass unread.
pub fn watches_mutations(credential: &Credential) -> bool {
    asks_for_mutations(&credential.scope) || credential.bound.as_ref().is_some_and(asks_for_mutations)
}

/// Judges one operation of a GraphQL request. What no rule for the operation decides is judged by method and path.
pub fn judge_operation(
    credential: &Credential,
    method: &str,
    path: &RequestPath,
    operation: &Operation,
) -> RequestDecision {
    let is_known = path.graphql_endpoint() == Some(Endpoint::Known);
    let is_get = matches!(method, "GET" | "HEAD");
    judge_both_scopes(credential, "allow", |scope| {
        // A GET that may change something is no read.
        let whole = match_request(
            scope,
            if is_get && *operation != Operation::Query { "POST" } else { method },
            path,
        );
        match operation {
            Operation::Query if is_get || !is_known => whole,
            Operation::Query => match (whole, match_request(scope, "GET", path)) {
                (ScopeMatch::Ask(ask), read @ ScopeMatch::Allowed(rank)) if rank >= ask.specificity() => read,
                (ScopeMatch::Unlisted, read) => read,
                (ScopeMatch::Allowed(_) | ScopeMatch::Ask(_), _) => whole,
            },
            Operation::Mutation(field) => match (match_mutation(scope, field), whole) {
                (ScopeMatch::Unlisted, _) => whole,
                (named @ ScopeMatch::Ask(_), ScopeMatch::Allowed(_)) => named,
                (named, _) if is_known => named,
                _ => whole,
            },
            // It could be the mutation that must be asked for.
            Operation::Unknown(_) => match whole {
                ScopeMatch::Allowed(_) if asks_for_mutations(scope) => ScopeMatch::Unlisted,
                ScopeMatch::Allowed(_) | ScopeMatch::Ask(_) | ScopeMatch::Unlisted => whole,
            },
        }
    })
}

fn match_mutation<'a>(scope: &'a Scope, field: &str) -> ScopeMatch<'a> {
    let allow = scope.allow.iter().filter(|allow| allow.matches_mutation(field));
    // An `ask` in the wrong case would otherwise never ask.
    let folded = field.to_lowercase();
    let asks = scope.ask.iter().filter(|ask| ask.folded().any(|ask| ask.matches_mutation(&folded)));
    most_specific(allow.map(RequestPattern::specificity).max(), asks)
}

pub fn judge_push(credential: &Credential, name: &str, deletes: bool) -> RequestDecision {
    judge_both_scopes(credential, if deletes { "delete" } else { "push" }, |scope| {
        let allowed = if deletes { &scope.delete } else { &scope.push };
        if allowed.iter().any(|pattern| pattern.matches(name)) {
            return ScopeMatch::Allowed(Default::default());
        }
        match scope.ask.iter().find(|ask| ask.matches(RequestPattern::PUSH, name)) {
            Some(ask) if !deletes => ScopeMatch::Ask(ask),
            _ => ScopeMatch::Unlisted,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::{super::layer::tests::*, *};
    use crate::{model::Mode, policy::merge};

    fn credential(keys: &str) -> Credential {
        let layers = stack(&Shelf(&[]), Mode::Edit, &[], &format!("[credentials.c]\nenv = 'T'\n{keys}"));
        merge(&layers.unwrap()).unwrap().network.credentials.remove(0)
    }

    fn word(decision: RequestDecision) -> &'static str {
        match decision {
            RequestDecision::Deny(_) => "deny",
            RequestDecision::Ask(_) => "ask",
            RequestDecision::Allow => "allow",
        }
    }

    #[test]
    fn a_path_has_one_spelling_or_is_refused() {
        let cases = [
            ("/", Some("/")),
            ("/a//b/./c/", Some("/a//b/c/")),
            ("//a//../b//", Some("//a/b//")),
            ("/a/../../b/..", Some("/")),
            ("/a/%2e%2E/%62", Some("/b")),
            ("/a%2fb/%zz%", Some("/a%2Fb/%25zz%25")),
            ("/%+1", Some("/%25+1")),
            ("/a/..%2fb", None),
            ("/a/..;x/b", None),
            ("/a/%252e%252e/b", None),
            ("/a%252fb", None),
            ("/a%5cb", None),
            ("/a%00", None),
            ("/a%3f/b", None),
            ("*", None),
        ];
        for (raw, normal) in cases {
            assert_eq!(RequestPath::parse(raw).map(|path| path.normal).as_deref(), normal, "{raw}");
        }
    }

    #[test]
    fn a_request_is_judged_by_its_method_and_path() {
        let pulls = "allow = ['* /**']\nask = ['POST /repos/*/*/pulls']";
        let cases = [
            ("", "GET /", "allow"),
            ("", "HEAD /a/b", "allow"),
            ("", "POST /a", "deny"),
            ("", "WEBSOCKET /a", "deny"),
            ("allow = []", "GET /a", "deny"),
            ("allow = ['post']", "POST /a/b", "allow"),
            ("allow = ['POST /a/*']", "POST /a/b/c", "deny"),
            ("allow = ['POST /a/*']", "POST /a/b%2Fc", "deny"),
            ("allow = ['POST /a/b%2Fc']", "POST /a/b%2fc", "allow"),
            ("allow = ['POST /a/**']", "POST /a/../b", "deny"),
            ("allow = ['GET /@a%2fb']", "GET /@a%2Fb", "allow"),
            ("allow = ['GET /My%20Team/**']", "GET /My%20Team/a", "allow"),
            ("allow = ['GET /My Team/é']", "GET /My%20Team/%c3%a9", "allow"),
            ("allow = ['GET /[!@]*']", "GET /%40a", "deny"),
            ("allow = ['POST /*:get']", "POST /a%3Aget", "deny"),
            ("ask = ['GET /a%3Ab c']", "GET /a:b%20c", "ask"),
            ("ask = ['GET /é:x']", "GET /%C3%89%3Ax", "ask"),
            ("ask = ['* /**']", "GET /a", "allow"),
            ("ask = ['* /**']", "PUT /a", "ask"),
            ("ask = ['GET /**']", "GET /a", "ask"),
            (pulls, "POST /repos/a/b/issues", "allow"),
            (pulls, "POST /repos/a/b//pulls", "ask"),
            (pulls, "POST /repos/a//pulls", "ask"),
            (pulls, "POST //host/repos/a/b/pulls", "ask"),
            ("", "GET //a/http://b", "allow"),
            ("allow = ['POST /a/b']", "POST /a//b", "deny"),
            ("allow = ['POST /a/*/b']", "POST /a//b", "deny"),
            ("allow = ['POST /a//b']", "POST /a//b", "allow"),
            ("ask = ['POST /a//b']", "POST /a//b", "ask"),
            (pulls, "POST /repos/a/b/pulls", "ask"),
            (pulls, "POST /Repos/a%2Fb/%50ulls.json/", "ask"),
        ];
        for (keys, request, expected) in cases {
            let (method, path) = request.split_once(' ').unwrap();
            assert_eq!(
                word(judge(&credential(keys), method, &RequestPath::parse(path).unwrap())),
                expected,
                "{keys}: {request}"
            );
        }
    }

    #[test]
    fn a_push_needs_its_own_rule_and_a_deletion_another() {
        let own = credential(
            "allow = ['* /**']\nask = ['* /**', 'PUSH refs/tags/*']\npush = ['refs/heads/agent/*']\ndelete = ['refs/heads/tmp']",
        );
        let cases = [
            ("refs/heads/agent/a/b", false, "allow"),
            ("refs/heads/agent", false, "deny"),
            ("refs/heads/main", false, "deny"),
            ("refs/tags/v1", false, "ask"),
            ("refs/tags/v1", true, "deny"),
            ("refs/heads/agent/a", true, "deny"),
            ("refs/heads/tmp", true, "allow"),
        ];
        for (name, deletes, expected) in cases {
            assert_eq!(word(judge_push(&own, name, deletes)), expected, "{name}");
        }
        let bound = Credential { bound: Some(credential("push = ['refs/heads/agent/a']").scope), ..own };
        assert_eq!(
            ["refs/heads/agent/a", "refs/heads/agent/b"].map(|name| word(judge_push(&bound, name, false))),
            ["allow", "deny"]
        );
    }
}
