//! Adds up a run's calls to models, and keeps new calls back when the keeper says so.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::pending,
    rc::Rc,
    time::Duration,
};

use tokio::{sync::watch, time::timeout};

use super::wire::{Answer, Asked};
use crate::{
    model::{Price, Usage},
    policy::prices::{self, Prices},
};

/// How long a call waits for the daemon to say what the caller's other runs have spent.
const DAEMON_TIME: Duration = Duration::from_secs(2);

/// What the keeper lets calls do.
#[derive(Clone, Copy, PartialEq)]
pub enum Passage {
    Open,
    /// The daemon has yet to count the last call against the daily budgets.
    Waiting,
    /// The run is ending. A call gets no answer, since a CLI would retry after an error, or drop its login.
    Closed,
}

/// Which limits the run has.
#[derive(Clone, Copy, Default)]
pub struct Limited {
    pub tokens: bool,
    pub cost: bool,
}

pub struct Meter {
    prices: Prices,
    pub limited: Cell<Limited>,
    pub passage: watch::Sender<Passage>,
    /// Ticks when the total grows, a call ends, or there is a failure.
    pub changed: watch::Sender<()>,
    state: RefCell<Tally>,
}

#[derive(Default)]
struct Tally {
    ended: Option<Usage>,
    open: BTreeMap<u64, OpenCall>,
    calls: u64,
    /// The largest input so far.
    context: u64,
    /// Why the run's limits can no longer be kept.
    failure: Option<String>,
}

struct OpenCall {
    asked: Asked,
    answer: Answer,
    /// Whether its path shows it to be a call to a model.
    is_known: bool,
}

/// One request to a model host. Dropping it counts what has come so far, and estimates the rest.
pub struct Call {
    meter: Rc<Meter>,
    number: u64,
}

impl Meter {
    pub fn new(prices: Prices) -> Self {
        Self {
            prices,
            limited: Cell::default(),
            passage: watch::Sender::new(Passage::Open),
            changed: watch::Sender::new(()),
            state: RefCell::default(),
        }
    }

    /// With what the open calls have reported. `None` until a call has used something.
    pub fn total(&self) -> Option<Usage> {
        let state = self.state.borrow();
        let open = state.open.values().map(|call| self.priced(call, call.answer.reported()));
        state.ended.into_iter().chain(open.filter(|usage| usage.input_tokens > 0)).reduce(|a, b| a + b)
    }

    pub fn has_open_calls(&self) -> bool {
        self.state.borrow().open.values().any(|call| call.is_known || call.answer.is_a_models())
    }

    pub fn failure(&self) -> Option<String> {
        self.state.borrow().failure.clone()
    }

    /// At the end of the run.
    pub fn close(&self) {
        self.passage.send_replace(Passage::Closed);
        let open = Vec::from_iter(self.state.borrow().open.keys().copied());
        for number in open {
            self.settle(number, false);
        }
    }

    /// Returns once the call may be sent, which may be never.
    pub(super) async fn admit(self: &Rc<Self>, asked: Asked, is_known: bool) -> Call {
        if asked.is_in_background {
            self.cannot_count("a response was asked for in the background");
        }
        if let Some(model) = asked.model.as_ref().filter(|model| prices::find(&self.prices, model).is_none())
        {
            self.lacks_price(model);
        }
        self.wait_for_passage().await;
        self.open(asked, is_known)
    }

    pub(super) async fn wait_for_passage(&self) {
        // The keeper's task must have its turn, to judge the call that has just ended.
        tokio::task::yield_now().await;
        let _ = timeout(DAEMON_TIME, self.passage.subscribe().wait_for(|it| *it != Passage::Waiting)).await;
        if *self.passage.borrow() == Passage::Closed || self.state.borrow().failure.is_some() {
            pending().await
        }
    }

    pub(super) fn open(self: &Rc<Self>, asked: Asked, is_known: bool) -> Call {
        let mut state = self.state.borrow_mut();
        state.calls += 1;
        let number = state.calls;
        state.open.insert(number, OpenCall { asked, answer: Answer::default(), is_known });
        Call { meter: self.clone(), number }
    }

    /// Ends a run that has a limit. Any other run's total is then partial.
    pub(super) fn cannot_count(&self, why: &str) {
        let Limited { tokens, cost } = self.limited.get();
        let mut state = self.state.borrow_mut();
        state.ended.get_or_insert_default().partial = true;
        if tokens || cost {
            state.failure.get_or_insert(format!(
                "the run has a budget, and pinfold cannot count what it spends: {why}"
            ));
        }
        self.changed.send_replace(());
    }

    fn lacks_price(&self, model: &str) {
        if self.limited.get().cost {
            self.state.borrow_mut().failure.get_or_insert(format!(
                "the run has a cost limit, and the model {model:?} has no price; add [prices.{model:?}] to config.toml, \
                 with `input` and `output` in US dollars for a million tokens"
            ));
            self.changed.send_replace(());
        }
    }

    /// A request may name an alias, which the answer resolves.
    fn price_of(&self, call: &OpenCall) -> Option<Price> {
        call.answer.model.iter().chain(&call.asked.model).find_map(|model| prices::find(&self.prices, model))
    }

    fn priced(&self, call: &OpenCall, usage: Usage) -> Usage {
        let cost = |price| prices::cost(&price, &usage, call.answer.written_for_an_hour, call.asked.tier);
        let cost_usd = self.price_of(call).map(cost);
        // Adding rounds the cost.
        Usage { cost_usd, unpriced: cost_usd.is_none(), ..usage }
            + Usage { cost_usd: cost_usd.map(|_| 0.0), ..Usage::default() }
    }

    fn settle(&self, number: u64, is_whole: bool) {
        let Some(call) = self.state.borrow_mut().open.remove(&number) else { return };
        self.changed.send_replace(());
        if !call.is_known && !call.answer.is_a_models() {
            return;
        }
        let usage =
            self.priced(&call, call.answer.settled(&call.asked, self.state.borrow().context, is_whole));
        if usage.input_tokens + usage.output_tokens == 0 {
            return;
        }
        if usage.unpriced {
            self.lacks_price(
                call.answer.model.as_deref().or(call.asked.model.as_deref()).unwrap_or("unnamed"),
            );
        }
        let mut state = self.state.borrow_mut();
        state.context = state.context.max(usage.input_tokens + usage.output_tokens);
        state.ended = Some(state.ended.unwrap_or_default() + usage);
    }
}

impl Call {
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    /// Takes what the answer has said so far.
    pub fn update(&self, answer: &Answer) {
        if let Some(call) = self.meter.state.borrow_mut().open.get_mut(&self.number) {
            if call.answer.reported().input_tokens != answer.reported().input_tokens
                || answer.is_finished && call.answer.reported() != answer.reported()
            {
                self.meter.changed.send_replace(());
            }
            call.answer.clone_from(answer);
        }
    }

    /// For an answer that has come to its end.
    pub fn finish(self) {
        self.meter.settle(self.number, true);
    }

    /// For a request that the server refused, or never got.
    pub fn cancel(self) {
        self.meter.state.borrow_mut().open.remove(&self.number);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.meter.settle(self.number, false);
    }
}
