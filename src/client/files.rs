//! Files and directories, in and out of a live run.

use std::io;

use axum::body::Body;
use bytes::Bytes;
use futures_util::Stream;
use http_body_util::BodyExt;
use hyper::{Method, body::Incoming, header};
use percent_encoding::percent_decode;

use super::{Client, Error, link::ApiCall, of_run, with_query};
use crate::{
    ipc::files::Upload,
    model::{ARCHIVE_TYPE, MODE_HEADER, SKIPPED_HEADER, Uploaded},
};

pub struct Download {
    /// It is a directory, as a tar archive. The run made that archive, so unpack it with care.
    pub is_archive: bool,
    pub mode: u32,
    /// Which entries of a directory are left out, and why.
    pub skipped: Option<String>,
    body: Incoming,
}

impl Download {
    /// The next bytes, or `None` once all have come.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let frame = self
            .body
            .frame()
            .await
            .transpose()
            .map_err(|error| Error::Lost(format!("the download broke off: {error}")))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

impl Client {
    pub async fn download(&self, run: &str, path: &str) -> Result<Download, Error> {
        let call = ApiCall::get(with_query(&of_run(run, "/files"), [("path", Some(path.into()))]));
        let (head, body) = self.send(&call, None).await?.into_parts();
        let text =
            |name| Some(percent_decode(head.headers.get(name)?.as_bytes()).decode_utf8_lossy().into_owned());
        Ok(Download {
            is_archive: text(header::CONTENT_TYPE.as_str()).is_some_and(|kind| kind == ARCHIVE_TYPE),
            mode: text(MODE_HEADER).and_then(|mode| u32::from_str_radix(&mode, 8).ok()).unwrap_or(0o666),
            skipped: text(SKIPPED_HEADER),
            body,
        })
    }

    /// Writes a file. It keeps its old content if `pieces` fail.
    pub async fn upload(
        &self,
        run: &str,
        path: &str,
        pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Uploaded, Error> {
        self.upload_as(run, path, Upload::default(), pieces).await
    }

    /// Unpacks a tar archive at `path`.
    pub async fn upload_archive(
        &self,
        run: &str,
        path: &str,
        pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Uploaded, Error> {
        self.upload_as(run, path, Upload { is_archive: true, ..Upload::default() }, pieces).await
    }

    pub(crate) async fn upload_as(
        &self,
        run: &str,
        path: &str,
        Upload { is_archive, mode, keeps_mode, name }: Upload,
        pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Uploaded, Error> {
        let parameters = [
            ("path", Some(path.into())),
            ("archive", Some(is_archive.to_string())),
            ("mode", mode.map(|mode| format!("{mode:o}"))),
            ("keepMode", keeps_mode.then(|| "true".into())),
            ("name", name),
        ];
        let call = ApiCall::new(Method::PUT, with_query(&of_run(run, "/files"), parameters));
        self.parse(self.send_body(&call, Body::from_stream(pieces), None).await?).await
    }
}
