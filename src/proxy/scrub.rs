//! Takes a real credential back out of a response, since some servers quote the headers that they were sent.
//! Stars go in its place, so that no length changes.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::{
    Response,
    body::{Body, Frame, Incoming},
    header::HeaderValue,
};
use memchr::memmem;

use super::vault::MIN_SECRET_LENGTH;

struct Scrubber {
    secrets: Vec<String>,
    /// The end of the last piece, where that could be the start of a secret. Nothing else is ever held back.
    held: Vec<u8>,
}

impl Scrubber {
    fn mask(&self, bytes: &mut [u8]) {
        for secret in &self.secrets {
            let found: Vec<_> = memmem::find_iter(bytes, secret).collect();
            for at in found {
                bytes[at..at + secret.len()].fill(b'*');
            }
        }
    }

    fn pass(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.held, piece].concat();
        self.mask(&mut bytes);
        let begun = |secret: &String| {
            (1..secret.len()).rev().find(|length| bytes.ends_with(&secret.as_bytes()[..*length]))
        };
        self.held = bytes.split_off(bytes.len() - self.secrets.iter().filter_map(begun).max().unwrap_or(0));
        bytes
    }
}

pub struct Scrubbed {
    body: Incoming,
    scrubber: Scrubber,
}

pub fn response(mut response: Response<Incoming>, mut secrets: Vec<String>) -> Response<Scrubbed> {
    secrets.retain(|secret| secret.len() >= MIN_SECRET_LENGTH);
    let scrubber = Scrubber { secrets, held: Vec::new() };
    response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
    for value in response.headers_mut().values_mut() {
        let mut bytes = value.as_bytes().to_vec();
        scrubber.mask(&mut bytes);
        *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static(""));
    }
    response.map(|body| Scrubbed { body, scrubber })
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        loop {
            let piece = match ready!(Pin::new(&mut self.body).poll_frame(context)?) {
                // Trailers are dropped.
                Some(frame) => self.scrubber.pass(&frame.into_data().unwrap_or_default()),
                None if self.scrubber.held.is_empty() => return Poll::Ready(None),
                None => std::mem::take(&mut self.scrubber.held),
            };
            if !piece.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(piece.into()))));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_the_stream_is_cut() {
        let text = b"a sesecret-token, secret-tok\n";
        for size in 1..=text.len() {
            let mut scrubber = Scrubber { secrets: vec!["secret-token".into()], held: Vec::new() };
            let passed: Vec<u8> = text.chunks(size).flat_map(|piece| scrubber.pass(piece)).collect();
            assert_eq!(String::from_utf8(passed).unwrap(), "a se************, secret-tok\n");
        }
    }
}
