//! A push over smart HTTP, as far as the filter needs it: the commands before the pack, and a report that refuses
//! them. See gitprotocol-pack(5).

use std::collections::BTreeSet;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;

/// The commands of one push, of which git sends about a hundred bytes for each ref.
const MAX_COMMANDS: usize = 1 << 20;
const MAX_REF: usize = 1024;
const FLUSH: &[u8] = b"0000";
/// Those that shape the report. `receive-pack` has no plain `side-band`; see gitprotocol-capabilities(5).
const REPORTING: [&str; 3] = ["report-status", "report-status-v2", "side-band-64k"];
const OPTIONS: &str = "push-options";

#[derive(Debug, Default, PartialEq)]
pub struct Push {
    pub updates: Vec<RefUpdate>,
    capabilities: BTreeSet<&'static str>,
    /// How many bytes have been read.
    done: usize,
}

#[derive(Debug, PartialEq)]
pub struct RefUpdate {
    pub name: String,
    pub deletes: bool,
}

impl Push {
    /// Takes the request so far, and returns whether that has all of the commands. Anything that git itself would
    /// not send is an error, so that no server can read other refs in it.
    fn read_on(&mut self, bytes: &[u8]) -> Result<bool, &'static str> {
        loop {
            let Some((length, rest)) = bytes[self.done..].split_first_chunk::<4>() else { return Ok(false) };
            if length == FLUSH {
                return Ok(true);
            }
            let length = str::from_utf8(length)
                .ok()
                .filter(|hex| is_hex(hex))
                .and_then(|hex| usize::from_str_radix(hex, 16).ok());
            let length = length
                .filter(|length| (5..=65520).contains(length))
                .ok_or("this is not git's pkt-line format")?;
            let Some(line) = rest.get(..length - 4) else { return Ok(false) };
            let line = str::from_utf8(line).map_err(|_| "a ref's name is not UTF-8")?;
            self.read(line.strip_suffix('\n').unwrap_or(line))?;
            self.done += length;
        }
    }

    fn read(&mut self, line: &str) -> Result<(), &'static str> {
        let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        // Not by whole words, so that no server can find it where the filter does not.
        if capabilities.contains(OPTIONS) {
            self.capabilities.insert(OPTIONS);
        }
        let list = capabilities.split('\0').next().unwrap_or_default();
        let names = list.split([' ', '\t', '\r', '\n']).flat_map(|word| word.split('=').next());
        self.capabilities.extend(names.flat_map(|name| REPORTING.into_iter().find(|known| *known == name)));
        let is_id = |id: &str| matches!(id.len(), 40 | 64) && is_hex(id);
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => {}
            ["push-cert"] => return Err("a signed push cannot be checked; push without --signed"),
            [_, _, name] if name.len() > MAX_REF => {
                return Err("a ref of this push has a name of over 1024 bytes; use a shorter one");
            }
            [old, new, name] if is_id(old) && is_id(new) && old.len() == new.len() && is_ref(name) => {
                self.updates
                    .push(RefUpdate { name: name.into(), deletes: new.bytes().all(|digit| digit == b'0') });
            }
            _ => return Err("a command of this push is malformed"),
        }
        Ok(())
    }

    fn has(&self, capability: &str) -> bool {
        self.capabilities.contains(capability)
    }

    /// The bytes that the commands take, once they are all read.
    fn length(&self) -> usize {
        self.done + FLUSH.len()
    }

    /// A forge may take one as an order, such as to open or to merge a request.
    pub fn has_options(&self) -> bool {
        self.has(OPTIONS)
    }

    /// The answer that refuses each update, for its reason. `None` if the client takes no report.
    pub fn refusal(&self, reasons: &[String]) -> Option<Vec<u8>> {
        if !self.has("report-status") && !self.has("report-status-v2") {
            return None;
        }
        let mut report = packet(b"unpack ok\n");
        for (update, why) in self.updates.iter().zip(reasons) {
            report.extend(packet(format!("ng {} {why}\n", update.name).as_bytes()));
        }
        report.extend(FLUSH);
        if !self.has("side-band-64k") {
            return Some(report);
        }
        let mut in_band = Vec::new();
        for part in report.chunks(990) {
            in_band.extend(packet(&[&[1], part].concat()));
        }
        in_band.extend(FLUSH);
        Some(in_band)
    }
}

