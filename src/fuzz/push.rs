//! The body of a push, read by the credential filter and then as git's `receive-pack` reads it.

use std::{convert::Infallible, sync::LazyLock};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::StreamBody;
use hyper::body::Frame;

use super::{dice::Dice, trickle::at_once};
use crate::{
    model::{Credential, Origin, Scope},
    policy::request::{RequestDecision, judge_push},
    proxy::push::{Push, commands},
};

static CREDENTIAL: LazyLock<Credential> = LazyLock::new(|| {
    let only = |pattern: &str| vec![pattern.parse().expect("it is a ref")];
    let scope =
        Scope { push: only("refs/heads/agent/*"), delete: only("refs/heads/tmp"), ..Scope::default() };
    Credential { name: "forge".into(), env: "TOKEN".into(), origin: Origin::Request, scope, bound: None }
});

pub fn check(input: &[u8]) {
    // A mutation rarely keeps a length true, so the lines are also tried as packets.
    let packet = |line: &[u8]| [format!("{:04x}", line.len() + 4).as_bytes(), line].concat();
    let framed = input.split_inclusive(|byte| *byte == b'\n').flat_map(packet).chain(*b"0000PACK");
    check_body(input);
    check_body(&framed.collect::<Vec<_>>());
}

fn check_body(body: &[u8]) {
    let whole = read(vec![body]);
    assert_eq!(read(Dice::of(body).cut(body)), whole);
    let Ok(push) = whole else { return };

    let (lines, pack) = packets(body).expect("a server can read what the credential filter could");
    assert!(!push.updates.is_empty() || pack.is_empty(), "data passes with no command");
    let commands_sent: Vec<_> =
        lines.iter().filter(|line| !line.starts_with(b"shallow ")).map(ref_update).collect();
    let updates: Vec<_> = push.updates.iter().map(|it| (it.name.as_bytes(), it.deletes)).collect();
    assert_eq!(updates, commands_sent);
    let asks_for = |name: &str| lines.iter().any(|line| capabilities(line).any(|it| it == name.as_bytes()));
    assert!(push.has_options() || !asks_for("push-options"));

    if push.updates.iter().all(|it| judge_push(&CREDENTIAL, &it.name, it.deletes) == RequestDecision::Allow) {
        for (name, deletes) in &commands_sent {
            let climbs = name.split(|byte| *byte == b'/').any(|part| matches!(part, b"" | b"." | b".."));
            let is_allowed = if *deletes {
                *name == b"refs/heads/tmp"
            } else {
                name.starts_with(b"refs/heads/agent/") && !climbs
            };
            assert!(is_allowed, "{}", name.escape_ascii());
        }
    }

    match push.refusal(&vec!["no".into(); commands_sent.len()]) {
        None => assert!(!asks_for("report-status") && !asks_for("report-status-v2")),
        Some(answer) => {
            let refused = commands_sent.iter().map(|(name, _)| [b"ng ", *name, b" no\n"].concat());
            let expected: Vec<_> = [b"unpack ok\n".into()].into_iter().chain(refused).collect();
            assert_eq!(report(&answer, asks_for("side-band-64k")), expected);
        }
    }
}

fn read(pieces: Vec<&[u8]>) -> Result<Push, &'static str> {
    let frame = |piece: &&[u8]| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(piece)));
    let (push, start) = at_once(commands(&mut StreamBody::new(stream::iter(pieces.iter().map(frame)))))?;
    assert!(pieces.concat().starts_with(&start), "the server is sent other bytes than were judged");
    Ok(push)
}

/// The packets before the first flush, and what follows that.
fn packets(mut bytes: &[u8]) -> Option<(Vec<&[u8]>, &[u8])> {
    let mut found = Vec::new();
    loop {
        let mut digits = bytes.split_off(..4)?.iter().map(|digit| char::from(*digit).to_digit(16));
        match digits.try_fold(0, |length, digit| Some(length * 16 + digit? as usize))? {
            0 => return Some((found, bytes)),
            length => found.push(bytes.split_off(..length.checked_sub(4)?)?),
        }
    }
}

/// The ref that a command changes, and whether it deletes it. To C, the command ends at the first NUL.
fn ref_update<'a>(line: &&'a [u8]) -> (&'a [u8], bool) {
    let command = line.strip_suffix(b"\n").unwrap_or(line).split(|byte| *byte == 0).next();
    match command.unwrap_or_default().splitn(3, |byte| *byte == b' ').collect::<Vec<_>>()[..] {
        [_, new, name] => (name, new.iter().all(|digit| *digit == b'0')),
        _ => panic!("{} passes for a command", line.escape_ascii()),
    }
}

fn capabilities(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let list = line.split(|byte| *byte == 0).nth(1).unwrap_or_default();
    list.split(|byte| b" \t\r\n".contains(byte)).flat_map(|word| word.split(|byte| *byte == b'=').next())
}

/// The lines of a report, as a client reads them that has or has not asked for a side band.
fn report(answer: &[u8], in_band: bool) -> Vec<Vec<u8>> {
    let (lines, rest) = packets(answer).expect("a report is packets");
    assert!(rest.is_empty());
    if !in_band {
        return lines.into_iter().map(Vec::from).collect();
    }
    let data = lines.iter().flat_map(|line| line.strip_prefix(&[1]).expect("a report is in band 1"));
    report(&data.copied().collect::<Vec<_>>(), false)
}
