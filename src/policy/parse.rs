//! Reads the TOML and JSON that people write, and says where and what the mistake is.

use serde::de::DeserializeOwned;

use super::shape::{self, Excess};
use crate::model::nearest;

/// The largest policy or config file.
pub const MAX_FILE: usize = 256 * 1024;

#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ParseError {
    place: String,
    problem: String,
}

/// Parses the JSON in the file called `name`.
pub fn json_file<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T, ParseError> {
    let failed = |problem| ParseError { place: name.into(), problem };
    let text = decode(bytes).map_err(failed)?;
    serde_json::from_str(&text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let hint = match line.get(error.column().saturating_sub(1)..) {
            _ if text.trim().is_empty() => "; the file is empty".into(),
            Some(rest) if rest.starts_with(['/', '#']) => "; JSON has no comments, so remove this one".into(),
            _ => pasted(line),
        };
        failed(format!("it is not a JSON object: {error}{hint}"))
    })
}

/// Parses the TOML in the file called `name`.
pub fn toml<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T, ParseError> {
    let text = decode(bytes).map_err(|problem| ParseError { place: name.into(), problem })?;
    toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| before.matches('\n').count());
        let hint = line.and_then(|line| text.lines().nth(line)).map(pasted).unwrap_or_default();
        let problem = explain(error.message()) + &hint;
        ParseError { place: line.map_or(name.into(), |line| format!("{name}, line {}", line + 1)), problem }
    })
}

/// Parses a request's body. A large one takes long enough to be done off the async threads.
pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ParseError> {
    let whole = |problem| ParseError { place: "the request's body".into(), problem };
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // Left to itself, serde would also fill a struct from an array.
    if bytes.trim_ascii_start().first() != Some(&b'{') {
        return Err(whole("expected a JSON object".into()));
    }
    shape::check(bytes).map_err(|Excess { field, problem }| match field {
        Some(place) => ParseError { place, problem: problem.into() },
        None => whole(problem.into()),
    })?;
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner());
        let message = cause.to_string();
        match message.rsplit_once(" at line ") {
            Some((problem, _)) if cause.is_data() && path != "." => {
                ParseError { place: path, problem: explain(problem) }
            }
            _ if cause.is_data() => whole(message),
            _ => whole(format!("not valid JSON: {message}")),
        }
    })?;
    reader.end().map_err(|error| whole(format!("not valid JSON: {error}")))?;
    Ok(value)
}

/// Text as editors save it: UTF-8 with or without a byte order mark, or UTF-16 with one.
fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_FILE {
        return Err(format!(
            "the file is over {} KiB; split it, or remove what is not needed",
            MAX_FILE / 1024
        ));
    }
    // A byte order mark chooses the encoding, and is removed.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("the file is not UTF-8 text; save it as UTF-8".into());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// What a copy from a web page or a chat has left in a line that does not parse, as the end of a sentence.
fn pasted(line: &str) -> String {
    let is_unseen = |c: &char| !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}');
    if line.trim_start().starts_with("```") {
        "; this line is a Markdown code fence, so remove it".into()
    } else if line.contains(['“', '”', '‘', '’']) {
        "; this line has curly quotes, and needs straight ones (\")".into()
    } else if let Some(unseen) = line.chars().find(is_unseen) {
        format!("; this line has a no-break or invisible space (U+{:04X}), so type it again", unseen as u32)
    } else {
        String::new()
    }
}

/// Rewrites serde's "expected a nonzero usize" for someone who writes no Rust.
fn explain_number(message: &str) -> Option<String> {
    let (found, expected) = message.rsplit_once(", expected ")?;
    let (kind, least) = expected.strip_prefix("a nonzero ").map_or((expected, 0), |kind| (kind, 1));
    let range = match kind {
        "u16" => format!("from {least} to {}", u16::MAX),
        "u32" => format!("from {least} to {}", u32::MAX),
        "u64" | "usize" => format!("of {least} or more"),
        _ => return None,
    };
    let quotes = if found.starts_with("invalid type: string") { ", without quotes" } else { "" };
    Some(format!("{found}; write a whole number {range}{quotes}"))
}

