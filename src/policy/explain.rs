//! Says what merged layers come to and which layer set each part, for all but paths, which need the host.

use std::{collections::BTreeMap, num::NonZeroU16};

use super::{
    Layer, credential, env,
    network::{self, TargetRoute},
};
use crate::model::{Env, Limit, LimitPolicy, Limits, NetworkRules, Rules, Scope, Setting, Target, Verdict};

pub fn hosts(layers: &[Layer], rules: &NetworkRules) -> Vec<Setting> {
    // No `..`, so that a new key does not compile until it is explained. The mode is no host, and sockets are paths.
    let NetworkRules {
        mode: _,
        allow,
        ask,
        deny,
        hosts,
        forward,
        publish,
        host_ports: _,
        listen,
        sockets: _,
        credentials,
        meter,
    } = rules;
    let mut settings = Vec::new();
    for (list, rules) in [("allow", allow), ("ask", ask), ("deny", deny), ("meter", meter)] {
        for rule in rules {
            settings.push(Setting::new(&rule.value, list, &rule.origin));
        }
    }
    for credential in credentials {
        for host in &credential.scope.hosts {
            settings.push(Setting::new(host, format!("credential {}", credential.name), &credential.origin));
        }
    }
    for port in forward {
        if let Some(layer) = layers.iter().rfind(|layer| has_port(&layer.policy.network.forward, *port)) {
            settings.push(Setting::new(format!("localhost:{port}"), "forward", &layer.origin));
        }
    }
    for port in publish {
        if let Some(layer) =
            layers.iter().rfind(|layer| layer.policy.network.published().any(|it| it.port.get() == *port))
        {
            let how = match rules.host_port(*port) {
                0 => "publish on a free port".into(),
                same if same == *port => "publish".into(),
                other => format!("publish on {other}"),
            };
            settings.push(Setting::new(format!("localhost:{port}"), how, &layer.origin));
        }
    }
    if *listen && let Some(layer) = layers.iter().rfind(|layer| layer.policy.network.listen.is_some()) {
        settings.push(Setting::new("localhost:*", "listen", &layer.origin));
    }
    for (host, address) in hosts {
        if let Some(layer) = layers.iter().rfind(|layer| layer.policy.network.hosts.contains_key(host)) {
            settings.push(Setting::new(host, address, &layer.origin));
        }
    }
    settings
}

/// What each credential may be used for. A request must also pass the rules of the daemon's secret, if there is one.
pub fn credentials(rules: &NetworkRules) -> Vec<Setting> {
    let mut settings = Vec::new();
    for credential in &rules.credentials {
        let own = ("credentials", &credential.scope, credential.origin.to_string());
        let bound = credential.bound.as_ref().map(|bound| ("secrets", bound, "config.toml".into()));
        for (table, Scope { hosts: _, allow, ask, push, delete }, layer) in [own].into_iter().chain(bound) {
            let lists = [
                ("allow", texts(allow)),
                ("ask", texts(ask)),
                ("push", texts(push)),
                ("delete", texts(delete)),
            ];
            for (list, patterns) in lists {
                let key = format!("{table}.{}.{list}", credential.name);
                settings.extend(patterns.iter().map(|pattern| Setting::new(pattern, &key, &layer)));
            }
        }
    }
    settings
}

fn texts(patterns: &[impl ToString]) -> Vec<String> {
    patterns.iter().map(ToString::to_string).collect()
}

fn has_port(ports: &[NonZeroU16], port: u16) -> bool {
    ports.iter().any(|listed| listed.get() == port)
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
    let Limits { quiet, busy, wall, grace, approval, memory, processes, cpu, output, repeats, tokens, cost } =
        *limits;
    let setting = |name: &str, value: String, is_set: fn(&LimitPolicy) -> bool| {
        let layer = layers.iter().rfind(|layer| is_set(&layer.policy.limits));
        Setting::new(name, value, layer.map_or("-".into(), |layer| layer.origin.to_string()))
    };
    let sets_busy: fn(&LimitPolicy) -> bool =
        if busy == quiet { |set| set.quiet.is_some() } else { |set| set.busy.is_some() };
    vec![
        setting("quiet", Limit(quiet).to_string(), |set| set.quiet.is_some()),
        setting("busy", Limit(busy).to_string(), sets_busy),
        setting("wall", Limit(wall).to_string(), |set| set.wall.is_some()),
        setting("grace", grace.to_string(), |set| set.grace.is_some()),
        setting("approval", approval.to_string(), |set| set.approval.is_some()),
        setting("loop", Limit(repeats).to_string(), |set| set.repeats.is_some()),
        setting("output", Limit(output).to_string(), |set| set.output.is_some()),
        setting("memory", Limit(memory).to_string(), |set| set.memory.is_some()),
        setting("processes", Limit(processes).to_string(), |set| set.processes.is_some()),
        setting("cpu", Limit(cpu).to_string(), |set| set.cpu.is_some()),
        setting("tokens", Limit(tokens).to_string(), |set| set.tokens.is_some()),
        setting("cost", Limit(cost).to_string(), |set| set.cost.is_some()),
    ]
}

pub fn git(layers: &[Layer], rules: &Rules) -> Vec<Setting> {
    let layer = layers.iter().rfind(|layer| layer.policy.git.sign.is_some());
    vec![Setting::new("sign", rules.sign, layer.map_or("-".into(), |layer| layer.origin.to_string()))]
}

pub fn checkpoint(layers: &[Layer], rules: &Rules) -> Vec<Setting> {
    let layer = layers.iter().rfind(|layer| layer.policy.checkpoint.max_size.is_some());
    let origin = layer.map_or("-".into(), |layer| layer.origin.to_string());
    let skips = rules.checkpoint.skip.iter().map(|rule| Setting::new(&rule.value, "skip", &rule.origin));
    [Setting::new("max_size", Limit(rules.checkpoint.max_size), origin)].into_iter().chain(skips).collect()
}

/// No name is looked up, so an allowed one may still resolve to an address that is refused.
pub fn host(rules: &NetworkRules, target: &Target, own: &[std::net::IpAddr]) -> Verdict {
    let decided = network::check_target(rules, target).and_then(|route| match route {
        TargetRoute::Literal(address) => network::check_address(rules, address, target.port, own),
        TargetRoute::Resolve(_) if target.host.is_localhost() => {
            network::check_address(rules, [127, 0, 0, 1].into(), target.port, own)
        }
        TargetRoute::Fixed(_) | TargetRoute::Resolve(_) => Ok(()),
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
