//! Tenants: the customers of one caller, each of whom sees only what is their own.

use std::{ops::Range, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const TENANT_HEADER: &str = "pinfold-tenant";
/// A gateway sends it with every request that it passes on.
pub const REMOTE_HEADER: &str = "pinfold-remote";
/// It may stand before the path of a tenant's request. A daemon from before tenants would ignore the header and act for
/// the caller, but has no such route.
pub const TENANT_ROUTES: &str = "/for-tenant";
/// In a caller's name. No user's name has a colon.
pub const TENANT_PREFIX: &str = "tenant:";

/// The numbers that stand for tenants.
/// They are above every uid that systemd, SSSD and container runtimes hand out. The daemon refuses a user with one of these.
pub const TENANT_IDS: Range<u32> = 0xE000_0000..0xF000_0000;

/// It is part of paths, also on file systems that ignore case.
pub fn check_tenant_name(name: &str) -> Result<(), &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_';
    if (1..=64).contains(&name.len()) && name.chars().all(is_plain) {
        Ok(())
    } else {
        Err("a tenant's name has 1 to 64 lower-case letters, digits, hyphens and underscores")
    }
}

/// Says that an account acts for a tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tenancy {
    pub name: String,
    /// The user who named the tenant.
    pub named_by: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Tenant {
    pub name: String,
    pub root: Option<PathBuf>,
    /// Its ceiling.
    pub policies: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TenantList {
    pub tenants: Vec<Tenant>,
}

/// What the deletion of a tenant has removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TenantRemoval {
    pub runs: usize,
    pub tasks: usize,
    pub directories: Vec<PathBuf>,
}

/// Where a workspace comes from, for a caller who has no path to name. With no field it is a new, empty one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspaceSource {
    /// A URL to clone, with the request's own network rules and credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<String>,
    /// With `git`, the branch, tag or commit to check out.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub git_ref: Option<String>,
    /// An earlier run, whose workspace this one works in too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
}
