//! Causes that only Seatbelt has. It tells nobody what it refused, so they are read from the run's error output.

use super::case::{Case, RunFinding, excerpt, text_of};
use crate::model::{EventKind, Protection};

struct Symptom {
    /// In lower case. A text that has any of these shows it.
    signs: &'static [&'static str],
    /// A run with this gap was not held back in this way.
    unless: Option<Protection>,
    cause: &'static str,
    remedy: &'static str,
}

const SYMPTOMS: [Symptom; 3] = [
    Symptom {
        signs: &[
            "listen eperm",
            "connect eperm 127.0.0.1",
            "connect eperm ::1",
            "bind: operation not permitted",
            "operation not permitted - bind",
            "socketexception: operation not permitted",
            "error while attempting to bind on address",
            "in server_bind",
            "is port 0 in use",
            "failed to start oauth callback server",
        ],
        unless: Some(Protection::HostPorts),
        cause: "on macOS, a run can use no port of localhost that its policy does not open",
        remedy: "name its server's port in network.publish, or the host's in network.forward; or set network.listen = true \
                 in a policy, which opens every port of this Mac to the run",
    },
    Symptom {
        signs: &["certificate is not trusted", "x509: osstatus"],
        unless: None,
        cause: "a program asked macOS about a certificate, and macOS does not know the run's own authority",
        remedy: "use a build of the program by Go 1.27 or later, or pass the token with -e NAME and not as a credential",
    },
    Symptom {
        signs: &["sandbox_apply: operation not permitted"],
        unless: None,
        cause: "a program tried to start a sandbox of its own, which macOS does not allow inside another",
        remedy: "turn that sandbox off, as with `swift build --disable-sandbox`",
    },
];

pub fn limit(case: &Case) -> Option<RunFinding> {
    let sandbox = &case.run.sandbox;
    if sandbox.backend != "seatbelt" {
        return None;
    }
    let failed = case.events.iter().rev().filter(|event| {
        matches!(event.kind, EventKind::ToolFinished { ok: false, .. } | EventKind::Result { ok: false, .. })
    });
    for (text, event) in case.stderr().into_iter().chain(failed.map(|event| (text_of(event), event))) {
        for line in text.lines() {
            if let Some(Symptom { cause, remedy, .. }) = symptom_in(line)
                .filter(|symptom| symptom.unless.is_none_or(|gap| !sandbox.gaps.contains(&gap)))
            {
                let summary = format!("{cause}; this is inferred from {:?}", excerpt(line));
                return Some(
                    RunFinding::environment(summary).with_evidence([event]).with_remedy(*remedy).inferred(),
                );
            }
        }
    }
    None
}

fn symptom_in(line: &str) -> Option<&'static Symptom> {
    let line = line.to_lowercase();
    SYMPTOMS.iter().find(|symptom| symptom.signs.iter().any(|sign| line.contains(sign)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_programs_way_of_complaining_leads_to_its_remedy() {
        for (line, remedy) in [
            ("Error: listen EPERM: operation not permitted 127.0.0.1", "network.listen"),
            ("listen tcp 127.0.0.1:0: bind: operation not permitted", "network.listen"),
            (r#"  File "socketserver.py", line 466, in server_bind"#, "network.listen"),
            ("x509: “api.github.com” certificate is not trusted", "Go 1.27"),
            ("sandbox-exec: sandbox_apply: Operation not permitted", "--disable-sandbox"),
        ] {
            assert!(super::symptom_in(line).unwrap().remedy.contains(remedy), "{line}");
        }
        assert!(super::symptom_in("touch: bind.c: Operation not permitted").is_none());
    }
}
