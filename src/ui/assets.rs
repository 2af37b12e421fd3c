//! The page's files, which are in the binary as they are written.

use axum::response::{IntoResponse, Response};
use hyper::header::CONTENT_TYPE;

macro_rules! files {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "style/theme.css",
    "style/layout.css",
    "style/parts.css",
    "style/content.css",
    "action.js",
    "api.js",
    "approver.js",
    "changes.js",
    "denials.js",
    "diff.js",
    "dom.js",
    "find.js",
    "format.js",
    "gaps.js",
    "held.js",
    "history.js",
    "key.js",
    "lines.js",
    "log.js",
    "main.js",
    "pager.js",
    "parts.js",
    "shell.js",
    "text.js",
    "timeline.js",
    "views/adapters.js",
    "views/approvals.js",
    "views/run.js",
    "views/runs.js",
    "views/search.js",
    "views/task.js",
    "views/tasks.js",
    "views/usage.js",
];

pub fn find(path: &str) -> Option<Response> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(([(CONTENT_TYPE, kind)], *text).into_response())
}
