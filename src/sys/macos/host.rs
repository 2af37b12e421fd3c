//! Where macOS keeps things, and what it calls them. Linux's file explains each name.

pub const SETTINGS: &str = "/private/etc";
pub const RUNTIME_DIR: &str = "/var/run/pinfold";
pub const STAY_AWAKE: (&str, &[&str]) = ("/usr/bin/caffeinate", &["-i"]);
pub const HAS_CGROUPS: bool = false;
pub const KEEPS_ORPHANS: bool = false;
pub const HAS_SEATBELT: bool = true;
