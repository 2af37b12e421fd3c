//! Named agents, and what their runs have used.

use std::sync::Arc;

use super::{
    RunError, RunReader, blocking, {Caller, budgets},
};
use crate::{
    adapter::{AgentConfig, CatalogueError},
    model::{
        AgentInfo, AgentList, DailyBudget, Day, Limit, RunCounts, RunFilter, Span, State, Usage, UsageDay,
        UsageReport,
    },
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

    /// Of `filter`, this takes `since`, `agent` and `labels`. A live run counts for today.
    pub async fn usage(self: &Arc<Self>, caller: Caller, filter: RunFilter) -> Result<UsageReport, RunError> {
        let this = self.clone();
        blocking(move || {
            let live = this.scheduler.all_live(caller.scope());
            let serials: Vec<_> = live.iter().map(|live| live.spec.serial).collect();
            let mut days = this.store.index.usage(caller.scope(), &filter, &serials)?;
            for run in live.iter().map(|live| live.run()) {
                let is_wanted =
                    filter.has_labels(&run.labels) && (filter.agent.is_none() || filter.agent == run.agent);
                if let Some(usage) = run.usage.filter(|_| is_wanted) {
                    let (day, adapter) = (Day::today().to_string(), run.adapter.unwrap_or("command".into()));
                    match days
                        .iter_mut()
                        .find(|it| (&it.day, &it.agent, &it.adapter) == (&day, &run.agent, &adapter))
                    {
                        Some(known) => (known.runs, known.usage) = (known.runs + 1, known.usage + usage),
                        None => days.push(UsageDay { day, agent: run.agent, adapter, runs: 1, usage }),
                    }
                }
            }
            days.sort_by(|a, b| (&b.day, &a.agent, &a.adapter).cmp(&(&a.day, &b.agent, &b.adapter)));
            let total = days.iter().fold(Usage::default(), |total, day| total + day.usage);
            Ok(UsageReport { budgets: this.daily_budgets(&caller), days, total })
        })
        .await
    }

    fn daily_budgets(&self, caller: &Caller) -> Vec<DailyBudget> {
        let (settings, account) = (self.scheduler.settings(), &caller.account);
        let mut all = Vec::new();
        for agent in
            [None].into_iter().chain(settings.catalogue.agents.keys().map(|name| Some(name.as_str())))
        {
            let found =
                budgets::daily(&self.store.ledger, &settings, (account.uid, &account.name), agent, None);
            all.extend(found.into_iter().filter(|it| agent.is_none() || it.table.starts_with("agents.")));
        }
        all
    }
}
