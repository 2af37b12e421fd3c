//! Says what merged layers come to and which layer set each part, for all but paths, which need the host.

use super::{
    Layer, env,
    network::{self, Route},
};
use crate::model::{Env, Limit, LimitPolicy, Limits, NetworkRules, Setting, Target, Verdict};

pub fn hosts(layers: &[Layer], rules: &NetworkRules) -> Vec<Setting> {
    let listed = [("allow", &rules.allow), ("deny", &rules.deny)];
    let listed = listed.into_iter().flat_map(|(what, rules)| {
        rules.iter().map(move |rule| Setting::new(&rule.value, what, &rule.origin))
    });
    let pinned_by = |host| layers.iter().rfind(|layer| layer.policy.network.hosts.contains_key(host));
    listed
        .chain(
            rules
                .hosts
                .iter()
                .filter_map(|(host, address)| Some(Setting::new(host, address, &pinned_by(host)?.origin))),
        )
        .collect()
}

/// The layer that gives the run the variable `name`, unless that is pinfold's own doing.
pub fn variable(layers: &[Layer], offered: &Env, given: &Env, name: &str) -> Option<Setting> {
    let from = |layer: &Layer| {
        let passed = offered.get(name).is_some()
            && env::matcher(&layer.policy.env.pass).is_ok_and(|passed| passed(name));
        let how = layer.policy.env.set.get(name).map(|_| "set").or(passed.then_some("pass"));
        how.map(|how| Setting::new(name, how, &layer.origin))
    };
    given
        .get(name)
        .map(|_| Setting::new(name, "set", "the request"))
        .or_else(|| layers.iter().rev().find_map(from))
}

pub fn limits(layers: &[Layer], limits: &Limits) -> Vec<Setting> {
    let setting = |name: &str, value: String, is_set: fn(&LimitPolicy) -> bool| {
        let layer = layers.iter().rfind(|layer| is_set(&layer.policy.limits));
        Setting::new(name, value, layer.map_or("-".into(), |layer| layer.origin.to_string()))
    };
    let busy: fn(&LimitPolicy) -> bool =
        if limits.busy == limits.quiet { |set| set.quiet.is_some() } else { |set| set.busy.is_some() };
    vec![
        setting("quiet", Limit(limits.quiet).to_string(), |set| set.quiet.is_some()),
        setting("busy", Limit(limits.busy).to_string(), busy),
        setting("wall", Limit(limits.wall).to_string(), |set| set.wall.is_some()),
        setting("grace", limits.grace.to_string(), |set| set.grace.is_some()),
        setting("loop", Limit(limits.repeats).to_string(), |set| set.repeats.is_some()),
        setting("output", Limit(limits.output).to_string(), |set| set.output.is_some()),
        setting("memory", Limit(limits.memory).to_string(), |set| set.memory.is_some()),
        setting("processes", Limit(limits.processes).to_string(), |set| set.processes.is_some()),
        setting("cpu", Limit(limits.cpu).to_string(), |set| set.cpu.is_some()),
    ]
}

/// No name is looked up, so an allowed one may still resolve to an address that is refused.
pub fn host(rules: &NetworkRules, target: &Target, own: &[std::net::IpAddr]) -> Verdict {
    let decided = network::check_target(rules, target).and_then(|route| match route {
        Route::Literal(address) => network::check_address(rules, address, target.port, own),
        Route::Resolve(_) if target.host.is_localhost() => {
            network::check_address(rules, [127, 0, 0, 1].into(), target.port, own)
        }
        Route::Fixed(_) | Route::Resolve(_) => Ok(()),
    });
    let (access, rule) =
        match (decided, rules.allow.iter().find(|rule| rule.value.matches(&target.host, target.port))) {
            (Err(refusal), _) => ("deny", format!("{}; to allow it: {}", refusal.rule, refusal.remedy)),
            (Ok(()), Some(rule)) => {
                ("allow", format!("network.allow has \"{}\", from {}", rule.value, rule.origin))
            }
            (Ok(()), None) => ("allow", "network.mode is \"open\"".into()),
        };
    Verdict { subject: target.to_string(), access: access.into(), rule }
}
