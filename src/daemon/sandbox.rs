//! Chooses the backend at start-up, and words the line that says which.

use super::config::{Config, Switch};
use crate::{
    model::{Account, Backend, SandboxState, SandboxStatus},
    runs::{Launcher, canary},
    sandbox::{
        baseline,
        detect::{self, Unavailable},
    },
    sys::{disk, user},
};

/// The overflow user, which every Linux system has even if it has no name for it.
const NOBODY: u32 = 65534;

/// The backend, or the startup line that says why there is none; and the same for `/api/host`.
pub async fn choose(config: &Config, launcher: &Launcher) -> (Result<Backend, String>, SandboxStatus) {
    let chosen = match config.fixed.sandbox {
        Switch::Off => Ok(Backend::None),
        Switch::On => proven(config, launcher).await,
    };
    let (state, note, hint) = match &chosen {
        Ok(Backend::Bwrap(bwrap)) => (
            SandboxState::On,
            format!("agent sandbox ON (bwrap {}, seccomp, builtin bridge)", bwrap.version),
            None,
        ),
        Ok(Backend::None) => (SandboxState::Off, "agent sandbox DISABLED by --sandbox off".into(), None),
        Err(Unavailable { cause, hint }) => {
            let note = format!(
                "no OS-native agent sandbox on this host: {cause}. {hint}. Runs are refused; --sandbox off allows them."
            );
            (SandboxState::Unavailable, note, Some(hint.clone()))
        }
    };
    let as_root = !config.fixed.system && nix::unistd::geteuid().is_root();
    let report = chosen.as_ref().ok().map(|backend| baseline(backend, as_root));
    let backend = report.as_ref().map(|report| report.backend.clone());
    let report = report.unwrap_or_default();
    (
        chosen.map_err(|_| note.clone()),
        SandboxStatus { state, backend, note, hint, enforced: report.enforced, gaps: report.gaps },
    )
}

async fn proven(config: &Config, launcher: &Launcher) -> Result<Backend, Unavailable> {
    let backend = Backend::Bwrap(detect::bwrap(config.fixed.bwrap.as_deref()).await?);
    let proof = async { canary::prove(launcher, &backend, canary_user(config)?).await };
    match proof.await {
        Ok(()) => Ok(backend),
        Err(error) if disk::is_full(&error) || error.to_string().contains("No space left on device") => {
            Err(Unavailable {
                cause: format!("the canary could not run: {error}"),
                hint: "Free some space for the state directory, and restart pinfold".into(),
            })
        }
        Err(error) => Err(detect::explain(&error.to_string())),
    }
}

/// Someone like the users that runs will be: what works for root proves nothing about them.
fn canary_user(config: &Config) -> std::io::Result<Account> {
    if !config.fixed.system {
        return user::current();
    }
    let default = config.settings.default_user.as_deref().map(user::find).transpose()?.flatten();
    Ok(default.unwrap_or_else(|| user::with_ids(NOBODY, NOBODY, Vec::new())))
}
