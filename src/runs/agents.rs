//! Named agents, and what their runs have used.

use std::sync::Arc;

use super::{RunError, RunReader, blocking};
use crate::{
    adapter::{AgentConfig, CatalogueError},
    model::{AgentInfo, AgentList, Limit, RunCounts, Span, State, Timestamp, Usage, UsageReport},
};

impl RunReader {
    pub fn agents(&self, scope: Option<u32>) -> AgentList {
        let live = self.scheduler.all_live(scope);
        let describe = |(name, agent): (&String, &AgentConfig)| {
            let count =
                |state| live.iter().filter(|run| run.agent() == Some(name) && run.state() == state).count();
            let millis = |limit: Option<Limit<Span>>| limit?.0.map(Span::as_millis);
            AgentInfo {
                name: name.clone(),
                adapter: agent.adapter.clone(),
                model: agent.model.clone(),
                mode: agent.mode,
                policies: agent.policies.clone(),
                quiet_timeout_ms: millis(agent.quiet_timeout),
                timeout_ms: millis(agent.timeout),
                runs: RunCounts { running: count(State::Running), queued: count(State::Queued) },
            }
        };
        AgentList { agents: self.scheduler.settings().catalogue.agents.iter().map(describe).collect() }
    }

    /// The whole name of the agent that `name` starts. One that has left the config is still found by its runs.
    pub async fn agent_named(
        self: &Arc<Self>,
        scope: Option<u32>,
        name: Option<String>,
    ) -> Result<Option<String>, RunError> {
        let Some(name) = name else { return Ok(None) };
        let this = self.clone();
        blocking(move || {
            let bare = name.trim_start_matches('@');
            match this.scheduler.settings().catalogue.agent(&name) {
                Err(CatalogueError::Unknown { .. }) if this.store.index.has_agent(scope, bare)? => {
                    Ok(Some(bare.into()))
                }
                found => Ok(Some(found?.0.clone())),
            }
        })
        .await
    }

    pub async fn usage(
        self: &Arc<Self>,
        scope: Option<u32>,
        within: Option<Span>,
        agent: Option<String>,
    ) -> Result<UsageReport, RunError> {
        let since = within.map_or(0, |span| Timestamp::now().as_millis() - span.as_millis() as i64);
        let agent = self.agent_named(scope, agent).await?;
        let this = self.clone();
        let days =
            blocking(move || this.store.index.usage(scope, Timestamp::from_millis(since), agent.as_deref()))
                .await?;
        Ok(UsageReport { total: days.iter().fold(Usage::default(), |total, day| total + day.usage), days })
    }
}
