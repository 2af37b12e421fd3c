//! A model's answer, in any framing and coding, and a request to a model.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::dice::Dice;
use crate::proxy::meter::{
    framing::{BodyReader, CODINGS, Messages},
    wire::{self, Answer, Asked},
};

pub fn check(input: &[u8]) {
    let mut dice = Dice::of(input);
    let whole = read("identity", &[input]).expect("any plain body can be read");
    assert_eq!(read("identity", &dice.cut(input)).as_ref(), Some(&whole), "pieces are read differently");
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(input).unwrap();
    assert_eq!(
        read("gzip", &dice.cut(&gzip.finish().unwrap())).as_ref(),
        Some(&whole),
        "gzip is read differently"
    );
    for coding in CODINGS {
        read(coding, &[input]);
    }

    let path = String::from_utf8_lossy(input);
    wire::endpoint(&path);
    let asked = Asked { bytes: 300, ..Asked::read(&path, input) };
    let (reported, settled) = (whole.reported(), whole.settled(&asked, 0, false));
    assert!(settled.input_tokens >= reported.input_tokens && settled.output_tokens >= reported.output_tokens);
    assert!(
        settled.cached_input_tokens <= settled.input_tokens
            && settled.thinking_tokens <= settled.output_tokens
    );
    assert!(settled.input_tokens > 0 || whole.is_finished, "a stream that was cut is free");

    let messages = |pieces: &[&[u8]]| {
        let mut reader = Messages::default();
        pieces
            .iter()
            .map(|piece| reader.feed(piece, 1000))
            .collect::<Result<Vec<_>, _>>()
            .map(|all| all.concat())
    };
    assert_eq!(messages(&[input]), messages(&dice.cut(input)));
    let short = &input[..input.len().min(125)];
    let masked: Vec<u8> = short.iter().map(|byte| byte ^ 7).collect();
    let frames =
        [&[0x01, 0x80 | short.len() as u8, 7, 7, 7, 7], &masked[..], &[0x89, 0], &[0x80, 1, b'!']].concat();
    assert_eq!(messages(&dice.cut(&frames)), Ok(vec![[short, b"!"].concat()]));
}

fn read(coding: &str, pieces: &[&[u8]]) -> Option<Answer> {
    let mut reader = BodyReader::new(coding)?;
    for piece in pieces {
        reader.feed(piece).ok()?;
    }
    reader.events().finish();
    Some(reader.events().answer.clone())
}
