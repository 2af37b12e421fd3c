//! What the daemon knows that a passthrough run, or its caller, needs.

use super::{Caller, RunError, SpecBuilder, assign::Assigner};
use crate::{
    config::Settings,
    model::{CommandLineInfo, Usage},
};

const UUID_LENGTH: usize = 36;
/// Of the arguments that are looked up.
const MAX_SESSION_IDS: usize = 8;

impl SpecBuilder {
    pub fn command_line(
        &self,
        settings: &Settings,
        caller: &Caller,
        adapter: &str,
    ) -> Result<CommandLineInfo, RunError> {
        let adapter = settings.catalogue.adapter(adapter).map_err(RunError::NoAdapter)?;
        let features = self.backend.as_ref().map_err(|line| RunError::NoSandbox(line.clone()))?.features();
        Ok(CommandLineInfo {
            stream: adapter.stream,
            flags: adapter.flags.clone(),
            confined: features.confines,
            can_nest: features.uses_mounts && settings.of(&caller.account.name).policies.is_none(),
        })
    }
}

impl Assigner {
    /// What the session that `command` resumes has used. The CLIs that report it again name a session by a UUID.
    pub(super) fn named_session_usage(
        &self,
        command: &[String],
        adapter: &str,
        user: &str,
    ) -> Result<Option<Usage>, RunError> {
        let values = command.iter().filter_map(|word| word.rsplit('=').next());
        for value in values.filter(|value| value.len() == UUID_LENGTH).take(MAX_SESSION_IDS) {
            if let Some(usage) = self.session_usage(value, adapter, user)? {
                return Ok(Some(usage));
            }
        }
        Ok(None)
    }
}
