//! An admin's policy, for fuzzed policies to go on top of.

use std::sync::LazyLock;

use crate::{
    model::{Mode, Policy, PolicyRef},
    policy::{Layer, LayerError, Library, layers, parse},
};

static TEAM: LazyLock<Policy> = LazyLock::new(|| {
    let text = "files.read = ['/data']\nnetwork.allow = ['*.a.test', '10.0.0.0/8:5432']\n\
                network.deny = ['ads.a.test']\nlimits.memory = '1G'";
    parse::toml("team", text.as_bytes()).expect("it is a policy")
});

/// Has the admin's `team`, and the input as `self`, so that it can extend itself.
struct Shelf<'a>(&'a Policy);

impl Library for Shelf<'_> {
    fn load(&self, name: &str) -> Result<Option<Policy>, LayerError> {
        Ok([("team", &*TEAM), ("self", self.0)].iter().find(|it| it.0 == name).map(|it| it.1.clone()))
    }

    fn names(&self) -> Vec<String> {
        vec!["team".into(), "self".into()]
    }
}

pub(super) fn on_team(policy: &Policy) -> Result<Vec<Layer>, LayerError> {
    layers(&Shelf(policy), Mode::Edit, None, &[PolicyRef::Name("team".into())], Some(policy.clone()))
}
