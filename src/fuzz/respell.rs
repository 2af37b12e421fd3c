//! What a client sends in HTTP/1 or HTTP/2, respelled for hyper and then spelled back for the server.

use super::dice::Dice;
use crate::proxy::respell::{Frames, Framing, Lines, Spelling, Switch, for_rules};

pub fn check(input: &[u8]) {
    let url = Spelling::ToStandIns.apply(input);
    assert_eq!(Spelling::TO_BYTES.apply(&url), input);
    assert!(for_rules(str::from_utf8(&url).expect("stand-ins are text")).is_ascii());

    let lines = |spelling, bytes: &[u8]| respelled(|| Lines::new(spelling, &Switch::default()), bytes);
    let for_hyper = lines(Spelling::ToStandIns, input).expect("hyper alone refuses HTTP/1");
    assert_eq!(lines(Spelling::TO_BYTES, &for_hyper).as_deref(), Some(input));

    // Headers are written out in full, so the server gets the same fields but not the same bytes.
    let frames = |spelling, bytes: &[u8]| respelled(|| Frames::new(spelling), bytes);
    if let Some(for_hyper) = frames(Spelling::ToStandIns, input)
        && for_hyper.len() <= 64 << 10
    {
        let for_server = frames(Spelling::TO_BYTES, &for_hyper).expect("its own frames are well-formed");
        assert_eq!(frames(Spelling::ToStandIns, &for_server), Some(for_hyper));
    }
}

/// The result must not depend on how the bytes arrive.
fn respelled<F: Framing>(new: impl Fn() -> F, bytes: &[u8]) -> Option<Vec<u8>> {
    let whole = new().rewrite_all(bytes).ok();
    let mut framing = new();
    let pieces: Option<Vec<_>> =
        Dice::of(bytes).cut(bytes).into_iter().map(|piece| framing.rewrite_all(piece).ok()).collect();
    assert_eq!(pieces.map(|pieces| pieces.concat()), whole);
    whole
}
