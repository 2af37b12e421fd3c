//! Finds a run's policies, with those that they extend, and puts them in order as layers.

use std::sync::LazyLock;

use super::parse::{self, ParseError};
use crate::model::{Mode, Origin, Policy, PolicyRef, Span, nearest};

const BUILT_IN: [(&str, &str); 4] = [
    ("base", include_str!("../../policies/base.toml")),
    ("edit", include_str!("../../policies/edit.toml")),
    ("plan", include_str!("../../policies/plan.toml")),
    ("review", include_str!("../../policies/review.toml")),
];
static PARSED: LazyLock<[(&str, Policy); 4]> = LazyLock::new(|| {
    BUILT_IN.map(|(name, text)| {
        (name, parse::toml(name, text.as_bytes()).expect("the built-in policies are valid"))
    })
});
const MAX_LAYERS: usize = 64;
pub(super) const MAX_RULES: usize = 2000;
/// A shutdown has to wait it out.
pub(super) const MAX_GRACE: Span = Span::from_secs(300);
const MAX_PATH: usize = 4095;
pub(super) const MAX_PORTS: usize = 64;
/// A keeper compiles each name in a path that has a wildcard in it.
pub(super) const MAX_GLOB_NAMES: usize = 4000;
pub(super) const MAX_GLOB_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Layer {
    pub origin: Origin,
    pub policy: Policy,
    /// Whether it is the daemon's, and not something that the caller sent.
    pub installed: bool,
}

/// The named policies that an admin or user has installed.
pub trait Library {
    fn load(&self, name: &str) -> Result<Option<Policy>, LayerError>;
    fn names(&self) -> Vec<String>;
}

#[derive(Debug, thiserror::Error)]
pub enum LayerError {
    #[error("there is no policy named {name:?}; {advice}")]
    Unknown { name: String, advice: String },
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: std::io::Error },
    #[error(transparent)]
    Parse(#[from] ParseError),
    #[error("policies extend each other in a circle: {0}")]
    Cycle(String),
    #[error("a run takes at most {MAX_LAYERS} policies, counting those that they extend; merge some")]
    TooManyLayers,
    #[error(
        "a run takes at most {MAX_RULES} path, host and variable rules; use a parent directory or a wildcard"
    )]
    TooManyRules,
    #[error(
        "the paths of a run take at most {MAX_GLOB_NAMES} names with wildcards, of 64 KiB in all; name a parent directory"
    )]
    TooManyGlobs,
    #[error("port {0} is in both network.forward and network.publish, but a port can be in only one of them")]
    PortBothWays(u16),
    #[error(
        "a run takes at most {MAX_PORTS} ports in network.forward and network.publish; reach the rest through network.allow"
    )]
    TooManyPorts,
    #[error("[credentials.{0}] {1}")]
    Credential(String, String),
    #[error("limits.grace can be {MAX_GRACE} at most")]
    LongGrace,
    #[error("the path {path:?} in {origin} {problem}")]
    Path { path: String, origin: Origin, problem: &'static str },
}

/// Whether `text` could name a policy, rather than a file.
pub fn is_policy_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
}

/// The layers of a run, earliest first: `base`, the mode, any adapter's, each of `policies`, and the request's own.
pub fn layers(
    library: &dyn Library,
    mode: Mode,
    adapter: Option<Layer>,
    policies: &[PolicyRef],
    own: Option<Policy>,
) -> Result<Vec<Layer>, LayerError> {
    if policies.len() > MAX_LAYERS {
        return Err(LayerError::TooManyLayers);
    }
    let mut stack = LayerStack { library, layers: Vec::new(), extends_chain: Vec::new() };
    stack.push_named("base")?;
    stack.push_named(&mode.to_string())?;
    stack.layers.extend(adapter);
    for policy in policies {
        match policy {
            PolicyRef::Name(name) => stack.push_named(name)?,
            PolicyRef::Inline { name, policy } => {
                stack.push(Origin::Policy(name.clone()), (**policy).clone(), false)?
            }
        }
    }
    if let Some(policy) = own {
        stack.push(Origin::Request, policy, false)?;
    }
    Ok(stack.layers)
}

