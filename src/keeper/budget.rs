//! Records what a run spends on models, and holds the run to its budgets.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use tokio::time::timeout;

use super::logger::RunLogger;
use crate::{
    ipc::launch::Launch,
    model::{Budget, Concern, DailyBudgets, DailySpend, Day, EventKind, Outcome, Reason, Spend, Usage},
    proxy::meter::{Limited, Meter, Passage},
};

const WARN_AT: f64 = 0.8;
/// How long the calls in flight have to end, so that they are counted exactly.
const LAST_CALLS_TIME: Duration = Duration::from_secs(2);

pub struct RunBudget {
    pub meter: Rc<Meter>,
    logger: Rc<RunLogger>,
    own: Cell<Budget>,
    /// By the earlier runs of its task, which share its own budget.
    spent_before: Option<Spend>,
    daily: RefCell<DailyBudgets>,
    spent: Cell<DailySpend>,
    /// What the CLI says that it has used.
    reported: Cell<Option<Usage>>,
    logged: Cell<Option<Usage>>,
    /// The budgets whose warning has been given.
    warned: RefCell<BTreeSet<String>>,
    ending: RefCell<Option<String>>,
}

impl RunBudget {
    pub fn new(launch: &Launch, logger: &Rc<RunLogger>) -> Rc<Self> {
        let budget = Rc::new(Self {
            meter: Meter::new(launch.prices.clone()).into(),
            logger: logger.clone(),
            own: launch.spec.rules.limits.budget().into(),
            spent_before: launch.spec.spent_before,
            daily: RefCell::default(),
            spent: Cell::default(),
            reported: Cell::default(),
            logged: Cell::default(),
            warned: RefCell::default(),
            ending: RefCell::default(),
        });
        budget.set_daily(launch.daily.clone());
        budget
    }

    /// Returns once the run must end.
    pub async fn watch(&self) -> Outcome {
        let mut changed = self.meter.changed.subscribe();
        while self.judge().is_none() {
            let _ = changed.changed().await;
        }
        let _ = timeout(LAST_CALLS_TIME, changed.wait_for(|()| !self.meter.has_open_calls())).await;
        self.judge().expect("an ending is never taken back")
    }

    pub fn take_report(&self, usage: Usage) {
        self.reported.set(Some(usage));
        self.judge();
        self.meter.changed.send_replace(());
    }

    pub fn set_daily(&self, daily: DailyBudgets) {
        let all = Vec::from_iter(daily.budgets.iter().map(|it| it.budget).chain([self.own.get()]));
        self.meter.limited.set(Limited {
            tokens: all.iter().any(|budget| budget.max_tokens.is_some()),
            cost: all.iter().any(|budget| budget.max_cost_usd.is_some()),
        });
        self.daily.replace(daily);
        self.meter.changed.send_replace(());
    }

    /// Adds to each limit that the run has. The error names the limit of `most` that this would pass.
    pub fn extend(&self, more: Spend, most: Budget) -> Result<(), String> {
        let own = self.own.get();
        let raised = Budget {
            max_tokens: own.max_tokens.map(|tokens| tokens.saturating_add(more.tokens)),
            max_cost_usd: own.max_cost_usd.map(|cost| ((cost + more.cost_usd) * 1e9).round() / 1e9),
        };
        if let Some(tokens) =
            most.max_tokens.filter(|most| more.tokens > 0 && raised.max_tokens > Some(*most))
        {
            return Err(format!("limits.tokens = {tokens}"));
        }
        if let Some(cost) =
            most.max_cost_usd.filter(|most| more.cost_usd > 0.0 && raised.max_cost_usd > Some(*most))
        {
            return Err(format!("limits.cost = {cost}"));
        }
        self.own.set(raised);
        self.warned.borrow_mut().remove("");
        self.logger.event(&EventKind::Budget(raised));
        Ok(())
    }

    pub fn is_spent(&self) -> bool {
        self.ending.borrow().is_some()
    }

    /// At the end of the run. `was_cut_short` says whether the CLI may have had no time for its own last report.
    pub fn finish(&self, was_cut_short: bool) -> Option<Outcome> {
        self.meter.close();
        if was_cut_short && let Some(reported) = self.reported.get() {
            self.reported.set(Some(Usage { partial: true, ..reported }));
        }
        self.judge()
    }

    /// The proxy's count stands where there is one, so nothing is counted twice.
    fn usage(&self) -> Option<Usage> {
        let reported = self.reported.get();
        let Some(metered) = self.meter.total() else { return reported };
        match reported
            .and_then(|it| it.cost_usd)
            .filter(|cost| metered.unpriced && Some(*cost) > metered.cost_usd)
        {
            Some(cost) => Some(Usage { cost_usd: Some(cost), ..metered }),
            None => Some(metered),
        }
    }

    /// Records what is new, and returns why the run must end, if it must.
    fn judge(&self) -> Option<Outcome> {
        let (usage, today) = (self.usage(), Day::today());
        let mut spent = self.spent.get();
        if let Some(usage) = usage.filter(|_| self.logged.replace(usage) != usage) {
            self.logger.event(&EventKind::Usage(usage));
            spent.update(today, Spend::of(Some(usage)));
            self.spent.set(spent);
        }
        if let Some(failure) = self.meter.failure() {
            self.ending.borrow_mut().get_or_insert(failure);
        }
        if self.meter.limited.get().cost
            && spent.total.tokens > 0
            && usage.is_some_and(|it| it.cost_usd.is_none())
            && self.meter.total().is_none()
        {
            let message = "the run has a cost limit, and its CLI reports tokens that the proxy did not see; add the \
                           model's host to network.meter";
            self.ending.borrow_mut().get_or_insert(message.into());
        }
        let who = if self.spent_before.is_some() { "the task" } else { "the run" };
        let own = spent.total + self.spent_before.unwrap_or_default();
        self.check("", self.own.get(), own, |used| format!("{who} has used {used}"));
        let daily = self.daily.borrow();
        for it in &daily.budgets {
            let others = if daily.day == today { it.spent } else { Spend::default() };
            let words = |used| format!("today's runs have used {used}, the daily budget of [{}]", it.table);
            self.check(&it.table, it.budget, spent.on(today) + others, words);
        }
        let is_unseen = !daily.budgets.is_empty() && daily.seen.tokens < spent.total.tokens;
        let ending = self.ending.borrow().clone();
        self.meter.passage.send_if_modified(|passage| {
            let before = *passage;
            *passage = match before {
                _ if ending.is_some() || before == Passage::Closed => Passage::Closed,
                _ if is_unseen && self.logger.is_watched() => Passage::Waiting,
                _ => Passage::Open,
            };
            *passage != before
        });
        ending.map(|message| Outcome::imposed(Reason::Budget, message))
    }

    /// `table` is empty for the run's own budget.
    fn check(&self, table: &str, budget: Budget, spent: Spend, words: impl Fn(String) -> String) {
        if let Some(used) = budget.reached(spent, WARN_AT)
            && self.warned.borrow_mut().insert(table.into())
        {
            let remedy = if table.is_empty() && budget.reached(spent, 1.0).is_none() {
                "; `pinfold extend` raises the limit"
            } else {
                ""
            };
            self.logger.event(&EventKind::concern(Concern::Budget, words(used) + remedy));
        }
        if let Some(used) = budget.reached(spent, 1.0) {
            self.ending.borrow_mut().get_or_insert(words(used));
        }
    }
}
