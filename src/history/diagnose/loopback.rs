//! A cause in the network: a run's localhost is its own, so a server on the host's seems to be down.

use super::case::{Case, RunFinding, excerpt};
use crate::model::Protection;

/// In lower case.
const REFUSALS: [&str; 6] = [
    "refused",
    "failed to connect",
    "connect call failed",
    "can't connect",
    "cannot connect",
    "could not connect",
];
const NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

pub fn refused_port(case: &Case) -> Option<RunFinding> {
    if !case.run.sandbox.enforced.contains(&Protection::Network) {
        return None;
    }
    case.lines_with(&REFUSALS).into_iter().find_map(|(line, event)| {
        let port = port_in(&line)?;
        let summary = format!(
            "the run printed {:?}, and a run reaches only those ports of the host's localhost that a rule names",
            excerpt(&line)
        );
        let remedy = format!(
            "to reach the host's server: --allow-host localhost:{port}, or in a policy: network.allow = \
             [\"localhost:{port}\"]. If the run has that rule, or the server is the run's own, check that the server is up"
        );
        Some(RunFinding::environment(summary).with_evidence([event]).with_remedy(remedy).inferred())
    })
}

/// The port that follows a name for loopback. A name may be followed by its address, so the last one counts.
fn port_in(line: &str) -> Option<u16> {
    let names = NAMES.iter().flat_map(|name| line.match_indices(name));
    let ports = names.filter_map(|(at, name)| {
        let rest = line[at + name.len()..].strip_prefix([':', ' ', '\'', '"', ')', ']', '|', ','])?;
        let mut words = rest.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        Some((at, words.find(|word| *word != "port")?.parse::<u16>().ok()?))
    });
    ports.max().map(|(_, port)| port)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_port_is_found_in_each_programs_way_of_complaining() {
        for line in [
            "curl: (7) Failed to connect to localhost port 5544 after 0 ms: Couldn't connect to server",
            "connection to server at \"localhost\" (::1), port 5544 failed: Connection refused",
            "Error: connect ECONNREFUSED 127.0.0.1:5544",
            "dial tcp [::1]:5544: connect: connection refused",
            "HTTPConnectionPool(host='localhost', port=5544): Max retries exceeded",
            "Connecting to localhost (localhost)|127.0.0.1|:5544... failed: Connection refused.",
        ] {
            assert_eq!(super::port_in(line), Some(5544), "{line}");
        }
        assert_eq!(super::port_in("connect ECONNREFUSED 127.0.0.12:80"), None);
    }
}
