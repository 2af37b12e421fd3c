//! Says what merged layers come to and which layer set each part, for all but paths, which need the host.

use std::{collections::BTreeMap, num::NonZeroU16};

use super::{
    Layer, credential, env,
    network::{self, Route},
};
use crate::model::{
    Credential, Env, Limit, LimitPolicy, Limits, NetworkPolicy, NetworkRules, Setting, Target, Verdict,
};

pub fn hosts(layers: &[Layer], rules: &NetworkRules) -> Vec<Setting> {
    let listed = [("allow", &rules.allow), ("ask", &rules.ask), ("deny", &rules.deny)];
    let listed = listed.into_iter().flat_map(|(what, rules)| {
        rules.iter().map(move |rule| Setting::new(&rule.value, what, &rule.origin))
    });
    let pinned_by = |host| layers.iter().rfind(|layer| layer.policy.network.hosts.contains_key(host));
    let port = |what: &'static str, of: fn(&NetworkPolicy) -> &Vec<NonZeroU16>| {
        move |port: &u16| {
            let layer = layers
                .iter()
                .rfind(|layer| of(&layer.policy.network).iter().any(|own| own.get() == *port))?;
            Some(Setting::new(format!("localhost:{port}"), what, &layer.origin))
        }
    };
    let for_credential = |it: &Credential| {
        it.scope
            .hosts
            .iter()
            .map(|host| Setting::new(host, format!("credential {}", it.name), &it.origin))
            .collect::<Vec<_>>()
    };
    listed
        .chain(rules.credentials.iter().flat_map(for_credential))
        .chain(rules.forward.iter().filter_map(port("forward", |network| &network.forward)))
        .chain(rules.publish.iter().filter_map(port("publish", |network| &network.publish)))
        .chain(
            rules
                .hosts
                .iter()
                .filter_map(|(host, address)| Some(Setting::new(host, address, &pinned_by(host)?.origin))),
        )
        .collect()
}

/// The layer that gives the run each variable, but for those that are pinfold's own doing.
pub fn variables(layers: &[Layer], offered: &Env, given: &Env) -> BTreeMap<String, Setting> {
    let passes = env::passes(layers, offered).unwrap_or_default();
    let mut settings = BTreeMap::new();
    for (place, layer) in layers.iter().enumerate() {
        for (name, pass) in offered.0.keys().zip(&passes) {
            if pass.last == Some(place) {
                settings.insert(name.clone(), Setting::new(name, "pass", &layer.origin));
            }
        }
        for name in layer.policy.env.set.0.keys() {
            settings.insert(name.clone(), Setting::new(name, "set", &layer.origin));
        }
    }
    for name in given.0.keys() {
        settings.insert(name.clone(), Setting::new(name, "set", "the request"));
    }
    settings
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
        setting("approval", limits.approval.to_string(), |set| set.approval.is_some()),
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
    let allow = rules.allow.iter().find(|rule| rule.value.matches(&target.host, target.port));
    let credential = rules.credentials.iter().find(|it| credential::applies(it, target));
    let (access, rule) = match (decided, network::must_ask(rules, target), credential, allow) {
        (Err(refusal), ..) => ("deny", format!("{}; to allow it: {}", refusal.rule, refusal.remedy)),
        (_, Some(rule), ..) => ("ask", rule),
        (_, _, Some(it), _) => {
            ("allow", format!("for the requests that credentials.{} allows, from {}", it.name, it.origin))
        }
        (.., Some(rule)) => ("allow", format!("network.allow has \"{}\", from {}", rule.value, rule.origin)),
        _ => ("allow", "network.mode is \"open\"".into()),
    };
    Verdict { subject: target.to_string(), access: access.into(), rule }
}
