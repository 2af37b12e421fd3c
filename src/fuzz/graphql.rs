//! A GraphQL request: as a body, as a query string, and as the document inside either.

use serde_json::json;
use url::form_urlencoded::Serializer;

use crate::policy::graphql::{Operation, Operations, in_json, in_url};

pub fn check(input: &[u8]) {
    assert_is_judged(&in_json(input));
    if let Some(operations) = in_url(input) {
        assert_is_judged(&operations);
    }
    let Ok(document) = str::from_utf8(input) else { return };
    let operations = in_document(document);
    assert_is_judged(&operations);
    let query = Serializer::new(String::new()).append_pair("query", document).finish();
    assert_eq!(in_url(query.as_bytes()).as_ref(), Some(&operations), "a URL and a body are read differently");

    // Whatever stands beside a mutation, it cannot hide it.
    let (mutation, field) = ("mutation { alias: marked }", Operation::Mutation("marked".into()));
    let batch = json!([{"query": document}, {"query": mutation}]).to_string();
    let mut requests = vec![in_json(batch.as_bytes()), in_document(&format!("{mutation}\n{document}"))];
    if !is_unknown(&operations) {
        requests.push(in_document(&format!("{document}\n{mutation}")));
    }
    for found in requests {
        assert!(is_unknown(&found) || found.contains_key(&field), "{found:?}");
    }
}

fn in_document(document: &str) -> Operations {
    in_json(json!({"query": document}).to_string().as_bytes())
}

fn is_unknown(operations: &Operations) -> bool {
    operations.keys().any(|operation| matches!(operation, Operation::Unknown(_)))
}

/// A request with no operation would pass unjudged, and a field's name is shown to an approver.
fn assert_is_judged(operations: &Operations) {
    assert!(!operations.is_empty());
    for operation in operations.keys() {
        if let Operation::Mutation(field) = operation {
            assert!(field.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'), "{field:?}");
        }
    }
}
