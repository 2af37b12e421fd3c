//! What the daemon decides about a run before it starts, and never changes afterwards.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    AgentSpec, CheckpointNeed, Env, Inherited, Mode, Pipes, ProviderInputs, Rules, RunId, Span, Spend,
    TaskId, TerminalSize, Timestamp, Trace, UsedPolicy, UsersLogin,
};

pub const SPEC_VERSION: u32 = 1;

/// Stored for as long as the run is kept. It holds no environment value: those are in [`SensitiveInputs`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub version: u32,
    pub id: RunId,
    /// The order in which runs were accepted.
    pub serial: u64,
    pub created_at: Timestamp,
    /// The boot of the host during which the run was accepted.
    pub boot_id: String,
    /// The caller, who owns the run.
    pub caller_uid: u32,
    pub caller_name: String,
    pub idempotency_key: Option<String>,
    /// A digest of the request, salted with the run's id.
    pub digest: String,
    pub user: Account,
    /// The backend when the run was accepted. A run that was promised a sandbox never starts without one.
    pub backend: String,
    pub command: Vec<String>,
    /// For a run of an adapter.
    pub assignment: Option<AgentSpec>,
    pub cwd: PathBuf,
    /// `None` if the workspace is `cwd`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
    /// Whether the user named only `cwd`, and so wrote relative paths from there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workspace_inferred: bool,
    /// A directory in pinfold's state that this run's rules can grant. The keeper makes it, and removes it if the
    /// run leaves it empty.
    pub lent: Option<PathBuf>,
    /// A tenant's directory, which holds the workspace and every path that the caller grants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<PathBuf>,
    /// Whether the keeper makes the workspace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workspace_is_new: bool,
    pub task: Option<TaskId>,
    pub trace: Option<Trace>,
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<UsedPolicy>,
    pub rules: Rules,
    pub umask: u32,
    /// What `~` means.
    pub real_home: Option<PathBuf>,
    /// The name of the private home; by default one is derived from the adapter or the workspace.
    pub home: Option<String>,
    /// Where a task's checkout was before the state directory moved. A plain command's private home is named for it.
    #[serde(default)]
    pub former_cwd: Option<PathBuf>,
    pub open_stdin: bool,
    /// For the run's log, once it has one.
    pub warnings: Vec<String>,
    pub terminal: Option<TerminalSize>,
    #[serde(default, skip_serializing_if = "Pipes::are_none")]
    pub pipes: Pipes,
    /// The process whose end is the run's end.
    pub attached_to: Option<ProcessId>,
    /// How long the run may go without anybody who follows its events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandon_after: Option<Span>,
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointNeed>,
    /// By the earlier runs of its task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spent_before: Option<Spend>,
    /// The names of the variables that the request and its policies give it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers_approvals: bool,
    #[serde(default)]
    pub own_policies: OwnPolicies,
}

/// What a reload must know of the policies that a caller sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnPolicies {
    /// The installed policies that they extend.
    pub extends: Vec<String>,
    pub set_network_mode: bool,
}

impl Spec {
    pub fn is_idle(&self) -> bool {
        self.command.is_empty()
    }

    pub fn may_spend(&self) -> bool {
        self.assignment.is_some() || !self.rules.network.meter.is_empty()
    }

    /// A secret of the daemon's has the name of its credential, or of that credential's variable.
    pub fn secrets(&self) -> Vec<String> {
        let mut names = Vec::new();
        for credential in &self.rules.network.credentials {
            names.push(credential.name.clone());
            if credential.bound.is_some() && credential.env != credential.name {
                names.push(credential.env.clone());
            }
        }
        for variable in &self.variables {
            if super::is_secret_name(variable) && !names.contains(variable) {
                names.push(variable.clone());
            }
        }
        names
    }

    pub fn workspace(&self) -> &Path {
        self.workspace.as_deref().unwrap_or(&self.cwd)
    }
}

/// Whether a path in a policy is neither absolute nor in the home.
pub fn is_relative(written: &str) -> bool {
    !Path::new(written).starts_with("/") && !Path::new(written).starts_with("~")
}

