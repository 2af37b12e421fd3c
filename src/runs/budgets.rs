//! The budgets that runs share: a caller's day, a named agent's day, and a task.

use std::sync::Arc;

use super::{RunError, Scheduler, control, storage::RunStore};
use crate::{
    config::Settings,
    ipc::control::Request,
    model::TENANT_PREFIX,
    model::{Budget, DailyBudget, DailyBudgets, Day, RunId, Spec, Spend},
    store::Ledger,
};

/// The daily budgets of a caller and of a named agent, with what all runs but `without` have spent of each.
pub fn daily(
    ledger: &Ledger,
    settings: &Settings,
    (uid, name): (u32, &str),
    agent: Option<&str>,
    without: Option<&RunId>,
) -> Vec<DailyBudget> {
    let mut budgets = Vec::new();
    let budget = settings.of(name).daily_budget();
    if budget.is_set() {
        let spent = ledger.total(|it| it.caller == uid && Some(&it.run) != without);
        let table = match name.strip_prefix(TENANT_PREFIX) {
            Some(tenant) => format!("tenants.{tenant}"),
            None => format!("callers.{name}"),
        };
        budgets.push(DailyBudget { table, budget, spent });
    }
    let of_agent = agent.and_then(|agent| settings.catalogue.agents.get_key_value(agent));
    if let Some((agent, config)) = of_agent
        && let budget = Budget::of(config.daily_tokens, config.daily_cost)
        && budget.is_set()
    {
        let spent = ledger.total(|it| it.agent.as_ref() == Some(agent) && Some(&it.run) != without);
        budgets.push(DailyBudget { table: format!("agents.{agent}"), budget, spent });
    }
    budgets
}

fn of_run(ledger: &Ledger, settings: &Settings, spec: &Spec) -> Vec<DailyBudget> {
    let agent = spec.assignment.as_ref().and_then(|it| it.agent.as_deref());
    daily(ledger, settings, (spec.caller_uid, &spec.caller_name), agent, Some(&spec.id))
}

/// What a run's keeper is to know. `seen` is the run's own total. A run that reaches no model has no budgets.
pub fn for_keeper(ledger: &Ledger, settings: &Settings, spec: &Spec, seen: Spend) -> DailyBudgets {
    let budgets = if spec.may_spend() { of_run(ledger, settings, spec) } else { Vec::new() };
    DailyBudgets { day: Day::today(), budgets, seen }
}

/// Refuses a run that would start with a budget already spent.
pub fn check_launch(
    ledger: &Ledger,
    settings: &Settings,
    spec: &Spec,
    is_confined: bool,
) -> Result<(), RunError> {
    let (own, daily) = (spec.rules.limits.budget(), of_run(ledger, settings, spec));
    if !is_confined && (own.is_set() || !daily.is_empty() && spec.may_spend()) {
        return Err(RunError::Unenforceable("spending beyond a budget".into()));
    }
    if let Some(used) = spec.spent_before.and_then(|spent| own.reached(spent, 1.0)) {
        return Err(RunError::OverBudget(format!(
            "the task has used {used}; give it a higher --max-tokens or --max-cost"
        )));
    }
    // A remote caller needs such a run to fetch its files.
    if spec.is_idle() && !spec.may_spend() {
        return Ok(());
    }
    for DailyBudget { table, budget, spent } in daily {
        if let Some(used) = budget.reached(spent, 1.0) {
            return Err(RunError::OverBudget(format!(
                "today's runs have used {used}, the daily budget of [{table}]; it starts again at midnight in UTC"
            )));
        }
    }
    Ok(())
}

/// Tells a keeper what the others have spent. One that is gone, or too old to have budgets, needs no answer.
pub async fn tell(store: &RunStore, settings: &Settings, spec: &Spec, seen: Spend) {
    let request = Request::Daily(for_keeper(&store.ledger, settings, spec, seen));
    let _ =
        tokio::time::timeout(control::ANSWER_TIME, control::ask(&store.files, &spec.id, request, None)).await;
}

/// After a run has spent something: tells its keeper, and the others' too if a budget that it has is now spent.
pub fn after_spending(store: &Arc<RunStore>, scheduler: &Scheduler, spec: &Spec, total: Spend) {
    let settings = scheduler.settings();
    let agent = spec.assignment.as_ref().and_then(|it| it.agent.as_deref());
    let budgets = daily(&store.ledger, &settings, (spec.caller_uid, &spec.caller_name), agent, None);
    if budgets.is_empty() {
        return;
    }
    let is_spent = budgets.iter().any(|it| it.budget.reached(it.spent, 1.0).is_some());
    for live in scheduler.all_live(None) {
        let is_own = live.spec.id == spec.id;
        if is_own || is_spent && live.spec.may_spend() {
            let seen = if is_own { total } else { Spend::of(live.run().usage) };
            let (store, settings) = (store.clone(), settings.clone());
            tokio::spawn(async move { tell(&store, &settings, &live.spec, seen).await });
        }
    }
}
