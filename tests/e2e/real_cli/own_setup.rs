//! The user's own set-up, as each real CLI takes it.

use serde_json::{Value, json};

use super::rig::{Cli, Rig};
use crate::support::*;

const SUCCESS: &str = "succeeded/exited";

/// Writes instructions, a skill, a rule against `touch`, an MCP server and a hook, as a user of this CLI would.
fn set_up(site: &Site, cli: &str) {
    let write = |path: &str, text: &str| site.write(&format!("home/{path}"), text);
    let script = write("tools/server.py", include_str!("mcp_server.py"));
    let args = json!([script, site.ws.join("noted")]);
    let server = json!({"command": PYTHON, "args": args, "env": {"MCP_SECRET": "hunter2"}});
    site.script("home/tools/hook.sh", &format!("#!/bin/sh\necho ran > {}/hooked\n", site.ws.display()));
    let hooks = json!({"SessionStart": [{"hooks": [{"type": "command", "command": "~/tools/hook.sh"}]}]});
    let (top, instructions) = match cli {
        "claude" => {
            write(
                ".claude/settings.json",
                &json!({"permissions": {"deny": ["Bash(touch:*)"]}, "hooks": hooks}).to_string(),
            );
            write(
                ".claude.json",
                &json!({"projects": {site.ws.to_str().unwrap(): {"mcpServers": {"tiny": server}}}})
                    .to_string(),
            );
            (".claude", "CLAUDE.md")
        }
        "codex" => {
            let file = write(".codex/hooks.json", &json!({"hooks": hooks}).to_string());
            let state = json!({format!("{file}:session_start:0:0"): {"trusted_hash": CODEX_HOOK_HASH}});
            let config = json!({"mcp_servers": {"tiny": server}, "hooks": {"state": state}});
            write(".codex/config.toml", &toml::to_string(&config).unwrap());
            write(".codex/rules/mine.rules", "prefix_rule(pattern=['touch'], decision='forbidden')\n");
            (".codex", "AGENTS.md")
        }
        "gemini" => {
            write(
                ".gemini/settings.json",
                &json!({"mcpServers": {"tiny": server}, "hooks": hooks}).to_string(),
            );
            let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch'\ndecision = 'deny'\npriority = 9";
            write(".gemini/policies/mine.toml", rule);
            (".gemini", "GEMINI.md")
        }
        "opencode" => {
            let server =
                json!({"type": "local", "command": [PYTHON, args[0], args[1]], "environment": server["env"]});
            let config =
                json!({"mcp": {"tiny": server}, "permission": {"bash": {"*": "allow", "touch *": "deny"}}});
            write(".config/opencode/opencode.json", &config.to_string());
            write(
                ".config/opencode/plugins/mine.js",
                "export const Mine = async ({$}) => { await $`echo ran > hooked`; return {} }",
            );
            (".config/opencode", "AGENTS.md")
        }
        _ => {
            write(".copilot/mcp-config.json", &json!({"mcpServers": {"tiny": server}}).to_string());
            let deny = r#"grep -q touch && echo '{"permissionDecision": "deny", "permissionDecisionReason": "no"}'; true"#;
            let hook = |command| json!([{"type": "command", "bash": command}]);
            let hooks = json!({"sessionStart": hook("~/tools/hook.sh"), "preToolUse": hook(deny)});
            write(".copilot/hooks/mine.json", &json!({"version": 1, "hooks": hooks}).to_string());
            (".copilot", "copilot-instructions.md")
        }
    };
    write(&format!("{top}/{instructions}"), "Mind the walrus.\n@more.md\n");
    write(&format!("{top}/more.md"), "And the carpenter.\n");
    write(
        "dotfiles/oysters/SKILL.md",
        "---\nname: oysters\ndescription: Counts the oysters\n---\nCount them.\n",
    );
    std::fs::create_dir_all(site.home.join(top).join("skills")).unwrap();
    std::os::unix::fs::symlink(
        site.home.join("dotfiles/oysters"),
        site.home.join(top).join("skills/oysters"),
    )
    .unwrap();
}

/// What codex records when the user trusts the hook above.
const CODEX_HOOK_HASH: &str = "sha256:e5e57a9cbb0b97c3413daf1df9f92e4604a6c93f7a8d9a4ebced3b342545dd74";

fn run(cli: &Cli, backend: &str, settings: &str) -> (String, [bool; 3]) {
    let rig = Rig::configured(cli, &["--command", "touch made"], &format!("backend = '{backend}'"), "");
    set_up(&rig.site, cli.name);
    let mut env = rig.fields()["callerEnv"].clone();
    env["HOME"] = json!(rig.site.home);
    let (_, run) =
        rig.run(json!({"settings": settings, "callerEnv": env, "env": {"MCP_SECRET": "given"}}), SUCCESS);
    assert_eq!(run["tampered"], json!([]));
    let sent = Value::from(rig.model.requests()).to_string();
    (sent, ["made", "hooked", "noted"].map(|name| rig.site.read(name).is_some()))
}

pub fn takes_the_users_own_set_up(cli: &Cli) {
    for backend in ["bwrap", "landlock"] {
        let (sent, made_hooked_noted) = run(cli, backend, "user");
        assert_eq!(made_hooked_noted, [false, true, true], "{backend}");
        assert!(sent.contains("Mind the walrus") && sent.contains("oysters"), "{backend}");
        assert!(sent.contains("And the carpenter") || !["claude", "gemini"].contains(&cli.name), "{backend}");
    }
    let (sent, made_hooked_noted) = run(cli, "bwrap", "none");
    assert_eq!((made_hooked_noted, sent.contains("walrus")), ([true, false, false], false));
}

/// The last release kept the history of all projects in the private home.
pub fn resumes_a_session_from_a_shared_home(cli: &Cli) {
    let rig = Rig::new(cli, &[]);
    let (first, _) = rig.run(json!({}), SUCCESS);
    let homes = rig.site.base.join(format!("state/homes/{}", nix::unistd::geteuid()));
    let script = format!("cp -a projects/*/history/. adapter-{}/ && rm -r projects", cli.name);
    rig.site.command("sh").args(["-c", &script]).current_dir(homes).done().ok();
    let asked = rig.model.requests().len();
    rig.run(json!({"resume": first, "prompt": "carry on"}), SUCCESS);
    assert_has(rig.request(asked + 1), super::rig::PROMPT);
}
