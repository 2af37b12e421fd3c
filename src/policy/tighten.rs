//! Checks that a caller who is held to the admin's policies asks for nothing beyond them.

use super::{Layer, env};
use crate::model::{
    Access, CheckpointRules, Credential, Env, EnvPolicy, HostPattern, Limits, NetworkMode, NetworkRules,
    PathRule, Rules, Scope,
};

/// What `wanted` allows that `ceiling` does not, if anything. `wanted` is the ceiling with more layers on top.
///
/// Every struct is taken apart without `..`, so a new policy key does not compile until it is checked here.
pub fn excess(ceiling: &Rules, wanted: &Rules) -> Option<String> {
    // More of `protect`, `require`, `deny` or `meter` only restricts a run. No policy can change `toolchains`.
    let Rules {
        paths,
        protect: _,
        devices,
        toolchains: _,
        network,
        limits,
        require: _,
        nested,
        sign,
        checkpoint,
    } = wanted;
    let NetworkRules {
        mode,
        allow,
        ask,
        deny: _,
        hosts,
        forward,
        publish,
        host_ports: _,
        listen,
        sockets,
        credentials,
        meter: _,
    } = network;
    let Limits { quiet, busy, wall, grace, approval, memory, processes, cpu, output, repeats, tokens, cost } =
        limits;

    // What a caller skips is the caller's own loss.
    let CheckpointRules { skip: _, max_size } = checkpoint;
    for rule in paths {
        if rule.access != Access::Deny && !grants_path(ceiling, rule) {
            return Some(format!("files.{} = {:?}", rule.access, rule.path));
        }
    }
    let added_asks = ask.iter().filter(|rule| ceiling.network.ask.iter().all(|had| had.value != rule.value));
    for rule in allow.iter().chain(added_asks) {
        if !allows_hosts(&ceiling.network, &rule.value) {
            return Some(format!("network.allow = \"{}\"", rule.value));
        }
    }
    let checks = [
        ("files.devices", devices.len() > ceiling.devices.len()),
        ("network.mode", *mode > ceiling.network.mode),
        ("network.hosts", *hosts != ceiling.network.hosts),
        // A narrower rule would lift an `ask`.
        ("network.allow", !ceiling.network.ask.is_empty() && allow.len() > ceiling.network.allow.len()),
        ("network.forward", !forward.is_subset(&ceiling.network.forward)),
        (
            "network.publish",
            !publish.iter().all(|port| allows_port(&ceiling.network, *port, network.host_port(*port))),
        ),
        ("network.listen", *listen && !ceiling.network.listen),
        ("network.sockets", sockets.len() > ceiling.network.sockets.len()),
        ("credentials", !same_credentials(credentials, &ceiling.network.credentials)),
        ("limits.approval", *approval > ceiling.limits.approval),
        ("sandbox.nested", *nested && !ceiling.nested),
        ("git.sign", *sign && !ceiling.sign),
        ("checkpoint.max_size", looser(*max_size, ceiling.checkpoint.max_size)),
        ("limits.quiet", looser(*quiet, ceiling.limits.quiet)),
        ("limits.busy", looser(*busy, ceiling.limits.busy)),
        ("limits.wall", looser(*wall, ceiling.limits.wall)),
        ("limits.grace", *grace > ceiling.limits.grace),
        ("limits.memory", looser(*memory, ceiling.limits.memory)),
        ("limits.processes", looser(*processes, ceiling.limits.processes)),
        ("limits.cpu", looser(*cpu, ceiling.limits.cpu)),
        ("limits.loop", looser(*repeats, ceiling.limits.repeats)),
        ("limits.tokens", looser(*tokens, ceiling.limits.tokens)),
        ("limits.cost", looser(*cost, ceiling.limits.cost)),
        ("limits.output", looser(*output, ceiling.limits.output)),
    ];
    for (key, is_looser) in checks {
        if is_looser {
            return Some(format!("a looser {key}"));
        }
    }
    None
}

/// Only the very same path counts, because a link below a granted directory can lead anywhere.
fn grants_path(ceiling: &Rules, wanted: &PathRule) -> bool {
    let PathRule { path, access, origin: _ } = wanted;
    ceiling
        .paths
        .iter()
        .any(|rule| rule.path == *path && rule.access != Access::Deny && rule.access >= *access)
}

/// A free port takes nobody's place on the host.
fn allows_port(ceiling: &NetworkRules, port: u16, host_port: u16) -> bool {
    ceiling.publish.contains(&port) && [0, ceiling.host_port(port)].contains(&host_port)
}

