//! Checks that a caller who is held to the admin's policies asks for nothing beyond them.

use super::{Layer, env};
use crate::model::{Access, Env, NetworkMode, Rules};

/// What `wanted` allows that `ceiling` does not, if anything. `wanted` is the ceiling with more layers on top.
pub fn excess(ceiling: &Rules, wanted: &Rules) -> Option<String> {
    let granted = |path: &str, access| {
        ceiling.paths.iter().any(|rule| rule.path == path && (access..Access::Deny).contains(&rule.access))
    };
    // Paths cannot be compared without opening them: a link below a granted directory can lead anywhere.
    if let Some(rule) =
        wanted.paths.iter().find(|rule| rule.access != Access::Deny && !granted(&rule.path, rule.access))
    {
        return Some(format!("files.{} = {:?}", rule.access, rule.path));
    }
    let (theirs, ours) = (&wanted.network, &ceiling.network);
    let anything = "*".parse().ok().filter(|_| ours.mode == NetworkMode::Open);
    let allowed =
        |pattern| ours.allow.iter().map(|rule| &rule.value).chain(&anything).any(|own| own.covers(pattern));
    if let Some(rule) =
        theirs.allow.iter().chain(&theirs.ask[ours.ask.len()..]).find(|rule| !allowed(&rule.value))
    {
        return Some(format!("network.allow = \"{}\"", rule.value));
    }
    let (asked, most) = (&wanted.limits, &ceiling.limits);
    let beyond = [
        ("files.devices", wanted.devices.len() > ceiling.devices.len()),
        ("network.mode", theirs.mode > ours.mode),
        ("network.hosts", theirs.hosts != ours.hosts),
        // A narrower rule would lift an `ask`.
        ("network.allow", !ours.ask.is_empty() && theirs.allow.len() > ours.allow.len()),
        ("network.forward", !theirs.forward.is_subset(&ours.forward)),
        ("network.publish", !theirs.publish.is_subset(&ours.publish)),
        ("network.sockets", theirs.sockets.len() > ours.sockets.len()),
        ("credentials", theirs.credentials != ours.credentials),
        ("limits.approval", asked.approval > most.approval),
        ("sandbox.nested", wanted.nested && !ceiling.nested),
        ("limits.quiet", looser(asked.quiet, most.quiet)),
        ("limits.busy", looser(asked.busy, most.busy)),
        ("limits.wall", looser(asked.wall, most.wall)),
        ("limits.grace", asked.grace > most.grace),
        ("limits.memory", looser(asked.memory, most.memory)),
        ("limits.processes", looser(asked.processes, most.processes)),
        ("limits.cpu", looser(asked.cpu, most.cpu)),
        ("limits.loop", looser(asked.repeats, most.repeats)),
        ("limits.output", looser(asked.output, most.output)),
    ];
    beyond.into_iter().find(|(_, beyond)| *beyond).map(|(key, _)| format!("a looser {key}"))
}

/// The first variable that the `ceiling` sets and the caller's own layers or `given` variables would replace.
pub fn overridden_variable(ceiling: &[Layer], own: &[Layer], given: &Env) -> Option<String> {
    let fixed = Env(ceiling.iter().flat_map(|layer| layer.policy.env.set.0.clone()).collect());
    // Patterns that cannot be matched may pass anything.
    let passes = env::passes(own, &fixed).ok();
    for (place, name) in fixed.0.keys().enumerate() {
        let is_passed = passes.as_ref().is_none_or(|passes| passes[place].last.is_some());
        if is_passed
            || given.0.contains_key(name)
            || own.iter().any(|layer| layer.policy.env.set.0.contains_key(name))
        {
            return Some(name.clone());
        }
    }
    None
}

fn looser<T: PartialOrd>(asked: Option<T>, most: Option<T>) -> bool {
    most.is_some_and(|most| asked.is_none_or(|asked| asked > most))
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
            "sandbox.nested = true",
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
