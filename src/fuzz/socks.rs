//! What a SOCKS client sends, to a proxy with a token and to one without.

use std::net::IpAddr;

use super::{
    dice::Dice,
    host::assert_normal,
    trickle::{Trickle, at_once},
};
use crate::{
    model::{Host, Target},
    proxy::{Token, socks},
};

/// Stands in the input for the real password, which is random.
const PASSWORD: &[u8; 32] = b"the-password-of-thirty-two-bytes";

#[derive(Debug, PartialEq)]
struct Exchange {
    /// `None` if the client's bytes ran out.
    verdict: Option<Option<Target>>,
    answer: Vec<u8>,
    unread: usize,
}

pub fn check(input: &[u8]) {
    let token = Token::random().expect("the system has random numbers");
    let mut sent = input.to_vec();
    if let Some(at) = memchr::memmem::find(input, PASSWORD) {
        sent[at..at + PASSWORD.len()].copy_from_slice(&token.user_info().as_bytes()["pinfold:".len()..]);
    }
    for token in [None, Some(&token)] {
        let whole = exchange(vec![&sent], token);
        assert_eq!(exchange(Dice::of(input).cut(&sent), token), whole);
        assert!(sent.len() - whole.unread <= 257 + 513 + 262, "more was read than a greeting can have");
        match &whole.verdict {
            Some(Some(target)) => {
                assert_normal(&target.host);
                // What follows the request is the tunnel's, and none of it may be lost.
                assert_eq!(expected(&sent, token), Some((target.clone(), whole.unread)));
                assert!(matches!(whole.answer[..], [5, 0] | [5, 2, 1, 0]), "{whole:?}");
            }
            Some(None) => {
                assert_eq!(expected(&sent, token), None);
                let refusal = whole.answer.strip_prefix(&[5, 0]).or(whole.answer.strip_prefix(&[5, 2, 1, 0]));
                let is_told = matches!(refusal, Some([5, 1..=8, 0, 1, _, _, _, _, _, _]))
                    || matches!(whole.answer[..], [5, 0xff] | [5, 2, 1, 1..=255]);
                assert!(is_told, "{whole:?}");
            }
            None => assert_eq!(expected(&sent, token), None),
        }
    }
}

fn exchange(pieces: Vec<&[u8]>, token: Option<&Token>) -> Exchange {
    let mut client = tokio::io::join(Trickle::new(pieces), Vec::new());
    let verdict = at_once(socks::greet(&mut client, token)).ok();
    let (sent, answer) = client.into_inner();
    Exchange { verdict, answer, unread: sent.unread() }
}

/// A second reading of the two RFCs: the target of a request that deserves one, and how many bytes follow it.
fn expected(mut sent: &[u8], token: Option<&Token>) -> Option<(Target, usize)> {
    fn field<'a>(sent: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = *sent.split_off_first()?;
        sent.split_off(..usize::from(length))
    }
    // The proxy has already told SOCKS from HTTP by this byte.
    sent.split_off_first()?;
    let methods = field(&mut sent)?;
    if token.is_some() || !methods.contains(&0) {
        // Clients differ on the version that they give here, and it decides nothing.
        sent.split_off_first().filter(|_| methods.contains(&2))?;
        let given = [field(&mut sent)?, field(&mut sent)?].join(&b':');
        token.is_none_or(|token| token.user_info().as_bytes() == given).then_some(())?;
    }
    let &[5, 1, _, kind] = sent.split_off(..4)? else { return None };
    let host = match kind {
        1 => IpAddr::from(*sent.split_off(..4)?.first_chunk::<4>()?).to_string(),
        3 => String::from_utf8(field(&mut sent)?.into()).ok()?,
        4 => IpAddr::from(*sent.split_off(..16)?.first_chunk::<16>()?).to_string(),
        _ => return None,
    };
    let port = u16::from_be_bytes(*sent.split_off(..2)?.first_chunk()?);
    Some((Target { host: host.parse::<Host>().ok().filter(|_| port > 0)?, port }, sent.len()))
}