pub(super) fn allows_hosts(ceiling: &NetworkRules, wanted: &HostPattern) -> bool {
    if ceiling.allow.iter().any(|rule| rule.value.covers(wanted)) {
        return true;
    }
    ceiling.mode == NetworkMode::Open
        && "*".parse().is_ok_and(|any_host: HostPattern| any_host.covers(wanted))
}

/// A caller may not add a credential, or change one in any way.
fn same_credentials(wanted: &[Credential], ceiling: &[Credential]) -> bool {
    wanted.len() == ceiling.len()
        && wanted.iter().zip(ceiling).all(|(wanted, ceiling)| same_credential(wanted, ceiling))
}

fn same_credential(wanted: &Credential, ceiling: &Credential) -> bool {
    let Credential { name, env, origin, scope: Scope { hosts, allow, ask, push, delete }, bound } = wanted;
    *name == ceiling.name
        && *env == ceiling.env
        && *origin == ceiling.origin
        && *hosts == ceiling.scope.hosts
        && *allow == ceiling.scope.allow
        && *ask == ceiling.scope.ask
        && *push == ceiling.scope.push
        && *delete == ceiling.scope.delete
        && *bound == ceiling.bound
}

/// The first variable that the `ceiling` sets and the caller's own layers or `given` variables would replace.
pub fn overridden_variable(ceiling: &[Layer], own: &[Layer], given: &Env) -> Option<String> {
    let fixed = Env(ceiling.iter().flat_map(|layer| layer.policy.env.set.0.clone()).collect());
    // Patterns that cannot be matched may pass anything.
    let passes = env::passes(own, &fixed).ok();
    for (place, name) in fixed.0.keys().enumerate() {
        let is_passed = passes.as_ref().is_none_or(|passes| passes[place].last.is_some());
        let is_set = own.iter().any(|layer| {
            // `passes` has dealt with `pass`.
            let EnvPolicy { pass: _, set } = &layer.policy.env;
            set.0.contains_key(name)
        });
        if is_passed || is_set || given.0.contains_key(name) {
            return Some(name.clone());
        }
    }
    None
}

/// `None` is no limit.
fn looser<T: PartialOrd>(wanted: Option<T>, ceiling: Option<T>) -> bool {
    match (wanted, ceiling) {
        (_, None) => false,
        (None, Some(_)) => true,
        (Some(wanted), Some(ceiling)) => wanted > ceiling,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::layer::tests::*, *};
    use crate::{model::Mode, policy::merge};

    const SHELF: Shelf = Shelf(&[(
        "team",
        "files.read = ['/data']\nnetwork.allow = ['*.a.test']\nlimits.memory = '1G'\nenv.set = { CI = '1' }",
    )]);

    fn beyond(own: &str) -> Option<String> {
        let layers = stack(&SHELF, Mode::Edit, &["team"], own).unwrap();
        let (ceiling, own) = layers.split_at(layers.len() - 1);
        excess(&merge(ceiling).unwrap(), &merge(&layers).unwrap())
            .or_else(|| overridden_variable(ceiling, own, &Env::default()))
    }

    #[test]
    fn tightening_is_allowed() {
        let cases = [
            "files = { deny = ['.env'], read = ['/data'] }",
            "network = { mode = 'none', deny = ['*'], allow = ['b.a.test:443'] }",
            "limits = { wall = '1m', quiet = '1m', memory = '1M', processes = 5 }",
            "sandbox.require = ['files']",
            "env.pass = ['TOKEN']",
        ];
        for own in cases {
            assert_eq!(beyond(own), None, "{own}");
        }
    }

    #[test]
    fn every_way_to_loosen_is_caught() {
        let cases = [
            "files.read = ['/data/link']",
            "files.write = ['/data']",
            "network.allow = ['b.test']",
            "files.devices = ['/dev/kvm']",
            "network.mode = 'open'",
            "network.hosts = { 'b.a.test' = '127.0.0.1' }",
            "network.listen = true",
            "sandbox.nested = true",
            "git.sign = true",
            "limits.wall = '2h'",
            "limits.busy = 'none'",
            "limits.grace = '1m'",
            "limits.memory = 'none'",
            "limits.output = '2G'",
            "env.set = { CI = '0' }",
            "env.pass = ['C*']",
        ];
        for own in cases {
            assert!(beyond(own).is_some(), "{own}");
        }
    }
}
