//! Puts a run's policies in order and merges them: lists add up, and single values replace.

use std::sync::LazyLock;

use super::{
    credential,
    parse::{self, ParseError},
};
use crate::model::{
    Access, Host, Limits, Mode, NetworkMode, NetworkRules, Origin, PathRule, Policy, PolicyRef, Rule, Rules,
    Span, nearest,
};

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
const MAX_RULES: usize = 2000;
/// A shutdown has to wait it out.
const MAX_GRACE: Span = Span::from_secs(300);
const MAX_PATH: usize = 4095;
const MAX_PORTS: usize = 64;
/// A keeper compiles each name in a path that has a wildcard in it.
const MAX_GLOB_NAMES: usize = 4000;
const MAX_GLOB_BYTES: usize = 64 << 10;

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
    #[error("port {0} is in both network.forward and network.publish, and can lead only one way")]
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
    let mut stack = Stack { library, layers: Vec::new(), open: Vec::new() };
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

struct Stack<'a> {
    library: &'a dyn Library,
    layers: Vec<Layer>,
    /// The chain of `extends` that is being followed.
    open: Vec<String>,
}

impl Stack<'_> {
    /// An installed policy with a built-in name comes right after the built-in one, and so amends it.
    fn push_named(&mut self, name: &str) -> Result<(), LayerError> {
        if self.open.iter().any(|open| open == name) {
            return Err(LayerError::Cycle(format!("{} -> {name}", self.open.join(" -> "))));
        }
        if self.open.len() == MAX_LAYERS {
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
        self.open.push(name.into());
        installed.map(|policy| self.push(Origin::Policy(name.into()), policy, true)).transpose()?;
        self.open.pop();
        Ok(())
    }

    fn push(&mut self, origin: Origin, policy: Policy, installed: bool) -> Result<(), LayerError> {
        if policy.extends.len() > MAX_LAYERS {
            return Err(LayerError::TooManyLayers);
        }
        policy.extends.iter().try_for_each(|name| self.push_named(name))?;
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

/// Merges everything but the environment, whose values must not be stored.
pub fn merge(layers: &[Layer]) -> Result<Rules, LayerError> {
    let mut rules = Rules { toolchains: true, ..Rules::default() };
    for Layer { origin, policy, .. } in layers {
        let (files, network) = (&policy.files, &policy.network);
        let mut all =
            [&files.read, &files.write, &files.deny, &files.protect, &files.devices, &network.sockets]
                .into_iter()
                .flatten();
        if let Some((path, problem)) = all.find_map(|path| Some((path.clone(), path_problem(path)?))) {
            return Err(LayerError::Path { path, origin: origin.clone(), problem });
        }
        for (access, paths) in
            [(Access::Read, &files.read), (Access::Write, &files.write), (Access::Deny, &files.deny)]
        {
            rules.paths.extend(paths.iter().map(|path| PathRule {
                path: path.clone(),
                access,
                origin: origin.clone(),
            }));
        }
        rules.protect.extend(traced(&files.protect, origin));
        rules.devices.extend(traced(&files.devices, origin));
        rules.network.mode = network.mode.unwrap_or(rules.network.mode);
        rules.network.allow.extend(traced(&network.allow, origin));
        rules.network.deny.extend(traced(&network.deny, origin));
        rules.network.ask.extend(traced(&network.ask, origin));
        rules.network.hosts.extend(network.hosts.clone());
        rules.network.forward.extend(network.forward.iter().map(|port| port.get()));
        rules.network.publish.extend(network.publish.iter().map(|port| port.get()));
        rules.network.sockets.extend(traced(&network.sockets, origin));
        rules.require.extend(&policy.sandbox.require);
        rules.nested = policy.sandbox.nested.unwrap_or(rules.nested);
    }
    if mode_of(layers) != Mode::Edit {
        rules.paths.retain(|rule| rule.origin != Origin::BuiltIn(Mode::Edit.to_string()));
    }
    rules.network.credentials = credential::merge(layers)?;
    if rules.network.mode == NetworkMode::None {
        rules.network.forward.clear();
        rules.network.publish.clear();
        rules.network.sockets.clear();
    }
    rules.limits = merge_limits(layers);
    if rules.limits.grace > MAX_GRACE {
        return Err(LayerError::LongGrace);
    }
    let network = &rules.network;
    let network =
        network.reachable().count() + network.deny.len() + network.hosts.len() + network.sockets.len();
    let passed: usize = layers.iter().map(|layer| layer.policy.env.pass.len()).sum();
    if rules.paths.len() + rules.protect.len() + rules.devices.len() + network + passed > MAX_RULES {
        return Err(LayerError::TooManyRules);
    }
    check_globs(&rules)?;
    settle_ports(&mut rules.network)?;
    Ok(rules)
}

fn check_globs(rules: &Rules) -> Result<(), LayerError> {
    let is_glob = |text: &&str| ['*', '?', '[', '{'].iter().any(|wildcard| text.contains(*wildcard));
    let others = rules.protect.iter().chain(&rules.devices).chain(&rules.network.sockets);
    let paths =
        rules.paths.iter().map(|rule| rule.path.as_str()).chain(others.map(|rule| rule.value.as_str()));
    let mut bytes = 0;
    for (count, name) in paths.filter(is_glob).flat_map(|path| path.split('/')).filter(is_glob).enumerate() {
        bytes += name.len();
        if count == MAX_GLOB_NAMES || bytes > MAX_GLOB_BYTES {
            return Err(LayerError::TooManyGlobs);
        }
    }
    Ok(())
}

/// A deny wins over these as over any other way out.
fn settle_ports(network: &mut NetworkRules) -> Result<(), LayerError> {
    if network.forward.len() + network.publish.len() > MAX_PORTS {
        return Err(LayerError::TooManyPorts);
    }
    let loopback: Vec<Host> =
        ["localhost", "127.0.0.1", "::1"].iter().flat_map(|name| name.parse()).collect();
    let is_denied = |port: u16| {
        network.deny.iter().any(|rule| loopback.iter().any(|host| rule.value.matches(host, port)))
    };
    network.forward.retain(|port| !is_denied(*port));
    match network.forward.intersection(&network.publish).next() {
        Some(port) => Err(LayerError::PortBothWays(*port)),
        None => Ok(()),
    }
}

fn traced<T: Clone>(values: &[T], origin: &Origin) -> impl Iterator<Item = Rule<T>> {
    values.iter().map(|value| Rule { value: value.clone(), origin: origin.clone() })
}

/// Someone is at a run that has a terminal, so it has only the deadlines that they asked for.
pub fn lift_default_deadlines(layers: &[Layer], limits: &mut Limits) {
    let asked: Vec<_> = layers.iter().filter(|layer| !layer.origin.is_built_in()).cloned().collect();
    let asked = merge_limits(&asked);
    (limits.quiet, limits.busy, limits.wall) = (asked.quiet, asked.busy, asked.wall);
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

fn merge_limits(layers: &[Layer]) -> Limits {
    let mut merged = Limits::default();
    let (mut own_quiet, mut own_busy) = (false, false);
    for Layer { origin, policy, .. } in layers {
        let limits = &policy.limits;
        merged = Limits {
            quiet: limits.quiet.map_or(merged.quiet, |limit| limit.0),
            busy: limits.busy.map_or(merged.busy, |limit| limit.0),
            wall: limits.wall.map_or(merged.wall, |limit| limit.0),
            grace: limits.grace.unwrap_or(merged.grace),
            approval: limits.approval.unwrap_or(merged.approval),
            memory: limits.memory.map_or(merged.memory, |limit| limit.0),
            processes: limits.processes.map_or(merged.processes, |limit| limit.0),
            cpu: limits.cpu.map_or(merged.cpu, |limit| limit.0),
            output: limits.output.map_or(merged.output, |limit| limit.0),
            repeats: limits.repeats.map_or(merged.repeats, |limit| limit.0),
        };
        own_quiet |= limits.quiet.is_some() && !origin.is_built_in();
        own_busy |= limits.busy.is_some() && !origin.is_built_in();
    }
    // Whoever sets a quiet limit and no busy one expects the run to end after just that long.
    merged.busy = match merged.quiet {
        Some(quiet) if !own_quiet || own_busy => merged.busy.map(|busy| busy.max(quiet)),
        exact => exact,
    };
    merged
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

    fn rules(mode: Mode, own: &str) -> Result<Rules, LayerError> {
        merge(&stack(&Shelf(&[]), mode, &[], own)?)
    }

    #[test]
    fn lists_add_up_and_later_values_replace() {
        let shelf = Shelf(&[
            ("base", "network.deny = ['ads.test']"),
            ("team", "network.allow = ['a.test']\nlimits = { wall = '2h', grace = '1s' }"),
            ("app", "extends = ['team', 'base']\nnetwork.allow = ['b.test']\nlimits.wall = '3h'"),
        ]);
        let layers = stack(&shelf, Mode::Plan, &["app"], "network.allow = ['c.test']").unwrap();
        let order: Vec<_> = layers.iter().map(|layer| layer.origin.to_string()).collect();
        assert_eq!(order, ["base", "policy base", "plan", "policy team", "policy app", "the request"]);
        let Rules { network, limits, .. } = merge(&layers).unwrap();
        let allowed: Vec<_> = network.allow.iter().map(|rule| rule.value.to_string()).collect();
        assert_eq!((allowed.join(" "), network.deny.len()), ("a.test b.test c.test".into(), 1));
        let spans = [limits.wall.unwrap(), limits.grace, limits.quiet.unwrap()].map(|span| span.to_string());
        assert_eq!(spans, ["3h", "1s", "10m"]);
    }

    #[test]
    fn a_users_quiet_limit_is_exact_unless_they_set_a_busy_one() {
        let cases = [
            ("", Some("45m")),
            ("limits.quiet = '1m'", Some("1m")),
            ("limits = { quiet = '1m', busy = '9m' }", Some("9m")),
            ("limits = { quiet = '1m', busy = 'none' }", None),
            ("limits.busy = '1m'", Some("15m")),
        ];
        for (own, busy) in cases {
            assert_eq!(
                rules(Mode::Edit, own).unwrap().limits.busy.map(|span| span.to_string()).as_deref(),
                busy
            );
        }
    }

    #[test]
    fn a_bad_name_or_path_is_explained() {
        let shelf = Shelf(&[("team", "extends = ['loop']"), ("loop", "extends = ['team']")]);
        let error = |name| stack(&shelf, Mode::Edit, &[name], "").unwrap_err().to_string();
        assert!(error("team").ends_with("team -> loop -> team"));
        assert!(error("taem").ends_with("did you mean \"team\"?"));
        assert!(error("../../etc/x").starts_with("there is no policy named"));
        for path in ["", "~bob/x", "$HOME/x"] {
            assert!(matches!(
                rules(Mode::Edit, &format!("files.deny = ['{path}']")),
                Err(LayerError::Path { .. })
            ));
        }
    }

    #[test]
    fn rules_are_counted_across_layers_and_kinds() {
        let layer = |key: &str, count| Layer {
            origin: Origin::Request,
            policy: parse::toml("own", format!("{key} = [{}]", "'x',".repeat(count)).as_bytes()).unwrap(),
            installed: false,
        };
        let with = |passed| {
            merge(&[layer("files.read", MAX_RULES - 2), layer("network.deny", 1), layer("env.pass", passed)])
        };
        assert!(with(1).is_ok());
        assert!(matches!(with(2), Err(LayerError::TooManyRules)));
    }
}
