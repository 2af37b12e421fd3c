//! Checks that what a run wants signed is a commit or a tag, so that the signature is good for nothing else. Pure.

pub struct Object {
    pub kind: &'static str,
    /// A commit's tree, or what a tag points at.
    pub target: String,
}

pub fn check(bytes: &[u8]) -> Option<Object> {
    let end = memchr::memmem::find(bytes, b"\n\n")?;
    let mut lines = bytes[..end].split(|byte| *byte == b'\n').peekable();
    let mut field = |name: &str| {
        let line = lines
            .next_if(|line| line.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b" ")))?;
        Some(&line[name.len() + 1..])
    };
    if let Some(tree) = field("tree") {
        while let Some(parent) = field("parent") {
            id(parent)?;
        }
        person(field("author")?)?;
        person(field("committer")?)?;
        return Some(Object { kind: "commit", target: id(tree)? });
    }
    let target = id(field("object")?)?;
    field("type")?;
    field("tag")?;
    person(field("tagger")?)?;
    Some(Object { kind: "tag", target })
}

fn id(text: &[u8]) -> Option<String> {
    let is_id = matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit);
    is_id.then(|| String::from_utf8_lossy(text).into())
}

/// `NAME <ADDRESS> SECONDS ZONE`.
fn person(text: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(text);
    let (who, when) = text.rsplit_once("> ")?;
    let (seconds, zone) = when.split_once(' ')?;
    (who.contains('<') && seconds.parse::<i64>().is_ok() && zone.parse::<i32>().is_ok()).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_commit_or_a_tag_passes() {
        let (id, who) = ("a".repeat(40), "Ann <a@a.test> 1700000000 +0100");
        let cases = [
            (format!("tree {id}\nauthor {who}\ncommitter {who}\n\n"), Some("commit")),
            (
                format!(
                    "tree {id}\nparent {id}\nparent {id}\nauthor {who}\ncommitter {who}\nencoding x\n\nm"
                ),
                Some("commit"),
            ),
            (format!("object {id}\ntype commit\ntag v1\ntagger {who}\n\nm\n"), Some("tag")),
            (format!("tree {id}\n\nI owe you"), None),
            (format!("tree x\nauthor {who}\ncommitter {who}\n\n"), None),
            (format!("tree {id}\nauthor Ann\ncommitter {who}\n\n"), None),
            (format!("certificate version 0.1\npusher {who}\n\n{id} {id} refs/heads/main\n"), None),
            (String::new(), None),
        ];
        for (text, kind) in cases {
            assert_eq!(check(text.as_bytes()).map(|object| object.kind), kind, "{text}");
        }
    }
}
