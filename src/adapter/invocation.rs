//! Turns what a caller wants of an adapter into the command and the policy layer that do it.

use std::collections::BTreeMap;

use super::{
    Adapter,
    error::{InvocationError, MAX_MODEL},
    mcp,
};
use crate::model::{AgentSpec, Capability, Env, McpServer, Policy, Purpose, Resume, Stream};

#[derive(Default)]
pub struct InvocationRequest {
    pub purpose: Purpose,
    pub prompt: Option<String>,
    pub model: Option<String>,
    pub resume: Option<Resume>,
    pub args: Vec<String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub open_stdin: bool,
    /// Whether `args` are the whole command line.
    pub passthrough: bool,
    /// The variables that the request sets or passes by name.
    pub variables: Vec<String>,
    pub cwd: String,
    /// Random, for the id of a new session.
    pub entropy: [u8; 16],
    /// Whether the run has pinfold's sandbox around it.
    pub confined: bool,
}

pub struct Invocation {
    pub command: Vec<String>,
    /// The adapter's needs.
    pub layer: Policy,
    /// For the run's `TMPDIR`, by name.
    pub files: Env,
    pub assignment: AgentSpec,
    pub warnings: Vec<String>,
}

pub fn invoke(adapter: &Adapter, request: InvocationRequest) -> Result<Invocation, InvocationError> {
    check(adapter, &request)?;
    let stream = stream_of(adapter, &request);
    let InvocationRequest {
        purpose,
        prompt,
        model,
        resume,
        args,
        mcp_servers,
        open_stdin,
        passthrough,
        variables,
        cwd,
        entropy,
        confined,
    } = request;
    let by_acp = stream != adapter.stream;
    let mut mcp = mcp::render(stream, &mcp_servers)?;
    let has_own_log = [&adapter.env, &mcp.env].iter().any(|env| env.get(mcp::LOG_VARIABLE).is_some())
        || variables.iter().any(|name| name == mcp::LOG_VARIABLE);
    if stream == Stream::Codex && purpose == Purpose::Work && !mcp_servers.is_empty() && !has_own_log {
        mcp::ask_codex_for_failures(&mut mcp);
    }
    let fill = |template: &Option<Vec<String>>, value: Option<&String>| -> Vec<String> {
        let filled = |(words, value): (&Vec<String>, &String)| {
            words.iter().map(|word| word.replace("{}", value)).collect()
        };
        template.as_ref().zip(value).map(filled).unwrap_or_default()
    };
    let listed = |words: &Option<Vec<String>>| words.clone().unwrap_or_default();
    let unguarded = if confined { adapter.unguarded.clone() } else { Vec::new() };
    let options = [mcp.args, unguarded, fill(&adapter.model, model.as_ref()), args.clone()].concat();
    let resuming = fill(&adapter.resume, resume.as_ref().map(|resume| &resume.session_id));
    let names_session =
        adapter.session.is_some() && purpose == Purpose::Work && resume.is_none() && !passthrough;
    let new_session = names_session.then(|| uuid(entropy));
    let words = match purpose {
        _ if passthrough => args.clone(),
        Purpose::Probe => adapter.version.clone().unwrap_or(vec!["--version".into()]),
        Purpose::Login => {
            let is_kept = |word: &String| args.is_empty() || !word.starts_with('-');
            listed(&adapter.login).into_iter().filter(is_kept).chain(args.clone()).collect()
        }
        Purpose::Interactive => {
            let quoted = confined.then(|| serde_json::Value::from(cwd).to_string());
            let (trust, prompt) =
                (fill(&adapter.trust, quoted.as_ref()), fill(&adapter.prompt, prompt.as_ref()));
            [listed(&adapter.interactive), trust, options, resuming, prompt].concat()
        }
        Purpose::Work if by_acp => [listed(&adapter.acp), options].concat(),
        Purpose::Work => {
            let turns = if open_stdin { listed(&adapter.turns) } else { Vec::new() };
            [adapter.headless.clone(), turns, fill(&adapter.session, new_session.as_ref()), options, resuming]
                .concat()
        }
    };

    let mut layer = Policy::default();
    layer.files.read = adapter.read.clone();
    layer.env.set = adapter.env.clone();
    if confined && !passthrough {
        layer.env.set.0.extend(adapter.unguarded_env.0.clone());
    }
    layer.env.set.0.extend(mcp.env.0);
    if purpose != Purpose::Probe {
        layer.env.pass = adapter.pass.clone();
        layer.network.allow = adapter.hosts.clone();
    }
    if matches!(purpose, Purpose::Work | Purpose::Interactive) {
        layer.network.meter =
            adapter.hosts.iter().filter(|host| !adapter.unmetered.contains(host)).cloned().collect();
    }
    if matches!(purpose, Purpose::Login | Purpose::Interactive) {
        layer.network.allow.extend_from_slice(&adapter.login_hosts);
    }
    if passthrough {
        adapter.passthrough.amend(&mut layer, confined);
    }
    if purpose == Purpose::Login && adapter.login_listens {
        layer.network.listen = Some(true);
    }
    let assignment = AgentSpec {
        adapter: adapter.name.clone(),
        agent: None,
        purpose,
        stream: if is_read(stream, purpose, passthrough) { stream } else { Stream::Text },
        passthrough,
        takes_turns: stream == Stream::Acp || open_stdin && adapter.turns.is_some(),
        model,
        prompt,
        resume,
        named_session_usage: None,
        new_session,
        title: None,
        prompt_logs: if purpose == Purpose::Interactive { adapter.prompt_logs.clone() } else { Vec::new() },
        unguarded: confined,
        keys: adapter.keys.clone(),
        logins: adapter.logins.clone(),
        // Signing in may have to change them, and no model is at work.
        settings: if purpose == Purpose::Login { BTreeMap::new() } else { adapter.settings.clone() },
        layout: adapter.layout.filter(|_| purpose != Purpose::Login),
        settings_from: None,
        settings_warning: None,
        project: None,
        side_hosts: adapter.side_hosts.clone(),
        install: adapter.install.clone(),
        refuses_root: adapter.refuses_root,
    };
    let command = [vec![adapter.program.clone()], adapter.args.clone(), words].concat();
    Ok(Invocation { command, layer, files: mcp.files, assignment, warnings: Vec::new() })
}

