//! `GET /api/events` across nodes. Each node numbers its own entries, so the cursor has a position for each node.

use std::{collections::BTreeMap, fmt, io, num::NonZeroUsize, str::FromStr};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use futures_util::stream::try_unfold;
use hyper::{HeaderMap, Method};
use serde_json::{Value, json};

use super::{
    lists::{self, POLL, Question, StreamFormat},
    merge,
    nodes::Node,
};
use crate::gateway::error::GatewayError;

/// Each entry carries a whole cursor, so a page is kept short.
const MAX_PAGE: usize = 1000;

/// Written as `NODE-POSITION.NODE-POSITION`, or as `0` for the beginning.
#[derive(Default)]
struct Cursor(BTreeMap<String, u64>);

fn short_id(node: &Node) -> String {
    node.id.chars().filter(char::is_ascii_alphanumeric).take(12).collect()
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "0" {
            return Ok(Self::default());
        }
        let position = |part: &str| {
            let (node, position) = part.split_once('-')?;
            node.bytes()
                .all(|byte| byte.is_ascii_alphanumeric())
                .then_some((node.into(), position.parse().ok()?))
        };
        let positions = text.split('.').map(position).collect::<Option<_>>();
        positions.map(Self).ok_or("in a cluster, pass the `cursor` or `next` of an earlier answer as it is")
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(|(node, position)| format!("{node}-{position}")).collect();
        if parts.is_empty() { f.write_str("0") } else { f.write_str(&parts.join(".")) }
    }
}

struct Reader {
    question: Question,
    cursor: Cursor,
    limit: usize,
}

impl Reader {
    /// The next entries, and the nodes that did not answer. Their entries come when they answer again.
    async fn next(&mut self) -> Result<(Vec<Value>, Vec<String>), GatewayError> {
        let Question { nodes, tenant, target } = &self.question;
        let target = |node: &Node| {
            let after = self.cursor.0.get(&short_id(node)).unwrap_or(&0);
            target.clone().with("after", after).with("limit", self.limit).text()
        };
        let answers = nodes.ask_all(tenant, Method::GET, target).await?;
        let mut entries = Vec::new();
        for (node, page) in answers.values {
            // A clock that was set back must not reorder a node's entries, or the cursor would skip some.
            let mut latest = String::new();
            for entry in merge::items(&mut { page }, "events").into_iter().filter(Value::is_object) {
                latest = latest.max(entry["time"].as_str().unwrap_or("").into());
                entries.push((latest.clone(), short_id(&node), node.name.clone(), entry));
            }
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let mut page = Vec::new();
        for (_, id, name, mut entry) in entries.into_iter().take(self.limit) {
            self.cursor.0.extend(entry["cursor"].as_u64().map(|position| (id, position)));
            entry["cursor"] = self.cursor.to_string().into();
            entry["node"] = name.into();
            page.push(entry);
        }
        Ok((page, answers.unreachable))
    }
}

pub async fn answer(mut question: Question, headers: &HeaderMap) -> Result<Response, GatewayError> {
    let format = StreamFormat::of(&mut question.target, headers)?;
    let limit = question.target.take::<NonZeroUsize>("limit")?.map_or(MAX_PAGE, usize::from).min(MAX_PAGE);
    let mut cursor = question.target.take("after")?.unwrap_or_default();
    if let Some(id) = headers.get("last-event-id") {
        cursor = String::from_utf8_lossy(id.as_bytes()).parse().map_err(GatewayError::invalid)?;
    }
    let mut reader = Reader { question, cursor, limit };
    let (first, unreachable) = reader.next().await?;
    let Some(format) = format else {
        let page = json!({"events": first, "next": reader.cursor.to_string()});
        return Ok(Json(lists::naming(page, unreachable)).into_response());
    };
    Ok(format.respond(try_unfold((reader, Some(first)), move |(mut reader, first)| async move {
        let entries = match first {
            Some(entries) => entries,
            None => reader.next().await.map_err(|error| io::Error::other(error.body.error))?.0,
        };
        if entries.is_empty() {
            tokio::time::sleep(POLL).await;
            return Ok(Some((format.idle(), (reader, None))));
        }
        let encode = |entry: &Value| format.encode(entry["cursor"].as_str().unwrap_or("0"), entry);
        Ok(Some((entries.iter().map(encode).collect(), (reader, None))))
    })))
}
