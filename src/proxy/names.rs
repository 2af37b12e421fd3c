//! What the proxy remembers of a run's lookups.

use std::{
    cell::{LazyCell, RefCell},
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::{
    model::{Host, Target},
    net::{host_resolver, made_up::MadeUpAddresses},
    policy::names::SearchList,
};

/// A resolver asks for one name in several ways, one right after another.
const SAME_LOOKUP_TIME: Duration = Duration::from_secs(5);
const REMEMBERED_DENIALS: usize = 256;

pub struct Names {
    pub(super) addresses: RefCell<MadeUpAddresses>,
    denied: RefCell<VecDeque<(Host, Instant)>>,
    pub(super) search: LazyCell<SearchList>,
}

impl Default for Names {
    fn default() -> Self {
        let search = LazyCell::new(host_resolver::search_list as fn() -> SearchList);
        Self { addresses: RefCell::default(), denied: RefCell::default(), search }
    }
}

impl Names {
    /// `target`, with its name if its host is a made-up address.
    pub fn reveal(&self, target: Target) -> Target {
        let Host::Address(address) = target.host else { return target };
        Target { host: self.addresses.borrow().name_of(address).unwrap_or(target.host), ..target }
    }

    pub(super) fn was_denied(&self, name: &Host) -> bool {
        self.denied.borrow().iter().any(|(denied, at)| denied == name && at.elapsed() < SAME_LOOKUP_TIME)
    }

    pub(super) fn remember_denial(&self, name: &Host) {
        let mut denied = self.denied.borrow_mut();
        denied.truncate(REMEMBERED_DENIALS - 1);
        denied.push_front((name.clone(), Instant::now()));
    }
}
