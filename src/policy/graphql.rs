//! Reads what a GraphQL request would do. Pure.
//!
//! A request is read only if every server would read it in the same way. Each operation in a document counts, whichever
//! one `operationName` picks, and so does a field that a directive may skip.

use std::collections::{BTreeMap, HashMap, HashSet};

use apollo_parser::{
    Parser,
    cst::{Definition, Name, Selection, SelectionSet},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

pub const MAX_BODY: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_TOKENS: usize = 100_000;
const MAX_BATCH: usize = 32;
const MAX_MUTATIONS: usize = 32;
const MAX_NAME: usize = 100;
/// The parameters by which a URL carries a document, or names one that the server has.
const DOCUMENT_KEYS: [&str; 6] = ["query", "extensions", "id", "documentid", "doc_id", "queryid"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    /// Known to be GraphQL's, so an operation can be allowed there.
    Known,
    /// A server may route it there. But it may as well be a file's name, so an operation can only be asked for.
    Similar,
}

impl Endpoint {
    /// For a request's path, as it is normalised and as it is decoded.
    pub fn at(normal: &str, decoded: &str) -> Option<Self> {
        if matches!(normal.trim_end_matches('/'), "/graphql" | "/api/graphql") {
            return Some(Self::Known);
        }
        let folded = decoded.to_lowercase();
        let names: Vec<_> =
            folded.split('/').filter_map(|segment| segment.split([';', '.']).next()).collect();
        // Some servers take every path below their endpoint for it.
        match names[..] {
            [.., "graphql"] | [.., "graphql", ""] | [_, "graphql", ..] | [_, "api", "graphql", ..] => {
                Some(Self::Similar)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Query,
    /// By the name of its field.
    Mutation(String),
    /// It could do anything. This says why that is not known.
    Unknown(&'static str),
}

/// Each operation, and how many fields call it.
pub type Operations = BTreeMap<Operation, usize>;

pub fn unknown(why: &'static str) -> Operations {
    [(Operation::Unknown(why), 1)].into()
}

/// A duplicate key is an error. So is any other key, since some servers take `Query` for `query`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    query: Option<String>,
    #[serde(rename = "variables")]
    _variables: Option<IgnoredAny>,
    #[serde(rename = "operationName")]
    _operation_name: Option<String>,
    extensions: Option<HashMap<String, IgnoredAny>>,
}

pub fn in_json(body: &[u8]) -> Operations {
    read_json(body).unwrap_or_else(unknown)
}

fn read_json(body: &[u8]) -> Result<Operations, &'static str> {
    const NOT_A_CALL: &str =
        "its body is not JSON with query, variables, operationName and extensions, each at most once";
    let calls: Vec<&RawValue> = match body.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice(body),
        _ => serde_json::from_slice(body).map(|call| vec![call]),
    }
    .map_err(|_| NOT_A_CALL)?;
    if !(1..=MAX_BATCH).contains(&calls.len()) {
        return Err("its batch is empty, or has over 32 requests");
    }
    let mut found = Operations::new();
    for call in calls {
        // serde would take a list for a struct.
        if !call.get().starts_with('{') {
            return Err(NOT_A_CALL);
        }
        let Call { query, extensions, .. } = serde_json::from_str(call.get()).map_err(|_| NOT_A_CALL)?;
        let is_persisted =
            extensions.iter().flatten().any(|(key, _)| key.to_lowercase().starts_with("persi"));
        match query {
            Some(query) if !is_persisted => read_document(&query, &mut found)?,
            _ => return Err("it is a persisted query, or has no query"),
        }
    }
    Ok(found)
}

/// `None` if the query string has nothing of GraphQL's.
pub fn in_url(query: &[u8]) -> Option<Operations> {
    let is_document =
        |key: &str| DOCUMENT_KEYS.contains(&key.to_lowercase().split('[').next().unwrap_or(key).trim());
    // Some servers also split at a semicolon.
    let pairs = query.split(|byte| *byte == b';').flat_map(url::form_urlencoded::parse);
    let documents: Vec<_> = pairs.filter(|(key, _)| is_document(key)).collect();
    let mut found = Operations::new();
    let read = match &documents[..] {
        [] => return None,
        [(key, document)] if key == "query" && !query.contains(&b';') => read_document(document, &mut found),
        _ => Err("its URL has a persisted query, or can be read in several ways"),
    };
    Some(read.map_or_else(unknown, |()| found))
}

fn read_document(text: &str, found: &mut Operations) -> Result<(), &'static str> {
    // Servers disagree on where a comment ends, and on quotes inside a block string.
    let is_odd = |c: char| c.is_control() && !"\t\n".contains(c) || "\u{2028}\u{2029}".contains(c);
    if text.replace("\r\n", "\n").contains(is_odd)
        || text.contains("\"\"\"\"")
        || text.contains("\"\"\"") && text.contains("\\\"")
    {
        return Err("its query has control characters or quotes that belong in a variable");
    }
    let tree = Parser::new(text).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
    match tree.errors().next() {
        Some(error) if error.is_limit() => return Err("its query has over 64 levels or 100,000 tokens"),
        Some(_) => return Err(MALFORMED),
        None => {}
    }
    let (mut fragments, mut mutations, mut has_operation) = (HashMap::new(), Vec::new(), false);
    for definition in tree.document().definitions() {
        match definition {
            Definition::FragmentDefinition(fragment) => {
                let name = text_of(fragment.fragment_name().and_then(|name| name.name()))?;
                if fragments.insert(name, fragment.selection_set().ok_or(MALFORMED)?).is_some() {
                    return Err(MALFORMED);
                }
            }
            Definition::OperationDefinition(operation) => {
                has_operation = true;
                match operation.operation_type() {
                    Some(kind) if kind.mutation_token().is_some() => {
                        mutations.push(operation.selection_set().ok_or(MALFORMED)?);
                    }
                    Some(kind) if kind.query_token().is_none() => return Err("it is a subscription"),
                    _ => *found.entry(Operation::Query).or_default() += 1,
                }
            }
            _ => return Err(MALFORMED),
        }
    }
    if !has_operation {
        return Err(MALFORMED);
    }
    add_mutations(mutations, &fragments, found)
}

const MALFORMED: &str = "its query is not valid GraphQL";

fn text_of(name: Option<Name>) -> Result<String, &'static str> {
    match name.and_then(|name| name.ident_token()) {
        Some(name) if name.text().len() > MAX_NAME => Err("its query has a name of over 100 characters"),
        Some(name) => Ok(name.text().into()),
        None => Err(MALFORMED),
    }
}

/// Adds the fields at the top of `sets`, through any fragments. An alias is no part of a field's name.
fn add_mutations(
    mut sets: Vec<SelectionSet>,
    fragments: &HashMap<String, SelectionSet>,
    found: &mut Operations,
) -> Result<(), &'static str> {
    let mut spread = HashSet::new();
    while let Some(set) = sets.pop() {
        for selection in set.selections() {
            match selection {
                Selection::Field(field) => match text_of(field.name())? {
                    name if name == "__typename" => {}
                    name => *found.entry(Operation::Mutation(name)).or_default() += 1,
                },
                Selection::InlineFragment(inline) => sets.push(inline.selection_set().ok_or(MALFORMED)?),
                Selection::FragmentSpread(fragment) => {
                    let name = text_of(fragment.fragment_name().and_then(|name| name.name()))?;
                    let set = fragments.get(&name).ok_or(MALFORMED)?;
                    if spread.insert(name) {
                        sets.push(set.clone());
                    }
                }
            }
        }
    }
    let mutations = found.keys().filter(|operation| **operation != Operation::Query).count();
    if found.is_empty() {
        found.insert(Operation::Query, 1);
    }
    if mutations > MAX_MUTATIONS { Err("it has over 32 different mutations") } else { Ok(()) }
}
