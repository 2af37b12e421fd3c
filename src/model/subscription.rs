//! How a CLI keeps and refreshes the login of someone who has a subscription.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{HostPattern, RequestPattern, Target};

/// `[adapters.NAME.subscription]`. docs/logins.md explains each key. A place in the file is a JSON pointer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscription {
    pub file: String,
    /// The place of each token, by its name in OAuth.
    pub tokens: BTreeMap<String, String>,
    pub token_host: Target,
    pub token_path: String,
    pub hosts: Vec<HostPattern>,
    pub requests: Vec<RequestPattern>,
    #[serde(default)]
    pub url_in: Vec<String>,
    /// The places of the times, in milliseconds, at which the lifetimes that OAuth has these names for end.
    #[serde(default)]
    pub expiries: BTreeMap<String, String>,
    pub scopes: Option<String>,
    pub refreshed_at: Option<String>,
    #[serde(default)]
    pub shown: Vec<String>,
    #[serde(default)]
    pub refresh_locks: Vec<String>,
    #[serde(default)]
    pub write_locks: Vec<String>,
}

/// Where the user's own login would be. Only the keeper looks.
#[derive(Clone, Serialize, Deserialize)]
pub struct UsersLogin {
    pub path: PathBuf,
    pub subscription: Subscription,
    /// The setting that sends the CLI to a server without HTTPS, if one does.
    pub plain_url: Option<String>,
}
