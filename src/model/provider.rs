//! What a CLI needs to reach its model at a cloud provider, in place of its maker's own API.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::Env;

/// `[adapters.NAME.providers.PROVIDER]`. docs/logins.md explains each key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    pub when: Vec<String>,
    pub cloud: CloudName,
    pub pass: Vec<String>,
    pub hosts: Vec<String>,
    pub region_in: Vec<String>,
    pub default_region: Option<String>,
    pub more_regions_in: Vec<String>,
    pub url_in: Vec<String>,
    pub keys: Vec<String>,
    pub skip_sign_in: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CloudName {
    #[default]
    None,
    Aws,
    Google,
    Azure,
    /// For a CLI that takes only a key there.
    AzureByKey,
}

/// What it takes to choose a run's providers. The daemon chooses by the request. The keeper chooses again, since only
/// it may read the user's files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ProviderInputs {
    pub providers: BTreeMap<String, Provider>,
    /// The hosts and keys that a run loses when it has a provider.
    pub replaced: Vec<String>,
    /// The patterns of the variables that the CLI would heed whatever its provider is.
    pub heeded: Vec<String>,
    /// The variables and flags whose value is settings.
    pub settings_in: Vec<String>,
    /// The caller's variables that any of this concerns.
    pub offered: Env,
    /// The files in which the user may have chosen a provider.
    pub settings: Vec<PathBuf>,
    /// The user's home, if the run is their own.
    pub home: Option<PathBuf>,
    /// False for a caller who is held to the admin's policies.
    pub may_add_hosts: bool,
    /// Whether keys get placeholders.
    pub holds_keys: bool,
    /// Whether the keeper has found that the run has a provider.
    pub is_chosen: bool,
    /// What the keeper has found that the CLI signs in with.
    pub files: Vec<SignInFile>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SignInFile {
    pub path: PathBuf,
    /// Where the CLI looks for it in the private home, if no variable can name it.
    pub link: Option<PathBuf>,
    pub is_secret: bool,
}
