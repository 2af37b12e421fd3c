//! Brings the new commits of a task's base into its checkout, for the agent to rebase on or to merge.

use std::sync::Arc;

use super::{Fields, Slot, TaskError, Tasks, create, git::Git};
use crate::{
    model::{ActivityKind, Task},
    runs::update_clone,
};

impl Tasks {
    /// `fields` may name another `base`.
    pub async fn sync(self: Arc<Self>, slot: Arc<Slot>, mut fields: Fields) -> Result<Task, TaskError> {
        let new_base = create::take_base(&mut fields)?;
        if let Some(name) = fields.names().first() {
            return Err(TaskError::Invalid(format!("a sync takes only `base`, and no `{name}`")));
        }
        let _turn = self.take_turn(&slot).await?;
        let mut record = slot.record_if_idle()?;
        if record.is_cloned {
            if new_base.as_ref().is_some_and(|base| base.starts_with('-')) {
                return Err(TaskError::Invalid("`base` cannot start with -".into()));
            }
            let (request, owner) = (self.request(&slot, fields).await?, record.caller());
            update_clone(&self.runs, &owner, &record.repo, new_base.as_deref(), &request).await?;
        }
        let git = Git { runs: &self.runs, task: &record };
        // `HEAD` may have moved to another branch since the task was made.
        let (commit, branch) =
            git.resolve(new_base.as_ref().or(record.base_branch.as_ref()).unwrap_or(&record.base)).await?;
        if record.has_checkout {
            git.bring_in(&commit, branch.as_deref()).await?;
        }
        let name = branch.as_deref().and_then(|full| full.strip_prefix("refs/heads/"));
        let names = name.map(|name| format!(", origin/{name}")).unwrap_or_default();
        record.note(
            ActivityKind::Synced,
            format!("the base is at {commit}, which the checkout knows as pinfold/base{names}"),
        );
        record.base = new_base.unwrap_or(record.base);
        record.base_commit = commit;
        record.base_branch = branch;
        self.save(&slot, record).await?;
        Ok(self.snapshot(&slot.record()).await)
    }
}