/// Gemini takes MCP servers over ACP. Otherwise it takes them only from files that root owns, or that outlast the run.
fn stream_of(adapter: &Adapter, request: &InvocationRequest) -> Stream {
    match adapter.stream {
        Stream::Gemini if !request.mcp_servers.is_empty() => Stream::Acp,
        own => own,
    }
}

/// Whether a keeper makes events of the CLI's output. It follows ACP only as the client.
fn is_read(stream: Stream, purpose: Purpose, passthrough: bool) -> bool {
    match purpose {
        Purpose::Work | Purpose::Interactive if passthrough => stream != Stream::Acp,
        other => other == Purpose::Work,
    }
}

/// Of version 4.
fn uuid(mut bytes: [u8; 16]) -> String {
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn check(adapter: &Adapter, request: &InvocationRequest) -> Result<(), InvocationError> {
    if adapter.program.is_empty() {
        return Err(InvocationError::NoProgram(adapter.name.clone()));
    }
    if request.passthrough {
        return Ok(());
    }
    let (capabilities, interactive) = (adapter.capabilities(), request.purpose == Purpose::Interactive);
    let lacks = |capability| !capabilities.contains(&capability);
    let has_servers = !request.mcp_servers.is_empty();
    // Nothing is known of how a CLI that only prints text reads its stdin.
    let reads_to_the_end =
        lacks(Capability::Turns) && !matches!(stream_of(adapter, request), Stream::Text | Stream::Acp);
    let unsupported = [
        (request.purpose == Purpose::Login && lacks(Capability::Login), "sign in; pass its key with -e NAME"),
        (
            interactive && lacks(Capability::Interactive),
            "work interactively; give it a prompt, and no terminal",
        ),
        (
            interactive && request.prompt.is_some() && adapter.prompt.is_none(),
            "take a prompt with a terminal",
        ),
        (interactive && has_servers && adapter.stream == Stream::Gemini, "take mcpServers with a terminal"),
        (request.model.is_some() && lacks(Capability::Model), "choose a model; pass its own flag after --"),
        (request.resume.is_some() && lacks(Capability::Resume), "resume a run"),
        (has_servers && lacks(Capability::McpServers), "take mcpServers"),
        (
            request.purpose == Purpose::Work && request.open_stdin && reads_to_the_end,
            "take openStdin, since it starts work only when its stdin is closed; give it a prompt, and resume the run for each further one",
        ),
    ];
    if let Some((_, what)) = unsupported.into_iter().find(|(asked, _)| *asked) {
        return Err(InvocationError::Unable(adapter.name.clone(), what));
    }
    if request
        .model
        .as_ref()
        .is_some_and(|model| !(1..=MAX_MODEL).contains(&model.len()) || model.starts_with('-'))
    {
        return Err(InvocationError::Model);
    }
    let has_prompt = request.prompt.as_ref().is_some_and(|prompt| !prompt.trim().is_empty());
    if request.purpose == Purpose::Work && !has_prompt && !request.open_stdin {
        return Err(InvocationError::NoPrompt(adapter.name.clone()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{super::catalogue::tests::catalogue, *};
    use crate::model::Usage;

    fn line(name: &str, request: InvocationRequest) -> String {
        let found = catalogue("adapters.plain = { program = 'tool', args = ['-q'] }").unwrap();
        invoke(found.adapter(name).unwrap(), request)
            .map_or_else(|error| error.to_string(), |it| it.command.join(" "))
    }

    fn work() -> InvocationRequest {
        InvocationRequest { prompt: Some("--hi".into()), confined: true, ..InvocationRequest::default() }
    }

    #[test]
    fn the_guards_of_a_cli_are_off_only_inside_the_sandbox() {
        for (name, flag) in [
            ("claude", "--dangerously-skip-permissions"),
            ("codex", "--dangerously-bypass-approvals-and-sandbox"),
            ("gemini", "--yolo"),
            ("opencode", "--auto"),
            ("copilot", "--allow-all"),
        ] {
            assert!(line(name, work()).contains(flag) && !line(name, work()).contains("--hi"));
            assert!(!line(name, InvocationRequest { confined: false, ..work() }).contains(flag));
        }
    }

    #[test]
    fn each_wish_is_spelled_as_the_cli_takes_it_or_is_refused() {
        let resume = || {
            Some(Resume {
                run: "0".repeat(16).parse().unwrap(),
                session_id: "s1".into(),
                usage: Usage::default(),
            })
        };
        let model = |name: &str| InvocationRequest { model: Some(name.into()), ..work() };
        let cases = [
            (
                "codex",
                InvocationRequest { resume: resume(), args: vec!["--oss".into()], ..model("m") },
                "-m m --oss resume s1",
            ),
            ("copilot", InvocationRequest { resume: resume(), ..work() }, "--resume=s1"),
            (
                "claude",
                InvocationRequest { purpose: Purpose::Interactive, confined: false, ..work() },
                "claude -- --hi",
            ),
            ("claude", InvocationRequest { purpose: Purpose::Login, ..work() }, "claude auth login"),
            ("copilot", work(), "--session-id=00000000-0000-4000-8000-000000000000 --allow-all"),
            (
                "codex",
                InvocationRequest { purpose: Purpose::Interactive, cwd: "/a \"b".into(), ..work() },
                r#"projects={"/a \"b"={trust_level="trusted"}} --dangerously-bypass-approvals-and-sandbox -- --hi"#,
            ),
            (
                "codex",
                InvocationRequest { purpose: Purpose::Interactive, confined: false, ..work() },
                "codex -- --hi",
            ),
            ("plain", work(), "tool -q"),
            ("plain", model("m"), "pass its own flag after --"),
            ("plain", InvocationRequest { resume: resume(), ..work() }, "cannot resume a run"),
            ("claude", model("--evil"), "does not start with a hyphen"),
            ("claude", InvocationRequest { prompt: Some(" \n".into()), ..work() }, "to work interactively"),
            (
                "codex",
                InvocationRequest { open_stdin: true, ..work() },
                "resume the run for each further one",
            ),
            ("plain", InvocationRequest { open_stdin: true, ..work() }, "tool -q"),
            ("acp", work(), "under [adapters.acp] in config.toml"),
        ];
        for (name, request, end) in cases {
            let line = line(name, request);
            assert!(line.ends_with(end), "{line}");
        }
    }
}
