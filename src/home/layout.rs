//! Where each CLI keeps its settings and its history, by paths from the home. A directory ends in a slash.

use crate::model::Cli;

pub struct Layout {
    /// What is in these belongs to one project, unless it is a setting or a login.
    pub directories: &'static [&'static str],
    /// What two runs of a project must share from the start, so that neither replaces the other's.
    pub history: &'static [&'static str],
    /// What the CLI makes anew in each run, and would run code from.
    pub scratch: &'static [&'static str],
    pub sessions: Sessions,
    /// The user's set-up. A file's name may start with `*`.
    pub parts: &'static [(&'static str, Kind)],
    /// Each variable that moves the user's files, the start of the paths that it moves, and what follows its value.
    pub moved_by: &'static [(&'static str, &'static str, &'static str)],
    /// The files of the CLI's login, which all projects share.
    pub logins: &'static [&'static str],
    /// The variable that names the directory of the CLI's login.
    pub login_variable: Option<&'static str>,
}

pub enum Sessions {
    /// Each match of this pattern has sessions of one project.
    Files(&'static str),
    /// One database has those of all projects.
    Database(&'static str),
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// A config that can forbid something. No run starts without it.
    Rules,
    /// A directory of such files.
    RuleDirectory,
    /// Any other config, in JSON or TOML.
    Config,
    /// Lines of `NAME=VALUE`.
    Variables,
    /// Markdown, which may import more with `@PATH`.
    Instructions,
    Directory,
    /// A directory that an installer fills, and that can be large.
    Packages,
    /// A file in which the CLI keeps both its state and settings that run code.
    State(&'static StateKeys),
}

/// Each key is a path, in which `*` stands for any name.
pub struct StateKeys {
    /// These run no code, and last from one run of a project to the next.
    pub kept: &'static [&'static str],
    /// What a run gets of the user's own file.
    pub users: &'static [&'static str],
}

pub fn of(cli: Cli) -> &'static Layout {
    match cli {
        Cli::Claude => &CLAUDE,
        Cli::Codex => &CODEX,
        Cli::Gemini => &GEMINI,
        Cli::Opencode => &OPENCODE,
        Cli::Copilot => &COPILOT,
    }
}

const CLAUDE: Layout = Layout {
    directories: &[".claude/"],
    history: &[".claude/projects/", ".claude/history.jsonl", ".cache/claude-cli-nodejs/"],
    scratch: &[
        ".claude/shell-snapshots/",
        ".claude/session-env/",
        ".claude/backups/",
        ".claude/plugins/",
        ".claude/.config.json",
        ".claude/remote-settings.json",
    ],
    sessions: Sessions::Files(".claude/projects/*"),
    parts: &[
        (".claude/settings.json", Kind::Rules),
        (".claude.json", Kind::State(&CLAUDE_STATE)),
        (".claude/keybindings.json", Kind::Config),
        (".claude/CLAUDE.md", Kind::Instructions),
        (".claude/agents/", Kind::Directory),
        (".claude/commands/", Kind::Directory),
        (".claude/hooks/", Kind::Directory),
        (".claude/output-styles/", Kind::Directory),
        (".claude/rules/", Kind::Directory),
        (".claude/scripts/", Kind::Directory),
        (".claude/skills/", Kind::Directory),
        (".claude/themes/", Kind::Directory),
        (".claude/workflows/", Kind::Directory),
        (".claude/plugins/cache/", Kind::Packages),
        (".claude/plugins/marketplaces/", Kind::Packages),
        (".claude/plugins/installed_plugins.json", Kind::Config),
        (".claude/plugins/known_marketplaces.json", Kind::Config),
    ],
    moved_by: &[("CLAUDE_CONFIG_DIR", ".claude", ""), ("CLAUDE_CONFIG_DIR", ".claude.json", "/.claude.json")],
    logins: &[".claude/.credentials.json"],
    login_variable: Some("CLAUDE_SECURESTORAGE_CONFIG_DIR"),
};

