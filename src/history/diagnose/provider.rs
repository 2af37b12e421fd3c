//! Causes at the model's provider, as the CLI reports them. No two CLIs use the same words or exit codes.

use super::case::{Case, RunFinding, excerpt, text_of};
use crate::model::{Concern, EventKind, is_routine_log};

/// Words and HTTP statuses in an error, what they mean, and the remedy. `{}` is the adapter, and `{on}`
/// the way to go on.
const SYMPTOMS: [(&[&str], &str, &str); 12] = [
    (&["model not found"], "does not know the model", "check --model, and that its provider's key is set"),
    (
        &["max_budget", "maximum budget"],
        "reached a limit of its own, on what it may spend",
        "raise the limit with --max-budget-usd, or {on}",
    ),
    (
        &[
            "max_turns",
            "maximum number of turns",
            "turnlimit",
            "max session turns",
            "max_turn_requests",
            "maximum session turns",
            "max_tokens",
        ],
        "reached a limit of its own",
        "raise the limit in the CLI's arguments, or {on}",
    ),
    (
        &[
            "no conversation found",
            "no rollout found",
            "session not found",
            "invalid session",
            "no previous sessions",
        ],
        "did not find the session to resume",
        "resume the session in the workspace where it began, or start a new session",
    ),
    (
        &["certificate", "self-signed", "self signed"],
        "does not trust its provider's certificate",
        "check the base URL, and give the CLI the CA in SSL_CERT_FILE and NODE_EXTRA_CA_CERTS",
    ),
    (
        &[
            "401",
            "403",
            "api key",
            "api_key",
            "unauthorized",
            "authentication",
            "not logged in",
            "auth method",
            "credential",
        ],
        "has no credential that its provider accepts",
        "set a valid key, or sign in again with `pinfold login {}`; `pinfold adapters --json` lists the variables that can hold the key",
    ),
    (
        &["429", "402", "rate limit", "rate_limit", "quota", "credit balance", "usage limit"],
        "has met its provider's rate limit or quota",
        "wait, or raise the quota, and {on}",
    ),
    (
        &["context window", "context length", "prompt is too long", "too many tokens"],
        "has outgrown the model's context",
        "start a new session with a smaller task, or choose another --model",
    ),
    (
        &[
            "500",
            "502",
            "503",
            "504",
            "529",
            "overloaded",
            "internal server error",
            "server_error",
            "stream error",
            "high demand",
        ],
        "gets errors from its provider, or cannot reach it",
        "check the provider's status and the host's own network, and try again",
    ),
    (
        &[
            "fetch failed",
            "waiting for network",
            "connection error",
            "connection refused",
            "stream disconnected",
            "reconnecting",
        ],
        "cannot reach its provider",
        "check the base URL and the host's own network; a provider on this host needs --allow-host 127.0.0.1:PORT",
    ),
    (
        &["unknown option", "unknown argument", "unexpected argument"],
        "does not take its arguments",
        "check the arguments after --, and `args` in config.toml, against `{} --help`",
    ),
    (&["400", "404", "422"], "had its request refused by its provider", "check --model and the base URL"),
];

/// Signs that a CLI also prints when all is well, as in "Loaded cached credentials". On stderr they need a word
/// of `COMPLAINTS` beside them.
const TOPICS: [&str; 7] =
    ["credential", "authentication", "auth method", "api key", "api_key", "certificate", "quota"];
const COMPLAINTS: &str = "error failed failure invalid incorrect bad no not missing must please required unable cannot \
                          expired exceeded exhausted rejected denied insufficient";

pub fn error(case: &Case) -> Option<RunFinding> {
    let adapter = case.run.adapter.as_ref()?;
    let result = case.last(|kind| matches!(kind, EventKind::Result { .. }));
    let result = result.filter(|event| matches!(event.kind, EventKind::Result { ok: false, .. }));
    let retry = case.warning(Concern::Retry).filter(|event| event.seq > case.last_work());
    // Some say it only there, where a stack trace has numbers that mean nothing.
    let stderr = case.since_last_work().stderr();
    // The 403 for a host that the CLI can do without is the proxy's, and not the provider's.
    let side_hosts = case.run.denials.iter().map(|it| &it.denial).filter(|denial| denial.incidental);
    let side_hosts: Vec<_> =
        side_hosts.filter_map(|denial| Some(denial.target.rsplit_once(':')?.0)).collect();
    let stderr = stderr.iter().flat_map(|(text, event)| {
        let lines = text
            .lines()
            .rev()
            .filter(|line| !line.trim_start().starts_with("at ") && !line.contains("WebSocket"))
            // An MCP server's refusal is not the provider's.
            .filter(|line| !is_routine_log(line) && !line.contains("codex_mcp"))
            .filter(|line| !side_hosts.iter().any(|host| line.contains(host)));
        lines.take(50).map(move |line| (line.to_owned(), *event))
    });
    let mut said = result.into_iter().chain(retry).map(|event| (text_of(event), event)).chain(stderr);
    said.find_map(|(text, event)| {
        let lower = text.to_lowercase();
        let complains = !matches!(event.kind, EventKind::Stderr(_))
            || lower
                .split(|c: char| !c.is_alphabetic())
                .any(|word| COMPLAINTS.split(' ').any(|it| it == word));
        let shows = |sign: &&str| has(&lower, sign) && (complains || !TOPICS.contains(sign));
        let (_, meaning, remedy) = SYMPTOMS.iter().find(|(signs, ..)| signs.iter().any(shows))?;
        let summary = format!("{adapter} {meaning}: {}", excerpt(&text));
        Some(
            RunFinding::environment(summary)
                .with_evidence([event])
                .with_remedy(remedy.replace("{}", adapter).replace("{on}", &case.how_to_continue()))
                .inferred(),
        )
    })
}

/// A status must stand alone, and not be part of a time, a port or an id.
fn has(text: &str, sign: &str) -> bool {
    match sign.parse::<u16>() {
        Ok(_) => text
            .split([' ', '(', ')', '[', ']', '{', '}', ',', '"'])
            .any(|word| word.trim_matches([':', '.']) == sign),
        Err(_) => text.contains(sign),
    }
}
