//! Measures a request's JSON before anything is built from it. A value takes many times its bytes once it is parsed,
//! and an error quotes the text that it is about. Whether the JSON is valid is left to the parser.

/// Room for the most arguments that a command can have.
const MAX_VALUES: usize = 150_000;
/// Below the request's own lists and objects: in policies and MCP servers, where a value costs more.
const MAX_NESTED_VALUES: usize = 20_000;
const MAX_NESTED_TEXT: usize = 4 << 20;
const MAX_CONTAINERS: usize = 10_000;
const MAX_TEXT: usize = 1 << 20;
/// The fields that may fill a body.
const LONG_FIELDS: [&str; 2] = ["prompt", "stdin"];

/// `field` is the last top-level key before the excess.
#[derive(Debug, PartialEq)]
pub struct Excess {
    pub field: Option<String>,
    pub problem: &'static str,
}

pub fn check(json: &[u8]) -> Result<(), Excess> {
    let mut depth = 0usize;
    let mut values = 0;
    let mut nested_values = 0;
    let mut nested_text = 0;
    let mut containers = 0;
    let mut last_text: &[u8] = b"";
    let mut key: &[u8] = b"";
    let mut at = 0;
    while at < json.len() {
        let start = at;
        at += 1;
        match json[start] {
            b'"' => {
                at = end_of_text(json, at);
                last_text = &json[start..at];
                if depth > 2 {
                    nested_text += last_text.len();
                }
                let may_be_long =
                    || depth == 1 && name(key).is_some_and(|name| LONG_FIELDS.contains(&&*name));
                if last_text.len() > MAX_TEXT && !may_be_long() {
                    return excess(key, "a text is over 1 MiB; send long text on stdin, or put it in a file");
                }
                if nested_text > MAX_NESTED_TEXT {
                    return excess(
                        key,
                        "the policies and MCP servers have over 4 MiB of text; use wildcards and files",
                    );
                }
                continue;
            }
            b':' if depth == 1 => {
                key = last_text;
                continue;
            }
            b'}' | b']' => {
                depth = depth.saturating_sub(1);
                continue;
            }
            b'{' | b'[' => {
                depth += 1;
                containers += 1;
            }
            b',' if depth == 1 => key = b"",
            b',' => {}
            _ => continue,
        }
        // A value follows each comma and each opening bracket.
        values += 1;
        nested_values += usize::from(depth > 2);
        if containers > MAX_CONTAINERS {
            return excess(key, "a request takes at most 10,000 arrays and objects");
        }
        if nested_values > MAX_NESTED_VALUES {
            return excess(
                key,
                "the policies and MCP servers of a request take at most 20,000 values; use wildcards",
            );
        }
        if values > MAX_VALUES {
            return excess(key, "a request takes at most 150,000 values; send long input on stdin");
        }
    }
    Ok(())
}

/// The offset after the quote that closes the text whose inside starts at `at`.
fn end_of_text(json: &[u8], mut at: usize) -> usize {
    while at < json.len() {
        match json[at] {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    json.len()
}

fn name(key: &[u8]) -> Option<String> {
    if key.len() > 100 { None } else { serde_json::from_slice(key).ok() }
}

fn excess(key: &[u8], problem: &'static str) -> Result<(), Excess> {
    Err(Excess { field: name(key), problem })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field_in_excess(json: String) -> Option<String> {
        check(json.as_bytes()).err().map(|excess| excess.field.unwrap_or_default())
    }

    #[test]
    fn only_what_is_outside_texts_counts_and_only_some_texts_may_be_long() {
        let long = r#"\",[{"#.repeat(MAX_TEXT / 4);
        assert_eq!(field_in_excess(format!(r#"{{"cwd": "\\", "stdin": "{long}"}}"#)), None);
        assert_eq!(field_in_excess(format!(r#"{{"stdin": "", "user": "{long}"}}"#)).unwrap(), "user");
        assert_eq!(field_in_excess(format!(r#"{{"stdin": "", "{long}": 1}}"#)).unwrap(), "");
        assert_eq!(field_in_excess(format!(r#"{{"env": {{"stdin": "{long}"}}}}"#)).unwrap(), "env");
        let many = "0,".repeat(MAX_NESTED_VALUES);
        assert_eq!(field_in_excess(format!(r#"{{"command": [{many}0]}}"#)), None);
        assert_eq!(field_in_excess(format!(r#"{{"policy": {{"extends": [{many}0]}}}}"#)).unwrap(), "policy");
    }
}
