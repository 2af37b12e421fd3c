//! Merges a run's layers into its rules: lists add up, and single values replace.
//!
//! Every part of a policy is taken apart without `..`, so a new key does not compile until it is merged here.

use super::{
    credential,
    layer::{
        Layer, LayerError, MAX_GLOB_BYTES, MAX_GLOB_NAMES, MAX_GRACE, MAX_PORTS, MAX_RULES, mode_of,
        path_problem,
    },
};
use crate::model::{
    Access, CheckpointPolicy, FilePolicy, GitPolicy, Host, LimitPolicy, Limits, Mode, NetworkMode,
    NetworkPolicy, NetworkRules, Origin, PathRule, Policy, Rule, Rules, SandboxPolicy,
};

/// Merges everything but the environment, whose values must not be stored.
pub fn merge(layers: &[Layer]) -> Result<Rules, LayerError> {
    let mut rules = Rules { toolchains: true, ..Rules::default() };
    for Layer { origin, policy, installed: _ } in layers {
        // Each of `extends` is already a layer, and `env::build` reads `env`. Limits and credentials follow below.
        let Policy {
            extends: _,
            files,
            network,
            env: _,
            limits: _,
            sandbox,
            credentials: _,
            git,
            checkpoint,
        } = policy;
        add_files(&mut rules, files, origin)?;
        add_network(&mut rules.network, network, origin)?;
        let SandboxPolicy { require, nested } = sandbox;
        rules.require.extend(require);
        rules.nested = nested.unwrap_or(rules.nested);
        let GitPolicy { sign } = git;
        rules.sign = sign.unwrap_or(rules.sign);
        let CheckpointPolicy { skip, max_size } = checkpoint;
        check_skips(skip, origin)?;
        rules.checkpoint.skip.extend(with_origin(skip, origin));
        rules.checkpoint.max_size = max_size.map_or(rules.checkpoint.max_size, |limit| limit.0);
    }
    if mode_of(layers) != Mode::Edit {
        rules.paths.retain(|rule| rule.origin != Origin::BuiltIn(Mode::Edit.to_string()));
    }
    rules.network.credentials = credential::merge(layers)?;
    if rules.network.mode == NetworkMode::None {
        rules.network.listen = false;
        rules.network.sockets.clear();
    }
    rules.limits = merge_limits(layers);
    if rules.limits.grace > MAX_GRACE {
        return Err(LayerError::LongGrace);
    }
    if count_rules(&rules, layers) > MAX_RULES {
        return Err(LayerError::TooManyRules);
    }
    check_globs(&rules)?;
    finalize_ports(&mut rules.network)?;
    Ok(rules)
}

fn add_files(rules: &mut Rules, files: &FilePolicy, origin: &Origin) -> Result<(), LayerError> {
    let FilePolicy { read, write, deny, protect, devices } = files;
    for paths in [read, write, deny, protect, devices] {
        check_paths(paths, origin)?;
    }
    for (access, paths) in [(Access::Read, read), (Access::Write, write), (Access::Deny, deny)] {
        for path in paths {
            rules.paths.push(PathRule { path: path.clone(), access, origin: origin.clone() });
        }
    }
    rules.protect.extend(with_origin(protect, origin));
    rules.devices.extend(with_origin(devices, origin));
    Ok(())
}

fn add_network(rules: &mut NetworkRules, network: &NetworkPolicy, origin: &Origin) -> Result<(), LayerError> {
    let NetworkPolicy {
        mode,
        allow,
        ask,
        deny,
        hosts,
        forward,
        publish: _,
        publish_as: _,
        listen,
        sockets,
        meter,
    } = network;
    check_paths(sockets, origin)?;
    rules.mode = mode.unwrap_or(rules.mode);
    rules.allow.extend(with_origin(allow, origin));
    rules.deny.extend(with_origin(deny, origin));
    rules.ask.extend(with_origin(ask, origin));
    rules.meter.extend(with_origin(meter, origin));
    rules.hosts.extend(hosts.clone());
    rules.forward.extend(forward.iter().map(|port| port.get()));
    for mapping in network.published() {
        rules.add_published(mapping);
    }
    rules.listen = listen.unwrap_or(rules.listen);
    rules.sockets.extend(with_origin(sockets, origin));
    Ok(())
}

fn with_origin<T: Clone>(values: &[T], origin: &Origin) -> impl Iterator<Item = Rule<T>> {
    values.iter().map(|value| Rule { value: value.clone(), origin: origin.clone() })
}