/// Rewrites serde's "unknown field `x`, expected one of `a`, `b`" with the nearest known name.
fn explain(message: &str) -> String {
    let noun = match message.split_once(" `") {
        Some(("unknown field", _)) => "key",
        Some(("unknown variant", _)) => "value",
        // Without the value, which may be a secret that was put where its settings belong.
        _ if message.starts_with("invalid type: string") && message.contains(", expected struct ") => {
            return "this must be a table of keys, and not one value".into();
        }
        _ if message.starts_with("invalid type: map, expected IP") => {
            return "expected an address; a name with dots in it needs quotes, as in \"a.test\" = \"10.0.0.1\"".into();
        }
        _ => return explain_number(message.trim_end()).unwrap_or_else(|| message.trim_end().into()),
    };
    let Some((typed, expected)) =
        message.split_once('`').and_then(|(_, rest)| rest.rsplit_once("`, expected"))
    else {
        return message.into();
    };
    let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    match nearest(typed, known.iter().copied()) {
        Some(meant) => format!("unknown {noun} `{typed}`; did you mean `{meant}`?"),
        None => format!("unknown {noun} `{typed}`; the known ones are {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Policy, RunRequest};

    const SAMPLE: &str =
        "# café\n[network]\nallow = [\"Example.COM\"]\n[limits]\nwall = \"1h 30m\"\nmemory = \"4G\"\n";

    #[test]
    fn reads_a_file_however_it_was_saved() {
        let expected: Policy = toml("p", SAMPLE.as_bytes()).unwrap();
        assert_eq!(expected.network.allow[0].to_string(), "example.com");
        let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
        let saved = [
            windows.clone().into_bytes(),
            SAMPLE.replace('\n', "\r").into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for bytes in saved {
            assert_eq!(toml::<Policy>("p", &bytes).unwrap(), expected);
        }
    }

    #[test]
    fn a_mistake_in_a_file_has_its_line_and_remedy() {
        let cases = [
            ("[network]\n\nalow = []", "p, line 3: unknown key `alow`; did you mean `allow`?"),
            ("[netwrok]", "p, line 1: unknown key `netwrok`; did you mean `network`?"),
            ("[network]\nmode = \"opne\"", "p, line 2: unknown value `opne`; did you mean `open`?"),
            ("[credentials.f]\npush = ['main']", "p, line 2: \"main\" is not a whole ref"),
            ("[credentials.f]\nallow = ['/repos']", "write a method and a path"),
            ("[credentials.f]\nask = ['POST /repos/{owner}/x']", "placeholders such as \"owner\"; write *"),
            ("[credentials.f]\nask = ['POST /pulls?draft=1']", "write its path alone"),
            ("[credentials.f]\ndeny = []", "the known ones are env, hosts"),
            ("[credentials]\nf = 'hush'", "line 2: this must be a table of keys, and not one value"),
            ("network.hosts = { a.test = '127.0.0.1' }", "needs quotes"),
            ("[limits]\nwall = 90", "p, line 2: \"90\" is not a duration"),
            ("[network]\nallow = [\n\"https://a.test/x\"]", "write \"a.test\""),
            ("[limits]\nwall = “1h”", "curly quotes"),
            ("```toml\n[limits]\n```", "a Markdown code fence"),
            ("[limits]\nwall =\u{a0}'1h'", "invisible space (U+00A0)"),
            ("[limits]\n\u{200b}wall = '1h'", "invisible space (U+200B)"),
            ("network.forward = ['80']", "write a whole number from 1 to 65535, without quotes"),
            ("network.forward = [65536]", "`65536`; write a whole number from 1 to 65535"),
            (&format!("extends = {}", "[".repeat(10_000)), "recurs"),
        ];
        for (text, expected) in cases {
            let error = toml::<Policy>("p", text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
        assert!(toml::<Policy>("p", b"# caf\xe9").unwrap_err().to_string().contains("save it as UTF-8"));
        assert!(toml::<Policy>("p", &vec![b'#'; MAX_FILE]).is_ok());
        assert!(
            toml::<Policy>("p", &vec![b'\n'; MAX_FILE + 1]).unwrap_err().to_string().contains("over 256 KiB")
        );
    }

    #[test]
    fn a_mistake_in_a_json_file_has_its_cause() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let cases = [
            ("\n", "the file is empty"),
            ("```json\n{}\n```", "a Markdown code fence"),
            ("// mine\n{}", "JSON has no comments"),
            ("{\n\"é\": 1 // mine\n}", "JSON has no comments"),
            ("{\"a\":\u{a0}1}", "invisible space (U+00A0)"),
            ("{“a”: 1}", "curly quotes"),
            ("{\"a\": 1,\n}", "trailing comma at line 2"),
            (&nested(128), "recursion limit"),
        ];
        for (text, expected) in cases {
            let error = json_file::<serde_json::Value>("s", text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
        assert!(json_file::<serde_json::Value>("s", nested(127).as_bytes()).is_ok());
    }

    #[test]
    fn a_mistake_in_a_request_has_its_path() {
        let cases = [
            ("{", "not valid JSON"),
            ("{} x", "not valid JSON"),
            ("[]", "expected a JSON object"),
            (r#"{"timeoutMs": -1}"#, "timeoutMs: invalid value"),
            (r#"{"comand": []}"#, "did you mean `command`?"),
            (
                r#"{"policies": [{"name": "f", "policy": {"file": {}}}]}"#,
                "policies[0].policy.file: unknown key",
            ),
        ];
        for (text, expected) in cases {
            let error = json::<RunRequest>(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
