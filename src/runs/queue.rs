//! Who runs next. Each caller's runs go in order, and a free slot goes to the caller who holds the fewest. Pure.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    num::NonZeroUsize,
};

use crate::model::{RunCounts, RunId};

#[derive(Default)]
pub struct Queue {
    callers: BTreeMap<u32, Line>,
    turns: u64,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<RunId>,
    running: HashSet<RunId>,
    /// Breaks ties, so that callers take turns even at a single slot.
    last_turn: u64,
}

impl Queue {
    pub fn push(&mut self, caller: u32, id: RunId) {
        self.callers.entry(caller).or_default().waiting.push_back(id);
    }

    /// Counts a run that is already live, whatever the limits are now.
    pub fn occupy(&mut self, caller: u32, id: RunId) {
        self.callers.entry(caller).or_default().running.insert(id);
    }

    pub fn remove(&mut self, caller: u32, id: &RunId) {
        if let Some(line) = self.callers.get_mut(&caller)
            && !line.running.remove(id)
        {
            line.waiting.retain(|waiting| waiting != id);
        }
    }

    /// Gives a slot to the next run, if there is one of each. `own_limit` is the limit of a run's caller.
    pub fn admit(
        &mut self,
        max_runs: usize,
        own_limit: impl Fn(&RunId) -> Option<NonZeroUsize>,
    ) -> Option<RunId> {
        if self.counts(None).running >= max_runs {
            return None;
        }
        let may_start = |line: &&mut Line| {
            line.waiting
                .front()
                .is_some_and(|next| own_limit(next).is_none_or(|limit| line.running.len() < limit.get()))
        };
        let line = self
            .callers
            .values_mut()
            .filter(may_start)
            .min_by_key(|line| (line.running.len(), line.last_turn))?;
        let id = line.waiting.pop_front()?;
        self.turns += 1;
        line.last_turn = self.turns;
        line.running.insert(id.clone());
        Some(id)
    }

    pub fn counts(&self, caller: Option<u32>) -> RunCounts {
        let lines = self.callers.iter().filter(|(uid, _)| caller.is_none_or(|caller| caller == **uid));
        lines.fold(RunCounts::default(), |sum, (_, line)| RunCounts {
            running: sum.running + line.running.len(),
            queued: sum.queued + line.waiting.len(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Run 23 is caller 2's third.
    fn id(run: u32) -> RunId {
        format!("{run:016}").parse().unwrap()
    }

    fn queue(runs: &[u32]) -> Queue {
        let mut queue = Queue::default();
        for run in runs {
            queue.push(run / 10, id(*run));
        }
        queue
    }

    #[test]
    fn callers_take_turns_and_keep_their_own_order() {
        let mut queue = queue(&[11, 12, 13, 14, 21, 22, 31]);
        for expected in [11, 21, 31, 12, 22, 13, 14] {
            assert_eq!((queue.admit(1, |_| None), queue.admit(1, |_| None)), (Some(id(expected)), None));
            queue.remove(expected / 10, &id(expected));
        }
    }

    #[test]
    fn a_free_slot_goes_to_the_caller_with_the_fewest() {
        let mut queue = queue(&[13, 21, 22]);
        for run in [11, 12] {
            queue.occupy(1, id(run));
        }
        let admitted: Vec<_> = std::iter::from_fn(|| queue.admit(4, |_| None)).collect();
        assert_eq!(admitted, [id(21), id(22)]);
    }

    #[test]
    fn a_caller_at_its_own_limit_holds_nobody_up() {
        let mut queue = queue(&[11, 12, 21, 22]);
        let limit = |run: &RunId| NonZeroUsize::new(1).filter(|_| *run < id(20));
        let admitted: Vec<_> = std::iter::from_fn(|| queue.admit(9, limit)).collect();
        assert_eq!(admitted, [id(11), id(21), id(22)]);
    }
}
