//! A real CLI whose key stays outside the sandbox.

use serde_json::json;

use super::rig::{Cli, KEY, Rig};
use crate::support::*;

/// Copies out every process's environment and arguments, and each file that the run could have been given.
const DUMP: &str = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > dump; \
                    grep -rahE -D skip 'dummy-ke[y]|pinfold_placeholde[r]' $HOME $TMPDIR /tmp /run >> dump; echo dumped";

pub fn finishes_a_turn_over_tls_and_never_has_its_key(cli: &Cli) {
    let turn = |rig: &Rig| {
        assert_eq!(rig.run(json!({}), "succeeded/exited").1["result"], "MOCK DONE");
        let requests = rig.model.requests();
        assert!(requests.len() >= 2);
        requests.iter().for_each(|request| assert_has(request["headers"].to_string(), KEY));
    };
    let rig = Rig::secure(cli, &["--command", DUMP]);
    turn(&rig);
    assert_has(rig.site.files_with(&rig.site.ws, "pinfold_placeholder_"), "dump");
    assert_eq!(rig.site.files_with(&rig.site.root, KEY), "");
    assert!(!rig.site.daemon_log().contains(KEY));

    // Over plain HTTP the CLI must have the key, and the same search finds it.
    let rig = Rig::new(cli, &["--command", DUMP]);
    turn(&rig);
    assert_has(rig.site.files_with(&rig.site.ws, KEY), "dump");
}