struct LayerStack<'a> {
    library: &'a dyn Library,
    layers: Vec<Layer>,
    /// The chain of `extends` that is being followed.
    extends_chain: Vec<String>,
}

impl LayerStack<'_> {
    /// An installed policy with a built-in name comes right after the built-in one, and so amends it.
    fn push_named(&mut self, name: &str) -> Result<(), LayerError> {
        if self.extends_chain.iter().any(|link| link == name) {
            return Err(LayerError::Cycle(format!("{} -> {name}", self.extends_chain.join(" -> "))));
        }
        if self.extends_chain.len() == MAX_LAYERS {
            return Err(LayerError::TooManyLayers);
        }
        let built_in = PARSED.iter().find(|(known, _)| *known == name);
        // Extending `base` is natural to write, and must not reset what the layers in between have set.
        if built_in.is_some() && self.layers.iter().any(|layer| layer.origin == Origin::BuiltIn(name.into()))
        {
            return Ok(());
        }
        let installed = if is_policy_name(name) { self.library.load(name)? } else { None };
        if built_in.is_none() && installed.is_none() {
            return Err(self.unknown(name));
        }
        if let Some((_, policy)) = built_in {
            self.push(Origin::BuiltIn(name.into()), policy.clone(), true)?;
        }
        self.extends_chain.push(name.into());
        if let Some(policy) = installed {
            self.push(Origin::Policy(name.into()), policy, true)?;
        }
        self.extends_chain.pop();
        Ok(())
    }

    fn push(&mut self, origin: Origin, policy: Policy, installed: bool) -> Result<(), LayerError> {
        if policy.extends.len() > MAX_LAYERS {
            return Err(LayerError::TooManyLayers);
        }
        for name in &policy.extends {
            self.push_named(name)?;
        }
        if self.layers.len() == MAX_LAYERS {
            return Err(LayerError::TooManyLayers);
        }
        self.layers.push(Layer { origin, policy, installed });
        Ok(())
    }

    fn unknown(&self, name: &str) -> LayerError {
        let mut known = self.library.names();
        known.extend(BUILT_IN.map(|(name, _)| name.into()));
        let advice = match nearest(name, known.iter().map(String::as_str)) {
            Some(meant) => format!("did you mean {meant:?}?"),
            None => format!("there are {}. A file needs a slash or a dot in its name", known.join(", ")),
        };
        LayerError::Unknown { name: name.into(), advice }
    }
}

/// A read-only mode that is named as a policy, or extended, holds as if it had been asked for.
pub fn mode_of(layers: &[Layer]) -> Mode {
    let named = |mode: &Mode| layers.iter().any(|layer| layer.origin == Origin::BuiltIn(mode.to_string()));
    [Mode::Plan, Mode::Review].into_iter().find(named).unwrap_or(Mode::Edit)
}

pub(super) fn path_problem(path: &str) -> Option<&'static str> {
    match path {
        "" => Some("is empty; write \".\" for the workspace"),
        _ if path.len() > MAX_PATH => Some("is over 4095 bytes long; name a directory above it"),
        _ if path.contains('\0') => Some("has a NUL byte in it"),
        _ if path.starts_with('$') => {
            Some("starts with a variable, which is not expanded; use ~ or a full path")
        }
        _ if path.starts_with('~') && path != "~" && !path.starts_with("~/") => {
            Some("names another user's home; write its full path")
        }
        _ => None,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub struct Shelf(pub &'static [(&'static str, &'static str)]);

    impl Library for Shelf {
        fn load(&self, name: &str) -> Result<Option<Policy>, LayerError> {
            let found = self.0.iter().find(|(known, _)| *known == name);
            Ok(found.map(|(_, text)| parse::toml(name, text.as_bytes())).transpose()?)
        }

        fn names(&self) -> Vec<String> {
            self.0.iter().map(|(name, _)| name.to_string()).collect()
        }
    }

    pub fn stack(shelf: &Shelf, mode: Mode, names: &[&str], own: &str) -> Result<Vec<Layer>, LayerError> {
        let names: Vec<_> = names.iter().map(|name| PolicyRef::Name(name.to_string())).collect();
        layers(shelf, mode, None, &names, Some(parse::toml("own", own.as_bytes())?))
    }
}
