//! What each backend can do, and which protections it enforces.

use super::{landlock, seatbelt};
use crate::model::{Backend, Bwrap, Protection};

/// The backend of `--sandbox off`.
pub const UNCONFINED: Backend = Backend::None;

/// There is no default, so a new backend must answer for every field, and a new field for every backend.
#[derive(Clone, Copy)]
pub struct Features {
    /// False only when the sandbox is off.
    pub confines: bool,
    /// A run has namespaces of its own, and sees only what is mounted there. That includes a private /tmp.
    pub uses_mounts: bool,
    /// Rules match paths and not files, so a rule also covers a file that is created later.
    pub matches_paths: bool,
    /// Init, and not the backend's program, mounts the protected paths when there are many.
    pub binds_in_init: bool,
    /// The backend needs no open descriptor for each protected path, so it accepts any number of them.
    pub takes_many_paths: bool,
    /// The backend cannot take root's privileges from a run as root.
    pub root_keeps_privileges: bool,
    /// Every basic protection that is not listed here is reported as a gap.
    pub enforces: &'static [Protection],
    /// The ways in which the enforced protections are incomplete in every run. They are reported as gaps too.
    pub weaknesses: &'static [Protection],
}

impl Backend {
    pub fn features(&self) -> Features {
        use Protection::*;
        match self {
            Self::Bwrap(bwrap) => Features {
                confines: true,
                uses_mounts: true,
                matches_paths: false,
                binds_in_init: bwrap.binds_in_init,
                takes_many_paths: bwrap.binds_in_init,
                root_keeps_privileges: false,
                enforces: &[
                    Files,
                    Deny,
                    Protect,
                    Network,
                    Processes,
                    Seccomp,
                    NoPrivileges,
                    Environment,
                    TreeKill,
                ],
                weaknesses: &[],
            },
            Self::Landlock { abi } => Features {
                confines: true,
                uses_mounts: false,
                matches_paths: false,
                binds_in_init: false,
                takes_many_paths: true,
                root_keeps_privileges: false,
                enforces: &[Files, Deny, Network, Seccomp, NoPrivileges, Environment, TreeKill],
                weaknesses: landlock::weaknesses(*abi),
            },
            Self::Seatbelt => Features {
                confines: true,
                uses_mounts: false,
                matches_paths: true,
                binds_in_init: false,
                takes_many_paths: false,
                root_keeps_privileges: true,
                enforces: &[Files, Deny, Protect, Network, NoPrivileges, Environment],
                weaknesses: seatbelt::WEAKNESSES,
            },
            Self::None => Features {
                confines: false,
                uses_mounts: false,
                matches_paths: false,
                binds_in_init: false,
                takes_many_paths: true,
                root_keeps_privileges: true,
                enforces: &[Environment, TreeKill],
                weaknesses: &[],
            },
        }
    }

    /// How the daemon's startup line describes the backend.
    pub fn describe(&self) -> String {
        match self {
            Self::Bwrap(bwrap) => {
                let bridge = if bwrap.socat.is_some() { "socat" } else { "builtin" };
                format!("bwrap {}, seccomp, {bridge} bridge", bwrap.version)
            }
            Self::Landlock { abi } => format!("landlock ABI {abi}, seccomp, builtin bridge"),
            Self::Seatbelt => "seatbelt, builtin bridge".into(),
            Self::None => "none".into(),
        }
    }

    /// Configurations of this backend that start a run sooner, best first. Not every host allows them, so the
    /// canary must pass under a configuration before the daemon uses it.
    pub fn faster_configurations(&self, as_root: bool) -> Vec<Self> {
        match self {
            Self::Bwrap(bwrap) => {
                // Only root can read enough secrets for masks to pay. AppArmor may deny init the capability that it
                // needs to mount, and binds need Linux 5.12.
                let masks_in_init = as_root;
                let mut faster =
                    vec![Self::Bwrap(Bwrap { masks_in_init, binds_in_init: true, ..bwrap.clone() })];
                if masks_in_init {
                    faster.push(Self::Bwrap(Bwrap { masks_in_init, ..bwrap.clone() }));
                }
                faster
            }
            Self::Landlock { .. } | Self::Seatbelt | Self::None => Vec::new(),
        }
    }
}

/// Whether a run has a pid namespace of its own, by the backend's name as the run's spec stores it.
pub fn has_pid_namespace(backend_name: &str) -> bool {
    backend_name == "bwrap"
}