const CLAUDE_STATE: StateKeys = StateKeys {
    kept: &[
        "hasCompletedOnboarding",
        "lastOnboardingVersion",
        "lastReleaseNotesSeen",
        "firstStartTime",
        "numStartups",
        "tipsHistory",
        "theme",
        "editorMode",
        "userID",
        "oauthAccount",
        "primaryApiKey",
        "customApiKeyResponses",
        "projects/*/hasTrustDialogAccepted",
        "projects/*/hasCompletedProjectOnboarding",
        "projects/*/hasClaudeMdExternalIncludesApproved",
        "projects/*/hasClaudeMdExternalIncludesWarningShown",
    ],
    users: &[
        "hasCompletedOnboarding",
        "lastOnboardingVersion",
        "theme",
        "editorMode",
        "verbose",
        "autoCompactEnabled",
        "preferredNotifChannel",
        "mcpServers",
        "projects/*/mcpServers",
        "projects/*/disabledMcpServers",
        "projects/*/enabledMcpServers",
        "projects/*/disabledMcpjsonServers",
        "projects/*/enabledMcpjsonServers",
        "projects/*/allowedTools",
        "projects/*/hasTrustDialogAccepted",
        "projects/*/hasClaudeMdExternalIncludesApproved",
    ],
};

const CODEX: Layout = Layout {
    directories: &[".codex/"],
    history: &[
        ".codex/sessions/",
        ".codex/archived_sessions/",
        ".codex/history.jsonl",
        ".codex/session_index.jsonl",
    ],
    scratch: &[".codex/tmp/", ".codex/shell_snapshots/", ".codex/plugins/", ".codex/managed_config.toml"],
    sessions: Sessions::Files(".codex/sessions/*/*/*/*"),
    parts: &[
        (".codex/.env", Kind::Variables),
        (".codex/config.toml", Kind::Rules),
        (".codex/*.config.toml", Kind::Rules),
        (".codex/hooks.json", Kind::Rules),
        (".codex/rules/", Kind::RuleDirectory),
        (".codex/AGENTS.md", Kind::Instructions),
        (".codex/AGENTS.override.md", Kind::Instructions),
        (".codex/agents/", Kind::Directory),
        (".codex/hooks/", Kind::Directory),
        (".codex/prompts/", Kind::Directory),
        (".codex/skills/", Kind::Directory),
        (".codex/plugins/cache/", Kind::Packages),
        (".agents/plugins/", Kind::Directory),
        (".agents/skills/", Kind::Directory),
    ],
    moved_by: &[("CODEX_HOME", ".codex", "")],
    logins: &[".codex/auth.json", ".codex/.credentials.json"],
    login_variable: None,
};

const GEMINI: Layout = Layout {
    directories: &[".gemini/"],
    history: &[".gemini/tmp/", ".gemini/history/"],
    scratch: &[],
    sessions: Sessions::Files(".gemini/tmp/*"),
    parts: &[
        (".gemini/.env", Kind::Variables),
        (".gemini/settings.json", Kind::Rules),
        (".gemini/policies/", Kind::RuleDirectory),
        (".gemini/keybindings.json", Kind::Config),
        (".gemini/mcp-server-enablement.json", Kind::Rules),
        (".gemini/trustedFolders.json", Kind::Config),
        (".gemini/GEMINI.md", Kind::Instructions),
        // A common value of `context.fileName`.
        (".gemini/AGENTS.md", Kind::Instructions),
        (".gemini/agents/", Kind::Directory),
        (".gemini/commands/", Kind::Directory),
        (".gemini/extensions/", Kind::Directory),
        (".gemini/hooks/", Kind::Directory),
        (".gemini/skills/", Kind::Directory),
        (".agents/skills/", Kind::Directory),
    ],
    moved_by: &[("GEMINI_CLI_HOME", ".gemini", "/.gemini"), ("GEMINI_CLI_HOME", ".agents", "/.agents")],
    logins: &[".gemini/oauth_creds.json", ".gemini/gemini-credentials.json", ".gemini/google_accounts.json"],
    login_variable: None,
};

