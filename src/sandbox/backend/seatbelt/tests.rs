//! The profiles of some plans. These run on every system, and so show what is asked of Seatbelt, not what it does.

use super::*;
use crate::model::NetworkMode;
use crate::model::{Access::*, Grant, Link, Origin};
use crate::policy::network::tests::rules as rules_of;

fn rules(rules: &[(Access, &str)]) -> Vec<Grant> {
    let grant = |&(access, path): &(_, &str)| Grant {
        path: path.into(),
        access,
        is_dir: true,
        origin: Origin::Request,
    };
    rules.iter().map(grant).collect()
}

fn profile(plan: &Plan, binary: &str, online: bool) -> Result<Profile, UnfitPath> {
    let network = &NetworkRules {
        mode: if online { NetworkMode::Open } else { NetworkMode::None },
        ..NetworkRules::default()
    };
    Profile::of(&ProfileInputs { plan, binary: binary.as_ref(), proxy_port: 50123, network })
}

/// The run's own rules, with each parameter's value in its place.
fn shown(profile: Profile) -> String {
    let fill =
        |rules: String, (index, path)| rules.replace(&format!("(param \"P{index}\")"), &format!("{path:?}"));
    profile.paths.iter().enumerate().fold(profile.rules, fill)
}

#[test]
fn a_workspace_with_protected_denied_and_absent_paths() {
    let plan = Plan {
        grants: rules(&[
            (Write, "/Users/ann/app"),
            (Write, "/Users/ann/app/.git"),
            (Read, "/Users/ann/app/.git/hooks"),
            (Deny, "/Users/ann/app/keys"),
            (Read, "/Users/ann/app/keys/public"),
            (Read, "/usr"),
        ]),
        absent: rules(&[(Read, "/Users/ann/app/.github/hooks"), (Deny, "/Users/ann/app/.env")]),
        links: vec![Link { path: "/Users/ann/current".into(), target: "app".into() }],
        ..Plan::default()
    };
    insta::assert_snapshot!("workspace", shown(profile(&plan, "/usr/local/bin/pinfold", true).unwrap()));
}

#[test]
fn an_offline_run_that_reads_everything_and_could_replace_pinfold() {
    let plan = Plan {
        grants: rules(&[(Read, "/"), (Deny, "/Users/ann"), (Write, "/Users/ann/app")]),
        devices: vec!["/dev/cu.usb".into()],
        ..Plan::default()
    };
    insta::assert_snapshot!("offline", shown(profile(&plan, "/Users/ann/app/bin/pinfold", false).unwrap()));
}

#[test]
fn a_path_is_only_ever_a_parameter() {
    let path = "/a\")) (allow default) ;\n=\\";
    let plan = Plan { grants: rules(&[(Write, path)]), ..Plan::default() };
    let arguments = profile(&plan, "/pinfold", true).unwrap().arguments();
    let text = arguments[1].to_str().unwrap();
    assert!(text.contains("(deny default)") && !text.contains("allow default"));
    assert_eq!(text.matches('(').count(), text.matches(')').count());
    assert_eq!(arguments[2], *format!("-DP0={path}"));
}

#[test]
fn a_path_that_would_void_the_profile_is_refused() {
    for (length, fits) in [(MAX_STRING, true), (MAX_STRING + 1, false)] {
        let plan =
            Plan { absent: rules(&[(Deny, &format!("/{}", "x".repeat(length - 1)))]), ..Plan::default() };
        assert_eq!(profile(&plan, "/pinfold", true).is_ok(), fits);
    }
}

#[test]
fn a_rule_that_would_never_match_is_refused() {
    for (path, fits) in [("/Users/ann/keys", true), ("/System/Volumes/Data/Users/ann/keys", false)] {
        let plan = Plan { grants: rules(&[(Read, "/"), (Deny, path)]), ..Plan::default() };
        assert_eq!(profile(&plan, "/pinfold", true).is_ok(), fits);
    }
}

#[test]
fn an_empty_allowlist_is_offline() {
    let online = |mode| is_online(&NetworkRules { mode, ..NetworkRules::default() });
    assert_eq!(
        [NetworkMode::None, NetworkMode::Allowlist, NetworkMode::Open].map(online),
        [false, false, true]
    );
}

#[test]
fn what_is_reported_as_enforced_is_what_the_manual_says() {
    let enforced = crate::sandbox::baseline(&crate::model::Backend::Seatbelt, false).enforced;
    let rows = include_str!("../../../../docs/backends.md").lines();
    let rows = rows.map(|row| row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect::<Vec<_>>());
    let promised = rows.filter(|cells| cells.get(4).is_some_and(|cell| cell.starts_with("yes")));
    let promised: Vec<&str> = promised.map(|cells| cells[1]).collect();
    assert_eq!(enforced.iter().map(Protection::to_string).collect::<Vec<_>>(), promised);
}

#[test]
fn ports_and_sockets_are_allowed_one_by_one() {
    let network = &NetworkRules { forward: [5432].into(), publish: [3000].into(), ..NetworkRules::default() };
    let plan = &Plan { sockets: vec!["/private/tmp/db.sock".into()], ..Plan::default() };
    let profile =
        Profile::of(&ProfileInputs { plan, binary: "/bin/pinfold".as_ref(), proxy_port: 1, network })
            .unwrap();
    for rule in [
        "(allow network-outbound (remote tcp \"localhost:5432\"))",
        "(allow network-bind network-inbound (local tcp \"localhost:3000\"))",
        "(allow network-outbound (remote tcp \"localhost:3000\"))",
        "(allow network-outbound (remote unix-socket (literal (param ",
    ] {
        assert!(profile.rules.contains(rule), "{}", profile.rules);
    }
}

#[test]
fn a_run_that_may_listen_reaches_no_port_that_is_denied_or_asked_about() {
    let network = &rules_of("listen = true\ndeny = ['localhost:5432', 'a.test']\nask = ['127.0.0.0/8']");
    let run = ProfileInputs { plan: &Plan::default(), binary: "/pinfold".as_ref(), proxy_port: 1, network };
    let profile = Profile::of(&run).unwrap();
    assert_eq!(
        profile.rules.lines().filter(|rule| rule.contains("tcp")).collect::<Vec<_>>(),
        [
            r#"(allow network-bind network-inbound (local tcp "localhost:*"))"#,
            r#"(allow network-outbound (remote tcp "localhost:*"))"#,
            r#"(deny network-outbound (remote tcp "localhost:5432"))"#,
            r#"(deny network-outbound (remote tcp "localhost:*"))"#,
            r#"(allow network-outbound (remote tcp "localhost:1"))"#,
        ]
    );
}

#[test]
fn each_widening_of_the_network_is_a_gap() {
    for (network, expected) in [
        ("", None),
        ("allow = ['a.test']", Some(Protection::TrustService)),
        ("listen = true", Some(Protection::HostPorts)),
        ("publish = [3000]", Some(Protection::HostPorts)),
        ("listen = true\nmode = 'none'", None),
    ] {
        assert_eq!(gaps(&rules_of(network)), Vec::from_iter(expected), "{network}");
    }
}
