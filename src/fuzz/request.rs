//! A credential's patterns, and the paths of requests, one on each line.

use super::{assert_reads_back, words};
use crate::{
    model::{Credential, Origin, RefPattern, RequestPattern, Scope},
    policy::request::{RequestDecision, RequestPath, judge},
};

pub fn check(input: &[u8]) {
    let words = words(input);
    for pattern in words.iter().flat_map(|word| word.parse::<RefPattern>()) {
        assert_reads_back(&pattern);
    }
    // Those with a path: any word alone is a method.
    let with_path = words.iter().filter(|word| word.contains(" /") || word.contains(" refs/"));
    let patterns: Vec<RequestPattern> = with_path.flat_map(|word| word.parse()).take(2).collect();
    for pattern in &patterns {
        assert_reads_back(pattern);
    }

    for path in words.iter().flat_map(|word| RequestPath::parse(word)) {
        assert_eq!(RequestPath::parse(&path.normal).as_ref(), Some(&path), "it changes when read again");
        for spelling in [&path.normal, &path.decoded] {
            assert!(spelling.starts_with('/') && !spelling.contains(['\\', '\0', '\n', '?', '#']));
            assert!(!spelling.split('/').any(|segment| matches!(segment, "." | "..")), "{path:?}");
        }
        let rule = |allow: &[RequestPattern], ask: &[RequestPattern]| {
            let scope = Scope { allow: allow.into(), ask: ask.into(), ..Scope::default() };
            let (name, env) = Default::default();
            judge(&Credential { name, env, origin: Origin::Request, scope, bound: None }, "POST", &path)
        };
        if rule(&patterns, &[]) == RequestDecision::Allow {
            assert!(patterns.iter().any(|pattern| pattern.matches("POST", &path.normal)));
            assert!(matches!(rule(&patterns, &patterns), RequestDecision::Ask(_)), "`ask` wins a tie");
        }
        assert_ne!(rule(&[], &patterns), RequestDecision::Allow);
    }
}