const OPENCODE: Layout = Layout {
    directories: &[".local/share/opencode/"],
    history: &[
        ".local/share/opencode/opencode.db",
        ".local/share/opencode/log/",
        ".local/share/opencode/snapshot/",
        ".local/state/opencode/",
    ],
    scratch: &[".config/opencode/", ".opencode/"],
    sessions: Sessions::Database(".local/share/opencode/opencode.db"),
    parts: &[
        (".config/opencode/config.json", Kind::Rules),
        (".config/opencode/opencode.json", Kind::Rules),
        (".config/opencode/opencode.jsonc", Kind::Rules),
        (".opencode/opencode.json", Kind::Rules),
        (".opencode/opencode.jsonc", Kind::Rules),
        (".config/opencode/tui.json", Kind::Config),
        (".config/opencode/package.json", Kind::Config),
        (".config/opencode/package-lock.json", Kind::Config),
        (".config/opencode/AGENTS.md", Kind::Instructions),
        (".config/opencode/agent/", Kind::Directory),
        (".config/opencode/agents/", Kind::Directory),
        (".config/opencode/command/", Kind::Directory),
        (".config/opencode/commands/", Kind::Directory),
        (".config/opencode/plugin/", Kind::Directory),
        (".config/opencode/plugins/", Kind::Directory),
        (".config/opencode/skill/", Kind::Directory),
        (".config/opencode/skills/", Kind::Directory),
        (".config/opencode/themes/", Kind::Directory),
        (".config/opencode/tool/", Kind::Directory),
        (".config/opencode/tools/", Kind::Directory),
        (".config/opencode/node_modules/", Kind::Packages),
        (".cache/opencode/packages/", Kind::Packages),
        (".claude/CLAUDE.md", Kind::Instructions),
        (".claude/skills/", Kind::Directory),
        (".agents/skills/", Kind::Directory),
    ],
    moved_by: &[
        ("XDG_CONFIG_HOME", ".config/opencode", "/opencode"),
        ("XDG_CACHE_HOME", ".cache/opencode", "/opencode"),
    ],
    logins: &[
        ".local/share/opencode/auth.json",
        ".local/share/opencode/account.json",
        ".local/share/opencode/mcp-auth.json",
    ],
    login_variable: None,
};

const COPILOT: Layout = Layout {
    directories: &[".copilot/"],
    history: &[".copilot/session-state/", ".copilot/session-store.db"],
    scratch: &[],
    sessions: Sessions::Files(".copilot/session-state/*"),
    parts: &[
        (".copilot/settings.json", Kind::Rules),
        (".copilot/config.json", Kind::State(&COPILOT_STATE)),
        (".copilot/mcp-config.json", Kind::Config),
        (".copilot/lsp-config.json", Kind::Config),
        (".copilot/permissions-config.json", Kind::Config),
        (".copilot/copilot-instructions.md", Kind::Instructions),
        (".copilot/agents/", Kind::Directory),
        (".copilot/extensions/", Kind::Directory),
        (".copilot/hooks/", Kind::RuleDirectory),
        (".copilot/instructions/", Kind::Directory),
        (".copilot/skills/", Kind::Directory),
        (".copilot/installed-plugins/", Kind::Packages),
        (".agents/skills/", Kind::Directory),
    ],
    moved_by: &[("COPILOT_HOME", ".copilot", "")],
    logins: &[],
    login_variable: None,
};

const COPILOT_STATE: StateKeys = StateKeys {
    kept: &[
        "copilotTokens",
        "copilot_tokens",
        "lastLoggedInUser",
        "last_logged_in_user",
        "loggedInUsers",
        "logged_in_users",
        "trustedFolders",
        "firstLaunchAt",
        "askedSetupTerminals",
    ],
    users: &["installedPlugins", "trustedFolders", "firstLaunchAt", "askedSetupTerminals"],
};
