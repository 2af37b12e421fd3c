//! Chooses the backend at start-up, and words the line that says which.

use std::io;

use crate::{
    config::{BackendChoice, Bridge, Config, Switch},
    model::{Account, Backend, SandboxState, SandboxStatus},
    runs::{Launcher, canary},
    sandbox::{
        backend::UNCONFINED,
        baseline,
        detect::{self, Unavailable},
    },
    sys::{host, user},
};

/// The overflow user, which every Linux system has even if it has no name for it.
const NOBODY: u32 = 65534;

/// What `auto` tries, best first.
pub const CANDIDATES: &[BackendChoice] = if host::HAS_SEATBELT {
    &[BackendChoice::Seatbelt]
} else {
    &[BackendChoice::Bwrap, BackendChoice::Landlock]
};

/// The backend, or the startup line that says why there is none; and the same for `/api/host`.
pub async fn choose(config: &Config, launcher: &Launcher) -> (Result<Backend, String>, SandboxStatus) {
    let (chosen, passed_over) = match config.fixed.sandbox {
        Switch::Off => (Some(UNCONFINED), Vec::new()),
        Switch::On => first_proven(config, launcher).await,
    };
    let causes = passed_over.iter().map(|failed| failed.cause.as_str()).collect::<Vec<_>>().join("; ");
    // The best backend's remedy is the one worth following.
    let remedy = passed_over.first().map(|failed| failed.hint.clone());
    let (state, note, hint) = match (&chosen, remedy) {
        (Some(backend), _) if !backend.features().confines => {
            (SandboxState::Off, "agent sandbox DISABLED by --sandbox off".into(), None)
        }
        (Some(backend), remedy) => {
            let hint =
                remedy.map(|remedy| format!("a stronger backend is not available: {causes}. {remedy}"));
            if let Some(hint) = &hint {
                tracing::warn!("{hint}");
            }
            (SandboxState::On, format!("agent sandbox ON ({})", backend.describe()), hint)
        }
        (None, remedy) => {
            let advice = remedy.clone().unwrap_or_default();
            let note = format!(
                "no OS-native agent sandbox on this host: {causes}. {advice}. Runs are refused; --sandbox off allows them."
            );
            (SandboxState::Unavailable, note, remedy)
        }
    };
    let report = chosen.as_ref().map(|backend| baseline(backend, runs_as_root(config)));
    let backend = report.as_ref().map(|report| report.backend.clone());
    let report = report.unwrap_or_default();
    (
        chosen.ok_or_else(|| note.clone()),
        SandboxStatus { state, backend, note, hint, enforced: report.enforced, gaps: report.gaps },
    )
}

pub fn runs_as_root(config: &Config) -> bool {
    !config.fixed.system && nix::unistd::geteuid().is_root()
}

/// Whether the config allows `candidate`. Only bwrap has a bridge to choose.
pub fn is_wanted(config: &Config, candidate: BackendChoice) -> bool {
    match (config.fixed.backend, config.fixed.bridge) {
        (BackendChoice::Auto, Bridge::Builtin) => true,
        (BackendChoice::Auto, Bridge::Socat) => candidate == BackendChoice::Bwrap,
        (named, _) => candidate == named,
    }
}

async fn first_proven(config: &Config, launcher: &Launcher) -> (Option<Backend>, Vec<Unavailable>) {
    let mut passed_over = Vec::new();
    let named = [config.fixed.backend];
    let candidates = if named == [BackendChoice::Auto] { CANDIDATES } else { &named };
    for candidate in candidates.iter().filter(|candidate| is_wanted(config, **candidate)) {
        match proven(*candidate, config, launcher).await {
            Ok(backend) => return (Some(backend), passed_over),
            Err(unavailable) => passed_over.push(unavailable),
        }
    }
    (None, passed_over)
}

pub async fn proven(
    candidate: BackendChoice,
    config: &Config,
    launcher: &Launcher,
) -> Result<Backend, Unavailable> {
    let fixed = &config.fixed;
    let backend = match candidate {
        BackendChoice::Landlock => detect::landlock(fixed.landlock_abi)?,
        BackendChoice::Seatbelt => detect::seatbelt()?,
        BackendChoice::Auto | BackendChoice::Bwrap => {
            detect::bwrap(fixed.bwrap.as_deref(), fixed.bridge == Bridge::Socat).await?
        }
    };
    let prove = async |backend: &Backend| canary::prove(launcher, backend, canary_user(config)?).await;
    for faster in backend.faster_configurations(runs_as_root(config)) {
        if prove(&faster).await.is_ok() {
            return Ok(faster);
        }
    }
    match prove(&backend).await {
        Ok(()) => Ok(backend),
        Err(error) => Err(detect::explain(&backend, &error.to_string())),
    }
}

/// Someone like the users that runs will be: what works for root proves nothing about them.
fn canary_user(config: &Config) -> io::Result<Account> {
    if !config.fixed.system || !nix::unistd::geteuid().is_root() {
        return user::current();
    }
    let default = config.settings.default_user.as_deref().map(user::find).transpose()?.flatten();
    Ok(default.unwrap_or_else(|| user::with_ids(NOBODY, NOBODY, Vec::new())))
}
