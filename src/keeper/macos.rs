//! The variables that programs need in order to work under Seatbelt. Pure.

use std::path::Path;

use super::jvm;
use crate::model::Env;

/// What would otherwise go to the host's /tmp or /var/folders, whatever `TMPDIR` says. None is in the private home or
/// shared with the host, since the two caches hold code, and the paths of programs to run.
const IN_TEMP_DIR: [(&str, &str); 3] = [
    ("CLAUDE_CODE_TMPDIR", ""),
    // /usr/bin/git, python3, make and cc all go through xcrun.
    ("xcrun_db", "/xcrun_db"),
    ("CLANG_MODULE_CACHE_PATH", "/clang-modules"),
];

/// From Go 1.27, this makes a program trust `SSL_CERT_FILE` and not ask macOS, which does not know the run's authority.
const GO_TRUSTS_THE_FILE: &str = "x509sslcertoverrideplatform=1";

/// What `env` already says wins.
pub fn amend(env: &mut Env, temp_dir: &Path) {
    for (variable, name) in IN_TEMP_DIR {
        env.0.entry(variable.into()).or_insert(format!("{}{name}", temp_dir.display()));
    }
    let settings = match env.get("GODEBUG") {
        Some(given) => format!("{GO_TRUSTS_THE_FILE},{given}"),
        None => GO_TRUSTS_THE_FILE.into(),
    };
    env.set("GODEBUG", settings);
    // The JVM would connect to ::ffff:127.0.0.1, which Seatbelt does not take for localhost.
    jvm::add_properties(env, &[("java.net.preferIPv4Stack", "true".into())]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_callers_own_values_win() {
        let mut env = Env::default();
        env.set("xcrun_db", "/mine");
        env.set("GODEBUG", "x509sslcertoverrideplatform=0");
        amend(&mut env, "/tmp/run".as_ref());
        assert_eq!(env.get("CLAUDE_CODE_TMPDIR"), Some("/tmp/run"));
        assert_eq!(env.get("xcrun_db"), Some("/mine"));
        // Go takes the last.
        assert_eq!(env.get("GODEBUG"), Some("x509sslcertoverrideplatform=1,x509sslcertoverrideplatform=0"));
    }
}
