//! Meters the calls on a WebSocket. Each `response.create` of the client's begins one, and the server answers them in turn.

use std::{cell::RefCell, collections::VecDeque, io, rc::Rc};

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, split};

use super::{
    framing::{MAX_EVENT, Messages},
    http::MAX_REQUEST,
    tally::{Call, Meter},
    wire::{Answer, Asked},
};
use crate::net::Io;

const BUFFER: usize = 16 << 10;
const MAX_OPEN: usize = 256;

type OpenCalls = RefCell<VecDeque<(Call, Answer)>>;

/// Copies both ways, until each side has ended or one fails.
pub async fn join_websocket(meter: &Rc<Meter>, client: impl Io, server: impl Io) {
    let (mut from_client, mut to_client) = split(client);
    let (mut from_server, mut to_server) = split(server);
    let calls = OpenCalls::default();
    let outward = async {
        let (mut messages, mut piece) = (Some(Messages::default()), Vec::with_capacity(BUFFER));
        while from_client.read_buf(&mut piece).await? > 0 {
            // The server acts on no message before it has this piece, which has the message's end.
            for message in read(meter, &mut messages, &piece, MAX_REQUEST) {
                begin(meter, &calls, &message).await;
            }
            if messages.is_none() {
                meter.wait_for_passage().await;
            }
            to_server.write_all(&piece).await?;
            to_server.flush().await?;
            piece.clear();
        }
        to_server.shutdown().await
    };
    let inward = async {
        let (mut messages, mut piece) = (Some(Messages::default()), Vec::with_capacity(BUFFER));
        while from_server.read_buf(&mut piece).await? > 0 {
            for message in read(meter, &mut messages, &piece, MAX_EVENT) {
                count(meter, &mut calls.borrow_mut(), &message);
            }
            to_client.write_all(&piece).await?;
            to_client.flush().await?;
            piece.clear();
        }
        calls.take();
        to_client.shutdown().await
    };
    let _: io::Result<_> = tokio::try_join!(outward, inward);
}

/// `messages` becomes `None` once this direction cannot be read.
fn read(meter: &Meter, messages: &mut Option<Messages>, piece: &[u8], most: usize) -> Vec<Vec<u8>> {
    match messages.as_mut().map(|messages| messages.feed(piece, most)) {
        Some(Ok(whole)) => return whole,
        Some(Err(why)) => meter.cannot_count(why),
        None => {}
    }
    *messages = None;
    Vec::new()
}

async fn begin(meter: &Rc<Meter>, calls: &OpenCalls, message: &[u8]) {
    #[derive(Deserialize)]
    struct Typed {
        r#type: String,
    }
    let asked = Asked::read("", message);
    let is_create = serde_json::from_slice(message).is_ok_and(|it: Typed| it.r#type == "response.create");
    if !is_create && asked.model.is_none() {
        return meter.wait_for_passage().await;
    }
    let call = meter.admit(asked, true).await;
    let mut calls = calls.borrow_mut();
    if calls.len() == MAX_OPEN {
        calls.pop_front();
    }
    calls.push_back((call, Answer::default()));
}

fn count(meter: &Rc<Meter>, calls: &mut VecDeque<(Call, Answer)>, message: &[u8]) {
    let is_unasked = calls.is_empty();
    let (call, mut answer) =
        calls.pop_front().unwrap_or_else(|| (meter.open(Asked::default(), false), Answer::default()));
    answer.read(message);
    call.update(&answer);
    if answer.is_finished {
        call.finish();
    } else if !is_unasked || answer.model.is_some() {
        calls.push_front((call, answer));
    }
}
