//! Where Linux keeps things, and what it calls them.

/// The host's settings, with no link in the path.
pub const SETTINGS: &str = "/etc";
/// Holds the system daemon's socket.
pub const RUNTIME_DIR: &str = "/run/pinfold";
/// Keeps the host awake for as long as the command that follows it runs.
pub const STAY_AWAKE: (&str, &[&str]) =
    ("systemd-inhibit", &["--what=sleep:idle", "--mode=block", "--who=pinfold", "--why=Agents are running"]);
pub const HAS_CGROUPS: bool = true;
/// Whether an orphan stays below the process that adopts orphans, so that a tree kill misses nothing.
pub const KEEPS_ORPHANS: bool = true;
pub const HAS_SEATBELT: bool = false;
