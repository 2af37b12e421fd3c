//! A policy, in TOML or JSON, put on top of an admin's. The same bytes are tried as srt's settings and as requests.

use std::{net::IpAddr, sync::LazyLock};

use super::{request, srt, team::on_team};
use crate::{
    model::{Env, NetworkRules, Policy, Rules, Target},
    policy::{
        env, merge,
        network::{TargetRoute, check_address, check_target},
        parse,
        tighten::excess,
    },
};

pub fn check(input: &[u8]) {
    request::check(input);
    srt::check(input);
    let from_toml = parse::toml::<Policy>("input", input).ok();
    if let (Some(policy), Ok(text)) = (&from_toml, str::from_utf8(input)) {
        let windows = format!("\u{feff}{}", text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
        let saved: Vec<u8> =
            windows.replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        if !text.contains('\r') && saved.len() <= parse::MAX_FILE {
            assert_eq!(parse::toml::<Policy>("input", &saved).ok().as_ref(), Some(policy));
        }
    }
    let Some(policy) = from_toml.or_else(|| parse::json(input).ok()) else { return };
    // The command line sends it to the daemon.
    assert_eq!(parse::json::<Policy>(&serde_json::to_vec(&policy).unwrap()).unwrap(), policy);

    let Ok(stack) = on_team(&policy) else { return };
    if let Ok(values) = env::build(&stack, &Env([("CI".into(), "1".into())].into()), &Env::default()) {
        assert!(
            values.env.0.iter().all(|(name, value)| !name.contains(['=', '\0']) && !value.contains('\0'))
        );
    }
    let Ok(rules) = merge(&stack) else { return };
    check_spec(rules.clone());
    check_ceiling(&policy, &rules);
}

/// The keeper reads from the spec the very rules that the daemon merged.
fn check_spec(mut rules: Rules) {
    let mut stored: Rules = serde_json::from_slice(&serde_json::to_vec(&rules).unwrap()).unwrap();
    // serde_json may read the last digit of a fraction otherwise.
    assert_eq!(stored.limits.cpu.take().is_some(), rules.limits.cpu.take().is_some());
    assert_eq!(stored, rules);
}

/// No layer lifts a deny, and one that passes for tighter reaches nothing new.
fn check_ceiling(policy: &Policy, rules: &Rules) {
    static CEILING: LazyLock<Rules> = LazyLock::new(|| merge(&on_team(&Policy::default()).unwrap()).unwrap());
    assert!(!reaches(&rules.network, &"ads.a.test".parse().unwrap()));
    if excess(&CEILING, rules).is_some() {
        return;
    }
    let named = rules.network.reachable().map(ToString::to_string);
    let pinned = policy.network.hosts.keys().map(ToString::to_string);
    let fixed = ["b.test", "b.a.test", "localhost", "10.0.0.1", "10.0.0.1:5432"].map(String::from);
    for target in named.chain(pinned).chain(fixed).flat_map(|text| text.replace('*', "a").parse()) {
        assert!(!reaches(&rules.network, &target) || reaches(&CEILING.network, &target), "{target}");
    }
}

/// In a world where every name has a public address.
fn reaches(rules: &NetworkRules, target: &Target) -> bool {
    let address = match check_target(rules, target) {
        Err(_) => return false,
        Ok(TargetRoute::Fixed(_)) => return true,
        Ok(TargetRoute::Literal(address)) => address,
        Ok(TargetRoute::Resolve(_)) => IpAddr::from([203, 0, 113, 1]),
    };
    check_address(rules, address, target.port, &[]).is_ok()
}
