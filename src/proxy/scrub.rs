//! Takes a real credential back out of a response, since some servers quote the headers that they were sent.
//! Stars go in its place, so that no length changes.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use hyper::{
    HeaderMap, Response,
    body::{Body, Frame, Incoming},
    header::HeaderValue,
};
use memchr::memmem;
use tokio::time::{Sleep, sleep};

use super::vault::MIN_SECRET_LENGTH;

/// A message may end by chance as a secret begins, and the server may then wait for the client's reply. So after a pause,
/// this many held bytes are passed on. If the rest of the secret does follow, it is still starred out.
const MAX_RELEASED: usize = 3;
const PAUSE: Duration = Duration::from_millis(20);

struct Scrubber {
    secrets: Vec<String>,
    /// The end of the last piece, where that could be the start of a secret. Nothing else is ever held back.
    held: Vec<u8>,
    /// How many of those bytes have been passed on nevertheless.
    released: usize,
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
        let known = self.released.min(bytes.len());
        self.released -= known;
        bytes.drain(..known);
        bytes
    }

    fn release(&mut self) -> Vec<u8> {
        let bytes = self.held[self.released..].to_vec();
        self.released = self.held.len();
        bytes
    }

    fn is_holding(&self) -> bool {
        self.held.len() > self.released
    }

    fn mask_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            self.mask(&mut bytes);
            *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

pub struct Scrubbed {
    body: Incoming,
    scrubber: Scrubber,
    /// They wait for the last bytes of the body.
    trailers: Option<HeaderMap>,
    pause: Option<Pin<Box<Sleep>>>,
}

pub fn response(mut response: Response<Incoming>, mut secrets: Vec<String>) -> Response<Scrubbed> {
    secrets.retain(|secret| secret.len() >= MIN_SECRET_LENGTH);
    let scrubber = Scrubber { secrets, held: Vec::new(), released: 0 };
    response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
    scrubber.mask_headers(response.headers_mut());
    response.map(|body| Scrubbed { body, scrubber, trailers: None, pause: None })
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, scrubber, trailers, pause } = &mut *self;
        loop {
            if let Some(trailers) = trailers.take() {
                return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
            }
            let piece = match Pin::new(&mut *body).poll_frame(context)? {
                Poll::Ready(Some(frame)) => match frame.into_data() {
                    Ok(data) => scrubber.pass(&data),
                    Err(frame) => {
                        scrubber.mask_headers(trailers.insert(frame.into_trailers().unwrap_or_default()));
                        scrubber.release()
                    }
                },
                Poll::Ready(None) if scrubber.is_holding() => scrubber.release(),
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Pending if scrubber.is_holding() && scrubber.held.len() <= MAX_RELEASED => {
                    ready!(pause.get_or_insert_with(|| Box::pin(sleep(PAUSE))).as_mut().poll(context));
                    scrubber.release()
                }
                Poll::Pending => return Poll::Pending,
            };
            *pause = None;
            if !piece.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(piece.into()))));
            }
        }
    }

    /// gRPC needs an answer that is only headers to stay so.
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && !self.scrubber.is_holding() && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_the_stream_is_cut() {
        let text = b"a sesecret-token, secret-tok\n";
        for size in 1..=text.len() {
            let mut scrubber =
                Scrubber { secrets: vec!["secret-token".into()], held: Vec::new(), released: 0 };
            let passed: Vec<u8> = text.chunks(size).flat_map(|piece| scrubber.pass(piece)).collect();
            assert_eq!(String::from_utf8(passed).unwrap(), "a se************, secret-tok\n");
        }
    }
}
