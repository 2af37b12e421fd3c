//! Finds a backend's program, and the remedy when it does not work. Only the canary proves that it does.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nix::unistd::{AccessFlags, access};

use super::{landlock::MIN_ABI, seatbelt};
use crate::{
    model::{Backend, Bwrap},
    sys::{self, host},
};

const ANSWER_TIME: Duration = Duration::from_secs(10);

/// Why a backend cannot be used. Neither part ends with a full stop.
#[derive(Clone, Debug, PartialEq)]
pub struct Unavailable {
    pub cause: String,
    pub hint: String,
}

/// Asks the bwrap at `configured`, or else on `PATH`, what it is.
pub async fn bwrap(configured: Option<&Path>, with_socat: bool) -> Result<Backend, Unavailable> {
    let unusable = |cause| missing(cause, "bubblewrap");
    let socat = if with_socat {
        Some(
            on_path("socat")
                .ok_or_else(|| missing("socat is not installed, or not on PATH".into(), "socat"))?,
        )
    } else {
        None
    };
    let program = configured.map(PathBuf::from).or_else(|| on_path("bwrap"));
    let program = program.ok_or_else(|| unusable("bwrap is not installed, or not on PATH".into()))?;
    let ask = async |flag| {
        let mut command = tokio::process::Command::new(&program);
        command.arg(flag).env_clear().stdin(Stdio::null()).kill_on_drop(true);
        match tokio::time::timeout(ANSWER_TIME, command.output()).await {
            Ok(Ok(output)) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            Ok(Err(error)) => Err(unusable(format!("cannot run {}: {error}", program.display()))),
            Err(_) => Err(unusable(format!("{} does not answer {flag}", program.display()))),
        }
    };
    let (version, help) = tokio::try_join!(ask("--version"), ask("--help"))?;
    match version.split_whitespace().collect::<Vec<_>>()[..] {
        // Distributions have backported --bind-fd, so the version does not tell.
        ["bubblewrap", version, ..] => Ok(Backend::Bwrap(Bwrap {
            version: version.into(),
            binds_descriptors: help.contains("--ro-bind-fd"),
            masks_in_init: false,
            binds_in_init: false,
            program,
            socat,
        })),
        _ => Err(unusable(format!("{} is not bubblewrap", program.display()))),
    }
}

pub fn landlock(newest: Option<u32>) -> Result<Backend, Unavailable> {
    let unusable =
        |cause| Unavailable { cause, hint: "Use Linux 5.19 or later, with landlock in its lsm= list".into() };
    let abi =
        sys::landlock::abi().map_err(|error| unusable(format!("the kernel has no Landlock: {error}")))?;
    match newest.map_or(abi, |newest| abi.min(newest)) {
        abi @ MIN_ABI.. => Ok(Backend::Landlock { abi }),
        abi => Err(unusable(format!("Landlock's ABI is {abi}, and pinfold needs {MIN_ABI}"))),
    }
}

pub fn seatbelt() -> Result<Backend, Unavailable> {
    let (cause, hint) = match access(seatbelt::PROGRAM, AccessFlags::X_OK) {
        _ if !host::HAS_SEATBELT => {
            ("Seatbelt is part of macOS, and this host runs Linux".into(), "Use --backend auto")
        }
        Err(error) => {
            (format!("cannot run {}: {error}", seatbelt::PROGRAM), "Use a macOS that has sandbox-exec")
        }
        Ok(()) => return Ok(Backend::Seatbelt),
    };
    Err(Unavailable { cause, hint: hint.into() })
}

fn missing(cause: String, package: &str) -> Unavailable {
    Unavailable {
        cause,
        hint: install_hint(&fs::read_to_string("/etc/os-release").unwrap_or_default(), package),
    }
}

/// A relative entry would depend on where the daemon was started, which may be a workspace.
pub fn on_path(name: &str) -> Option<PathBuf> {
    let search = env::var_os("PATH").unwrap_or(crate::policy::env::DEFAULT_PATH.into());
    let mut candidates =
        env::split_paths(&search).filter(|entry| entry.is_absolute()).map(|entry| entry.join(name));
    candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

fn install_hint(os_release: &str, package: &str) -> String {
    let ids =
        os_release.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
    let command = ids.flat_map(|ids| ids.trim_matches('"').split(' ')).find_map(|id| match id {
        "debian" | "ubuntu" => Some("apt install"),
        "fedora" | "rhel" => Some("dnf install"),
        "arch" => Some("pacman -S"),
        "alpine" => Some("apk add"),
        "suse" | "opensuse" => Some("zypper install"),
        _ => None,
    });
    command.map_or(format!("Install the {package} package"), |command| {
        format!("Install {package} with `{command} {package}`")
    })
}

/// The remedy for a canary that failed with this message.
pub fn explain(backend: &Backend, cause: &str) -> Unavailable {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| cause.contains(phrase));
    let hint = if says(&["No space left", "quota exceeded"]) {
        "Free some space for the state directory, and restart pinfold"
    } else if *backend == Backend::Seatbelt {
        "Seatbelt does not nest, so start pinfold outside any sandbox; `log show --last 2m --predicate \
         'sender == \"Sandbox\"'` lists what was refused"
    } else if matches!(backend, Backend::Landlock { .. }) {
        "Landlock runs need seccomp's notifications, pidfd_getfd and a kernel.yama.ptrace_scope below 2; check those, and \
         a unit's or container's system call filter"
    } else if says(&["RTM_NEWADDR", "setting up uid map"]) {
        "AppArmor may forbid user namespaces here; put `profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` in \
         /etc/apparmor.d/bwrap, after the line `abi <abi/4.0>,`, and run `apparmor_parser -r` on it"
    } else if says(&["new namespace", "Creating new namespace"]) {
        "Allow user namespaces: see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone, a unit's \
         RestrictNamespaces, or a container's seccomp profile"
    } else if says(&["mount proc"]) {
        "Part of /proc is covered, as in a container or under ProtectKernelTunables; leave it uncovered"
    } else if says(&["Function not implemented"]) {
        "A system call is filtered; in a unit, remove RestrictSUIDSGID and SystemCallFilter"
    } else if says(&["Permission denied"]) {
        "Check that runs' users can enter the state directory, and can run bwrap and pinfold"
    } else {
        "Check that `bwrap --unshare-all --ro-bind / / true` works, or name another bwrap with --bwrap"
    };
    Unavailable { cause: cause.trim_end_matches(['.', '\n']).into(), hint: hint.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hint_fits_the_distribution_and_the_failure() {
        let (install_hint, explain) =
            (|os| install_hint(os, "bubblewrap"), |cause| explain(&Backend::None, cause));
        assert!(install_hint("ID=linuxmint\nID_LIKE=\"ubuntu debian\"").contains("apt install"));
        assert!(install_hint("ID=\"rocky\"\nID_LIKE=\"rhel centos\"").contains("dnf install"));
        assert_eq!(install_hint(""), "Install the bubblewrap package");
        assert!(
            explain("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted").hint.contains("AppArmor")
        );
        assert!(
            explain("bwrap: Can't mount proc on /newroot/proc: Operation not permitted")
                .hint
                .contains("/proc")
        );
    }
}
