//! Copes with a CLI that runs the agent's commands in a sandbox of its own.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::arguments::values;
use crate::{
    cli::Failure,
    model::{CommandLineInfo, Mode, Policy, RunRequest, SettingsSource, Stream},
    policy::parse::MAX_FILE,
    sys::disk,
};

const CODEX_READ_ONLY: &str = "read-only";
const CODEX_UNCONFINED: &str = "danger-full-access";
const CODEX_BYPASS: [&str; 2] = ["--dangerously-bypass-approvals-and-sandbox", "--yolo"];

/// Lets the CLI's sandbox start where it can, and otherwise puts pinfold's in its place. Returns what to tell the user.
pub fn make_room(
    cli: &CommandLineInfo,
    request: &mut RunRequest,
    args: &mut Vec<String>,
    layer: &mut Policy,
) -> Result<Option<String>, Failure> {
    match cli.stream {
        Stream::Claude if claude_wants_one(cli, request, args) => {
            // Its rules are finer than a mode, so nothing can take its place.
            if !cli.can_nest {
                return Err(Failure::Usage(
                    "claude's settings turn on its own sandbox, which cannot start inside this daemon's; \
                     pass --settings '{\"sandbox\": {\"enabled\": false}}' to rely on pinfold's"
                        .into(),
                ));
            }
            layer.sandbox.nested = Some(true);
        }
        Stream::Codex if !args.iter().any(|word| CODEX_BYPASS.contains(&&**word)) => {
            let mode = codex_mode(cli, request, args);
            if mode != CODEX_UNCONFINED {
                if !cli.can_nest {
                    return Ok(Some(replace_codex_sandbox(cli, request, args, mode == CODEX_READ_ONLY)));
                }
                layer.sandbox.nested = Some(true);
            }
        }
        _ => {}
    }
    Ok(None)
}

fn text_of(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let text = String::from_utf8(disk::read_limited(path, MAX_FILE).ok()?).ok()?;
    Some(text.trim_start_matches('\u{feff}').into())
}

/// The user's own `file` of settings, if the run gets it. `variable` moves the CLI's directory from `in_home`.
fn user_settings(request: &RunRequest, variable: &str, in_home: &str, file: &str) -> Option<String> {
    if request.settings == Some(SettingsSource::None) {
        return None;
    }
    let directory = match request.caller_env.get(variable) {
        Some(named) => PathBuf::from(named),
        None => Path::new(request.caller_env.get("HOME")?).join(in_home),
    };
    text_of(&directory.join(file))
}

fn claude_wants_one(cli: &CommandLineInfo, request: &RunRequest, args: &[String]) -> bool {
    let mut texts = Vec::from_iter(user_settings(request, "CLAUDE_CONFIG_DIR", ".claude", "settings.json"));
    for file in [".claude/settings.json", ".claude/settings.local.json"] {
        texts.extend(text_of(&request.cwd.join(file)));
    }
    for value in values(args, &["--settings".into()], &cli.flags) {
        texts.push(text_of(&request.cwd.join(value.text(args))).unwrap_or(value.text(args).into()));
    }
    let says = |text: &String| text.parse::<Value>().ok()?["sandbox"]["enabled"].as_bool();
    texts.iter().rev().find_map(says).unwrap_or(false)
}

fn codex_mode_flags() -> [String; 2] {
    ["--sandbox", "-s"].map(String::from)
}

fn codex_mode(cli: &CommandLineInfo, request: &RunRequest, args: &[String]) -> String {
    let flagged = values(args, &codex_mode_flags(), &cli.flags).pop().map(|it| it.text(args).to_owned());
    let overridden =
        values(args, &["--config".into(), "-c".into()], &cli.flags).iter().rev().find_map(|value| {
            let (key, mode) = value.text(args).split_once('=')?;
            (key.trim() == "sandbox_mode").then(|| mode.trim_matches([' ', '"', '\'']).to_owned())
        });
    let configured = || {
        let config: toml::Table =
            user_settings(request, "CODEX_HOME", ".codex", "config.toml")?.parse().ok()?;
        Some(config.get("sandbox_mode")?.as_str()?.to_owned())
    };
    let is_unattended = args.iter().any(|word| matches!(&**word, "exec" | "e" | "review"));
    let default = if is_unattended { CODEX_READ_ONLY } else { "workspace-write" };
    flagged.or(overridden).or_else(configured).unwrap_or(default.into())
}

fn replace_codex_sandbox(
    cli: &CommandLineInfo,
    request: &mut RunRequest,
    args: &mut Vec<String>,
    is_read_only: bool,
) -> String {
    let flags = codex_mode_flags();
    let given = values(args, &flags, &cli.flags);
    for value in &given {
        value.replace(args, CODEX_UNCONFINED);
    }
    if given.is_empty() {
        args.insert(0, format!("--sandbox={CODEX_UNCONFINED}"));
    }
    let replaced = "codex's own sandbox cannot start inside this daemon's, so pinfold's takes its place";
    if !is_read_only {
        return replaced.into();
    }
    request.mode = Some(Mode::Review);
    format!("{replaced}, with a read-only workspace; `--sandbox workspace-write` makes it writable")
}
