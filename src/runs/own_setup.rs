//! Decides whether a run gets the user's own set-up. Only the keeper reads it.

use super::RunError;
use crate::model::{AgentSpec, Env, GitInputs, Purpose, SettingsSource};

const HELD: &str = "the admin holds you to certain policies, and a set-up grants the files that it names";

/// What decides, beside the request.
pub struct Standing {
    /// Whether the run's user is the caller.
    pub is_own: bool,
    /// Whether the caller may only use and tighten the admin's policies.
    pub is_held: bool,
}

/// Sets `agent.settings_from`, and returns the caller's variables that the keeper then needs.
pub fn choose(
    agent: &mut AgentSpec,
    asked: Option<SettingsSource>,
    standing: Standing,
    caller_env: &Env,
) -> Result<Env, RunError> {
    let Standing { is_own, is_held } = standing;
    let is_at_work = !matches!(agent.purpose, Purpose::Login | Purpose::Probe);
    agent.settings_from = Some(SettingsSource::None);
    match asked {
        None | Some(SettingsSource::None) => {}
        Some(_) if !is_at_work => {}
        Some(SettingsSource::User) if !is_own => {
            let sentence = "`settings` can be \"user\" only for a run as yourself; use --settings none";
            return Err(RunError::Forbidden(sentence.into()));
        }
        Some(SettingsSource::User) if is_held => {
            return Err(RunError::Forbidden(format!("`settings` cannot be \"user\", because {HELD}")));
        }
        Some(SettingsSource::User) if agent.layout.is_none() => {
            let adapter = &agent.adapter;
            return Err(RunError::Invalid(format!(
                "pinfold does not know where {adapter} keeps your set-up; set `layout` under [adapters.{adapter}] in config.toml"
            )));
        }
        Some(SettingsSource::Auto) if !is_own || agent.layout.is_none() => {}
        Some(SettingsSource::Auto) if is_held => {
            agent.settings_warning = Some(format!(
                "the agent gets none of your own set-up, not even its deny rules, because {HELD}; --settings none hides this warning"
            ))
        }
        Some(SettingsSource::User | SettingsSource::Auto) => {
            agent.settings_from = Some(SettingsSource::User);
            return Ok(GitInputs::pick(caller_env, &SettingsSource::CONFIG_DIRS));
        }
    }
    Ok(Env::default())
}