pub(super) fn check_paths(paths: &[String], origin: &Origin) -> Result<(), LayerError> {
    for path in paths {
        if let Some(problem) = path_problem(path) {
            return Err(LayerError::Path { path: path.clone(), origin: origin.clone(), problem });
        }
    }
    Ok(())
}

fn check_skips(patterns: &[String], origin: &Origin) -> Result<(), LayerError> {
    check_paths(patterns, origin)?;
    let is_unmatchable = |pattern: &&String| {
        pattern.starts_with("~/")
            || pattern.trim_start_matches('!').split('/').any(|name| name == "." || name == "..")
    };
    match patterns.iter().find(is_unmatchable) {
        Some(pattern) => Err(LayerError::Path {
            path: pattern.clone(),
            origin: origin.clone(),
            problem: "can match nothing; write it as in a .gitignore, such as \"/data\" for the workspace's own",
        }),
        None => Ok(()),
    }
}

fn count_rules(rules: &Rules, layers: &[Layer]) -> usize {
    let network = &rules.network;
    let paths = rules.paths.len() + rules.protect.len() + rules.devices.len() + network.sockets.len();
    let hosts = network.reachable().count() + network.deny.len() + network.hosts.len() + network.meter.len();
    let variables: usize = layers.iter().map(|layer| layer.policy.env.pass.len()).sum();
    paths + hosts + variables + rules.checkpoint.skip.len()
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

/// Checks the forwarded and published ports. A deny wins over a forwarded port, as over any other way out.
pub(super) fn finalize_ports(network: &mut NetworkRules) -> Result<(), LayerError> {
    if network.mode == NetworkMode::None {
        network.forward.clear();
        network.publish.clear();
        network.host_ports.clear();
    }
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

/// A person watches a run that has a terminal, and a program a passthrough run. Such a run has only the deadlines and
/// the limit on loops that they asked for.
pub fn lift_default_deadlines(layers: &[Layer], limits: &mut Limits) {
    lift_default_silence(layers, limits);
    let asked = asked_limits(layers);
    limits.wall = asked.wall;
    limits.repeats = asked.repeats;
}

/// Silence is no fault in an idle run.
pub fn lift_default_silence(layers: &[Layer], limits: &mut Limits) {
    let asked = asked_limits(layers);
    limits.quiet = asked.quiet;
    limits.busy = asked.busy;
}

fn asked_limits(layers: &[Layer]) -> Limits {
    merge_limits(&layers.iter().filter(|layer| !layer.origin.is_built_in()).cloned().collect::<Vec<_>>())
}

fn merge_limits(layers: &[Layer]) -> Limits {
    let mut merged = Limits::default();
    let mut user_set_quiet = false;
    let mut user_set_busy = false;
    for layer in layers {
        let LimitPolicy {
            quiet,
            busy,
            wall,
            grace,
            approval,
            memory,
            processes,
            cpu,
            output,
            repeats,
            tokens,
            cost,
        } = layer.policy.limits;
        merged = Limits {
            quiet: quiet.map_or(merged.quiet, |limit| limit.0),
            busy: busy.map_or(merged.busy, |limit| limit.0),
            wall: wall.map_or(merged.wall, |limit| limit.0),
            grace: grace.unwrap_or(merged.grace),
            approval: approval.unwrap_or(merged.approval),
            memory: memory.map_or(merged.memory, |limit| limit.0),
            processes: processes.map_or(merged.processes, |limit| limit.0),
            cpu: cpu.map_or(merged.cpu, |limit| limit.0),
            output: output.map_or(merged.output, |limit| limit.0),
            repeats: repeats.map_or(merged.repeats, |limit| limit.0),
            tokens: tokens.map_or(merged.tokens, |limit| limit.0),
            cost: cost.map_or(merged.cost, |limit| limit.0),
        };
        if !layer.origin.is_built_in() {
            user_set_quiet |= quiet.is_some();
            user_set_busy |= busy.is_some();
        }
    }
    // Whoever sets a quiet limit and no busy one expects the run to end after just that long.
    merged.busy = match merged.quiet {
        Some(quiet) if !user_set_quiet || user_set_busy => merged.busy.map(|busy| busy.max(quiet)),
        exact => exact,
    };
    merged
}

#[cfg(test)]
mod tests {
    use super::{
        super::{layer::tests::*, parse},
        *,
    };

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
