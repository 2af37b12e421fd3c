//! Files and directories, in and out of a live run.

use std::{io, time::Duration};

use axum::{
    Json,
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::stream::try_unfold;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::time::timeout;

use super::{
    extract::{NamedRun, Query},
    handler::{JsonResult, Shared},
};
use crate::{
    api::error::ApiError,
    ipc::files::{FileJob, Upload},
    model::{ARCHIVE_TYPE, MODE_HEADER, RunId, SKIPPED_HEADER, Uploaded, clip},
    runs::{Caller, RunError, Transfer},
};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const MAX_UPLOAD: u64 = 64 << 30;
/// For each piece of an upload.
const PATIENCE: Duration = Duration::from_secs(60);
/// Most clients read no answer until they have sent all. The rest of an upload that has failed is read for this long.
const DISCARD_TIME: Duration = Duration::from_secs(10);

fn path_in(query: &Query) -> Result<String, ApiError> {
    let is_path = |path: &String| (1..4096).contains(&path.len()) && !path.contains('\0');
    query
        .get("path")?
        .filter(is_path)
        .ok_or_else(|| ApiError::invalid("give `path`: a path in the run, of up to 4095 bytes"))
}

pub async fn download(
    daemon: Shared,
    caller: Caller,
    run: Result<NamedRun, ApiError>,
    query: Query,
) -> Result<Response, ApiError> {
    let job = FileJob { path: path_in(&query)?, upload: None };
    let (found, transfer) = daemon.runs.control.transfer(&caller, &run?.0, job).await?;
    let kind = if found.is_dir { ARCHIVE_TYPE } else { "application/octet-stream" };
    let encode = |text: String| utf8_percent_encode(&clip(&text, 1000), ESCAPED).to_string();
    let skipped = found.skipped.map(|text| [(SKIPPED_HEADER, encode(text))]);
    let pieces = try_unfold(transfer, async |mut transfer: Transfer| {
        io::Result::Ok(transfer.read().await?.map(|piece| (piece, transfer)))
    });
    let mode = [(MODE_HEADER, format!("{:o}", found.mode & 0o777))];
    Ok(([(header::CONTENT_TYPE, kind)], mode, skipped, Body::from_stream(pieces)).into_response())
}

pub async fn upload(
    daemon: Shared,
    caller: Caller,
    run: Result<NamedRun, ApiError>,
    query: Query,
    mut body: Body,
) -> JsonResult<Uploaded> {
    let uploaded = async { receive(&daemon, &caller, &run?.0, &query, &mut body).await }.await;
    if uploaded.is_err() {
        let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    }
    uploaded.map(Json)
}

async fn receive(
    daemon: &Shared,
    caller: &Caller,
    run: &RunId,
    query: &Query,
    body: &mut Body,
) -> Result<Uploaded, ApiError> {
    if body.size_hint().lower() > MAX_UPLOAD {
        return Err(ApiError::upload_too_large(MAX_UPLOAD));
    }
    let job = FileJob { path: path_in(query)?, upload: Some(options(query)?) };
    let (_, mut transfer) = daemon.runs.control.transfer(caller, run, job).await?;
    let mut bytes = 0;
    while let Some(frame) =
        timeout(PATIENCE, body.frame()).await.map_err(|_| ApiError::slow_body(PATIENCE))?
    {
        let frame =
            frame.map_err(|error| ApiError::invalid(format!("cannot read the request's body: {error}")))?;
        let piece = frame.into_data().unwrap_or_default();
        bytes += piece.len() as u64;
        if bytes > MAX_UPLOAD {
            return Err(ApiError::upload_too_large(MAX_UPLOAD));
        }
        transfer.write(&piece).await.map_err(RunError::from)?;
    }
    Ok(Uploaded { path: transfer.finish().await.map_err(RunError::from)?.path, bytes })
}

fn options(query: &Query) -> Result<Upload, ApiError> {
    let mode = query
        .get::<String>("mode")?
        .map(|mode| u32::from_str_radix(&mode, 8).ok().filter(|mode| *mode <= 0o777));
    let name: Option<String> = query.get("name")?;
    if mode == Some(None) {
        return Err(ApiError::invalid("`mode` is an octal number up to 777"));
    }
    if name.as_ref().is_some_and(|name| !(1..=255).contains(&name.len()) || name.contains(['/', '\0'])) {
        return Err(ApiError::invalid("`name` is a file's name, of up to 255 bytes"));
    }
    Ok(Upload {
        is_archive: query.flag("archive")?,
        mode: mode.flatten(),
        keeps_mode: query.flag("keepMode")?,
        name,
    })
}
