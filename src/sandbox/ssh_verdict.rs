//! Finds the hidden file in the user's `~/.ssh` behind one of ssh's errors, none of which names a path.

use super::path_verdict::{RunView, grant};
use crate::{
    model::{Access, Denial, fits_stars},
    sys::disk,
};

const MAX_CONFIG: usize = 1 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SshComplaint {
    Host(String),
    HostKey,
    SignIn,
}

impl SshComplaint {
    pub fn in_line(line: &str) -> Option<Self> {
        if line.contains("Host key verification failed") {
            return Some(Self::HostKey);
        }
        if line.contains("Permission denied (publickey") {
            return Some(Self::SignIn);
        }
        let host = match line.split_once("ssh: Could not resolve hostname ") {
            Some((_, rest)) => rest.split_once(':')?.0,
            // git's ssh goes through the proxy.
            None => line.split_once("the sandbox blocked ")?.1.split_once(":22 ")?.0,
        };
        Some(Self::Host(host.to_lowercase()))
    }

    pub fn denial(&self, view: &RunView) -> Option<Denial> {
        let (names, what): (&[&str], _) = match self {
            Self::Host(_) => (&["config"], "settings for the host"),
            Self::HostKey => (&["known_hosts"], "known hosts"),
            Self::SignIn => (&["id_ed25519", "id_ecdsa", "id_rsa"], "key"),
        };
        let homes = view.plan.real_homes.iter();
        let mut paths = homes.flat_map(|home| names.iter().map(move |name| home.join(".ssh").join(name)));
        let path = paths.find(|path| path.is_file())?;
        let mut denial = view.for_path(&path, false, false)?;
        if let Self::Host(host) = self
            && !may_name(&String::from_utf8_lossy(&disk::read_limited(&path, MAX_CONFIG).ok()?), host)
        {
            return None;
        }
        // The other two files hold no key. One that is a link to a key, or that a rule denies, gets no flag.
        let is_itself = std::path::Path::new(&denial.target).file_name() == path.file_name();
        let is_denied = view.plan.rule_for(denial.target.as_ref()).is_some_and(|it| !it.origin.is_built_in());
        if *self != Self::SignIn && is_itself && !is_denied {
            grant(&mut denial, Access::Read, &path);
        }
        denial.rule = format!("{}cannot read your {what}: {}", Denial::OF_SSH, denial.rule);
        Some(denial)
    }
}

/// Whether ssh's config has a section for `host`, or includes a file that may have one.
fn may_name(config: &str, host: &str) -> bool {
    config.trim_start_matches('\u{feff}').to_lowercase().lines().any(|line| {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        match words.next() {
            Some("host") => {
                words.any(|pattern| pattern != "*" && fits_stars(&pattern.replace('?', "*"), host))
            }
            Some("include") => true,
            _ => false,
        }
    })
}
