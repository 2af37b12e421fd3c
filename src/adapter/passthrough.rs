//! The variables of a CLI whose caller writes the whole command line.

use serde::Deserialize;

use crate::model::{Env, Policy};

/// An adapter's `passthrough` table. docs/shims.md explains each key.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Passthrough {
    pass: Vec<String>,
    /// In place of `unguarded_env`.
    env: Env,
    /// Those of the adapter's `env` that would change what the CLI prints.
    unset: Vec<String>,
}

impl Passthrough {
    pub(super) fn amend(&self, layer: &mut Policy, confined: bool) {
        layer.env.set.0.retain(|name, _| !self.unset.contains(name));
        layer.env.pass.extend_from_slice(&self.pass);
        if confined {
            layer.env.set.0.extend(self.env.0.clone());
        }
    }
}
