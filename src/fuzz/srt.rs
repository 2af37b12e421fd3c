//! srt's settings, imported.

use serde_json::{Map, Value};

use super::team::on_team;
use crate::{
    model::{HostPattern, Policy},
    policy::{
        LayerError, merge, parse,
        srt::{as_globs, import},
    },
};

/// The result is a policy that grants only what the settings did, and denies every host that they did.
pub fn check(input: &[u8]) {
    let Ok(settings) = parse::json_file::<Map<String, Value>>("input", input) else { return };
    let text = import(settings.clone()).policy;
    let policy: Policy =
        parse::toml("imported", text.as_bytes()).unwrap_or_else(|it| panic!("{it}:\n{text}"));
    assert!(matches!(merge(&on_team(&policy).unwrap()), Ok(_) | Err(LayerError::TooManyRules)));

    let settings = Value::Object(settings);
    let listed = |section: &str, key: &str| -> Vec<&str> {
        let found = &settings[section][key];
        found
            .as_array()
            .map_or(std::slice::from_ref(found), Vec::as_slice)
            .iter()
            .flat_map(Value::as_str)
            .collect()
    };
    let hosts = |key| listed("network", key).iter().flat_map(|it| it.parse()).collect::<Vec<HostPattern>>();
    let Policy { files, network, .. } = policy;
    let allowed = hosts("allowedDomains");
    assert!(network.allow.iter().all(|host| allowed.contains(host)));
    assert_eq!(network.deny, [hosts("deniedDomains"), hosts("deniedResolvedAddresses")].concat());
    let granted = [
        (files.read, listed("filesystem", "allowRead")),
        (files.write, [listed("filesystem", "allowWrite"), vec![".git/config"]].concat()),
        (network.sockets, listed("network", "allowUnixSockets")),
    ];
    for (ours, theirs) in granted {
        let is_theirs = |path: &String| theirs.iter().any(|it| it == path || as_globs(it).contains(path));
        assert!(ours.iter().all(is_theirs), "{ours:?} from {theirs:?}");
    }
}