/// The part of a request that may be secret. It is on disk only while the run waits for its keeper.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SensitiveInputs {
    pub env: Env,
    /// The variables whose values are cut out of any command line that pinfold records.
    pub sensitive: Vec<String>,
    pub stdin: Option<String>,
    /// What to put in the run's `TMPDIR`, by name.
    pub files: Env,
    /// The real value of each credential, by its name. These never leave the keeper.
    pub credentials: Env,
    #[serde(default)]
    pub git: GitInputs,
    /// The caller's variables that say where their tools are, if the caller may choose the home. The keeper reads them.
    #[serde(default)]
    pub tools: Env,
    /// What the command would have inherited from the caller.
    #[serde(default)]
    pub inherited: Inherited,
    #[serde(default)]
    pub providers: ProviderInputs,
    pub login: Option<UsersLogin>,
    /// The caller's variables that move an agent CLI's own files. They do not enter the run.
    #[serde(default)]
    pub config_dirs: Env,
}

/// How the keeper finds the user's git settings and signing key. None of this enters the run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GitInputs {
    /// Some of the caller's, if the caller may choose the home.
    pub variables: Env,
    /// For pinfold's own use of git. Of the user's settings, that gets only their name and address.
    pub is_task_step: bool,
    /// For such a step that compares a checkout's files. It also gets the settings by which git converts them.
    #[serde(default)]
    pub compares_files: bool,
}

impl GitInputs {
    /// These choose the config files.
    pub const FOR_CONFIG: [&str; 5] =
        ["PWD", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];
    /// By these a signing program is found, finds its agent, and asks for a passphrase.
    pub const FOR_SIGNING: [&str; 9] = [
        "PATH",
        "GNUPGHOME",
        "GPG_TTY",
        "SSH_AUTH_SOCK",
        "DISPLAY",
        "WAYLAND_DISPLAY",
        "XAUTHORITY",
        "XDG_RUNTIME_DIR",
        "DBUS_SESSION_BUS_ADDRESS",
    ];

    /// Those of `names` that `offered` has, with a value that a process can be given.
    pub fn pick(offered: &Env, names: &[&str]) -> Env {
        let usable = |name: &&str| {
            let value = offered.get(name).filter(|value| value.len() < 64 << 10 && !value.contains('\0'))?;
            Some((name.to_string(), value.to_owned()))
        };
        Env(names.iter().filter_map(usable).collect())
    }
}

/// A user of the host, with the groups that a run gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<super::Tenancy>,
}

impl Account {
    /// Whether a list of users from the config has this one: by name, by number, or as `*`.
    pub(crate) fn is_among(&self, users: &[String]) -> bool {
        users.iter().any(|user| user == "*" || *user == self.name || *user == self.uid.to_string())
    }

    /// The name of the directory with its private homes, checkouts and checkpoints.
    pub(crate) fn storage_name(&self) -> String {
        match &self.tenant {
            Some(tenant) => format!("{}.{}", self.uid, tenant.name),
            None => self.uid.to_string(),
        }
    }
}

/// One process, for the length of one boot: a reused pid has another start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    pub start: u64,
}

/// A way to confine a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Backend {
    Bwrap(Bwrap),
    Landlock { abi: u32 },
    Seatbelt,
    None,
}

impl Backend {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Bwrap(_) => "bwrap",
            Self::Landlock { .. } => "landlock",
            Self::Seatbelt => "seatbelt",
            Self::None => "none",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bwrap {
    pub program: PathBuf,
    pub version: String,
    /// Whether it has `--bind-fd`.
    pub binds_descriptors: bool,
    /// Whether init covers the host's secrets. bwrap reads the whole mount table again for each mount.
    pub masks_in_init: bool,
    /// Whether init pins and protects paths when they are many, for the same reason.
    #[serde(default)]
    pub binds_in_init: bool,
    /// For `--bridge socat`.
    pub socat: Option<PathBuf>,
}