/// The commands, and all that was read to get them.
pub async fn commands(body: &mut (impl Body<Data = Bytes> + Unpin)) -> Result<(Push, Bytes), &'static str> {
    let (mut push, mut start) = (Push::default(), Vec::new());
    loop {
        let frame = body.frame().await.and_then(Result::ok).ok_or("the push ends before its commands do")?;
        start.extend(frame.into_data().unwrap_or_default());
        if push.read_on(&start[..start.len().min(MAX_COMMANDS)])? {
            // git asks with no commands before a large push. That needs no right to push, so nothing may follow.
            if push.updates.is_empty() && (start.len() > push.length() || body.frame().await.is_some()) {
                return Err("this push has data but no commands");
            }
            return Ok((push, start.into()));
        }
        if start.len() > MAX_COMMANDS {
            return Err("the commands of this push are over 1 MiB; push fewer refs at once");
        }
    }
}

fn packet(payload: &[u8]) -> Vec<u8> {
    [format!("{:04x}", payload.len() + 4).as_bytes(), payload].concat()
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// git-check-ref-format(1), as far as it decides which ref a name means.
fn is_ref(name: &str) -> bool {
    let has_odd_part = name.split('/').any(|part| part.is_empty() || part.starts_with('.'));
    !has_odd_part
        && !name.contains("..")
        && !name.contains(|c: char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(lines: &[&str]) -> Vec<u8> {
        let spelled = |line: &&str| {
            packet(line.replace("ID", &"a".repeat(40)).replace("ZERO", &"0".repeat(40)).as_bytes())
        };
        lines.iter().flat_map(spelled).chain(*b"0000PACK").collect()
    }

    #[test]
    fn every_command_is_read_and_only_once_it_is_whole() {
        let bytes = request(&[
            "shallow ID\n",
            "ZERO ID refs/heads/a\0 report-status side-band-64k",
            "ID ZERO refs/heads/b\n",
        ]);
        let mut push = Push::default();
        assert_eq!(
            (0..bytes.len()).find(|length| push.read_on(&bytes[..*length]).unwrap()),
            Some(bytes.len() - 4)
        );
        let updates: Vec<_> = push.updates.iter().map(|update| (&*update.name, update.deletes)).collect();
        assert_eq!(updates, [("refs/heads/a", false), ("refs/heads/b", true)]);
        let report = push.refusal(&["x".into(), "y".into()]).unwrap();
        assert_eq!(report, b"0043\x01000eunpack ok\n0016ng refs/heads/a x\n0016ng refs/heads/b y\n00000000");
    }

    #[test]
    fn a_report_has_the_form_that_receive_pack_would_give_it() {
        let cases = [
            ("report-status-v2 side-band-64k", Some("002d\x01")),
            ("report-status side-band", Some("000eu")),
            ("report-status agent=side-band-64k", Some("000eu")),
            ("agent=report-status", None),
        ];
        for (capabilities, start) in cases {
            let mut push = Push::default();
            push.read_on(&request(&[&format!("ID ID refs/heads/a\0{capabilities}")])).unwrap();
            let report = push.refusal(&["x".into()]).map(|report| report[..5].to_vec());
            assert_eq!(report, start.map(Vec::from), "{capabilities}");
        }
    }

    #[test]
    fn what_a_server_could_read_otherwise_is_refused() {
        let lines = [
            "ID ID refs/heads/a/../main",
            "ID ID refs/heads/a refs/heads/main",
            "ID ID refs/heads/a\nID",
            "ID 1 refs/a",
            "push-cert\0x",
            "ID ID ",
        ];
        assert!(lines.iter().all(|line| Push::default().read_on(&request(&[line])).is_err()));
        assert!(
            [b"0001", b"0004", b"+010", b"ffff", b"PACK"]
                .iter()
                .all(|bytes| Push::default().read_on(*bytes).is_err())
        );
    }

    #[test]
    fn a_refs_name_is_bounded() {
        let read =
            |length| Push::default().read_on(&request(&[&format!("ID ID refs/{}", "a".repeat(length - 5))]));
        assert_eq!(read(MAX_REF), Ok(true));
        assert!(read(MAX_REF + 1).unwrap_err().contains("over 1024 bytes"));
    }
}
